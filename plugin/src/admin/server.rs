//! The admin server as a Pingora application: it reads each request, decides whether the client may
//! make it, and calls the handler of its *route*. A route here is an endpoint such as `/metrics`, and is
//! unrelated to the conf's `route` directive.

use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::server::ShutdownWatch;
use shmeter::{Metrics, ReclaimHandle, Scraper};
use tokio::sync::watch;

use super::auth::Authenticator;
use super::error::{ApiError, StartError};
use super::handlers::{health, history, overview, quotas, rows, scrape, series, status, tenants, usage};
use super::openapi;
use super::page;
use super::parameters::QueryParameters;
use super::reply::Reply;
use super::routes::{self, Route, RouteMatch};
use super::scrape_worker::ScrapeFaults;
use super::state::AdminState;
use super::store_reader::CurrentFlush;
use super::workers::WorkerList;
use crate::config::Conf;
use crate::request::head::{self, read_request};
use crate::request::target::Target;

/// Serves scrapes, health checks, the JSON API and the status page.
pub struct AdminServer {
    state: Arc<AdminState>,
    authenticator: Authenticator,
}

impl AdminServer {
    /// Creates the server, and starts the thread on which it reads through the zone (the shared-memory file
    /// that holds the metrics). This must be called within a Tokio runtime, on which a task then samples the
    /// instance until the server is dropped.
    ///
    /// `reclaim` is this process's background loop, which reclaims series and flushes. The server calls the
    /// store through the connection that the loop's flush owns. `workers` supplies the current list of worker
    /// processes.
    pub fn new(
        conf: &'static Conf,
        metrics: Metrics,
        scraper: Scraper,
        reclaim: &ReclaimHandle,
        workers: watch::Receiver<WorkerList>,
    ) -> Result<AdminServer, StartError> {
        let flush = reclaim.flushing().ok_or(StartError::NoFlush)?;
        let state = Arc::new(AdminState::new(conf, metrics, scraper, flush.clone(), workers.clone())?);
        tokio::spawn(AdminState::keep_sampling(Arc::downgrade(&state), workers));
        let authenticator = Authenticator::new(&conf.listener.credentials);
        Ok(AdminServer { state, authenticator })
    }

    /// Returns the flush through which the server reads the store, so that the caller can replace that flush.
    pub(crate) fn current_flush(&self) -> CurrentFlush {
        self.state.store.flush.clone()
    }

    /// Returns the counts of the panics and hangs in scrapes, for a caller that has no other way to see them.
    pub(crate) fn scrape_faults(&self) -> Arc<ScrapeFaults> {
        self.state.executor.faults()
    }

    /// Builds the reply to the request whose head `session` has read.
    async fn respond(&self, session: &ServerSession) -> Result<Reply, ApiError> {
        let request = session.req_header();
        let Target { path, query, .. } = Target::of(request);
        let matched = routes::find(path);

        // Access is checked first, so an unauthorized client cannot tell which paths exist.
        self.check_access(session, matched.map(|matched| matched.route)).await?;
        let matched = matched.ok_or(ApiError::NoSuchRoute)?;
        self.check_method(&request.method, matched)?;

        let state = &*self.state;
        let query = QueryParameters::parse(query.unwrap_or_default());
        match matched.route {
            Route::Page => Ok(page::status_page()),
            Route::OpenApi => Ok(openapi::description()),
            Route::Metrics => scrape::scrape(state, request, query).await,
            Route::Healthy => Ok(health::healthy(state)),
            Route::Ready => Ok(health::ready(state)),
            Route::Status => status::status(state, query).await,
            Route::Overview => overview::overview(state, query).await,
            Route::History => history::history(state, query).await,
            Route::Labels => series::labels(state, query).await,
            Route::Series => series::delete_series(state, query).await,
            Route::Query => rows::query_rows(state, query).await,
            Route::Events => rows::list_events(state, query).await,
            Route::TopTenants => tenants::top_tenants(state, query).await,
            Route::Quotas => quotas::near_quotas(state, query).await,
            Route::Usage => usage::usage_page(state, query).await,
            Route::Tenant if request.method == Method::DELETE => {
                usage::delete_tenant(state, matched.path_parameter, query).await
            }
            Route::Tenant => usage::tenant_usage(state, matched.path_parameter, query).await,
        }
    }

    /// Applies the `allow` and `deny` rules, and then checks the request's credentials. `route` is `None`
    /// for an unknown path.
    async fn check_access(&self, session: &ServerSession, route: Option<Route>) -> Result<(), ApiError> {
        // Health checks are open to all, so that a load balancer's probe needs no credentials.
        if matches!(route, Some(Route::Healthy | Route::Ready)) {
            return Ok(());
        }
        if !self.state.conf.listener.access.admits(head::peer_address(session)) {
            return Err(ApiError::AddressDenied);
        }
        self.authenticator.check(session.req_header(), route).await
    }

    /// Checks that the route takes `method`, and that the conf allows deleting if `method` is `DELETE`.
    fn check_method(&self, method: &Method, matched: RouteMatch<'_>) -> Result<(), ApiError> {
        if !matched.methods.contains(&method.as_str()) {
            return Err(ApiError::MethodNotAllowed { allowed: matched.methods.join(", ") });
        }
        if method == Method::DELETE && !self.state.conf.listener.admin {
            return Err(ApiError::DeleteDisabled);
        }
        Ok(())
    }
}

#[async_trait]
impl HttpServerApp for AdminServer {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        if !read_request(&mut session).await {
            return None;
        }
        let reply = self.respond(&session).await.unwrap_or_else(Reply::from);

        // No route reads a request body. Reusing the connection would mean waiting for the body to end,
        // which would let a client stall a graceful shutdown.
        let is_shutting_down = *shutdown.borrow();
        if is_shutting_down || !session.is_body_empty() {
            session.set_keepalive(None);
        }
        reply.send(session).await
    }
}
