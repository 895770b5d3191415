//! Reading the `error_log` directives of one block.

use log::LevelFilter;
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Directive, Result, Span, Word};

use super::destination::Destination;

/// One `error_log stderr|FILE|syslog:PARAMETERS [LEVEL]`.
#[derive(Clone, Debug)]
pub(crate) struct ErrorLog {
    pub(crate) destination: Destination,
    pub(crate) level: LevelFilter,
    /// Where the conf gives the destination.
    pub(crate) span: Span,
}

impl ErrorLog {
    /// Reads the directives of `block`. A destination that is given twice gets each message once, at the more
    /// detailed of the two levels.
    pub(crate) fn read_all(block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<Vec<ErrorLog>> {
        let mut logs: Vec<ErrorLog> = Vec::new();
        for directive in block.all("error_log") {
            let log = ErrorLog::read(directive, snapshot)?;
            match logs.iter_mut().find(|earlier| earlier.destination == log.destination) {
                Some(earlier) => earlier.level = earlier.level.max(log.level),
                None => logs.push(log),
            }
        }
        Ok(logs)
    }

    fn read(directive: &Directive, snapshot: &mut ConfigSnapshot) -> Result<ErrorLog> {
        let (word, levels) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
        if word.text().starts_with("memory:") {
            return Err(word.error("nginx's log in memory is not supported; give stderr, a file or syslog:"));
        }
        let destination = match word.text() {
            "stderr" => Destination::Stderr,
            _ => Destination::read(word, snapshot)?,
        };
        let level = match levels {
            [] => LevelFilter::Info,
            [level] => parse_level(level)?,
            // nginx takes several levels only if they are kinds of debugging, such as `debug_http`.
            _ if levels.iter().all(is_kind_of_debugging) => LevelFilter::Debug,
            _ => return Err(directive.wrong_argument_count(1, 2)),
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
        _ if is_kind_of_debugging(word) => Ok(LevelFilter::Debug),
        _ => Err(word.expected("a level: debug, info, notice, warn, error, crit, alert or emerg")),
    }
}

fn is_kind_of_debugging(word: &Word) -> bool {
    let kind = word.text().strip_prefix("debug_");
    matches!(kind, Some("core" | "alloc" | "mutex" | "event" | "http" | "mail" | "stream"))
}
