//! The `error_log` directives at the top level of a conf. Those inside `http` are a module's.

use std::path::Path;

use log::LevelFilter;
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Result, Span};

use super::command_line;
use crate::logs::{Destination, ErrorLog};

/// The logs of the whole instance. A message goes to each log whose level admits it.
#[derive(Clone, Debug)]
pub(crate) struct ErrorLogConf {
    /// There is at least one log. The default is the one that `-e` names, or else standard error.
    pub(crate) logs: Vec<ErrorLog>,
}

impl ErrorLogConf {
    pub(super) fn read(top: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<ErrorLogConf> {
        let logs = ErrorLog::read_all(top, snapshot)?;
        if logs.is_empty() {
            return Ok(ErrorLogConf::of_flag(snapshot.flags().error_log.as_deref()));
        }
        Ok(ErrorLogConf { logs })
    }

    /// Returns the log that is used until a conf has been loaded.
    pub(crate) fn before_conf() -> ErrorLogConf {
        ErrorLogConf::of_flag(command_line::error_log_flag())
    }

    fn of_flag(path: Option<&Path>) -> ErrorLogConf {
        let destination = path.map_or(Destination::Stderr, Destination::of_path);
        ErrorLogConf { logs: vec![ErrorLog { destination, level: LevelFilter::Info, span: Span::default() }] }
    }
}
