//! Reading tenants from the usage ledger, and removing them, on behalf of a
//! [`FlushHandle`](crate::FlushHandle).
//!
//! Usage reaches the ledger only when it is flushed. So most calls here first flush what this host has
//! pending. A caller then sees the usage that its own host metered before the call, unless that flush fails
//! or times out. Of the pages of one poll, only the first flushes.
//!
//! - A *poller* is a program that reads the tenants page by page, such as a billing system. Each page has a
//!   *cursor*, which the poller can pass to its next poll to get only the tenants that have changed since.
//! - A *resource* is a subdivision of a tenant, such as a project. To *measure* it is to ask the
//!   application's callback for its stocks.
//! - A *mark* is what the application writes to the zone to have a resource measured again.

use std::collections::BTreeMap;
use std::slice::Iter;
use std::thread;
use std::time::{Duration, Instant};

use super::cursor;
use super::measure::{MeasureOutcome, Measurer, ResourceId, measurable_resources};
use super::months::update_months;
use super::page::{Instance, Page, Resource, Tenant, UsageQuery};
use super::period::{Coverage, Period};
use super::state::{LedgerState, invalid_usage, require_ledger};
use crate::flush::context::FlushContext;
use crate::format::meter::Meter;
use crate::format::table_kind::TableKind;
use crate::store::ledger::{Amounts, Ledger, LedgerHead, Spans, Totals, add_amount, merge_names};
use crate::store::{Millis, Store, StoreError};
use crate::{Error, Metrics};

/// How long a call waits for any one thing: a flush, the measurements that marks ask for, or a measurement
/// by another thread or host.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How often a call tries again to measure a resource that somebody else is measuring.
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// A page by resource takes no more tenants once it has this many resources, which bounds the page's memory.
const MAX_RESOURCES_PER_PAGE: usize = 20_000;

/// What all the tenants of one answer have in common.
struct Reading {
    /// The days and months whose flows are added up.
    spans: Spans,
    head: LedgerHead,
    instances: Vec<Instance>,
    coverage: Coverage,
    meters: DeclaredMeters,
}

/// Access to the ledger for the length of one call.
pub(crate) struct LedgerReader<'a> {
    context: &'a FlushContext,
    state: &'a LedgerState,
    ledger: &'a dyn Ledger,
}

impl<'a> LedgerReader<'a> {
    pub(crate) fn new(
        context: &'a FlushContext,
        state: &'a LedgerState,
        store: &'a dyn Store,
    ) -> Result<Self, Error> {
        Ok(LedgerReader { context, state, ledger: require_ledger(store)? })
    }

    /// Returns one page of tenants.
    pub(crate) fn page(&self, query: &UsageQuery) -> Result<Page, Error> {
        let is_first_page = query.after.is_empty();
        let (period, spans) = self.resolve_period(query.period)?;
        if is_first_page {
            self.catch_up();
        }
        let reading = self.begin_reading(period, spans, is_first_page)?;
        let head = &reading.head;
        let changed_since = query.changed_since.as_ref().and_then(|text| cursor::decode(text, head, period));

        // Asking for one name more than a page holds shows whether another page follows.
        let limit = query.page_size + 1;
        let mut after = query.after.clone();
        let mut tenants = Vec::new();
        let mut more = true;
        // A tenant can be removed between being listed and being read, which could leave a page empty. The
        // poller asks for the next page by naming the last tenant of this one, so it could not go on from an
        // empty page. In that case the loop reads the next tenants instead.
        while more && tenants.is_empty() {
            let mut names = match changed_since {
                Some(since) => self.state.changed_tenants.page(self.ledger, head, since, &after, limit)?,
                None => self.tenant_names(&reading.spans, &after, limit)?,
            };
            more = names.len() > query.page_size;
            names.truncate(query.page_size);
            after = names.last().cloned().unwrap_or_default();

            if query.by_resource {
                let mut unread_names = names.iter();
                tenants = self.read_breakdowns(&reading, &mut unread_names)?;
                more |= unread_names.next().is_some();
            } else {
                tenants = self.read_totals(&reading, names)?;
            }
        }

        Ok(Page {
            day: period.first_day(),
            coverage: reading.coverage,
            more,
            cursor: cursor::encode(head, period),
            changed_since_honoured: changed_since.is_some(),
            instances: reading.instances,
            tenants,
        })
    }

    /// Returns one tenant with its resources, after measuring them if the application has a callback.
    pub(crate) fn tenant(&self, name: &str, period: Option<Period>) -> Result<Option<Tenant>, Error> {
        let (period, spans) = self.resolve_period(period)?;
        self.catch_up();
        if let Some(measurer) = &self.state.measurer {
            self.measure_tenant(measurer, name)?;
        }
        let reading = self.begin_reading(period, spans, true)?;
        self.read_breakdown(&reading, name)
    }

    /// Removes a tenant with all its days and months, and returns whether the ledger had it.
    pub(crate) fn remove_tenant(&self, tenant: &str) -> Result<bool, Error> {
        // Usage that was still pending would bring the tenant back.
        self.catch_up();
        // `None` names no single resource, so the whole tenant is removed.
        Ok(self.ledger.remove(tenant, None)?)
    }

    /// Removes a resource with its stocks, and returns whether the ledger had it.
    pub(crate) fn remove_resource(&self, tenant: &str, resource: &str) -> Result<bool, Error> {
        // Usage that was still pending would bring the resource back.
        self.catch_up();
        Ok(self.ledger.remove(tenant, Some(resource))?)
    }

    /// Returns the period that was asked for, or else today, with the days and months that make it up.
    fn resolve_period(&self, requested: Option<Period>) -> Result<(Period, Spans), Error> {
        let retention = self.state.retention(self.context.settings.clock.now());
        let period = requested.unwrap_or(Period::Day(retention.today));
        let spans = retention.spans(period).map_err(|error| invalid_usage(&error.to_string()))?;
        Ok((period, spans))
    }

    /// Reads all that an answer has besides its tenants.
    ///
    /// The ledger's head has the sequence number of its latest change, and how far each host has flushed. It
    /// must be read before the tenants. A change that races with the call then comes after the new cursor, so
    /// the next poll reports it, and flows that are said to be final cannot grow.
    fn begin_reading(&self, period: Period, spans: Spans, is_first_page: bool) -> Result<Reading, Error> {
        // Until the months of an older ledger have all been built, its gap looks longer than it is.
        let timeout = if is_first_page { TIMEOUT } else { Duration::ZERO };
        let gaps = match period {
            Period::Day(_) => Vec::new(),
            _ => update_months(self.context, self.state, self.ledger, timeout)?,
        };
        let head = self.ledger.head()?;
        let instances = list_instances(head.instances.clone(), &self.state.expected_instances);
        let flush_times = instances.iter().map(|instance| instance.flushed_through);
        let coverage = Coverage::new(period, self.context.settings.clock.now(), flush_times, &gaps);
        Ok(Reading { spans, head, instances, coverage, meters: DeclaredMeters::read(&self.context.metrics)? })
    }

    /// Returns the first `limit` names after `after`, among the tenants that are known or had flows in
    /// `spans`.
    fn tenant_names(&self, spans: &Spans, after: &str, limit: usize) -> Result<Vec<String>, Error> {
        if spans.months.is_empty() {
            return Ok(self.ledger.tenant_names(after, limit)?);
        }
        let mut names = Vec::new();
        for &month in &spans.months {
            names = merge_names(names, self.ledger.month_tenant_names(month, after, limit)?, limit);
        }
        Ok(names)
    }

    /// Reads the totals of those of `names` that still exist.
    fn read_totals(&self, reading: &Reading, names: Vec<String>) -> Result<Vec<Tenant>, Error> {
        let all_totals = self.ledger.totals(&names, &reading.spans, &reading.meters.all_names())?;
        let mut tenants = Vec::with_capacity(names.len());
        for (name, totals) in names.into_iter().zip(all_totals) {
            if let Some(totals) = totals {
                tenants.push(reading.meters.tenant(name, reading.coverage, &totals));
            }
        }
        Ok(tenants)
    }

    /// Reads tenants with their resources, until `names` ends or the page has enough resources.
    fn read_breakdowns(&self, reading: &Reading, names: &mut Iter<'_, String>) -> Result<Vec<Tenant>, Error> {
        let mut tenants = Vec::new();
        let mut resource_count = 0;
        while resource_count < MAX_RESOURCES_PER_PAGE
            && let Some(name) = names.next()
        {
            if let Some(tenant) = self.read_breakdown(reading, name)? {
                resource_count += tenant.breakdown.as_ref().map_or(0, Vec::len);
                tenants.push(tenant);
            }
        }
        Ok(tenants)
    }

    /// Reads one tenant with its resources. The tenant's totals are the sums over those resources.
    fn read_breakdown(&self, reading: &Reading, name: &str) -> Result<Option<Tenant>, Error> {
        let Some(rows) = self.ledger.breakdown(name, &reading.spans)? else { return Ok(None) };
        let mut totals = Totals::default();
        let mut resources = Vec::with_capacity(rows.len());
        for (resource, row) in rows {
            totals.resources += row.resources;
            add_amounts(&mut totals.flows, &row.flows);
            add_amounts(&mut totals.stocks, &row.stocks);
            resources.push(reading.meters.resource(resource, &row));
        }
        let mut tenant = reading.meters.tenant(name.into(), reading.coverage, &totals);
        tenant.breakdown = Some(resources);
        Ok(Some(tenant))
    }

    /// Takes this host's pending usage to the ledger, including the measurements that marks have asked for.
    ///
    /// This reports no failure. If the store is down, the call to the ledger that follows says so.
    fn catch_up(&self) {
        // This flush also finds the marks, and queues them for the usage thread, which runs the callback.
        let is_flushed = self.context.flush_usage_now(TIMEOUT);
        if !is_flushed || self.state.measurer.is_none() {
            return;
        }
        let queue = &self.context.measure_queue;
        // The usage thread works in rounds, each of which takes all the marks that are queued when it begins.
        // This waits for the round that deals with the marks queued so far.
        let rounds_needed = queue.rounds_when_drained();
        self.context.lifecycle.sleep_until(TIMEOUT, || queue.finished_rounds() >= rounds_needed);
        // The measured amounts have been written to the zone, and need a flush of their own.
        self.context.flush_usage_now(TIMEOUT);
    }

    /// Measures each of a tenant's resources on the calling thread, and flushes the results.
    fn measure_tenant(&self, measurer: &Measurer, tenant: &str) -> Result<(), Error> {
        for resource in measurable_resources(self.ledger, tenant)? {
            let id = ResourceId { tenant, resource: &resource.name };
            let began = Instant::now();
            while measurer.measure(self.context, self.ledger, id, Some(&resource.amounts))?
                == MeasureOutcome::Busy
            {
                if began.elapsed() > TIMEOUT {
                    let cause = "another measure of the tenant has not ended";
                    return Err(StoreError::Unavailable(cause.into()).into());
                }
                thread::sleep(BUSY_RETRY_INTERVAL);
            }
        }
        self.context.flush_usage_now(TIMEOUT);
        Ok(())
    }
}

/// The names of the meters (flows and stocks) that this host declares now, which are those whose tables in
/// the zone have not been retired (removed). Each tenant and resource that is returned has an amount for
/// exactly these meters, even if the ledger has others.
#[derive(Default)]
struct DeclaredMeters {
    flows: Vec<String>,
    stocks: Vec<String>,
}

impl DeclaredMeters {
    fn read(metrics: &Metrics) -> Result<DeclaredMeters, Error> {
        let tables = metrics.zone().view().tables()?;
        let mut meters = DeclaredMeters::default();
        for table in tables.iter().filter(|table| !table.retired) {
            match TableKind::meter_of(table) {
                Some(Meter::Flow(name)) => meters.flows.push(name),
                Some(Meter::Stock(name)) => meters.stocks.push(name),
                Some(Meter::Marks) | None => {}
            }
        }
        Ok(meters)
    }

    fn all_names(&self) -> Vec<String> {
        self.flows.iter().chain(&self.stocks).cloned().collect()
    }

    fn tenant(&self, name: String, coverage: Coverage, totals: &Totals) -> Tenant {
        Tenant {
            tenant: name,
            day: coverage.period.first_day(),
            coverage,
            resources: totals.resources,
            stocks: select_amounts(&self.stocks, &totals.stocks),
            flows: select_amounts(&self.flows, &totals.flows),
            breakdown: None,
        }
    }

    fn resource(&self, name: String, row: &Totals) -> Resource {
        Resource {
            resource: name,
            flows: select_amounts(&self.flows, &row.flows),
            stocks: select_amounts(&self.stocks, &row.stocks),
        }
    }
}

/// Lists the hosts that are in the ledger, with how far each has flushed, and the `expected` ones that are not.
///
/// A missing host is listed as having flushed nothing. So a poller that only compares each host's time with the
/// end of a day does not take the day for complete.
fn list_instances(mut in_ledger: BTreeMap<String, Millis>, expected: &[String]) -> Vec<Instance> {
    let mut instances = Vec::new();
    for name in expected {
        let flushed_through = in_ledger.remove(name);
        let missing = flushed_through.is_none();
        instances.push(Instance {
            name: name.clone(),
            flushed_through: flushed_through.unwrap_or(Millis(0)),
            missing,
        });
    }
    for (name, flushed_through) in in_ledger {
        instances.push(Instance { name, flushed_through, missing: false });
    }
    instances.sort_by(|left, right| left.name.cmp(&right.name));
    instances
}

/// Returns the amount of each of `meters`, which is 0 for a meter that `amounts` lacks.
fn select_amounts(meters: &[String], amounts: &Amounts) -> Amounts {
    meters.iter().map(|meter| (meter.clone(), amounts.get(meter).copied().unwrap_or(0))).collect()
}

fn add_amounts(sums: &mut Amounts, amounts: &Amounts) {
    for (meter, &amount) in amounts {
        add_amount(sums, meter, amount);
    }
}
