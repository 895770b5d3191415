//! Reading the ledger.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::format::meter::Meter;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::format::table_kind::TableKind;
use crate::store::StoreError;
use crate::store::ledger::{Amounts, Ledger, LedgerHead, Totals};
use crate::usage::keeper::{self, Keeper};
use crate::usage::measure::{Finding, Measure};
use crate::usage::{Day, Instance, Page, Resource, Tenant, UsageQuery};
use crate::{Error, FlushHandle, Metrics};

/// How long a read waits for what this host has pending, and for another's measure of a resource.
const PATIENCE: Duration = Duration::from_secs(5);

/// The names of the meters that a zone's writers have now, in order.
#[derive(Default)]
struct Meters {
    flows: Vec<String>,
    stocks: Vec<String>,
}

impl Meters {
    fn of(metrics: &Metrics) -> Result<Meters, Error> {
        let mut meters = Meters::default();
        for meter in metrics
            .zone()
            .view()
            .tables()?
            .iter()
            .filter(|table| !table.retired)
            .filter_map(TableKind::meter_of)
        {
            match meter {
                Meter::Flow(name) => meters.flows.push(name),
                Meter::Stock(name) => meters.stocks.push(name),
                Meter::Marks => {}
            }
        }
        Ok(meters)
    }

    fn tenant(&self, tenant: String, day: Day, figures: &Totals) -> Tenant {
        let (flows, stocks) = (pick(&self.flows, &figures.flows), pick(&self.stocks, &figures.stocks));
        Tenant { tenant, day, resources: figures.resources, stocks, flows, breakdown: None }
    }
}

fn pick(meters: &[String], amounts: &Amounts) -> Amounts {
    meters.iter().map(|meter| (meter.clone(), amounts.get(meter).copied().unwrap_or(0))).collect()
}

/// The sequence in `cursor`, if that is of this ledger and this day.
fn sequence_in(cursor: &str, head: &LedgerHead, day: Day) -> Option<u64> {
    let sequence = cursor.strip_prefix(&format!("{:08x}.{}.", head.epoch, day.0))?;
    sequence.parse().ok().filter(|&sequence| sequence <= head.sequence)
}

fn invalid(cause: &str) -> Error {
    Error::Invalid { metric: USAGE_METRIC_LABEL.into(), cause: cause.into() }
}

impl FlushHandle {
    fn ledger(&self) -> Result<(&Keeper, &dyn Ledger), Error> {
        let keeper = self.keeper.as_ref().ok_or_else(|| invalid("this flush keeps no ledger"))?;
        Ok((keeper, keeper::ledger(self.store()?)?))
    }

    fn day(&self, keeper: &Keeper, wanted: Option<Day>) -> Result<Day, Error> {
        let now = self.shared.settings.clock.now();
        match wanted {
            Some(day) if day < now.minus(keeper.keep).into() => {
                Err(invalid("that day is past the limit of keep"))
            }
            // The poller's clock may be a little ahead.
            Some(day) if day.0 > Day::from(now).0 + 1 => Err(invalid("that day is in the future")),
            _ => Ok(wanted.unwrap_or(now.into())),
        }
    }

    /// Takes this host's changes to the ledger, with those of the resources that are marked. If the
    /// store is down, the read that follows says so.
    fn catch_up(&self) {
        if self.flush_now(PATIENCE) && self.keeper.as_ref().is_some_and(|keeper| keeper.measure.is_some()) {
            let awaited = self.shared.progress(|progress| {
                progress.measures + u64::from(progress.is_measuring) + u64::from(!progress.stale.is_empty())
            });
            self.shared.rest(PATIENCE, |progress| progress.measures >= awaited);
            self.flush_now(PATIENCE);
        }
    }

    /// One page of tenants. A first page begins by flushing what this host has pending.
    pub fn usage(&self, poll: &UsageQuery) -> Result<Page, Error> {
        let (keeper, ledger) = self.ledger()?;
        let day = self.day(keeper, poll.day)?;
        if poll.after.is_empty() {
            self.catch_up();
        }
        // This comes first, so a change that races with the rest is reported again.
        let head = ledger.head()?;
        let since = poll.changed_since.as_ref().and_then(|cursor| sequence_in(cursor, &head, day));
        let meters = Meters::of(&self.shared.metrics)?;
        let all = [&meters.flows[..], &meters.stocks].concat();
        let (mut tenants, mut after) = (Vec::new(), poll.after.clone());
        // A page that says there is more must have a tenant to go on from, though some are removed meanwhile.
        let more = loop {
            let mut names = match since {
                Some(since) => keeper.changed(ledger, &head, since, &after, poll.page_size + 1)?,
                None => ledger.tenant_names(&after, poll.page_size + 1)?,
            };
            let more = names.len() > poll.page_size;
            names.truncate(poll.page_size);
            after = names.last().cloned().unwrap_or_default();
            let totals = ledger.totals(&names, day, &all)?;
            tenants.extend(
                names
                    .into_iter()
                    .zip(totals)
                    .filter_map(|(name, found)| Some(meters.tenant(name, day, &found?))),
            );
            if !more || !tenants.is_empty() {
                break more;
            }
        };
        Ok(Page {
            day,
            more,
            cursor: format!("{:08x}.{}.{}", head.epoch, day.0, head.sequence),
            changed_since_honoured: since.is_some(),
            instances: head
                .instances
                .into_iter()
                .map(|(name, flushed_through)| Instance { name, flushed_through })
                .collect(),
            tenants,
        })
    }

    /// Measures one tenant now, and gives it with its breakdown. `None` if it is unknown.
    pub fn tenant(&self, tenant: &str, day: Option<Day>) -> Result<Option<Tenant>, Error> {
        let (keeper, ledger) = self.ledger()?;
        let day = self.day(keeper, day)?;
        self.catch_up();
        if let Some(measure) = &keeper.measure {
            self.measure_now(measure, ledger, tenant)?;
        }
        let Some(rows) = ledger.breakdown(tenant, day)? else { return Ok(None) };
        let (meters, mut sum) = (Meters::of(&self.shared.metrics)?, Totals::default());
        for row in rows.values() {
            sum.resources += row.resources;
            add(&mut sum.flows, &row.flows);
            add(&mut sum.stocks, &row.stocks);
        }
        let resource = |(resource, row): (String, Totals)| Resource {
            resource,
            flows: pick(&meters.flows, &row.flows),
            stocks: pick(&meters.stocks, &row.stocks),
        };
        let breakdown = Some(rows.into_iter().map(resource).collect());
        Ok(Some(Tenant { breakdown, ..meters.tenant(tenant.into(), day, &sum) }))
    }

    fn measure_now(&self, measure: &Measure, ledger: &dyn Ledger, tenant: &str) -> Result<(), Error> {
        for (resource, known) in measure.resources(ledger, tenant)? {
            let began = Instant::now();
            while measure.run(&self.shared, ledger, [tenant, &resource], Some(&known))? == Finding::Busy {
                if began.elapsed() > PATIENCE {
                    return Err(StoreError::Unavailable(
                        "another measure of the tenant has not ended".into(),
                    )
                    .into());
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        self.flush_now(PATIENCE);
        Ok(())
    }

    /// Removes a tenant with all its days, and says whether there was one. Pollers are not told.
    pub fn remove_tenant(&self, tenant: &str) -> Result<bool, Error> {
        self.remove(tenant, None)
    }

    /// Removes a resource with its stocks, and says whether there was one. Its flows still count.
    pub fn remove_resource(&self, tenant: &str, resource: &str) -> Result<bool, Error> {
        self.remove(tenant, Some(resource))
    }

    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool, Error> {
        let (_, ledger) = self.ledger()?;
        // What is pending would bring it back.
        self.catch_up();
        Ok(ledger.remove(tenant, resource)?)
    }
}

fn add(sums: &mut Amounts, amounts: &BTreeMap<String, u64>) {
    for (meter, &amount) in amounts {
        let sum = sums.entry(meter.clone()).or_default();
        *sum = sum.saturating_add(amount);
    }
}
