//! The `access_log` directive, and the logger that each such directive becomes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template};

use super::file::{LogFile, LogFiles};
use super::format::{DEFAULT_FORMAT_NAME, LogFormat, LogFormats};
use crate::http::{LoadContext, Location, Logger, Module, Service};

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

/// A compiled `access_log PATH [FORMAT] [if=CONDITION]`.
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
        if path.text().starts_with("syslog:") || path.has_variable() {
            return Err(path.expected("the path of a file, without variables"));
        }

        let mut format_name = None;
        let mut condition = None;
        for option in options {
            match option.parameter("if") {
                Some(word) if condition.is_none() => {
                    condition = Some(context.variables.compile(&word, Stage::End)?)
                }
                // An option with `=`, such as nginx's `buffer=`, is not taken for the name of a format.
                None if format_name.is_none() && !option.text().contains('=') => format_name = Some(option),
                _ => {
                    return Err(option
                        .error(format!("{option} is unexpected; give a format's name and if=CONDITION")));
                }
            }
        }
        let format = self.formats.find(format_name.unwrap_or(&Word::builtin(DEFAULT_FORMAT_NAME)))?;
        Ok(Some(AccessLog { file: self.find_or_add_file(path, context)?, format, condition }))
    }

    /// Returns the shared `LogFile` for the path in `word`. A new path is also added to `context.log_files`,
    /// so that the loader can check that it is not also the zone, the pid file or the sink.
    fn find_or_add_file(&self, word: &Word, context: &mut LoadContext<'_, '_>) -> Result<Arc<LogFile>> {
        let path = values::file_path(word, context.snapshot)?;
        let mut files = self.files.borrow_mut();
        if let Some(file) = files.iter().find(|file| file.path == path) {
            return Ok(file.clone());
        }
        context.log_files.push((path.clone(), word.span()));
        let file = Arc::new(LogFile::new(path));
        files.push(file.clone());
        Ok(file)
    }
}

impl Logger for AccessLog {
    fn log(&self, scope: &Scope<'_>) {
        if self.condition.as_ref().is_none_or(|condition| condition.is_true(scope)) {
            self.file.write_line(&self.format.render_line(scope));
        }
    }
}
