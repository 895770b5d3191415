//! `stub_status`, which is nginx's page of connection and request counts, and the `$connections_*` variables.
//!
//! The numbers are those of all the writers (the processes that proxy requests), read from the shared zone.
//! Open and accepted connections are always counted there. Requests are counted as they begin, and only for a
//! conf that has `stub_status`.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use http::{Method, StatusCode};
use shmeter::{Counter, InFlight};
use shmeter_pingora::builtin;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result};
use shmeter_pingora::vars::{Scope, Stage, Text, VariableSpec, append_display};

use crate::http::{
    Action, Handler, LoadContext, Location, Module, Phase, Request, Response, Service, ServiceContext,
    ServiceError, has_directive,
};

/// The values of the label `state` of the gauge of connections.
const STATES: [&str; 3] = ["reading", "writing", "waiting"];

#[derive(Clone, Default)]
pub(super) struct StubStatus {
    /// Whether this very block has `stub_status`.
    serves_page: bool,
    counts: Counts,
}

/// The way to the numbers, which all the blocks of a conf share.
#[derive(Clone, Default)]
struct Counts {
    /// Whether any block of the conf has `stub_status`.
    has_totals: bool,
    /// Set when a writer starts.
    metrics: Arc<OnceLock<StatusMetrics>>,
}

struct StatusMetrics {
    connections: InFlight,
    /// `None` if a user's metric has taken the name.
    accepted: Option<Counter>,
    /// `None` also if the conf has no `stub_status`.
    requests: Option<Counter>,
}

impl Module for StubStatus {
    const DIRECTIVES: &[DirectiveSpec] =
        &[DirectiveSpec::new("stub_status", &[Context::Server, Context::Location])];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("connections_active", Stage::Start, |scope, text| {
            append_open(scope, &STATES, text)
        }),
        VariableSpec::text("connections_reading", Stage::Start, |scope, text| {
            append_open(scope, &["reading"], text)
        }),
        VariableSpec::text("connections_writing", Stage::Start, |scope, text| {
            append_open(scope, &["writing"], text)
        }),
        VariableSpec::text("connections_waiting", Stage::Start, |scope, text| {
            append_open(scope, &["waiting"], text)
        }),
    ];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.counts.has_totals = has_directive(block, "stub_status", |_| true);
        }
        self.serves_page = false;
        if let Some(directive) = block.single("stub_status")? {
            // Older confs say `stub_status on`. As in nginx, the argument means nothing.
            directive.args_between(0, 1)?;
            self.serves_page = true;
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        location.settings.by_type.insert(self.counts.clone());
        if self.counts.has_totals {
            location.add_handler(Phase::PostRead, RequestCounter(self.counts.clone()));
        }
        if self.serves_page {
            location.add_handler(Phase::Content, StatusPage(self.counts.clone()));
        }
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        Some(Box::new(self.counts.clone()))
    }
}

impl Counts {
    /// Declares the counter of requests, if the conf needs it.
    fn declare_requests(
        &self,
        context: &ServiceContext,
    ) -> std::result::Result<Option<Counter>, ServiceError> {
        if !self.has_totals {
            return Ok(None);
        }
        let metrics = &context.metrics;
        let counter = metrics.overridable_counter(builtin::STUB_STATUS.spec(metrics))?;
        Ok(counter.get().cloned())
    }

    fn open_connections(&self, state: &str) -> u64 {
        self.metrics.get().and_then(|metrics| metrics.connections.get([state]).ok()).unwrap_or(0)
    }

    fn accepted(&self) -> Option<&Counter> {
        self.metrics.get()?.accepted.as_ref()
    }

    fn requests(&self) -> Option<&Counter> {
        self.metrics.get()?.requests.as_ref()
    }
}

fn total_of(counter: Option<&Counter>) -> u64 {
    counter.and_then(|counter| counter.get(())).unwrap_or(0.0) as u64
}

impl Service for Counts {
    /// The master removes the metrics that it has not declared, so it declares the counter to keep it.
    fn remove_stale_series(&self, context: &ServiceContext) -> std::result::Result<(), ServiceError> {
        self.declare_requests(context)?;
        Ok(())
    }

    fn start(&self, context: &ServiceContext) -> std::result::Result<(), ServiceError> {
        let connections = context.metrics.in_flight(builtin::CONNECTIONS.spec(&context.metrics))?;
        let accepted =
            context.metrics.overridable_counter(builtin::CONNECTIONS_ACCEPTED.spec(&context.metrics))?;
        let requests = self.declare_requests(context)?;
        self.metrics.get_or_init(|| StatusMetrics {
            connections,
            accepted: accepted.get().cloned(),
            requests,
        });
        Ok(())
    }
}

/// Appends the number of open connections that are in any of `states`.
fn append_open(scope: &Scope<'_>, states: &[&str], output: &mut Text) {
    if let Some(counts) = scope.info.location_setting::<Counts>() {
        let count: u64 = states.iter().map(|state| counts.open_connections(state)).sum();
        append_display(count, output);
    }
}

/// Counts each request as it begins, whether or not `record` is on.
struct RequestCounter(Counts);

#[async_trait]
impl Handler for RequestCounter {
    async fn handle(&'static self, _request: &mut Request) -> pingora::Result<Action> {
        if let Some(requests) = self.0.requests() {
            requests.inc(());
        }
        Ok(Action::Continue)
    }
}

struct StatusPage(Counts);

#[async_trait]
impl Handler for StatusPage {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        if !matches!(request.head().method, Method::GET | Method::HEAD) {
            return Response::for_status(StatusCode::METHOD_NOT_ALLOWED).map(Action::Respond);
        }
        let [reading, writing, waiting] = STATES.map(|state| self.0.open_connections(state));
        let active = reading + writing + waiting;
        let accepted = total_of(self.0.accepted());
        let requests = total_of(self.0.requests());
        // Monitoring tools parse this page, so even the spaces at the ends of its lines are nginx's. Every
        // accepted connection is handled.
        let page = format!(
            "Active connections: {active} \nserver accepts handled requests\n {accepted} {accepted} {requests} \n\
            Reading: {reading} Writing: {writing} Waiting: {waiting} \n"
        );
        Response::text(StatusCode::OK, page.into()).map(Action::Respond)
    }
}
