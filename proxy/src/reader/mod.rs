//! The reader's HTTP: scrapes, health, the API and the status page.

mod api;
mod desk;
mod guard;
mod overview;
mod page;
mod parameters;
mod recent;
mod routes;
mod stored;
mod survey;
mod tenants;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, VARY,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderName, Method, StatusCode};
use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use pingora::server::ShutdownWatch;
use shmeter::{Flushing, Format, Metrics, Reclaiming, Scrape, Scraper};
use tokio::sync::{Semaphore, watch};

use self::desk::{Desk, Rendered};
use self::guard::Guard;
use self::parameters::Parameters;
use self::recent::Recent;
use self::routes::Route;
use self::survey::Survey;
use self::tenants::Ranking;
use crate::net::target::{self, Target};
use crate::process::Roster;
use crate::{Conf, Failure};

/// How long a client may take to read a whole reply.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Reader {
    conf: &'static Conf,
    roster: watch::Receiver<Roster>,
    guard: Guard,
    desk: Desk,
    surveys: Arc<Recent<Survey>>,
    flushing: Flushing,
    rankings: Arc<Recent<Ranking>>,
    /// The reads of the store that may run at once.
    reads: Arc<Semaphore>,
}

struct Reply {
    status: StatusCode,
    headers: Vec<(HeaderName, String)>,
    body: Bytes,
    /// The scrape that `body` is, which the desk may call off.
    rendered: Option<Arc<Rendered>>,
}

impl Reply {
    fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
        let headers =
            [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let headers = headers.map(|(name, value)| (name, value.into())).into();
        Reply { status, headers, body: body.into(), rendered: None }
    }

    fn text(status: StatusCode, text: &'static str) -> Reply {
        Reply::new(status, "text/plain; charset=utf-8", text)
    }

    fn json(status: StatusCode, body: &impl serde::Serialize) -> Reply {
        Reply::new(status, "application/json", serde_json::to_string(body).unwrap_or_default() + "\n")
    }

    fn error(status: StatusCode, cause: impl ToString) -> Reply {
        Reply::json(status, &serde_json::json!({ "error": cause.to_string() }))
    }

    fn with(mut self, name: HeaderName, value: impl ToString) -> Reply {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl Reader {
    pub(crate) fn new(
        conf: &'static Conf,
        metrics: Metrics,
        scraper: Scraper,
        reclaiming: &Reclaiming,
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

    async fn scrape(&self, request: &RequestHeader, mut parameters: Parameters) -> Result<Reply, Reply> {
        let names = parameters.all("name[]");
        let gzip = accepts_gzip(request);
        let format = Format::accepted(&lines(request, ACCEPT).collect::<Vec<&str>>().join(","));
        let scrape = Scrape::default().format(format).only(names).gzip(gzip);
        let content_type = scrape.content_type();
        let rendered = self.desk.render(scrape).await.ok_or_else(api::unavailable)?;
        let reply = Reply::new(StatusCode::OK, content_type, rendered.body.clone())
            .with(VARY, "Accept, Accept-Encoding");
        let reply = if gzip { reply.with(CONTENT_ENCODING, "gzip") } else { reply };
        Ok(Reply { rendered: Some(rendered), ..reply })
    }
}

#[async_trait]
impl HttpServerApp for Reader {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        if !session.read_request().await.unwrap_or(false) {
            let _ = session.respond_error(400).await;
            return None;
        }
        let (Ok(reply) | Err(reply)) = self.answer(&session).await;
        // No route reads a body, and waiting for one to end would let a client stall a drain.
        if *draining.borrow() || !session.is_body_empty() {
            session.set_keepalive(None);
        }
        let called_off = async {
            match &reply.rendered {
                Some(rendered) => rendered.called_off().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            sent = tokio::time::timeout(SEND_TIMEOUT, send(session, &reply)) => sent.ok()?.ok()?,
            () = called_off => None,
        }
    }
}

async fn send(mut session: ServerSession, reply: &Reply) -> pingora::Result<Option<ReusedHttpStream>> {
    let mut head = Box::new(ResponseHeader::build(reply.status, None)?);
    for (name, value) in &reply.headers {
        head.insert_header(name, value)?;
    }
    head.insert_header(CONTENT_LENGTH, reply.body.len())?;
    session.write_response_header(head).await?;
    if session.req_header().method != Method::HEAD {
        session.write_response_body(reply.body.clone(), true).await?;
    }
    Ok(session.finish().await?.map(|reusable| ReusedHttpStream::new(reusable.into_parts().0, None)))
}

fn lines(request: &RequestHeader, name: HeaderName) -> impl Iterator<Item = &str> {
    request.headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok())
}

fn accepts_gzip(request: &RequestHeader) -> bool {
    let lines = lines(request, ACCEPT_ENCODING);
    let offers: Vec<String> = lines.flat_map(|line| line.split(',')).map(str::to_ascii_lowercase).collect();
    let wants = |coding: &str| {
        let mut parts = offers
            .iter()
            .map(|offer| offer.split(';').map(str::trim))
            .find(|parts| parts.clone().next() == Some(coding))?;
        Some(
            parts
                .find_map(|part| part.strip_prefix("q="))
                .is_none_or(|weight| weight.parse().is_ok_and(|q: f32| q > 0.0)),
        )
    };
    wants("gzip").or_else(|| wants("*")).unwrap_or(false)
}
