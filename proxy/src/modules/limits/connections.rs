//! `limit_conn`: refusing a request whose key has too many open already.
//!
//! As in nginx, what counts is a request whose head has been read, until it has been logged. So each HTTP/2
//! stream counts, and an idle connection does not.

use std::sync::Arc;

use async_trait::async_trait;
use shmeter::limits::Permit;
use shmeter_pingora::request::limits::LimitStatus;
use shmeter_pingora::syntax::{Directive, Result, values};
use shmeter_pingora::vars::Text;

use super::policy::{Policy, Timing, log_limited};
use super::zones::{ConnectionZone, Zones};
use crate::http::{Action, Handler, Request};

/// One `limit_conn ZONE NUMBER`.
#[derive(Clone)]
pub(super) struct ConnectionLimit {
    zone: Arc<ConnectionZone>,
    max_open: u32,
}

impl ConnectionLimit {
    /// Reads the directive. `used` has the names of the zones that its block has used so far.
    pub(super) fn read(
        directive: &Directive,
        zones: &Zones,
        used: &mut Vec<Box<str>>,
    ) -> Result<ConnectionLimit> {
        let [name, number] = directive.args()?;
        Ok(ConnectionLimit {
            zone: zones.for_connections(name, used)?,
            max_open: values::integer(number, 1..=u32::MAX)?,
        })
    }

    pub(super) fn timing(&self) -> Timing {
        self.zone.timing()
    }
}

/// The handler for those of a location's limits that have one timing.
#[derive(Clone)]
pub(super) struct LimitConnections {
    pub(super) limits: Vec<ConnectionLimit>,
    pub(super) policy: Policy,
    pub(super) timing: Timing,
}

/// A request's permits, which are kept in its state and so end when the request is dropped. The state takes
/// only values that can be cloned.
#[derive(Clone, Default)]
struct Permits(Vec<Arc<Permit>>);

#[async_trait]
impl Handler for LimitConnections {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        if self.status(request).is_some() {
            return Ok(Action::Continue);
        }
        let mut permits = Vec::new();
        for ConnectionLimit { zone, max_open } in &self.limits {
            let mut key = Text::new();
            zone.render_key(request, &mut key)?;
            if key.is_empty() {
                continue;
            }
            let Some(permit) = zone.limiter()?.try_acquire(&key[..], *max_open) else {
                drop(permits);
                self.record_refusal(request, zone);
                return self.policy.refuse();
            };
            permits.push(Arc::new(permit));
        }
        if !permits.is_empty() {
            *self.status(request) = Some(LimitStatus::Passed);
            request.info.state_mut().get_or_insert_default::<Permits>().0.append(&mut permits);
        }
        Ok(Action::Continue)
    }
}

impl LimitConnections {
    fn status<'a>(&self, request: &'a mut Request) -> &'a mut Option<LimitStatus> {
        self.timing.status_in(&mut request.info.limits.connections)
    }

    fn record_refusal(&self, request: &mut Request, zone: &ConnectionZone) {
        *self.status(request) = Some(self.policy.rejection());
        zone.count(self.policy.rejection());
        let dry_run = if self.policy.is_dry_run { ", dry run," } else { "" };
        let name = &zone.name;
        log_limited(
            self.policy.log_level,
            format_args!("limiting connections{dry_run} by zone {name:?}"),
            request,
        );
    }
}
