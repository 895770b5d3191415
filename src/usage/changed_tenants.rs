//! Listing the tenants that have changed since an earlier poll. A *poll* is one reading of the ledger, a page
//! at a time, by a program such as a billing system.
//!
//! Each change to a tenant takes the next number of one sequence, and the ledger lists tenants in the order
//! of their latest changes. But a poll's pages are sorted by tenant name, so each page needs the whole list
//! of changed tenants. Reading that list anew for each page would make a poll quadratic, so it is cached
//! between pages.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use parking_lot::Mutex;

use crate::store::Result;
use crate::store::ledger::{CHANGES_PAGE_SIZE, Ledger, LedgerHead};

/// How many polls at once can page through a long list without its being read again.
const MAX_CACHED_LISTS: usize = 4;

/// The lists of the polls that are part-way through their pages.
#[derive(Default)]
pub(super) struct ChangedTenantsCache {
    /// The least recently used comes first.
    lists: Mutex<VecDeque<ChangedTenants>>,
}

/// The tenants that changed in one stretch of the ledger's sequence.
struct ChangedTenants {
    /// The ledger's epoch, a number that changes whenever the ledger may have lost history. Sequence numbers
    /// from different epochs cannot be compared.
    epoch: u32,
    /// The stretch starts after this sequence number. It is where the ledger stood at the previous poll, and
    /// the polling program passes it back in its cursor.
    since: u64,
    /// The stretch has been read up to and including this number.
    read_through: u64,
    tenants: BTreeSet<String>,
}

impl ChangedTenantsCache {
    /// Returns the first `limit` tenants whose names come after `after`, among those that have changed since
    /// the sequence number `since`. `head` is where the ledger stood when the request for this page began.
    /// Every change up to `head` is included, and later ones may be.
    pub(super) fn page(
        &self,
        ledger: &dyn Ledger,
        head: &LedgerHead,
        since: u64,
        after: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        // The list is taken out of the cache, so that the lock is not held while the ledger is read.
        let mut list = self.take(head.epoch, since);
        list.catch_up(ledger, head)?;

        let later_tenants = list.tenants.range::<str, _>((Excluded(after), Unbounded));
        let page: Vec<String> = later_tenants.take(limit).cloned().collect();
        let may_have_next_page = page.len() == limit;
        if may_have_next_page {
            self.put_back(list);
        }
        Ok(page)
    }

    /// Removes and returns the cached list for a poll, or else returns a new empty one.
    fn take(&self, epoch: u32, since: u64) -> ChangedTenants {
        let mut lists = self.lists.lock();
        let position = lists.iter().position(|list| list.epoch == epoch && list.since == since);
        let cached = position.and_then(|position| lists.remove(position));
        cached.unwrap_or(ChangedTenants { epoch, since, read_through: since, tenants: BTreeSet::new() })
    }

    fn put_back(&self, list: ChangedTenants) {
        let mut lists = self.lists.lock();
        lists.push_back(list);
        if lists.len() > MAX_CACHED_LISTS {
            lists.pop_front();
        }
    }
}

impl ChangedTenants {
    /// Adds the tenants that have changed since the list was last read.
    fn catch_up(&mut self, ledger: &dyn Ledger, head: &LedgerHead) -> Result<()> {
        if self.read_through >= head.sequence {
            return Ok(());
        }
        // This reads to the very end of the ledger's list, and not just to `head`. A tenant that changes
        // again in the meantime moves to that end, and would otherwise be missed.
        loop {
            let changes = ledger.changed_tenants(self.read_through)?;
            // This page is one of the ledger's own, in order of change, and not one of the poll's.
            let is_last_page = changes.len() != CHANGES_PAGE_SIZE;
            self.read_through = match changes.last() {
                // Always moving on by at least one keeps a damaged ledger from causing an endless loop.
                Some(&(_, sequence)) => sequence.max(self.read_through + 1),
                None => head.sequence,
            };
            self.tenants.extend(changes.into_iter().map(|(tenant, _)| tenant));
            if is_last_page {
                return Ok(());
            }
        }
    }
}
