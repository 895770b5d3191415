//! What `limit_req` and `limit_conn` have in common: when a limit applies, and what becomes of a request that
//! is over one.

use std::fmt;

use http::StatusCode;
use log::Level;
use shmeter_pingora::request::limits::{LimitStatus, LimitStatuses};
use shmeter_pingora::syntax::{Block, Result, Word, values};

use crate::http::{Action, CLOSE_WITHOUT_RESPONSE, Request, Response, guards_return, status_error, uri};

/// When a limit applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    BeforeAuthentication,
    AfterAuthentication,
}

impl Timing {
    /// Returns the status that the limits with this timing decide.
    pub(super) fn status_in(self, statuses: &mut LimitStatuses) -> &mut Option<LimitStatus> {
        match self {
            Timing::BeforeAuthentication => &mut statuses.before_authentication,
            Timing::AfterAuthentication => &mut statuses.after_authentication,
        }
    }
}

/// The `_status`, `_dry_run` and `_log_level` of one of the two directives.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    status: StatusCode,
    pub(super) is_dry_run: bool,
    /// The level at which a refusal is logged.
    pub(super) log_level: Level,
    /// Whether the limits also apply before a `return`.
    pub(super) guards_return: bool,
}

impl Default for Policy {
    fn default() -> Policy {
        Policy {
            status: StatusCode::SERVICE_UNAVAILABLE,
            is_dry_run: false,
            log_level: Level::Error,
            guards_return: false,
        }
    }
}

impl Policy {
    /// Applies the settings that `block` has for `directive`, which is `limit_req` or `limit_conn`.
    pub(super) fn merge(&mut self, block: Block<'_>, directive: &str) -> Result<()> {
        self.guards_return = guards_return(block, directive, self.guards_return);
        block.merge_value(&format!("{directive}_status"), &mut self.status, parse_status)?;
        block.merge_value(&format!("{directive}_dry_run"), &mut self.is_dry_run, values::switch)?;
        block.merge_value(&format!("{directive}_log_level"), &mut self.log_level, parse_level)
    }

    /// Returns the status of a request that is over a limit.
    pub(super) fn rejection(self) -> LimitStatus {
        if self.is_dry_run { LimitStatus::RejectedDryRun } else { LimitStatus::Rejected }
    }

    /// Refuses a request that is over a limit, unless this is a dry run.
    pub(super) fn refuse(self) -> pingora::Result<Action> {
        if self.is_dry_run {
            return Ok(Action::Continue);
        }
        if self.status == CLOSE_WITHOUT_RESPONSE {
            return Err(status_error(self.status));
        }
        Response::for_status(self.status).map(Action::Respond)
    }
}

fn parse_status(word: &Word) -> Result<StatusCode> {
    match word.text().parse::<StatusCode>() {
        Ok(status) if status.is_client_error() || status.is_server_error() => Ok(status),
        _ => Err(word.expected("a status from 400 to 599")),
    }
}

fn parse_level(word: &Word) -> Result<Level> {
    match word.text() {
        "info" | "notice" => Ok(Level::Info),
        "warn" => Ok(Level::Warn),
        "error" => Ok(Level::Error),
        _ => Err(word.expected("a level: info, notice, warn or error")),
    }
}

/// Logs `message`, followed by the request's client, server, method and path.
///
/// Tools such as fail2ban look for these lines, so the messages have nginx's words and punctuation.
pub(super) fn log_limited(level: Level, message: fmt::Arguments<'_>, request: &Request) {
    if !log::log_enabled!(level) {
        return;
    }
    let client = request.scope().client().map_or_else(|| "unix:".into(), |address| address.to_string());
    let server = request.info.server_name();
    let head = request.head();
    let path = uri::for_log(head);
    log::log!(level, "{message}, client: {client}, server: {server}, request: {} {path}", head.method);
}
