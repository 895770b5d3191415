//! The `sink` directive of the `store` block, which names where finished time windows and events are shipped.
//!
//! A sink's URL and headers may be secret, so no error message here quotes either.
//!
//! The `ConfigSnapshot`, which records the conf's files, is used here for the path of the main file. Relative
//! paths start at that file's folder.

use std::path::Path;
use std::time::Duration;

use shmeter::Flush;
use shmeter::ship::FileSink;
#[cfg(feature = "http-sink")]
use shmeter::ship::HttpSink;

use crate::syntax::{ConfigSnapshot, Diagnostic, Directive, Result, Word, values};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

/// A compiled `sink file PATH [every=TIME]` or `sink http URL [every=TIME] ["header=NAME: VALUE"]...`.
pub(super) struct SinkConf {
    destination: Destination,
    /// How often to ship.
    interval: Duration,
}

enum Destination {
    File(FileSink),
    #[cfg(feature = "http-sink")]
    Http(Box<HttpSink>),
}

impl SinkConf {
    /// Reads the directive. A file sink must not be any of `files_in_use`.
    pub(super) fn read(
        directive: &Directive,
        files_in_use: &[&Path],
        snapshot: &ConfigSnapshot,
    ) -> Result<SinkConf> {
        // `args_between` is told to accept any number of arguments, so that a directive with too few gets the
        // message below, which shows the syntax.
        let [kind, target, options @ ..] = directive.args_between(0, Directive::ANY_NUMBER)? else {
            return Err(directive.error("give \"sink file PATH\" or \"sink http URL\""));
        };
        let mut destination = match kind.text() {
            "file" => Destination::file(target, files_in_use, snapshot)?,
            "http" => Destination::http(target)?,
            _ => return Err(kind.expected("\"file\" or \"http\"")),
        };
        let mut interval = None;
        for option in options {
            match option.parameter("every") {
                Some(time) if interval.is_none() => interval = Some(values::positive_time(&time)?),
                // A second `every=` also comes here, and is refused because it is not a header.
                _ => destination = destination.with_header(option)?,
            }
        }
        Ok(SinkConf { destination, interval: interval.unwrap_or(DEFAULT_INTERVAL) })
    }

    /// Returns `file` or `http`.
    pub(super) fn kind(&self) -> &'static str {
        match self.destination {
            Destination::File(_) => "file",
            #[cfg(feature = "http-sink")]
            Destination::Http(_) => "http",
        }
    }

    /// Makes `flush` ship to this sink.
    pub(super) fn add_to(&self, flush: Flush) -> Flush {
        match &self.destination {
            Destination::File(sink) => flush.sink(sink.clone(), self.interval),
            #[cfg(feature = "http-sink")]
            Destination::Http(sink) => flush.sink(HttpSink::clone(sink), self.interval),
        }
    }
}

impl Destination {
    fn file(word: &Word, files_in_use: &[&Path], snapshot: &ConfigSnapshot) -> Result<Destination> {
        let path = values::file_path(word, snapshot)?;
        if files_in_use.contains(&path.as_path()) {
            return Err(
                word.error("the sink must be another file than the conf, the zone, the pid file and the log")
            );
        }
        // The folder may be mounted later, and rows wait in the store meanwhile, so this is not an error.
        if snapshot.is_live()
            && let Some(folder) = path.parent()
            && !folder.join(".").is_dir()
        {
            log::warn!("the sink's folder {} does not exist, so no row can be shipped yet", folder.display());
        }
        Ok(Destination::File(FileSink::new(path)))
    }

    #[cfg(feature = "http-sink")]
    fn http(url: &Word) -> Result<Destination> {
        let sink = HttpSink::new(url.text()).map_err(|error| url.error(error))?;
        Ok(Destination::Http(Box::new(sink)))
    }

    #[cfg(not(feature = "http-sink"))]
    fn http(url: &Word) -> Result<Destination> {
        Err(url.error("\"sink http\" needs shmeter-pingora to be built with its \"http-sink\" feature"))
    }

    /// Applies an option that must be `header=NAME: VALUE`, which only an HTTP sink takes.
    fn with_header(self, option: &Word) -> Result<Destination> {
        match self {
            Destination::File(_) => Err(unexpected_option(option)),
            #[cfg(feature = "http-sink")]
            Destination::Http(sink) => {
                let header = option.parameter("header").ok_or_else(|| unexpected_option(option))?;
                let Some((name, value)) = header.text().split_once(':') else {
                    return Err(option.error("a header is written \"header=NAME: VALUE\", quotes and all"));
                };
                let sink = sink.header(name, value.trim()).map_err(|error| option.error(error))?;
                Ok(Destination::Http(Box::new(sink)))
            }
        }
    }
}

fn unexpected_option(option: &Word) -> Diagnostic {
    option.error("this is unexpected; give every=TIME once, and for http any \"header=NAME: VALUE\"")
}
