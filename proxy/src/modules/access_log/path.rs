//! An access log whose path has variables, and `open_log_file_cache`, which keeps such a log's files open.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use shmeter_pingora::syntax::{Directive, Result, Word, values};
use shmeter_pingora::vars::{Scope, Stage, Template};

use crate::http::{LoadContext, render_safe_path};
use crate::logs::{FileCacheLimits, LinePath, Log};

/// The most files that one log keeps open in one writer, whatever `max=` says.
const MAX_OPEN_FILES: u32 = 1024;

/// The path of a log, with variables.
#[derive(Clone)]
pub(super) struct PathTemplate {
    /// The folder at which a relative path starts, with a final slash. It is empty for an absolute path.
    base: Box<[u8]>,
    template: Template,
    /// As in nginx, a request whose root is missing is not logged. With `$host` in both the root and the
    /// log's path, that keeps clients from creating files without end.
    document_root: Template,
}

impl PathTemplate {
    pub(super) fn compile(word: &Word, context: &mut LoadContext<'_, '_>) -> Result<PathTemplate> {
        if word.text().starts_with("syslog:") {
            return Err(word.expected("the parameters of syslog, without variables"));
        }
        let mut base = Vec::new();
        if !word.text().starts_with('/') {
            base.extend_from_slice(context.snapshot.absolute_path("").as_os_str().as_bytes());
        }
        Ok(PathTemplate {
            base: base.into(),
            template: context.variables.compile(word, Stage::End)?,
            document_root: context.variables.compile(&Word::builtin("$document_root"), Stage::End)?,
        })
    }

    /// Logs a request's `line` to the file that the request's variables name.
    pub(super) fn write_line(&self, log: &Log, scope: &Scope<'_>, line: &[u8]) {
        let Some(mut file) = render_safe_path(&self.template, scope) else {
            log.drop_line("a variable has put \"..\" or a NUL in its path");
            return;
        };
        file.insert_from_slice(0, &self.base);
        let root = self.document_root.render(scope);
        log.write_to(LinePath { file: &file, required_folder: &root }, line);
    }
}

/// Reads `open_log_file_cache max=N [inactive=TIME] [min_uses=N] [valid=TIME]`. Returns `None` for `off`.
pub(super) fn read_file_cache(directive: &Directive) -> Result<Option<FileCacheLimits>> {
    let mut limits = FileCacheLimits {
        max_files: 0,
        inactive: Duration::from_secs(10),
        min_uses: 1,
        valid: Duration::from_secs(60),
    };
    for argument in directive.args_between(1, 4)? {
        if argument.text() == "off" {
            return Ok(None);
        } else if let Some(value) = argument.parameter("max") {
            limits.max_files = values::integer(&value, 1..=u32::MAX)?.min(MAX_OPEN_FILES) as usize;
        } else if let Some(value) = argument.parameter("inactive") {
            limits.inactive = values::time(&value)?;
        } else if let Some(value) = argument.parameter("min_uses") {
            limits.min_uses = values::integer(&value, 0..=u32::MAX)?;
        } else if let Some(value) = argument.parameter("valid") {
            limits.valid = values::time(&value)?;
        } else {
            return Err(argument.expected("max=N, inactive=TIME, min_uses=N, valid=TIME or off"));
        }
    }
    if limits.max_files == 0 {
        return Err(directive.error("\"open_log_file_cache\" needs max=N"));
    }
    Ok(Some(limits))
}
