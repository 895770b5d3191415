//! The reader's HTTP: scrapes, health, the API and the status page.

mod api;
mod desk;
mod guard;
mod outflow;
mod overview;
mod page;
mod parameters;
mod recent;
mod reply;
mod routes;
mod scrape;
mod stored;
mod survey;
mod tenants;
mod usage;

use std::sync::Arc;

use async_trait::async_trait;
use http::header::ALLOW;
use http::{Method, StatusCode};
use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::server::ShutdownWatch;
use shmeter::{FlushHandle, Metrics, ReclaimHandle, Scraper};
use tokio::sync::{Semaphore, watch};

use self::desk::Desk;
use self::guard::Guard;
use self::parameters::Parameters;
use self::recent::Recent;
use self::reply::Reply;
use self::routes::Route;
use self::survey::Survey;
use self::tenants::Ranking;
use crate::net::read_request;
use crate::net::target::{self, Target};
use crate::process::Roster;
use crate::{Conf, Failure};

pub(crate) struct Reader {
    conf: &'static Conf,
    roster: watch::Receiver<Roster>,
    guard: Guard,
    desk: Desk,
    surveys: Arc<Recent<Survey>>,
    flushing: FlushHandle,
    rankings: Arc<Recent<Ranking>>,
    /// The reads of the store that may run at once.
    reads: Arc<Semaphore>,
}

impl Reader {
    pub(crate) fn new(
        conf: &'static Conf,
        metrics: Metrics,
        scraper: Scraper,
        reclaiming: &ReclaimHandle,
        roster: watch::Receiver<Roster>,
    ) -> Result<Reader, Failure> {
        let (guard, flushing) = (
            Guard::new(&conf.metrics.credentials),
            reclaiming.flushing().cloned().ok_or("there is no flush")?,
        );
        Ok(Reader {
            conf,
            roster,
            guard,
            desk: Desk::open(metrics, scraper)?,
            surveys: Recent::new(survey::LONGEST_AGE),
            flushing,
            rankings: Recent::new(tenants::LONGEST_AGE),
            reads: Arc::new(Semaphore::new(stored::READS)),
        })
    }

    async fn answer(&self, session: &ServerSession) -> Result<Reply, Reply> {
        let request = session.req_header();
        let Target { path, query, .. } = Target::of(request);
        let found = routes::find(path);
        let route = found.map(|(route, ..)| route);
        if !matches!(route, Some(Route::Healthy | Route::Ready)) {
            if !self.conf.metrics.access.admits(target::client(session)) {
                return Err(Reply::error(StatusCode::FORBIDDEN, "this address is denied"));
            }
            self.guard.check(request, route).await?;
        }
        let (route, methods, rest) = found
            .ok_or_else(|| Reply::error(StatusCode::NOT_FOUND, "there is no such route; try /metrics"))?;
        if !methods.split(", ").any(|method| request.method == method) {
            let cause = format!("this route takes {methods}");
            return Err(Reply::error(StatusCode::METHOD_NOT_ALLOWED, cause).with(ALLOW, methods));
        }
        if request.method == Method::DELETE && !self.conf.metrics.admin {
            return Err(Reply::error(
                StatusCode::FORBIDDEN,
                "deleting needs \"admin on\" in the metrics block",
            ));
        }
        let parameters = Parameters::of(query.unwrap_or_default());
        match route {
            Route::Page => Ok(page::reply()),
            Route::Description => Ok(Reply::new(StatusCode::OK, "application/json", routes::DESCRIPTION)),
            Route::Metrics => self.scrape(request, parameters).await,
            Route::Healthy => Ok(Reply::text(StatusCode::OK, "healthy\n")),
            Route::Ready if self.roster.borrow().ready => Ok(Reply::text(StatusCode::OK, "ready\n")),
            Route::Ready => Err(Reply::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n")),
            Route::Status => self.status(parameters).await,
            Route::Overview => self.overview(parameters).await,
            Route::Labels => self.labels(parameters).await,
            Route::Series => self.delete(parameters).await,
            Route::Query => self.query(parameters).await,
            Route::Events => self.events(parameters).await,
            Route::TopTenants => self.top_tenants(parameters).await,
            Route::Usage => self.usage(parameters).await,
            Route::Tenant if request.method == Method::DELETE => self.remove_tenant(rest, parameters).await,
            Route::Tenant => self.tenant(rest, parameters).await,
        }
    }
}

#[async_trait]
impl HttpServerApp for Reader {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        read_request(&mut session).await?;
        let (Ok(reply) | Err(reply)) = self.answer(&session).await;
        // No route reads a body, and waiting for one to end would let a client stall a drain.
        if *draining.borrow() || !session.is_body_empty() {
            session.set_keepalive(None);
        }
        reply.send(session).await
    }
}
