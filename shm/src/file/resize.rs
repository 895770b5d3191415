//! Resizing: copying the contents of a zone into a new, empty zone of another size.
//!
//! The places of all regions and the number of hash buckets depend on a zone's size, so each record is
//! inserted into the new zone afresh. No other process has either zone open meanwhile.
//!
//! A *record* is one key with its value, such as a series, and a *table* is a set of records. The copy has
//! all the *live* ones, which have not been removed. It also has some *dead* (removed) ones, because a series
//! can be written and then deleted before a flush has taken its value:
//!
//! - A dead record is copied if its last change may not have been taken. That happens only in a *tracked*
//!   table, whose changed records the zone marks until a consumer, such as a flush, has taken their values.
//! - A dead table, also called *retired*, is copied if it is tracked, because it may have such records.
//!
//! A dead table or record is copied by inserting it and deleting it again. That has to happen
//! before a live one with the same key is copied, or the insertion would find the live one and the
//! deletion would remove it.
//!
//! An in-flight gauge takes a *hold* on its record for each open request, and the hold ends if the process
//! dies (see `hold.rs`). Holds are not copied, because the processes that took them have all gone.
//!
//! Every copied record counts as newly written, so its time to live starts again.

use rustc_hash::FxHashMap;

use crate::raw::descriptor::Descriptor;
use crate::raw::heap::Priority;
use crate::raw::insert::{InsertError, NO_LIMIT, RecordSpec};
use crate::raw::memory::Memory;
use crate::raw::record::{DeadStage, Record, TableId};
use crate::sync::Ordering::Relaxed;

/// For each table that has been copied, its id in the new zone by its id in the old zone.
type NewTableIds = FxHashMap<TableId, TableId>;

/// Copies the contents of `old` into `new`. Fails if they do not fit.
pub(crate) fn copy_contents(old: &Memory<'_>, new: &Memory<'_>) -> Result<(), InsertError> {
    // Each call of `Zone::table` takes the next number from this counter, and stores it in the table, to
    // show in what order tables were last declared. The copied tables keep those numbers, so the numbering
    // must go on from there.
    let declarations = old.control.declarations.load(Relaxed);
    new.control.declarations.store(declarations, Relaxed);

    let new_table_ids = copy_tables(old, new)?;
    copy_dead_records_with_changes(old, new, &new_table_ids)?;
    copy_live_records(old, new, &new_table_ids)
}

/// Copies the live tables, and the retired tables that are tracked. The *catalogue* is the zone's list of
/// tables. It has one record for each table, and the location of that record is the table's id.
fn copy_tables(old: &Memory<'_>, new: &Memory<'_>) -> Result<NewTableIds, InsertError> {
    let retired_and_tracked = old
        .records(old.sections.catalogue())
        .filter(|record| record.state().is_dead() && old.is_tracked(TableId(record.location)));
    let live = old.live_records(old.sections.catalogue());

    let mut new_table_ids = NewTableIds::default();
    for record in retired_and_tracked.chain(live) {
        let copy = copy_record(new, TableId::CATALOGUE, record, Priority::Essential)?;
        let descriptor = Descriptor::from_record(copy).ok_or(InsertError::Full)?;
        // The descriptor is the value of the table's catalogue record. Its counts are cleared because the
        // table's records are counted again as they are copied. Its owner ids, which identify processes,
        // are cleared because the new zone numbers its processes from 1 again.
        descriptor.reset_counts();
        descriptor.reset_owners();
        if record.state().is_dead() {
            copy.delete();
        }
        new_table_ids.insert(TableId(record.location), TableId(copy.location));
    }
    Ok(new_table_ids)
}

/// Copies the dead records whose last change a consumer may not have taken yet. The copies are dead too.
fn copy_dead_records_with_changes(
    old: &Memory<'_>,
    new: &Memory<'_>,
    new_table_ids: &NewTableIds,
) -> Result<(), InsertError> {
    for record in old.records(old.sections.records()) {
        if record.state().is_dead()
            && may_have_untaken_change(old, record)
            && let Some(&table) = new_table_ids.get(&record.table())
        {
            let copy = copy_record(new, table, record, old.priority_of(record.location))?;
            copy.delete();
        }
    }
    Ok(())
}

/// Returns whether a dead record is marked as changed, or would be marked by the next reclaim pass.
fn may_have_untaken_change(memory: &Memory<'_>, record: Record<'_>) -> bool {
    if memory.is_marked_changed(record.location) {
        return true;
    }
    // A write just before the deletion may have left no mark, so reclaim marks each dead record of a tracked
    // table one last time. `DeadStage::Marked` says that reclaim has done so.
    memory.is_tracked(record.table()) && !record.state().is_dead_at(DeadStage::Marked)
}

/// Copies the live records, lowest priority first.
///
/// A record of a higher priority may use the ordinary space as well as a reserve. If such records went first,
/// they could fill the ordinary space and leave no room for the records that may use nothing else.
fn copy_live_records(
    old: &Memory<'_>,
    new: &Memory<'_>,
    new_table_ids: &NewTableIds,
) -> Result<(), InsertError> {
    for priority in Priority::ALL {
        for record in old.live_records(old.sections.records()) {
            if old.priority_of(record.location) == priority
                && let Some(&table) = new_table_ids.get(&record.table())
            {
                copy_record(new, table, record, priority)?;
            }
        }
    }
    Ok(())
}

/// Inserts the key and value of `record` into `table` of the new zone, and returns the new record.
fn copy_record<'a>(
    new: &Memory<'a>,
    table: TableId,
    record: Record<'_>,
    priority: Priority,
) -> Result<Record<'a>, InsertError> {
    let value: Vec<u64> = record.value.iter().map(|word| word.load(Relaxed)).collect();
    let spec = RecordSpec { value_words: value.len(), initial: &value, limit: NO_LIMIT, priority };
    Ok(new.upsert(table, record.key, spec)?.record)
}
