//! The *review*: a walk over the quotas' records, which finds what a poll for the ledger's changes cannot.
//!
//! - A process has died with open reservations, which its tenants must get back.
//! - A tenant that is being refused has been removed from the ledger by another host.
//! - A tenant has a record of its own, but the ledger is full and meters the tenant as `_overflow`.

use std::collections::BTreeSet;

use shmeter_shm::{ChainIndex, Entry, TableId, Zone};

use super::record::TenantRecord;
use super::table::{QuotaTable, tenant_name};
use super::totals::{QuotaTotals, Reason, TrackedQuota};
use crate::store::ledger::{OVERFLOW, Spans};
use crate::store::{Clock, Millis, Result};

/// A record that has open reservations.
struct OpenReservations {
    /// The index of the record's quota.
    quota: usize,
    tenant: String,
    /// The record's count of reservations made.
    reserved: u64,
}

/// Has the next review check every record, except those whose tenants the ledger lists before then.
pub(super) fn doubt_all_records(zone: &Zone, index: &mut ChainIndex, quotas: &[TrackedQuota]) {
    for_each_record(zone, index, quotas, |_, _, record| record.request_check());
}

/// Walks the records, and cancels the reservations of dead processes. Returns the tenants to pass to
/// [`check_tenants`]. This does not call the store, so it works during an outage.
pub(super) fn walk_records(
    zone: &Zone,
    index: &mut ChainIndex,
    quotas: &mut [TrackedQuota],
    is_ledger_full: bool,
) -> Vec<String> {
    let mut to_check = BTreeSet::new();
    let mut open = Vec::new();
    let mut record_counts = vec![0_u32; quotas.len()];
    for_each_record(zone, index, quotas, |quota, entry, record| {
        record_counts[quota] += 1;
        if record.needs_check() || (is_ledger_full && !record.is_in_ledger()) {
            to_check.insert(tenant_name(entry));
        }
        if let Some(reserved) = record.reserved_if_any_is_open() {
            open.push(OpenReservations { quota, tenant: tenant_name(entry), reserved });
        }
    });
    for (quota, count) in quotas.iter_mut().zip(record_counts) {
        // One of the records is the overflow record.
        quota.tenant_count = count.saturating_sub(1);
    }
    cancel_abandoned_reservations(zone, quotas, &open);
    to_check.into_iter().collect()
}

fn cancel_abandoned_reservations(zone: &Zone, quotas: &[TrackedQuota], open: &[OpenReservations]) {
    if open.is_empty() {
        return;
    }
    // Each open reservation has a hold on its record, and only the holds of living processes are counted.
    let Ok(holds) = zone.view().holds() else { return };
    for OpenReservations { quota, tenant, reserved } in open {
        let table = &quotas[*quota].table;
        let alive = holds.on_key(table.records.id(), &[tenant]);
        table.with_existing(tenant.as_bytes(), |record| record.cancel_abandoned(*reserved, alive));
    }
}

/// Compares the records of `tenants` with the ledger, and deletes those that are of no more use.
pub(super) fn check_tenants(
    totals: &mut QuotaTotals<'_>,
    tenants: &[String],
    is_ledger_full: bool,
) -> Result<()> {
    if tenants.is_empty() {
        return Ok(());
    }
    let now = Clock::default().now();
    let in_ledger = totals.ledger.totals(tenants, &Spans::default(), &[])?;
    totals.read(tenants, Reason::Doubted { flushed_through: Millis::MIN })?;

    for (tenant, found) in tenants.iter().zip(in_ledger) {
        // The ledger always has room for the overflow tenant.
        let is_in_ledger = found.is_some() || tenant == OVERFLOW;
        for TrackedQuota { table, .. } in &totals.quotas {
            table.with_existing(tenant.as_bytes(), |record| record.set_checked(is_in_ledger));
            if !is_in_ledger && (is_ledger_full || is_unused(table, tenant, now)) {
                table.records.delete(&[tenant]);
            }
        }
    }
    Ok(())
}

fn is_unused(table: &QuotaTable, tenant: &str, now: Millis) -> bool {
    let period = table.span(now).number;
    table.with_existing(tenant.as_bytes(), |record| record.used(period)) == Some(0)
}

/// Calls `visit` with each tenant's record under each quota, and with that quota's position in `quotas`.
fn for_each_record(
    zone: &Zone,
    index: &mut ChainIndex,
    quotas: &[TrackedQuota],
    mut visit: impl FnMut(usize, Entry<'_>, TenantRecord<'_>),
) {
    let tables: Vec<TableId> = quotas.iter().map(|quota| quota.table.records.id()).collect();
    zone.for_each_in(&tables, index, |entry| {
        for (position, quota) in quotas.iter().enumerate() {
            if let Some(record) = quota.table.record_of(entry) {
                visit(position, entry, record);
            }
        }
    });
}
