//! The usage ledger in memory. `redis/scripts/ledger/` must give the same answers.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::MemoryStore;
use crate::store::ledger::*;
use crate::store::{BatchId, Millis, Result};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Books {
    sequence: u64,
    tenants: BTreeMap<String, Account>,
    /// Each tenant, by the number of its last change.
    changed: BTreeMap<u64, String>,
    place: String,
    instances: BTreeMap<String, Millis>,
    /// Each writer's latest batch, and its answer.
    writers: HashMap<Uuid, (u64, Vec<(usize, PostingOutcome)>)>,
    /// Their holders are in this process, and always give them up.
    #[serde(skip)]
    leases: HashMap<String, Uuid>,
}

#[derive(Default, Serialize, Deserialize)]
struct Account {
    sequence: u64,
    seen: Millis,
    stocks: Amounts,
    resources: BTreeMap<String, Resource>,
    days: BTreeMap<Day, Flows>,
}

#[derive(Default, Serialize, Deserialize)]
struct Resource {
    seen: Millis,
    /// Each with the time of its report.
    stocks: BTreeMap<String, (u64, Millis)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Flows {
    totals: Amounts,
    by_resource: BTreeMap<String, Amounts>,
}

/// The name under which `name` is metered among `known`.
fn admit<'a, T>(known: &BTreeMap<String, T>, name: &'a str, limit: u32) -> &'a str {
    let count = known.len() - usize::from(known.contains_key(OVERFLOW));
    if count < limit as usize || known.contains_key(name) { name } else { OVERFLOW }
}

/// Makes `totals` the sums of `rows`, and says whether they were not.
fn correct<'a>(totals: &mut Amounts, rows: impl Iterator<Item = (&'a String, u64)>) -> bool {
    let mut sums: Amounts = totals.keys().map(|meter| (meter.clone(), 0)).collect();
    rows.for_each(|(meter, amount)| *sums.entry(meter.clone()).or_default() += amount);
    std::mem::replace(totals, sums) != *totals
}

impl Account {
    /// Says whether a figure has changed. `None` if one would be too large.
    fn apply(&mut self, resource: &str, posting: &Posting<'_>) -> Option<bool> {
        let &Posting { meter, amount, at, .. } = posting;
        let row = self.resources.entry(resource.into()).or_default();
        (self.seen, row.seen) = (self.seen.max(at), row.seen.max(at));
        let within = |total: u64| total.checked_add(amount).filter(|&total| total <= MAX_AMOUNT);
        if !posting.is_stock {
            let flows = self.days.entry(at.into()).or_default();
            let total = flows.totals.entry(meter.into()).or_default();
            *total = within(*total)?;
            *flows.by_resource.entry(resource.into()).or_default().entry(meter.into()).or_default() += amount;
            return Some(true);
        }
        let (before, reported) = row.stocks.get(meter).copied().unwrap_or((0, Millis::MIN));
        if at < reported {
            return Some(false);
        }
        let total = self.stocks.entry(meter.into()).or_default();
        *total = within(total.saturating_sub(before))?;
        row.stocks.insert(meter.into(), (amount, at));
        Some(amount != before)
    }

    /// Says whether any total was wrong.
    fn audit(&mut self, oldest: Millis) -> bool {
        self.days.retain(|&day, _| day >= oldest.into());
        self.resources
            .retain(|_, row| row.seen >= oldest || row.stocks.values().any(|&(amount, _)| amount > 0));
        let stocks = self.resources.values().flat_map(|row| &row.stocks);
        let mut has_drifted = correct(&mut self.stocks, stocks.map(|(meter, &(amount, _))| (meter, amount)));
        for Flows { totals, by_resource } in self.days.values_mut() {
            has_drifted |=
                correct(totals, by_resource.values().flatten().map(|(meter, &amount)| (meter, amount)));
        }
        has_drifted
    }
}

impl Books {
    fn post(&mut self, posting: &Posting<'_>, limits: LedgerLimits) -> Option<PostingOutcome> {
        let tenant = admit(&self.tenants, posting.tenant, limits.tenants);
        let account = self.tenants.entry(tenant.into()).or_default();
        let resource = admit(&account.resources, posting.resource, limits.resources);
        let is_new = !account.resources.contains_key(resource);
        let applied = account.apply(resource, posting);
        if is_new || applied == Some(true) {
            self.note_change(tenant);
        }
        match applied {
            None => Some(PostingOutcome::Refused),
            _ if (tenant, resource) != (posting.tenant, posting.resource) => Some(PostingOutcome::OverLimit),
            _ => (is_new && !posting.is_stock).then_some(PostingOutcome::NewResource),
        }
    }

    fn note_change(&mut self, tenant: &str) {
        if let Some(account) = self.tenants.get_mut(tenant) {
            self.sequence += 1;
            let name = self.changed.remove(&std::mem::replace(&mut account.sequence, self.sequence));
            self.changed.insert(self.sequence, name.unwrap_or_else(|| tenant.into()));
        }
    }

    fn forget(&mut self, tenant: &str) -> bool {
        self.tenants.remove(tenant).inspect(|account| drop(self.changed.remove(&account.sequence))).is_some()
    }

    fn audit(&mut self, tenant: &str, oldest: Millis) -> bool {
        let Some(account) = self.tenants.get_mut(tenant) else { return false };
        let resources = account.resources.len();
        let has_drifted = account.audit(oldest);
        if account.resources.is_empty() && account.seen < oldest {
            self.forget(tenant);
        } else if has_drifted || account.resources.len() != resources {
            self.note_change(tenant);
        }
        has_drifted
    }
}

impl MemoryStore {
    fn books<R>(&self, then: impl FnOnce(&mut Books) -> R) -> Result<R> {
        Ok(then(&mut self.contents.lock().books))
    }
}

impl Ledger for MemoryStore {
    fn post(
        &self,
        batch: &[Posting<'_>],
        limits: LedgerLimits,
        id: BatchId,
    ) -> Result<Vec<(usize, PostingOutcome)>> {
        self.books(|books| match books.writers.get(&id.writer) {
            Some((latest, answer)) if id.sequence == *latest => answer.clone(),
            Some((latest, _)) if id.sequence < *latest => Vec::new(),
            _ => {
                let remark = |(place, posting)| Some((place, books.post(posting, limits)?));
                let answer: Vec<(usize, PostingOutcome)> =
                    batch.iter().enumerate().filter_map(remark).collect();
                books.writers.insert(id.writer, (id.sequence, answer.clone()));
                answer
            }
        })
    }

    fn set_instance(&self, name: &str, flushed: Option<(Uuid, Millis)>) -> Result<()> {
        self.books(|books| match flushed {
            // No other host can see this store, so any other name is an old one of this host's.
            Some((_, time)) => books.instances = [(name.into(), time)].into(),
            None => drop(books.instances.remove(name)),
        })
    }

    fn head(&self) -> Result<LedgerHead> {
        let epoch = self.contents.lock().epoch.as_u128() as u32;
        self.books(|Books { sequence, tenants, place, instances, .. }| LedgerHead {
            epoch,
            sequence: *sequence,
            tenants: tenants.len() as u64,
            last_reconciled: place.clone(),
            instances: instances.clone(),
        })
    }

    fn tenant_names(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        self.books(|books| {
            let later = books.tenants.range::<str, _>((Excluded(after), Unbounded));
            later.take(limit).map(|(name, _)| name.clone()).collect()
        })
    }

    fn changed_tenants(&self, sequence: u64) -> Result<Vec<(String, u64)>> {
        self.books(|books| {
            let later = books.changed.range((Excluded(sequence), Unbounded));
            later.take(CHANGES_PAGE_SIZE).map(|(&sequence, name)| (name.clone(), sequence)).collect()
        })
    }

    fn totals(&self, tenants: &[String], day: Day, _: &[String]) -> Result<Vec<Option<Totals>>> {
        let figures = |account: &Account| Totals {
            resources: account.resources.len() as u64,
            flows: account.days.get(&day).map(|flows| flows.totals.clone()).unwrap_or_default(),
            stocks: account.stocks.clone(),
        };
        self.books(|books| tenants.iter().map(|name| books.tenants.get(name).map(figures)).collect())
    }

    fn breakdown(&self, tenant: &str, day: Day) -> Result<Option<BTreeMap<String, Totals>>> {
        self.books(|books| {
            let (account, mut rows) = (books.tenants.get(tenant)?, BTreeMap::<String, Totals>::new());
            for (name, resource) in &account.resources {
                let stocks =
                    resource.stocks.iter().map(|(meter, &(amount, _))| (meter.clone(), amount)).collect();
                rows.insert(name.clone(), Totals { resources: 1, stocks, ..Totals::default() });
            }
            for (name, flows) in account.days.get(&day).iter().flat_map(|flows| &flows.by_resource) {
                rows.entry(name.clone()).or_default().flows = flows.clone();
            }
            Some(rows)
        })
    }

    fn audit(&self, tenants: &[String], _: Day, oldest: Millis) -> Result<u64> {
        self.books(|books| tenants.iter().filter(|tenant| books.audit(tenant, oldest)).count() as u64)
    }

    fn set_last_reconciled(&self, tenant: &str) -> Result<()> {
        self.books(|books| books.place = tenant.into())
    }

    fn remove(&self, tenant: &str, resource: Option<&str>) -> Result<bool> {
        self.books(|books| {
            let Some(resource) = resource else { return books.forget(tenant) };
            let Some(account) = books.tenants.get_mut(tenant) else { return false };
            let Some(row) = account.resources.remove(resource) else { return false };
            for (meter, (amount, _)) in row.stocks {
                account.stocks.entry(meter).and_modify(|total| *total = total.saturating_sub(amount));
            }
            books.note_change(tenant);
            true
        })
    }

    fn lease(&self, subject: &str, holder: Uuid, length: Duration) -> Result<bool> {
        self.books(|books| {
            let is_own = *books.leases.entry(subject.into()).or_insert(holder) == holder;
            if is_own && length.is_zero() {
                books.leases.remove(subject);
            }
            is_own
        })
    }
}
