//! A quota's table in the zone: finding it, and choosing the record in which a tenant's usage counts.
//!
//! The table has a [record](super::record) for each tenant, keyed by the tenant's name. The tenants that the
//! ledger meters as [`OVERFLOW`] share the record of that name. The empty name is no tenant's, and its record is
//! the table's *header*, through which the reader talks to the writers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use shmeter_shm::{Create, Entry, InsertError, Priority, Table, Zone};

use super::period::PeriodSpan;
use super::record::TenantRecord;
use crate::Metrics;
use crate::flush::marks::is_valid_name;
use crate::format::quota::QuotaDeclaration;
use crate::format::table_kind::TableKind;
use crate::store::Millis;
use crate::store::ledger::OVERFLOW;

const HEADER_KEY: &[&[u8]] = &[b""];
/// The header and the record of `OVERFLOW`, which every table has.
const FIXED_RECORDS: u32 = 2;

/// The words of the header, by their index.
#[derive(Clone, Copy)]
enum HeaderWord {
    /// How many tenants may have a record before a writer must count a new one as `OVERFLOW`.
    MaxTenants,
    /// 1 once a reader has loaded the totals from the ledger, or has tried to.
    IsLoaded,
    /// A number that rises while a reader is loading the totals.
    LoadProgress,
}

/// The table of one quota.
#[derive(Debug)]
pub(super) struct QuotaTable {
    pub(super) declaration: QuotaDeclaration,
    pub(super) records: Table,
}

impl QuotaTable {
    /// Creates the table, or opens it if the zone has it.
    pub(super) fn declare(
        metrics: &Metrics,
        declaration: QuotaDeclaration,
    ) -> Result<QuotaTable, InsertError> {
        let records = metrics.lasting_table(&TableKind::Quota(declaration.clone()))?;
        // New tenants are not limited until a reader has said how many the ledger has room for.
        let header = [u64::from(u32::MAX)];
        records.upsert(HEADER_KEY, essential().initial(&header), |_, _| ())?;
        Ok(QuotaTable { declaration, records })
    }

    /// Opens the table of each quota in the zone, with the most recently declared last.
    pub(super) fn open_all(zone: &Zone) -> Vec<QuotaTable> {
        // Listing tables can fail only in a zone that was opened read-only, and a `Zone` never is.
        let tables = zone.view().tables().unwrap_or_default();
        let mut quotas = Vec::new();
        for table in tables.iter().filter(|table| !table.retired) {
            if let Some(declaration) = TableKind::quota_of(table)
                && let Some(records) = zone.open_table(table)
            {
                quotas.push(QuotaTable { declaration, records });
            }
        }
        quotas
    }

    /// Returns the quota's period in which `time` falls.
    pub(super) fn span(&self, time: Millis) -> PeriodSpan {
        PeriodSpan::containing(time, self.declaration.period)
    }

    /// Passes the record that is called `name` to `access`. Returns `None` if there is no such record.
    pub(super) fn with_existing<R>(
        &self,
        name: &[u8],
        access: impl FnOnce(TenantRecord<'_>) -> R,
    ) -> Option<R> {
        // Nothing expires these records or tracks their changes, so `read` serves for writing too.
        self.records.read(&[name], |words| TenantRecord::new(words).map(access)).flatten()
    }

    /// Passes to `access` the record in which the usage of `tenant` counts, with that record's name. The record is
    /// created if need be. Returns `None` only if the zone has no room even for the record of `OVERFLOW`.
    pub(super) fn with_record_for<R>(
        &self,
        tenant: &[u8],
        period: i64,
        mut access: impl FnMut(TenantRecord<'_>, &[u8]) -> R,
    ) -> Option<R> {
        if let Some(result) = self.with_existing(tenant, |record| access(record, tenant)) {
            return Some(result);
        }
        let max_tenants = u32::try_from(self.load(HeaderWord::MaxTenants)).unwrap_or(u32::MAX);
        // The overflow record is made first, so that it always counts towards the table's size.
        self.create(OVERFLOW.as_bytes(), period, essential());
        if is_valid_name(tenant) {
            self.create_tenant(tenant, period, max_tenants);
        }
        // The tenant may have a record although this thread failed to create one, if another thread has just done so.
        let own = self.with_existing(tenant, |record| access(record, tenant));
        own.or_else(|| self.with_existing(OVERFLOW.as_bytes(), |record| access(record, OVERFLOW.as_bytes())))
    }

    /// Gives `tenant` a record, unless `max_tenants` others have one. Returns whether the tenant now has a record.
    pub(super) fn create_tenant(&self, tenant: &[u8], period: i64, max_tenants: u32) -> bool {
        self.create(tenant, period, Create::default().limit(max_tenants.saturating_add(FIXED_RECORDS)))
    }

    fn create(&self, name: &[u8], period: i64, options: Create<'_>) -> bool {
        let initial = TenantRecord::initial_words(period);
        self.records.upsert(&[name], options.initial(&initial), |_, _| ()).is_ok()
    }

    /// Returns the record that `entry` is, if it is one of this table's and is not the header.
    pub(super) fn record_of<'a>(&self, entry: Entry<'a>) -> Option<TenantRecord<'a>> {
        if entry.table() != self.records.id() || entry.key().next()?.is_empty() {
            return None;
        }
        TenantRecord::new(entry.value())
    }
}

/// The header.
impl QuotaTable {
    fn with_word<R: Default>(&self, word: HeaderWord, access: impl FnOnce(&AtomicU64) -> R) -> R {
        let result = self.records.read(HEADER_KEY, |header| header.get(word as usize).map(access));
        result.flatten().unwrap_or_default()
    }

    fn load(&self, word: HeaderWord) -> u64 {
        self.with_word(word, |word| word.load(Acquire))
    }

    pub(super) fn set_max_tenants(&self, count: u32) {
        self.with_word(HeaderWord::MaxTenants, |word| word.store(count.into(), Release));
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.load(HeaderWord::IsLoaded) != 0
    }

    pub(super) fn set_loaded(&self, is_loaded: bool) {
        self.with_word(HeaderWord::IsLoaded, |word| word.store(is_loaded.into(), Release));
    }

    pub(super) fn load_progress(&self) -> u64 {
        self.load(HeaderWord::LoadProgress)
    }

    pub(super) fn record_load_progress(&self) {
        self.with_word(HeaderWord::LoadProgress, |word| word.fetch_add(1, Release));
    }
}

/// Returns the name of the tenant whose record `entry` is.
pub(super) fn tenant_name(entry: Entry<'_>) -> String {
    let name = entry.key().next().map(|part| part.to_vec()).unwrap_or_default();
    String::from_utf8_lossy(&name).into_owned()
}

/// Lets a record use the space that a full zone keeps back for essential records.
fn essential() -> Create<'static> {
    Create::default().priority(Priority::Essential)
}
