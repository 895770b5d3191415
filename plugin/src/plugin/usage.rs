//! Writing each request to the flows and stocks that the conf's `usage` block declares.
//!
//! A *meter* is a flow or a stock, and a *resource* is one of a tenant's things, such as a bucket. A
//! *template* is an argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one
//! request from which variables are read.

use shmeter::usage::{Flow, Reservation, Stock};
use shmeter::{Error, Metrics};

use super::quotas::Quotas;
use crate::config::{MeterRule, UsageConf};
use crate::request::quota::QuotaStatus;
use crate::vars::{Condition, Scope, Template, Text};

/// The meters of a `usage` block, and the templates that give a request's tenant and resource.
pub(super) struct UsageMeters {
    tenant: Template,
    resource: Template,
    /// Each of the conf's rules, with the meter that the rule writes to. A rule says which requests to meter,
    /// and by what amount.
    rules: Vec<(MeterRule, Meter)>,
}

enum Meter {
    Flow(Flow),
    Stock(Stock),
}

impl UsageMeters {
    /// Declares the meters, and the quotas on them.
    pub(super) fn declare(metrics: &Metrics, conf: &UsageConf) -> Result<(UsageMeters, Quotas), Error> {
        let mut flows = Vec::new();
        for name in conf.flow_names() {
            let flow = metrics.flow(&name)?;
            flows.push((name, flow));
        }
        let quotas = Quotas::declare(metrics, conf, &mut flows)?;

        let mut rules = Vec::new();
        for rule in &conf.rules {
            let meter = match flows.iter().find(|(name, _)| *name == rule.name) {
                Some((_, flow)) => Meter::Flow(flow.clone()),
                None => Meter::Stock(metrics.stock(&rule.name)?),
            };
            rules.push((rule.clone(), meter));
        }
        Ok((UsageMeters { tenant: conf.tenant.clone(), resource: conf.resource.clone(), rules }, quotas))
    }

    /// Meters a request that has ended. A request with no tenant is not metered, and a rule whose value is
    /// empty is skipped. `reservations` are the places that the request holds under quotas.
    pub(super) fn end_request(&self, scope: &Scope<'_>, reservations: &mut [Reservation]) {
        let tenant = match scope.info.quota_outcome() {
            Some(outcome) if outcome.status == QuotaStatus::Rejected => return,
            Some(outcome) if !outcome.tenant.is_empty() => Text::from_slice(&outcome.tenant),
            // Otherwise a client that retries against a limit would be billed, even beyond its quota.
            _ if scope.info.limits.has_refused() => return,
            _ => self.tenant.render(scope),
        };
        if tenant.is_empty() {
            return;
        }
        let resource = self.resource.render(scope);
        for (rule, meter) in &self.rules {
            if !Condition::all_hold(&rule.conditions, scope) {
                continue;
            }
            let amount = match &rule.value {
                Some(value) => value.evaluate_whole(scope),
                // A flow without a `value` counts requests. The conf refuses a stock without one.
                None => Some(1.0),
            };
            let Some(amount) = amount else { continue };
            match meter {
                Meter::Flow(flow) if rule.adds_one() => flow.redeem(&tenant, &resource, reservations),
                Meter::Flow(flow) => flow.add(&tenant, &resource, amount),
                Meter::Stock(stock) => stock.report(&tenant, &resource, amount),
            }
        }
    }
}
