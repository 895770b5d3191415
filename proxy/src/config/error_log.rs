//! The `error_log` directive.

use log::LevelFilter;
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Directive, Result, Span, Word};

use crate::logs::Destination;

/// All of a conf's `error_log` directives. A message goes to each log whose level admits it.
#[derive(Clone, Debug)]
pub(crate) struct ErrorLogConf {
    /// There is at least one log. The default is standard error.
    pub(crate) logs: Vec<ErrorLog>,
}

/// One `error_log stderr|FILE|syslog:PARAMETERS [LEVEL]`.
#[derive(Clone, Debug)]
pub(crate) struct ErrorLog {
    pub(crate) destination: Destination,
    pub(crate) level: LevelFilter,
    /// Where the conf gives the destination.
    pub(super) span: Span,
}

impl ErrorLogConf {
    pub(super) fn read(top: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<ErrorLogConf> {
        let mut logs: Vec<ErrorLog> = Vec::new();
        for directive in top.all("error_log") {
            let log = ErrorLog::read(directive, snapshot)?;
            if logs.iter().any(|earlier| earlier.destination == log.destination) {
                return Err(log.span.error("this error log is given twice"));
            }
            logs.push(log);
        }
        if logs.is_empty() {
            let span = Span::default();
            logs.push(ErrorLog { destination: Destination::Stderr, level: LevelFilter::Info, span });
        }
        Ok(ErrorLogConf { logs })
    }
}

impl ErrorLog {
    fn read(directive: &Directive, snapshot: &mut ConfigSnapshot) -> Result<ErrorLog> {
        // The directive takes at most two arguments.
        let (word, rest) = directive.first_arg_and_rest(2)?;
        if word.text().starts_with("memory:") {
            return Err(word.error("nginx's log in memory is not supported; give stderr, a file or syslog:"));
        }
        let destination = match word.text() {
            "stderr" => Destination::Stderr,
            _ => Destination::read(word, snapshot)?,
        };
        let level = match rest.first() {
            Some(level) => parse_level(level)?,
            None => LevelFilter::Info,
        };
        Ok(ErrorLog { destination, level, span: word.span() })
    }
}

/// Maps nginx's eight levels to the four that shmeter logs at.
fn parse_level(word: &Word) -> Result<LevelFilter> {
    match word.text() {
        "debug" => Ok(LevelFilter::Debug),
        "info" | "notice" => Ok(LevelFilter::Info),
        "warn" => Ok(LevelFilter::Warn),
        "error" | "crit" | "alert" | "emerg" => Ok(LevelFilter::Error),
        _ => Err(word.expected("a level: debug, info, notice, warn, error, crit, alert or emerg")),
    }
}
