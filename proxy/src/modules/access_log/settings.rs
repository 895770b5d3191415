//! The `access_log` directive, and the logger that each such directive becomes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template};

use super::file::{LogFile, LogFiles};
use super::format::{DEFAULT_FORMAT_NAME, LogFormat, LogFormats};
use crate::http::{LoadContext, Location, Logger, Module, Service};
use crate::logs::{Buffering, Destination};

/// The limit on `buffer=`. Each writer may hold twice as much for each log.
const MAX_BUFFER_BYTES: u64 = 256 << 20;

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
}

/// A compiled `access_log DESTINATION [FORMAT] [buffer=SIZE [flush=TIME]] [if=CONDITION]`.
#[derive(Clone)]
struct AccessLog {
    file: Arc<LogFile>,
    format: Arc<LogFormat>,
    /// The `if=` option. If it renders as empty or as `0` for a request, the request is not logged.
    condition: Option<Template>,
}

impl Module for AccessLogs {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("log_format", &[Context::Http]),
        DirectiveSpec::new("access_log", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.formats = Rc::new(LogFormats::read(block, context.variables)?);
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
        if path.has_variable() {
            return Err(path.expected("the path of a file, without variables"));
        }
        let file = self.find_or_add_file(path, context)?;
        let options = Options::read(options)?;

        if let Some(buffering) = options.buffering()? {
            if matches!(file.destination, Destination::Syslog(_)) {
                return Err(path.error("a log to syslog cannot be buffered"));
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
        Ok(Some(AccessLog { file, format, condition }))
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
}

impl Options {
    fn read(arguments: &[Word]) -> Result<Options> {
        let mut options = Options::default();
        for argument in arguments {
            let unexpected = || {
                let expected = "a format's name, buffer=SIZE, flush=TIME and if=CONDITION, once each";
                argument.error(format!("{argument} is unexpected; give {expected}"))
            };
            let is_gzip = argument.parameter("gzip").is_some() || argument.text() == "gzip";
            let (option, value) = if let Some(value) = argument.parameter("if") {
                (&mut options.condition, value)
            } else if let Some(value) = argument.parameter("buffer") {
                (&mut options.buffer, value)
            } else if let Some(value) = argument.parameter("flush") {
                (&mut options.flush, value)
            } else if is_gzip && options.format_name.is_some() {
                return Err(argument.error("gzip is not supported; compress the log when you rotate it"));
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

    /// Returns what `buffer=` and `flush=` ask for, or `None` if there is neither.
    fn buffering(&self) -> Result<Option<Buffering>> {
        let Some(buffer) = &self.buffer else {
            return match &self.flush {
                Some(flush) => Err(flush.error("flush= needs buffer=")),
                None => Ok(None),
            };
        };
        let size = values::size(buffer)?;
        if !(1..=MAX_BUFFER_BYTES).contains(&size) {
            return Err(buffer.expected(&format!("a size from 1 to {}m", MAX_BUFFER_BYTES >> 20)));
        }
        let max_age = self.flush.as_ref().map(values::positive_time).transpose()?;
        Ok(Some(Buffering { size: size as usize, max_age }))
    }
}

impl Logger for AccessLog {
    fn log(&self, scope: &Scope<'_>) {
        if self.condition.as_ref().is_none_or(|condition| condition.is_true(scope)) {
            self.file.write_line(&self.format.render_line(scope));
        }
    }
}
