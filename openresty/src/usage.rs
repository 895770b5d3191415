//! Metering usage, and checking quotas.
//!
//! A *flow* is usage that adds up by tenant, such as requests or tokens, and a *quota* caps a flow in a day or a month.
//! `shmeter` runs beside nginx, and declares both in the zone from its conf. It can start or reload at any time, so
//! each handle has a function that looks its name up again, which Lua calls once a second.

use shmeter::usage::{Allowance, Flow, Quota, check_meter_name, check_quota_name};
use shmeter::{Counter, Error, Metrics, Overridable, Spec};

use crate::failure::{Failure, free, guard};
use crate::text::ShmeterText;
use crate::zone::ShmeterZone;

/// A flow in a zone.
pub struct ShmeterFlow {
    metrics: Metrics,
    name: String,
    flow: Flow,
}

/// A quota, which need not be in the zone yet.
pub struct ShmeterQuota {
    metrics: Metrics,
    name: String,
    /// The quota and the flow that it caps, if the zone had the quota at the latest lookup.
    found: Option<(Quota, Flow)>,
    rejections: Overridable<Counter>,
}

/// Whose usage a call is about.
#[repr(C)]
pub struct ShmeterAccount {
    tenant: ShmeterText,
    resource: ShmeterText,
}

/// Where a tenant stands under a quota.
#[repr(C)]
pub struct ShmeterAllowance {
    is_allowed: bool,
    /// What is left of the limit, which is infinite if there is no limit.
    remaining: f64,
    /// The time until the quota's day or month ends.
    seconds_left: f64,
    /// The length of that day or month.
    period_seconds: f64,
}

/// Returns whether `name` may be the name of a flow. This needs no zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_flow_check_name(name: ShmeterText) -> bool {
    guard(false, || {
        check_meter_name(&name.to_lossy_string())?;
        Ok(true)
    })
}

/// Opens the flow called `name`. Returns null on failure.
///
/// If the zone does not have the flow, this declares it, so that usage waits in the zone until `shmeter` starts.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_flow_open(zone: &ShmeterZone, name: ShmeterText) -> Option<Box<ShmeterFlow>> {
    guard(None, || {
        let metrics = zone.metrics.clone();
        let name = name.to_lossy_string();
        let flow = find_or_declare_flow(&metrics, &name)?;
        Ok(Some(Box::new(ShmeterFlow { metrics, name, flow })))
    })
}

fn find_or_declare_flow(metrics: &Metrics, name: &str) -> Result<Flow, Error> {
    if let Some(flow) = metrics.find_flow(name)? {
        return Ok(flow);
    }
    log::info!("declared the flow {name:?}, which shmeter has not declared in this zone");
    metrics.flow(name)
}

/// Has a flow count towards the quotas that the zone now has on it. Returns `false` on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_flow_refresh(flow: &mut ShmeterFlow) -> bool {
    guard(false, || {
        flow.flow = find_or_declare_flow(&flow.metrics, &flow.name)?;
        Ok(true)
    })
}

/// Frees the handle of a flow. The flow stays in the zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_flow_free(flow: Option<Box<ShmeterFlow>>) {
    free(flow);
}

/// Adds `amount`, which is a whole number, to what `account` has used today.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_flow_add(flow: &ShmeterFlow, account: &ShmeterAccount, amount: f64) {
    guard((), || {
        flow.flow.add(account.tenant, account.resource, amount);
        Ok(())
    });
}

impl ShmeterQuota {
    fn look_up(&mut self) -> Result<(), Error> {
        self.found = match self.metrics.find_quota(&self.name)? {
            Some(quota) => self.metrics.find_flow(quota.flow())?.map(|flow| (quota, flow)),
            None => None,
        };
        Ok(())
    }

    /// Returns the quota and its flow. A missing quota is looked for at each call, so that requests are served as
    /// soon as `shmeter` has started.
    #[inline]
    fn get(&mut self) -> Result<&(Quota, Flow), Failure> {
        if self.found.is_none() {
            self.look_up()?;
        }
        self.found.as_ref().ok_or(Failure::UnknownQuota)
    }

    /// Converts the library's answer for `account`, and counts a rejection.
    #[inline]
    fn answer(&self, account: &ShmeterAccount, allowance: Allowance) -> ShmeterAllowance {
        let is_over_quota = !allowance.is_allowed && !account.tenant.bytes().is_empty();
        if is_over_quota && let Some(rejections) = self.rejections.get() {
            rejections.inc([&self.name]);
        }
        ShmeterAllowance {
            is_allowed: allowance.is_allowed,
            remaining: allowance.remaining.map_or(f64::INFINITY, |remaining| remaining as f64),
            seconds_left: allowance.resets_in.as_secs_f64(),
            period_seconds: allowance.period_length.as_secs_f64(),
        }
    }
}

/// Converts a limit, for which infinity means no limit.
fn finite_limit(limit: f64) -> Option<u64> {
    limit.is_finite().then_some(limit as u64)
}

/// Returns whether `name` may be the name of a quota. This needs no zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_quota_check_name(name: ShmeterText) -> bool {
    guard(false, || {
        check_quota_name(&name.to_lossy_string())?;
        Ok(true)
    })
}

/// Opens the quota called `name`, whether or not the zone has it yet. Returns null on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_quota_open(zone: &ShmeterZone, name: ShmeterText) -> Option<Box<ShmeterQuota>> {
    guard(None, || {
        // `plugin/src/builtin.rs` has the same definition.
        let spec = Spec::new("shmeter_quota_rejections_total")
            .labels(["quota"])
            .help("Requests that were refused because their tenant had used up a quota.")
            .essential();
        let rejections = zone.metrics.overridable_counter(spec)?;
        let name = name.to_lossy_string();
        Ok(Some(Box::new(ShmeterQuota { metrics: zone.metrics.clone(), name, found: None, rejections })))
    })
}

/// Looks a quota up again, in case its flow or its period has changed. Returns `false` on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_quota_refresh(quota: &mut ShmeterQuota) -> bool {
    guard(false, || {
        quota.look_up()?;
        Ok(true)
    })
}

/// Frees the handle of a quota.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_quota_free(quota: Option<Box<ShmeterQuota>>) {
    free(quota);
}

/// Sets `result` to whether the tenant of `account` has used less than `limit`, which may be infinite. This uses
/// nothing up. Returns `false` on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_quota_check(
    quota: &mut ShmeterQuota,
    account: &ShmeterAccount,
    limit: f64,
    result: &mut ShmeterAllowance,
) -> bool {
    guard(false, || {
        let (found, _) = quota.get()?;
        let allowance = found.check(account.tenant, finite_limit(limit));
        *result = quota.answer(account, allowance);
        Ok(true)
    })
}

/// Like `shmeter_quota_check`, but also adds 1 to the quota's flow if the tenant is allowed. However many workers
/// race, exactly `limit` calls in a period are allowed.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_quota_consume(
    quota: &mut ShmeterQuota,
    account: &ShmeterAccount,
    limit: f64,
    result: &mut ShmeterAllowance,
) -> bool {
    guard(false, || {
        let (found, flow) = quota.get()?;
        let (mut allowance, mut reservation) = match finite_limit(limit) {
            Some(limit) => found.reserve(account.tenant, limit),
            None => (found.check(account.tenant, None), None),
        };
        if allowance.is_allowed {
            flow.redeem(account.tenant, account.resource, reservation.as_mut_slice());
            allowance.remaining = allowance.remaining.map(|remaining| remaining.saturating_sub(1));
        }
        *result = quota.answer(account, allowance);
        Ok(true)
    })
}
