//! What a reader needs to keep the ledger, and the list of changes that it keeps for pollers.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use parking_lot::Mutex;

use super::measure::Measure;
use super::{LedgerConfig as Settings, USAGE_METRIC_LABEL};
use crate::store::ledger::{CHANGES_PAGE_SIZE, Ledger, LedgerHead, LedgerLimits};
use crate::store::{self, Store};
use crate::{Error, Metrics};

/// How many pollers can each page through a long list of changes without its being read again.
const LISTS: usize = 4;

pub(crate) struct Keeper {
    pub(crate) limits: LedgerLimits,
    pub(crate) tick: Duration,
    pub(crate) cycle: Duration,
    pub(crate) keep: Duration,
    pub(crate) measure: Option<Measure>,
    /// The one that was used last comes last.
    lists: Mutex<VecDeque<Changes>>,
}

/// The tenants that changed after `since`, as far as `through`.
///
/// The ledger has them in the order of their changes and pages go by name, so reading them anew for
/// each page would make a poll quadratic.
struct Changes {
    epoch: u32,
    since: u64,
    through: u64,
    tenants: BTreeSet<String>,
}

pub(crate) fn ledger(store: &dyn Store) -> Result<&dyn Ledger, Error> {
    let cause = "only the memory store and Redis keep a ledger";
    store
        .usage_ledger()
        .ok_or_else(|| Error::Invalid { metric: USAGE_METRIC_LABEL.into(), cause: cause.into() })
}

impl Keeper {
    pub(crate) fn new(settings: Settings, metrics: &Metrics, store: &dyn Store) -> Result<Keeper, Error> {
        let Settings { limits, tick, cycle, keep, measure } = settings;
        ledger(store)?;
        let measure =
            measure.map(|(stocks, callback)| Measure::new(metrics, stocks, callback)).transpose()?;
        Ok(Keeper { limits, tick, cycle, keep, measure, lists: Mutex::default() })
    }

    /// The first `limit` tenants after `after` that have changed between `since` and `head`, or later.
    pub(crate) fn changed(
        &self,
        ledger: &dyn Ledger,
        head: &LedgerHead,
        since: u64,
        after: &str,
        limit: usize,
    ) -> store::Result<Vec<String>> {
        let known = {
            let mut lists = self.lists.lock();
            let place = lists.iter().position(|list| (list.epoch, list.since) == (head.epoch, since));
            place.and_then(|place| lists.remove(place))
        };
        let mut list =
            known.unwrap_or(Changes { epoch: head.epoch, since, through: since, tenants: BTreeSet::new() });
        // A tenant that changes again meanwhile moves to the end, so only the very end will do.
        let mut is_behind = list.through < head.sequence;
        while is_behind {
            let page = ledger.changed_tenants(list.through)?;
            is_behind = page.len() == CHANGES_PAGE_SIZE;
            list.through = page.last().map_or(head.sequence, |&(_, sequence)| sequence.max(list.through + 1));
            list.tenants.extend(page.into_iter().map(|(tenant, _)| tenant));
        }
        let later = list.tenants.range::<str, _>((Excluded(after), Unbounded));
        let page: Vec<String> = later.take(limit).cloned().collect();
        if page.len() == limit {
            let mut lists = self.lists.lock();
            lists.push_back(list);
            let surplus = lists.len().saturating_sub(LISTS);
            lists.drain(..surplus);
        }
        Ok(page)
    }
}
