//! The phases of a request, and the handlers that modules add to those phases.
//!
//! A *module* is one feature of the `http` block, such as proxying. A `Scope` is a read-only view of a
//! request, from which variables get their values.

use async_trait::async_trait;
use pingora::Result;
use shmeter_pingora::vars::Scope;

use super::redirect::Redirect;
use super::request::Request;
use super::response::Response;

/// A step in handling a request. The phases run in this order, and mean what they mean in nginx.
///
/// Within a phase, handlers run in the order of the list in `modules/mod.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The request's line and headers have been read, and the server chosen. The handlers are those of the
    /// `server` block itself, and run even if the request's host or path is malformed.
    PostRead,
    /// The location has been chosen. From here on the handlers are the location's. Its
    /// [`Script`](super::Script) runs after this phase.
    Rewrite,
    /// Deciding whether the client may have the response of a `return`. This takes the place of all the later
    /// phases for a request that reaches a `return`, and other requests skip it. nginx has no such phase.
    ReturnAccess,
    /// For limits on the rate of requests, which should apply before the cost of authentication.
    PreAccess,
    /// Deciding whether the client may make this request.
    Access,
    /// For `try_files`, which may change the path or answer before the location's own handler runs.
    PreContent,
    /// Making the response, for a location that has a directive such as `proxy_pass`.
    Content,
    /// Making the response from a file, if no handler has responded. If none does here either, the response
    /// is 404.
    DefaultContent,
}

impl Phase {
    pub(super) const COUNT: usize = Phase::DefaultContent as usize + 1;
}

/// What a handler wants to happen next.
pub(crate) enum Action {
    /// Go on to the next handler.
    Continue,
    /// Skip the remaining handlers, and send this response.
    Respond(Response),
    /// Move the request to another location. The client does not see an internal redirect.
    Redirect(Redirect),
}

/// How one pass through the phases ends, unless it fails.
pub(super) enum Outcome {
    Respond(Response),
    Redirect(Redirect),
}

/// A module's work in one phase, with the settings of one location.
#[async_trait]
pub(crate) trait Handler: Send + Sync {
    /// Handles a request. An error ends the request with an error response, and closes the connection.
    ///
    /// The handler is `'static` because a worker keeps its conf until it exits. A response's body can
    /// therefore keep a reference to the handler's settings.
    async fn handle(&'static self, request: &mut Request) -> Result<Action>;
}

/// A module's work in the log phase, which every request that has entered the other phases reaches, whatever
/// its outcome.
pub(crate) trait Logger: Send + Sync {
    /// Records a request whose response has been sent or has failed.
    fn log(&self, scope: &Scope<'_>);
}
