//! The `store` block.

use std::path::PathBuf;
use std::time::Duration;

use shmeter::Flush;
use shmeter::ship::{FileSink, HttpSink};
use shmeter::store::{self, StoreError};

use super::block::{self, Block};
use super::error::Result;
use super::inputs::Inputs;
use super::lexer::Word;
use super::tree::Directive;
use super::{process, values};

const MEMORY: &str = "memory";
const MAX_NAME_BYTES: usize = 256;
/// A flush is tried again anyway, and a query should not wait for a store that is down.
const PATIENCE: Duration = Duration::from_millis(500);

/// What is not given is left to [`Flush`]'s defaults.
pub(crate) struct StoreConf {
    /// It may hold a password.
    url: String,
    pub(crate) namespace: String,
    instance: Option<String>,
    interval: Option<Duration>,
    grace: Option<Duration>,
    recover_after: Option<Duration>,
    keep: Option<Duration>,
    sink: Option<(Sink, Duration)>,
}

enum Sink {
    File(FileSink),
    Http(Box<HttpSink>),
}

impl StoreConf {
    /// `own` are the files that the instance keeps other things in.
    pub(super) fn read(
        directive: Option<&Directive>,
        own: &[&PathBuf],
        inputs: &Inputs,
    ) -> Result<StoreConf> {
        let body = directive.map(Directive::block::<0>).transpose()?.map_or(&[][..], |(_, body)| body);
        let block = Block::new(body, &block::STORE)?;
        let (url, namespace) = (block.word("url")?, block.word("namespace")?);
        if let Some(namespace) = namespace.filter(|word| word.text.contains(['{', '}'])) {
            return Err(namespace.fault("a namespace must not hold braces"));
        }
        let conf = StoreConf {
            url: url.map_or(MEMORY, |url| &url.text).into(),
            namespace: namespace.map(name).transpose()?.unwrap_or_else(|| "shmeter".into()),
            instance: block.value("instance", name)?,
            interval: block.value("interval", values::positive_time)?,
            grace: block.value("grace", values::time)?,
            recover_after: block.value("recover_after", values::positive_time)?,
            keep: block.value("keep", values::positive_time)?,
            sink: block.one("sink")?.map(|sink| read_sink(sink, own, inputs)).transpose()?,
        };
        // This may read a certificate, which only the master should find missing.
        if let Some(url) = url.filter(|_| inputs.live) {
            conf.open().map_err(|error| url.fault(error))?;
        }
        Ok(conf)
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.url == MEMORY
    }

    pub(crate) fn sink_kind(&self) -> Option<&'static str> {
        self.sink.as_ref().map(|(sink, _)| if matches!(sink, Sink::File(_)) { "file" } else { "http" })
    }

    fn open(&self) -> Result<Box<dyn store::Store>, StoreError> {
        if self.is_in_memory() {
            return store::open(MEMORY, &self.namespace);
        }
        Ok(Box::new(
            store::RedisOptions::new(&self.url).namespace(&self.namespace).patience(PATIENCE).open()?,
        ))
    }

    pub(crate) fn flush(&self) -> Result<Flush, StoreError> {
        let mut flush = self.instance.iter().fold(Flush::new(self.open()?), Flush::instance);
        flush = self.interval.into_iter().fold(flush, Flush::interval);
        flush = self.grace.into_iter().fold(flush, Flush::grace);
        flush = self.recover_after.into_iter().fold(flush, Flush::recover_after);
        flush = self.keep.into_iter().fold(flush, Flush::keep);
        Ok(match &self.sink {
            Some((Sink::File(sink), every)) => flush.sink(sink.clone(), *every),
            Some((Sink::Http(sink), every)) => flush.sink(HttpSink::clone(sink), *every),
            None => flush,
        })
    }
}

fn name(word: &Word) -> Result<String> {
    match word.text.len() {
        1..=MAX_NAME_BYTES => Ok(word.text.to_string()),
        _ => Err(word.is_not(&format!("a name of 1 to the limit of {MAX_NAME_BYTES} bytes"))),
    }
}

/// No fault here quotes a URL or a header, which may be secret.
fn read_sink(directive: &Directive, own: &[&PathBuf], inputs: &Inputs) -> Result<(Sink, Duration)> {
    let [kind, target, options @ ..] = directive.args_between(0, usize::MAX)? else {
        return Err(directive.fault("give \"sink file PATH\" or \"sink http URL\""));
    };
    let mut sink = match &*kind.text {
        "file" => match process::file(target, inputs)? {
            path if own.contains(&&path) => {
                return Err(target.fault(
                    "the sink must be another file than the conf, the zone, the pid file and the log",
                ));
            }
            path => Sink::File(FileSink::new(path)),
        },
        "http" => Sink::Http(HttpSink::new(&target.text).map_err(|error| target.fault(error))?.into()),
        _ => return Err(kind.is_not("\"file\" or \"http\"")),
    };
    let mut every = None;
    for option in options {
        match (option.parameter("every"), option.parameter("header"), &mut sink) {
            (Some(time), ..) if every.is_none() => every = Some(values::positive_time(&time)?),
            (_, Some(header), Sink::Http(sink)) => {
                let (name, value) = (header.text.split_once(':')).ok_or_else(|| {
                    option.fault("a header is written \"header=NAME: VALUE\", quotes and all")
                })?;
                **sink = sink.clone().header(name, value.trim()).map_err(|error| option.fault(error))?;
            }
            _ => {
                return Err(option.fault(
                    "this is unexpected; give every=TIME once, and for http any \"header=NAME: VALUE\"",
                ));
            }
        }
    }
    Ok((sink, every.unwrap_or(Duration::from_secs(60))))
}
