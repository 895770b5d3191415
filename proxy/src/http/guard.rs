//! Guards, which decide whether a client may make a request.
//!
//! A module such as `auth_basic` adds its guard to a location. The `satisfy` module then combines the
//! location's guards into one handler of the access phase.

use async_trait::async_trait;
use http::StatusCode;
use pingora::Result;
use shmeter_pingora::syntax::{Block, Context};
use shmeter_pingora::vars::{Scope, Template, Text};

use super::request::Request;
use super::response::Response;

/// One way to admit or refuse requests, with the settings of one location.
#[async_trait]
pub(crate) trait Guard: Send + Sync {
    /// Judges a request. An error ends the request, whatever the other guards would say.
    async fn check(&'static self, request: &mut Request) -> Result<Verdict>;

    /// Returns whether the guard also runs before a `return` of its location. In nginx no guard does.
    fn guards_return(&self) -> bool;
}

/// What one guard says of a request.
pub(crate) enum Verdict {
    /// The guard has no rule for this request.
    Abstain,
    /// The request may go on. Under `satisfy any`, no further guard is asked.
    Admit,
    /// The request is to get this response. Under `satisfy any`, another guard can overrule a 401 or a 403.
    Refuse(Response),
}

impl Verdict {
    /// Refuses with the default response for `status`.
    pub(crate) fn refuse(status: StatusCode) -> Result<Verdict> {
        Response::for_status(status).map(Verdict::Refuse)
    }
}

/// Returns whether the guard that `directive` turns on is to run before a `return` in `block`. `inherited`
/// is the answer for the enclosing block.
///
/// Confs rely on `return` to skip authentication, as a redirect to a login page must. But a guard that is
/// written beside a location's `return` can only be meant to apply.
pub(crate) fn guards_return(block: Block<'_>, directive: &str, inherited: bool) -> bool {
    let has = |name: &str| block.all(name).next().is_some();
    match block.context() {
        Context::Location => has(directive) && has("return"),
        _ => inherited,
    }
}

/// Renders `realm` for use between quotes, which the value of a variable must not be able to close.
pub(crate) fn render_realm(realm: &Template, scope: &Scope<'_>) -> Text {
    let mut text = Text::new();
    realm.append_escaping(scope, &mut text, |value, output| {
        for &byte in value {
            if matches!(byte, b'"' | b'\\') {
                output.push(b'\\');
            }
            output.push(byte);
        }
    });
    text
}
