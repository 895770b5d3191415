//! `limit_req` and `limit_conn`: limiting the rate of each key's requests, and how many it has open.
//!
//! A *limit zone* is what `limit_req_zone` or `limit_conn_zone` declares: a name, a key such as the client's
//! address, and a share of the shared-memory zone. The counting is done by `shmeter::limits`, so all writers
//! (the processes that proxy requests) apply one limit together.
//!
//! As in nginx, limits apply before authentication, and at most once to a request. A limit whose key reads a
//! JSON Web Token applies after authentication instead, because its key is empty until then.

mod connections;
mod policy;
mod requests;
mod zones;

use std::sync::Arc;

use shmeter_pingora::request::limits::LimitStatuses;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result};
use shmeter_pingora::vars::{Stage, Text, VariableSpec};

use self::connections::{ConnectionLimit, LimitConnections};
use self::policy::{Policy, Timing};
use self::requests::{LimitRequests, RequestLimit};
use self::zones::Zones;
use crate::http::{Handler, LoadContext, Location, Module, Phase, Service};

#[derive(Clone, Default)]
pub(super) struct Limits {
    /// The limit zones of the whole conf.
    zones: Zones,
    requests: Arc<[RequestLimit]>,
    request_policy: Policy,
    connections: Arc<[ConnectionLimit]>,
    connection_policy: Policy,
}

impl Module for Limits {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("limit_conn", Context::INHERITED),
        DirectiveSpec::new("limit_conn_dry_run", Context::INHERITED),
        DirectiveSpec::new("limit_conn_log_level", Context::INHERITED),
        DirectiveSpec::new("limit_conn_status", Context::INHERITED),
        DirectiveSpec::new("limit_conn_zone", &[Context::Http]),
        DirectiveSpec::new("limit_req", Context::INHERITED),
        DirectiveSpec::new("limit_req_dry_run", Context::INHERITED),
        DirectiveSpec::new("limit_req_log_level", Context::INHERITED),
        DirectiveSpec::new("limit_req_status", Context::INHERITED),
        DirectiveSpec::new("limit_req_zone", &[Context::Http]),
    ];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("limit_conn_status", Stage::Start, |scope, output| {
            append_status(scope.info.limits.connections, output)
        }),
        VariableSpec::text("limit_req_status", Stage::Start, |scope, output| {
            append_status(scope.info.limits.requests, output)
        }),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.zones = Zones::read(block, context.variables)?;
        }
        let mut used = Vec::new();
        block.merge_list("limit_req", &mut self.requests, |directive| {
            RequestLimit::read(directive, &self.zones, &mut used)
        })?;
        block.merge_list("limit_conn", &mut self.connections, |directive| {
            ConnectionLimit::read(directive, &self.zones, &mut used)
        })?;
        self.request_policy.merge(block, "limit_req")?;
        self.connection_policy.merge(block, "limit_conn")
    }

    fn install(&self, location: &mut Location) {
        // As in nginx, `limit_req` comes first, so a request that it delays does not yet count as open.
        self.install_requests(location, Timing::AfterAuthentication);
        self.install_connections(location, Timing::AfterAuthentication);
        // These two go to the front of their phases, and so are added in the reverse order.
        self.install_connections(location, Timing::BeforeAuthentication);
        self.install_requests(location, Timing::BeforeAuthentication);
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        Some(Box::new(self.zones.clone()))
    }
}

impl Limits {
    fn install_requests(&self, location: &mut Location, timing: Timing) {
        let limits: Vec<_> = self.requests.iter().filter(|limit| limit.timing() == timing).cloned().collect();
        if !limits.is_empty() {
            let policy = self.request_policy;
            add_handler(location, LimitRequests { limits, policy, timing }, policy, timing);
        }
    }

    fn install_connections(&self, location: &mut Location, timing: Timing) {
        let limits: Vec<_> =
            self.connections.iter().filter(|limit| limit.timing() == timing).cloned().collect();
        if !limits.is_empty() {
            let policy = self.connection_policy;
            add_handler(location, LimitConnections { limits, policy, timing }, policy, timing);
        }
    }
}

/// Adds `handler` before or after the location's guards, which the `satisfy` module has added already.
fn add_handler(
    location: &mut Location,
    handler: impl Handler + Clone + 'static,
    policy: Policy,
    timing: Timing,
) {
    match timing {
        Timing::BeforeAuthentication => {
            if policy.guards_return {
                location.add_first_handler(Phase::ReturnAccess, handler.clone());
            }
            location.add_first_handler(Phase::PreAccess, handler);
        }
        Timing::AfterAuthentication => {
            if policy.guards_return {
                location.add_handler(Phase::ReturnAccess, handler.clone());
            }
            location.add_handler(Phase::Access, handler);
        }
    }
}

fn append_status(statuses: LimitStatuses, output: &mut Text) {
    if let Some(status) = statuses.overall() {
        output.extend_from_slice(status.as_str().as_bytes());
    }
}
