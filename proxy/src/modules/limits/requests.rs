//! `limit_req`: delaying or refusing the requests that come faster than a rate.
//!
//! A request's *excess* is how far it is ahead of its key's rate. An excess of up to `delay` requests passes at
//! once, one of up to `burst` waits, and a larger one is refused.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use log::Level;
use shmeter::limits::{Excess, RateLimiter};
use shmeter_pingora::request::limits::LimitStatus;
use shmeter_pingora::syntax::{Directive, Result, values};
use shmeter_pingora::vars::Text;

use super::policy::{Policy, Timing, log_limited};
use super::zones::{LimitZone, RequestZone, Zones};
use crate::http::{Action, Handler, Request};

/// As in nginx, a request does not wait for less than this.
const MIN_WAIT: Duration = Duration::from_millis(1);

/// One `limit_req zone=NAME [burst=N] [nodelay | delay=N]`.
#[derive(Clone)]
pub(super) struct RequestLimit {
    zone: Arc<RequestZone>,
    burst: u32,
    /// The largest excess that passes without waiting.
    delay: u32,
}

impl RequestLimit {
    /// Reads the directive. `used` has the names of the zones that its block has used so far.
    pub(super) fn read(
        directive: &Directive,
        zones: &Zones,
        used: &mut Vec<Box<str>>,
    ) -> Result<RequestLimit> {
        let mut zone = None;
        let mut burst = 0;
        let mut delay = 0;
        for parameter in directive.args_between(1, 3)? {
            if let Some(name) = parameter.parameter("zone") {
                zone = Some(zones.for_requests(&name, used)?);
            } else if let Some(value) = parameter.parameter("burst") {
                burst = values::integer(&value, 0..=u32::MAX)?;
            } else if let Some(value) = parameter.parameter("delay") {
                delay = values::integer(&value, 0..=u32::MAX)?;
            } else if parameter.text() == "nodelay" {
                delay = u32::MAX;
            } else {
                return Err(parameter.unsupported_parameter());
            }
        }
        let zone = zone.ok_or_else(|| directive.error("\"limit_req\" needs zone=NAME"))?;
        zone.allow_burst(burst);
        Ok(RequestLimit { zone, burst, delay })
    }

    pub(super) fn timing(&self) -> Timing {
        self.zone().timing()
    }

    fn zone(&self) -> &LimitZone<RateLimiter> {
        &self.zone.zone
    }

    /// Passes the limiter and the request's key to `action`, or returns `None` if the key is empty.
    #[inline]
    fn with_key<R>(
        &self,
        request: &mut Request,
        action: impl FnOnce(&RateLimiter, &[u8]) -> R,
    ) -> pingora::Result<Option<R>> {
        let mut key = Text::new();
        self.zone().render_key(request, &mut key)?;
        if key.is_empty() {
            return Ok(None);
        }
        Ok(Some(action(self.zone().limiter()?, &key)))
    }
}

/// The handler for those of a location's limits that have one timing.
#[derive(Clone)]
pub(super) struct LimitRequests {
    pub(super) limits: Vec<RequestLimit>,
    pub(super) policy: Policy,
    pub(super) timing: Timing,
}

/// What a request's limits say together.
enum Decision<'a> {
    /// Every key is empty.
    Exempt,
    Pass,
    /// The request waits for this long, because of this limit and excess.
    Wait(Duration, &'a RequestLimit, Excess),
    Refuse(&'a RequestLimit, Excess),
}

#[async_trait]
impl Handler for LimitRequests {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        if self.status(request).is_some() {
            return Ok(Action::Continue);
        }
        match self.decide(request)? {
            Decision::Exempt => {}
            Decision::Pass => *self.status(request) = Some(LimitStatus::Passed),
            Decision::Wait(time, limit, excess) => {
                self.record_delay(request, limit, excess);
                if !self.policy.is_dry_run {
                    // This future is boxed, so that its timer does not enlarge every request's future.
                    Box::pin(wait(request, time)).await?;
                }
            }
            Decision::Refuse(limit, excess) => {
                self.record_refusal(request, limit, excess);
                return self.policy.refuse();
            }
        }
        Ok(Action::Continue)
    }
}

impl LimitRequests {
    fn status<'a>(&self, request: &'a mut Request) -> &'a mut Option<LimitStatus> {
        self.timing.status_in(&mut request.info.limits.requests)
    }

    /// Charges the request to all the limits, or to none if any of them refuses it. The longest wait wins.
    fn decide(&self, request: &mut Request) -> pingora::Result<Decision<'_>> {
        // All are checked before any is charged, so that a flood which one refuses takes nothing from the
        // others, even for a moment. A refund is then needed only if another request gets in between.
        if self.limits.len() > 1 {
            for limit in &self.limits {
                if let Some(Err(excess)) =
                    limit.with_key(request, |limiter, key| limiter.check(key, limit.burst))?
                {
                    return Ok(Decision::Refuse(limit, excess));
                }
            }
        }

        let mut decision = Decision::Exempt;
        for (index, limit) in self.limits.iter().enumerate() {
            let excess = match limit.with_key(request, |limiter, key| limiter.charge(key, limit.burst))? {
                None => continue,
                Some(Ok(excess)) => excess,
                Some(Err(excess)) => {
                    for charged in &self.limits[..index] {
                        charged.with_key(request, |limiter, key| limiter.refund(key))?;
                    }
                    return Ok(Decision::Refuse(limit, excess));
                }
            };
            let time = excess.time_until(limit.delay);
            decision = match decision {
                Decision::Wait(longest, ..) if longest >= time => continue,
                _ if time >= MIN_WAIT => Decision::Wait(time, limit, excess),
                _ => Decision::Pass,
            };
        }
        Ok(decision)
    }

    fn record_delay(&self, request: &mut Request, limit: &RequestLimit, excess: Excess) {
        let status = if self.policy.is_dry_run { LimitStatus::DelayedDryRun } else { LimitStatus::Delayed };
        *self.status(request) = Some(status);
        limit.zone().count(status);

        // As in nginx, a delay is logged one level below a refusal.
        let level = if self.policy.log_level == Level::Error { Level::Warn } else { Level::Info };
        let dry_run = self.dry_run_note();
        let excess = excess.requests();
        let name = &limit.zone().name;
        log_limited(
            level,
            format_args!("delaying request{dry_run}, excess: {excess:.3}, by zone {name:?}"),
            request,
        );
    }

    fn record_refusal(&self, request: &mut Request, limit: &RequestLimit, excess: Excess) {
        *self.status(request) = Some(self.policy.rejection());
        limit.zone().count(self.policy.rejection());

        let level = self.policy.log_level;
        let dry_run = self.dry_run_note();
        let excess = excess.requests();
        let name = &limit.zone().name;
        log_limited(
            level,
            format_args!("limiting requests{dry_run}, excess: {excess:.3} by zone {name:?}"),
            request,
        );
    }

    fn dry_run_note(&self) -> &'static str {
        if self.policy.is_dry_run { ", dry run" } else { "" }
    }
}

/// Waits for `time`, or fails as soon as the client is seen to leave.
async fn wait(request: &mut Request, time: Duration) -> pingora::Result<()> {
    match tokio::time::timeout(time, request.client_left()).await {
        Ok(error) => Err(error),
        Err(_elapsed) => Ok(()),
    }
}
