//! The meters that a conf's `usage` block declares.

use shmeter::usage::{Flow, Stock};
use shmeter::{Error, Metrics};

use crate::conf::usage::{self as conf, UsageConf};
use crate::vars::{Scope, Template};

pub(super) struct Usage {
    tenant: Template,
    resource: Template,
    meters: Vec<(Meter, conf::Meter)>,
}

enum Meter {
    Flow(Flow),
    Stock(Stock),
}

impl Usage {
    pub(super) fn new(metrics: &Metrics, conf: &UsageConf) -> Result<Usage, Error> {
        let declare = |meter: &conf::Meter| match meter.is_stock {
            true => Ok((Meter::Stock(metrics.stock(&meter.name)?), meter.clone())),
            false => Ok((Meter::Flow(metrics.flow(&meter.name)?), meter.clone())),
        };
        let meters = conf.meters.iter().map(declare).collect::<Result<_, Error>>()?;
        Ok(Usage { tenant: conf.tenant.clone(), resource: conf.resource.clone(), meters })
    }

    pub(super) fn end(&self, scope: &Scope<'_>) {
        let tenant = self.tenant.render(scope);
        if tenant.is_empty() {
            return;
        }
        let resource = self.resource.render(scope);
        for (meter, feed) in
            self.meters.iter().filter(|(_, feed)| feed.when.iter().all(|when| when.holds(scope)))
        {
            let amount = feed
                .value
                .as_ref()
                .map_or(Some(1.0), |(value, scale)| Some(conf::scaled(value.number(scope)?, *scale)));
            match (meter, amount) {
                (Meter::Flow(flow), Some(amount)) => flow.add(&tenant, &resource, amount),
                (Meter::Stock(stock), Some(amount)) => stock.report(&tenant, &resource, amount),
                (_, None) => {}
            }
        }
    }
}
