//! `enforce_quota`: refusing the requests of a tenant that has used up a quota of the `usage` block.
//!
//! The plugin makes the decision, as it does for a user's own proxy. This module asks for it after authentication,
//! and adds the `RateLimit` headers to the response.

use std::sync::Arc;

use async_trait::async_trait;
use pingora::http::ResponseHeader;
use shmeter_pingora::config::EnforceQuotaArgs;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result};
use shmeter_pingora::vars::Scope;

use crate::http::{
    Action, BodyFilter, Handler, LoadContext, Location, Module, Phase, Request, Response, ResponseFilter,
    has_directive,
};

#[derive(Clone, Default)]
pub(super) struct EnforceQuota {
    names: Arc<[Box<str>]>,
    is_dry_run: bool,
    /// Whether any block of the conf has the directive. A request that was checked in one location may get its
    /// response, such as an error page, from any other.
    is_used_anywhere: bool,
}

/// The handler that runs before a `return`.
struct BeforeReturn(EnforceQuota);

struct RateLimitHeaders;

impl Module for EnforceQuota {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("enforce_quota", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.is_used_anywhere = has_directive(block, "enforce_quota", |_| true);
        }
        if let Some(directive) = block.single("enforce_quota")? {
            let args = EnforceQuotaArgs::read(directive)?;
            self.names = args.names.iter().map(|name| name.text().into()).collect();
            self.is_dry_run = args.is_dry_run;
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if !self.names.is_empty() {
            location.add_handler(Phase::Access, self.clone());
            location.add_handler(Phase::ReturnAccess, BeforeReturn(self.clone()));
        }
        if self.is_used_anywhere {
            location.add_filter(RateLimitHeaders);
        }
    }
}

impl EnforceQuota {
    fn check(&self, request: &mut Request) -> pingora::Result<Action> {
        // The location of `auth_request` usually inherits this directive, and so does that of an error page. Neither
        // is a service to the tenant, who may not even be known.
        let is_error_page = request.error_page_status().is_some_and(|status| status.as_u16() >= 400);
        if request.session.is_subrequest() || is_error_page {
            return Ok(Action::Continue);
        }
        let recorder = &request.thread.recorder;
        let Err(refusal) =
            recorder.enforce_quotas(&request.session, &mut request.info, &self.names[..], self.is_dry_run)
        else {
            return Ok(Action::Continue);
        };
        let mut response = Response::for_status(refusal.status)?;
        if let Some(delay) = refusal.retry_after {
            response.head_mut().insert_header("Retry-After", delay.as_secs())?;
        }
        Ok(Action::Respond(response))
    }
}

#[async_trait]
impl Handler for EnforceQuota {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        self.check(request)
    }
}

#[async_trait]
impl Handler for BeforeReturn {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        // After `error_page 401 = @login`, the redirect to the login must reach a client that has no tenant.
        if request.info.has_replaced_status() {
            return Ok(Action::Continue);
        }
        self.0.check(request)
    }
}

impl ResponseFilter for RateLimitHeaders {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if let Some(outcome) = scope.info.quota_outcome() {
            outcome.add_headers(head)?;
        }
        Ok(None)
    }
}
