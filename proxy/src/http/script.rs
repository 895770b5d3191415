//! The interface between the pipeline and a block's *script*, which is the block's `rewrite`, `if`, `set`,
//! `break` and `return` directives, in the conf's order.
//!
//! A server's script runs before a location is chosen, and a location's script just after.

use async_trait::async_trait;
use pingora::Result;

use super::request::Request;
use super::response::Response;

/// The compiled script of a `server` or a `location`.
#[async_trait]
pub(crate) trait Script: Send + Sync {
    /// Runs the script, which may change the request's path, query and variables.
    async fn run(&'static self, request: &mut Request) -> Result<ScriptOutcome>;
}

/// A compiled `return`. Its response is made only after the location's checks, so that its text can use what
/// they have found, such as a token's claims.
pub(crate) trait Answer: Send + Sync {
    /// Creates the response. An error is for `return 444`, which closes the connection.
    fn respond(&self, request: &Request) -> Result<Response>;
}

/// What a script has decided for a request.
#[derive(Default)]
pub(crate) struct ScriptOutcome {
    /// The index, among the block's `if`s, of the last one whose condition held.
    pub(crate) branch: Option<usize>,
    /// Whether a `rewrite` has matched, after which the request may reach `internal` locations.
    pub(crate) has_rewritten: bool,
    pub(crate) next: AfterScript,
}

/// What the pipeline is to do after a script.
#[derive(Default)]
pub(crate) enum AfterScript {
    /// Go on to the next phase.
    #[default]
    Continue,
    /// Choose a location again, because the path has changed.
    FindLocation,
    /// Answer with this, if the handlers of [`Phase::ReturnAccess`](super::Phase::ReturnAccess) allow it.
    Return(&'static dyn Answer),
    /// Answer with this, with no further checks.
    Respond(Result<Response>),
}
