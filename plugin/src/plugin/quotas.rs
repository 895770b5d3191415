//! Deciding whether a request's tenant is within the conf's quotas.
//!
//! A quota is *exact* if its flow adds 1 for every request. A request then reserves its 1 as it is admitted, so that
//! racing requests cannot exceed the limit. Under any other quota, a request is only checked, and its amount counts
//! once it has ended.

use std::time::Duration;

use http::StatusCode;
use pingora::protocols::http::ServerSession;
use shmeter::usage::{Flow, Quota};
use shmeter::{Counter, Error, Metrics, Overridable};
use smallvec::SmallVec;

use crate::builtin;
use crate::config::{Limit, UsageConf};
use crate::request::RequestInfo;
use crate::request::quota::{QuotaCheck, QuotaOutcome, QuotaStatus, Standing};
use crate::vars::{Scope, Template};

/// The most bytes of an invalid limit that the log shows.
const MAX_LOGGED_BYTES: usize = 64;

/// How a request that a quota refuses is to be answered.
pub struct QuotaRefusal {
    /// 429 for a tenant that is over a quota, 403 for an empty tenant, or 500 for a limit that cannot be read.
    pub status: StatusCode,
    /// For a 429, the time until every quota that the tenant is over has been reset.
    pub retry_after: Option<Duration>,
}

impl QuotaRefusal {
    fn new(status: StatusCode) -> QuotaRefusal {
        QuotaRefusal { status, retry_after: None }
    }
}

/// The conf's quotas, declared in the zone.
#[derive(Default)]
pub(super) struct Quotas {
    tenant: Template,
    rules: Vec<QuotaRule>,
    /// `None` if the conf has no quota.
    rejections: Option<Overridable<Counter>>,
}

struct QuotaRule {
    quota: Quota,
    limit: Template,
    is_exact: bool,
}

/// The quotas that a request is about to be checked against.
type Rules<'a> = SmallVec<[&'a QuotaRule; 4]>;

impl Quotas {
    /// Declares the quotas of `conf`, and has each of `flows`, which are by name, count towards its quotas.
    pub(super) fn declare(
        metrics: &Metrics,
        conf: &UsageConf,
        flows: &mut [(String, Flow)],
    ) -> Result<Quotas, Error> {
        if conf.quotas.is_empty() {
            return Ok(Quotas::default());
        }
        let rejections = metrics.overridable_counter(builtin::QUOTA_REJECTIONS.spec(metrics))?;
        let mut rules = Vec::new();
        for quota in &conf.quotas {
            // The conf has been checked to have the flow.
            let Some((_, flow)) = flows.iter_mut().find(|(name, _)| *name == quota.flow) else { continue };
            rules.push(QuotaRule {
                quota: metrics.quota(&quota.name, flow, quota.period)?,
                limit: quota.limit.clone(),
                is_exact: conf.counts_every_request(&quota.flow),
            });
            if let Some(counter) = rejections.get() {
                // Adding zero creates the series, so that a query can see the first rejection as an increase.
                counter.inc_by([&quota.name], 0);
            }
        }
        Ok(Quotas { tenant: conf.tenant.clone(), rules, rejections: Some(rejections) })
    }

    /// Checks a request against the quotas called `names`, and notes the outcome in `info`. A request that moves to
    /// another location is checked only against the quotas that are new to it.
    pub(super) fn enforce(
        &self,
        session: &ServerSession,
        info: &mut RequestInfo,
        names: &[impl AsRef<str>],
        is_dry_run: bool,
    ) -> Result<(), QuotaRefusal> {
        let mut outcome = info.quotas.take().unwrap_or_default();
        let result = match self.select(names, &outcome) {
            Ok(rules) if rules.is_empty() => {
                info.quotas = Some(outcome);
                return Ok(());
            }
            Ok(rules) => self.check(&rules, &Scope::new(session, info), &mut outcome, is_dry_run),
            Err(refusal) => Err(refusal),
        };

        outcome.status = match &result {
            Err(_) if is_dry_run => QuotaStatus::RejectedDryRun,
            Err(_) => QuotaStatus::Rejected,
            Ok(()) if outcome.checks.iter().any(|check| check.is_provisional) => QuotaStatus::RejectedDryRun,
            Ok(()) => QuotaStatus::Passed,
        };
        if outcome.status == QuotaStatus::Rejected {
            // Dropping the reservations gives them back.
            outcome.reservations.clear();
        }
        info.quotas = Some(outcome);
        if is_dry_run { Ok(()) } else { result }
    }

    /// Returns the quotas called `names`, without repeats, and without those that `outcome` has settled.
    fn select(&self, names: &[impl AsRef<str>], outcome: &QuotaOutcome) -> Result<Rules<'_>, QuotaRefusal> {
        let mut rules = Rules::new();
        for name in names {
            let name = name.as_ref();
            let Some(rule) = self.rules.iter().find(|rule| rule.quota.name() == name) else {
                log::error!("a request is refused, because the conf has no quota {name:?}");
                return Err(QuotaRefusal::new(StatusCode::INTERNAL_SERVER_ERROR));
            };
            let is_settled =
                outcome.checks.iter().any(|check| check.quota.name() == name && !check.is_provisional);
            if !is_settled && !rules.iter().any(|earlier| earlier.quota.name() == name) {
                rules.push(rule);
            }
        }
        Ok(rules)
    }

    /// Adds a check to `outcome` for each of `rules`.
    fn check(
        &self,
        rules: &[&QuotaRule],
        scope: &Scope<'_>,
        outcome: &mut QuotaOutcome,
        is_dry_run: bool,
    ) -> Result<(), QuotaRefusal> {
        outcome.checks.retain(|check| !rules.iter().any(|rule| rule.quota.name() == check.quota.name()));
        if outcome.tenant.is_empty() {
            outcome.tenant.extend_from_slice(&self.tenant.render(scope));
        }
        let limits = find_limits(rules, scope, &outcome.tenant).inspect_err(|_| {
            for rule in rules {
                let check =
                    QuotaCheck { quota: rule.quota.clone(), is_provisional: is_dry_run, standing: None };
                outcome.checks.push(check);
            }
        })?;

        // A request that one quota will refuse must not hold a place under another, even for a moment, or a request
        // that races with it could be refused early.
        let is_over = |(rule, limit): (&&QuotaRule, &Limit)| {
            !rule.quota.check(&outcome.tenant, limit.amount()).is_allowed
        };
        let will_be_refused = !is_dry_run && rules.len() > 1 && rules.iter().zip(&limits).any(is_over);

        let mut retry_after = None;
        for (rule, limit) in rules.iter().zip(limits) {
            let (allowance, reservation) = match limit {
                Limit::At(limit) if rule.is_exact && !will_be_refused => {
                    rule.quota.reserve(&outcome.tenant, limit)
                }
                _ => (rule.quota.check(&outcome.tenant, limit.amount()), None),
            };
            let standing = limit.amount().map(|limit| Standing {
                limit,
                period_seconds: allowance.period_length.as_secs(),
                remaining: allowance.remaining.unwrap_or(0).saturating_sub(reservation.is_some().into()),
                seconds_left: allowance.resets_in.as_secs(),
            });
            let is_provisional = is_dry_run && !allowance.is_allowed;
            outcome.checks.push(QuotaCheck { quota: rule.quota.clone(), is_provisional, standing });
            outcome.reservations.extend(reservation);

            if !allowance.is_allowed {
                retry_after = retry_after.max(Some(allowance.resets_in));
                if !is_dry_run && let Some(counter) = self.rejections.as_ref().and_then(Overridable::get) {
                    counter.inc([rule.quota.name()]);
                }
            }
        }
        match retry_after {
            Some(_) => Err(QuotaRefusal { status: StatusCode::TOO_MANY_REQUESTS, retry_after }),
            None => Ok(()),
        }
    }
}

/// Returns the limit of each of `rules` for a request of `tenant`.
fn find_limits(
    rules: &[&QuotaRule],
    scope: &Scope<'_>,
    tenant: &[u8],
) -> Result<SmallVec<[Limit; 4]>, QuotaRefusal> {
    if tenant.is_empty() {
        return Err(QuotaRefusal::new(StatusCode::FORBIDDEN));
    }
    let mut limits = SmallVec::new();
    for rule in rules {
        let text = rule.limit.render(scope);
        let Some(limit) = Limit::parse(&text) else {
            let shown = |bytes: &[u8]| bytes[..bytes.len().min(MAX_LOGGED_BYTES)].escape_ascii().to_string();
            log::error!(
                "quota {}: the limit for the tenant \"{}\" is \"{}\", which is neither a whole number nor \"off\"",
                rule.quota.name(),
                shown(tenant),
                shown(&text),
            );
            return Err(QuotaRefusal::new(StatusCode::INTERNAL_SERVER_ERROR));
        };
        limits.push(limit);
    }
    Ok(limits)
}
