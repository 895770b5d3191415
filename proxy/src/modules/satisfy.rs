//! `satisfy` and `auth_delay`: combining the verdicts of a location's *guards*, which are its `allow` and
//! `deny` rules, its `auth_basic` and its `auth_request`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, Word, values};

use crate::http::{Action, Guard, Handler, LoadContext, Location, Module, Phase, Request, Response, Verdict};

#[derive(Clone, Copy, Default)]
pub(super) struct Satisfy {
    /// Whether one guard is enough to admit a request. Otherwise one is enough to refuse it.
    is_any: bool,
    /// How long a 401 is held back, which slows the guessing of passwords.
    delay: Duration,
}

/// The handler that asks a location's guards in turn.
struct GuardChain {
    settings: Satisfy,
    guards: Vec<Arc<dyn Guard>>,
    /// Whether a request that has been sent to the `error_page` for a 401 is let through.
    admits_login_page: bool,
}

impl Module for Satisfy {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("satisfy", Context::INHERITED),
        DirectiveSpec::new("auth_delay", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("satisfy", &mut self.is_any, parse_is_any)?;
        block.merge_value("auth_delay", &mut self.delay, values::time)
    }

    fn install(&self, location: &mut Location) {
        let guards = location.take_guards();
        if guards.is_empty() {
            return;
        }
        if let Some(chain) = self.chain_before_return(&guards) {
            location.add_handler(Phase::ReturnAccess, chain);
        }
        location.add_handler(Phase::Access, GuardChain { settings: *self, guards, admits_login_page: false });
    }
}

impl Satisfy {
    /// Returns the handler for those of `guards` that run before a `return`, if any do.
    fn chain_before_return(self, guards: &[Arc<dyn Guard>]) -> Option<GuardChain> {
        let selected: Vec<_> = guards.iter().filter(|guard| guard.guards_return()).cloned().collect();
        if selected.is_empty() {
            return None;
        }
        if !self.is_any || selected.len() == guards.len() {
            return Some(GuardChain { settings: self, guards: selected, admits_login_page: false });
        }
        // Under `satisfy any`, a client whom `deny` refuses can still log in, so every guard must be asked.
        // The error page that redirects to the login must stay open to a client whom all of them refuse.
        Some(GuardChain { settings: self, guards: guards.to_vec(), admits_login_page: true })
    }
}

fn parse_is_any(word: &Word) -> Result<bool> {
    match word.text() {
        "any" => Ok(true),
        "all" => Ok(false),
        _ => Err(word.expected("\"all\" or \"any\"")),
    }
}

#[async_trait]
impl Handler for GuardChain {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        // As in nginx, guards do not apply to a subrequest. The location of `auth_request` usually inherits
        // that very directive.
        if request.session.is_subrequest() {
            return Ok(Action::Continue);
        }
        if self.admits_login_page && request.replaced_status() == Some(StatusCode::UNAUTHORIZED) {
            return Ok(Action::Continue);
        }
        let Some(refusal) = self.find_refusal(request).await? else {
            return Ok(Action::Continue);
        };
        if refusal.head().status == StatusCode::UNAUTHORIZED && !self.settings.delay.is_zero() {
            tokio::time::sleep(self.settings.delay).await;
        }
        Ok(Action::Respond(refusal))
    }
}

impl GuardChain {
    /// Returns the response that refuses the request, or `None` if the request may go on.
    async fn find_refusal(&'static self, request: &mut Request) -> pingora::Result<Option<Response>> {
        let mut refusal: Option<Response> = None;
        for guard in &self.guards {
            let response = match guard.check(request).await? {
                Verdict::Admit if self.settings.is_any => return Ok(None),
                Verdict::Admit | Verdict::Abstain => continue,
                Verdict::Refuse(response) => response,
            };
            let can_be_overruled =
                matches!(response.head().status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            if !self.settings.is_any || !can_be_overruled {
                return Ok(Some(response));
            }
            match &mut refusal {
                // A 401 wins over a 403, so that the client is asked to log in, in each way that it can.
                Some(earlier) if earlier.head().status == StatusCode::UNAUTHORIZED => {
                    for challenge in response.head().headers.get_all("www-authenticate") {
                        earlier.head_mut().append_header("WWW-Authenticate", challenge)?;
                    }
                }
                _ => refusal = Some(response),
            }
        }
        Ok(refusal)
    }
}
