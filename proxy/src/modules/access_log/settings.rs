//! The `access_log` directive, and the logger that each such directive becomes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template};

use super::file::{LogFile, LogFiles};
use super::format::{DEFAULT_FORMAT_NAME, LogFormat, LogFormats};
use super::path::{PathTemplate, read_file_cache};
use crate::http::{LoadContext, Location, Logger, Module, Service};
use crate::logs::{Buffering, Destination, FileCacheLimits, Layout};

/// The limit on `buffer=`. Each writer may hold twice as much for each log.
const MAX_BUFFER_BYTES: u64 = 256 << 20;
/// The size of the buffer of a log that has `gzip` and no `buffer=`.
const GZIP_BUFFER_BYTES: u64 = 64 << 10;

/// The settings of the access log module for one `http`, `server` or `location` block.
#[derive(Clone, Default)]
pub(crate) struct AccessLogs {
    /// The logs of the innermost block that has any `access_log`. By default there is no log.
    logs: Vec<AccessLog>,
    /// The formats that the `http` block defines.
    formats: Rc<LogFormats>,
    /// Every file that any block names. Each block starts with a copy of the settings of the block around it,
    /// and all the copies share this list. So two blocks that name one path get the same `LogFile`.
    files: Rc<RefCell<Vec<Arc<LogFile>>>>,
    /// `open_log_file_cache`, for the logs that this block and the blocks inside it name.
    file_cache: Option<FileCacheLimits>,
}

/// A compiled `access_log DESTINATION [FORMAT] [buffer=SIZE] [gzip[=LEVEL]] [flush=TIME] [if=CONDITION]`.
#[derive(Clone)]
struct AccessLog {
    file: Arc<LogFile>,
    /// Set if the path has variables.
    path: Option<PathTemplate>,
    format: Arc<LogFormat>,
    /// The `if=` option. If it renders as empty or as `0` for a request, the request is not logged.
    condition: Option<Template>,
}

impl Module for AccessLogs {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("log_format", &[Context::Http]),
        DirectiveSpec::new("access_log", Context::INHERITED),
        DirectiveSpec::new("open_log_file_cache", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.formats = Rc::new(LogFormats::read(block, context.variables)?);
        }
        if let Some(directive) = block.single("open_log_file_cache")? {
            self.file_cache = read_file_cache(directive)?;
        }
        let mut own_logs = Vec::new();
        let mut is_off = false;
        for directive in block.all("access_log") {
            match self.read_log(directive, context)? {
                Some(log) => own_logs.push(log),
                None => is_off = true,
            }
        }
        // As in nginx, `access_log off` also cancels the other logs of its own block.
        if is_off {
            self.logs.clear();
        } else if !own_logs.is_empty() {
            self.logs = own_logs;
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        for log in &self.logs {
            location.add_logger(log.clone());
        }
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        Some(Box::new(LogFiles(self.files.borrow().clone())))
    }
}

impl AccessLogs {
    /// Reads one `access_log`. Returns `None` for `access_log off`.
    fn read_log(
        &self,
        directive: &Directive,
        context: &mut LoadContext<'_, '_>,
    ) -> Result<Option<AccessLog>> {
        let (path, options) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
        if path.text() == "off" {
            // `off` takes no further arguments.
            directive.args::<1>()?;
            return Ok(None);
        }
        let template = path.has_variable().then(|| PathTemplate::compile(path, context)).transpose()?;
        let file = match template {
            Some(_) => self.find_or_add_pattern(path, context),
            None => self.find_or_add_file(path, context)?,
        };
        let options = Options::read(options)?;

        if let Some(buffering) = options.buffering()? {
            if matches!(file.destination, Destination::Syslog(_)) {
                return Err(path.error("a log to syslog cannot be buffered"));
            }
            if template.is_some() {
                return Err(path.error("a log whose path has variables cannot be buffered or compressed"));
            }
            let layout = options.layout()?;
            if *file.layout.get_or_init(|| layout) != layout {
                return Err(path.error(format!("another access_log gives {path} a different gzip")));
            }
            if *file.buffering.get_or_init(|| buffering) != buffering {
                return Err(
                    path.error(format!("another access_log gives {path} a different buffer= or flush="))
                );
            }
        }
        let condition =
            options.condition.map(|word| context.variables.compile(&word, Stage::End)).transpose()?;
        let format = self.formats.find(&options.format_name.unwrap_or(Word::builtin(DEFAULT_FORMAT_NAME)))?;
        Ok(Some(AccessLog { file, path: template, format, condition }))
    }

    /// Returns the shared `LogFile` for the path in `word`, which has variables.
    fn find_or_add_pattern(&self, word: &Word, context: &LoadContext<'_, '_>) -> Arc<LogFile> {
        let destination = Destination::Path(context.snapshot.absolute_path(word.text()));
        let layout = Layout::ManyFiles(self.file_cache);
        let mut files = self.files.borrow_mut();
        let is_same =
            |file: &&Arc<LogFile>| file.destination == destination && file.layout.get() == Some(&layout);
        if let Some(file) = files.iter().find(is_same) {
            return file.clone();
        }
        let file = Arc::new(LogFile::new(destination));
        file.layout.get_or_init(|| layout);
        files.push(file.clone());
        file
    }

    /// Returns the shared `LogFile` for the destination in `word`. A new destination is also added to
    /// `context.log_files`, for the loader to check.
    fn find_or_add_file(&self, word: &Word, context: &mut LoadContext<'_, '_>) -> Result<Arc<LogFile>> {
        let destination = Destination::read(word, context.snapshot)?;
        let mut files = self.files.borrow_mut();
        if let Some(file) = files.iter().find(|file| file.destination == destination) {
            return Ok(file.clone());
        }
        context.log_files.push((destination.clone(), word.span()));
        let file = Arc::new(LogFile::new(destination));
        files.push(file.clone());
        Ok(file)
    }
}

/// The arguments of an `access_log` after its destination.
#[derive(Default)]
struct Options {
    format_name: Option<Word>,
    condition: Option<Word>,
    buffer: Option<Word>,
    flush: Option<Word>,
    /// The level in `gzip=LEVEL`.
    gzip: Option<Word>,
}

impl Options {
    fn read(arguments: &[Word]) -> Result<Options> {
        let mut options = Options::default();
        for argument in arguments {
            let unexpected = || {
                let expected = "a format's name, buffer=SIZE, gzip, flush=TIME and if=CONDITION, once each";
                argument.error(format!("{argument} is unexpected; give {expected}"))
            };
            let (option, value) = if let Some(value) = argument.parameter("if") {
                (&mut options.condition, value)
            } else if let Some(value) = argument.parameter("buffer") {
                (&mut options.buffer, value)
            } else if let Some(value) = argument.parameter("flush") {
                (&mut options.flush, value)
            } else if let Some(value) = argument.parameter("gzip") {
                (&mut options.gzip, value)
            } else if argument.text() == "gzip" && options.format_name.is_some() {
                // As the first option, `gzip` is the name of a format.
                (&mut options.gzip, Word::builtin("1"))
            } else if argument.text().contains('=') {
                return Err(unexpected());
            } else {
                (&mut options.format_name, argument.clone())
            };
            if option.replace(value).is_some() {
                return Err(unexpected());
            }
        }
        Ok(options)
    }

    fn layout(&self) -> Result<Layout> {
        match &self.gzip {
            Some(level) => Ok(Layout::Gzip { level: values::integer(level, 1..=9)? }),
            None => Ok(Layout::Plain),
        }
    }

    /// Returns what `buffer=`, `gzip` and `flush=` ask for, or `None` if there is none of them.
    fn buffering(&self) -> Result<Option<Buffering>> {
        let size = match (&self.buffer, &self.gzip, &self.flush) {
            (Some(buffer), _, _) => parse_buffer_size(buffer)?,
            (None, Some(_), _) => GZIP_BUFFER_BYTES,
            (None, None, Some(flush)) => return Err(flush.error("flush= needs buffer=")),
            (None, None, None) => return Ok(None),
        };
        let max_age = self.flush.as_ref().map(values::positive_time).transpose()?;
        Ok(Some(Buffering { size: size as usize, max_age }))
    }
}

fn parse_buffer_size(word: &Word) -> Result<u64> {
    let size = values::size(word)?;
    if !(1..=MAX_BUFFER_BYTES).contains(&size) {
        return Err(word.expected(&format!("a size from 1 to {}m", MAX_BUFFER_BYTES >> 20)));
    }
    Ok(size)
}

impl Logger for AccessLog {
    fn log(&self, scope: &Scope<'_>) {
        let Some(log) = self.file.log() else { return };
        if self.condition.as_ref().is_some_and(|condition| !condition.is_true(scope)) {
            return;
        }
        let line = self.format.render_line(scope);
        match &self.path {
            Some(path) => path.write_line(log, scope, &line),
            None => log.write(&line, None),
        }
    }
}
