//! Carrying the contents of a stopped zone into a new one of another size.

use rustc_hash::FxHashMap;

use crate::raw::Memory;
use crate::raw::catalogue::Descriptor;
use crate::raw::heap::Priority;
use crate::raw::index::Blueprint;
use crate::raw::record::{Record, Rite, TableId};
use crate::sync::Ordering::Relaxed;

/// Copies every live record of every live table, and whatever has changes yet to be taken. `None`
/// if they do not fit.
///
/// No one else has either zone open. Holds stay behind, since their owners are dead, and the time
/// for which a record has been idle starts again.
pub(super) fn carry_over(old: &Memory<'_>, new: &Memory<'_>) -> Option<()> {
    new.control.declarations.store(old.control.declarations.load(Relaxed), Relaxed);

    // Of a table's incarnations the live one goes last, and the same for the records of a key.
    let catalogue = || old.records(old.sections.catalogue());
    let is_tracked = |table| old.descriptor(table).is_some_and(|table| table.tracked.load(Relaxed) != 0);
    let owing = catalogue().filter(|table| table.state().is_dead() && is_tracked(TableId(table.at)));
    let mut tables: FxHashMap<TableId, TableId> = FxHashMap::default();
    for record in owing.chain(old.living(old.sections.catalogue())) {
        let copy = copy(new, TableId::CATALOGUE, record, Priority::Essential)?;
        let descriptor = Descriptor::of(copy)?;
        descriptor.tally.store(0, Relaxed);
        descriptor.declarer.store(0, Relaxed);
        descriptor.retired.store(0, Relaxed);
        if record.state().is_dead() {
            copy.kill();
        }
        tables.insert(TableId(record.at), TableId(copy.at));
    }

    for record in old.records(old.sections.records()) {
        if record.state().is_dead()
            && (old.is_marked(record.at)
                || is_tracked(record.table()) && !record.state().has_had(Rite::Marked))
            && let Some(&table) = tables.get(&record.table())
        {
            copy(new, table, record, old.priority_of(record.at))?.kill();
        }
    }

    // In order of priority, so that the reserves go to what was in them before.
    for priority in Priority::ALL {
        for record in
            old.living(old.sections.records()).filter(|record| old.priority_of(record.at) == priority)
        {
            if let Some(&table) = tables.get(&record.table()) {
                copy(new, table, record, priority)?;
            }
        }
    }
    Some(())
}

fn copy<'a>(new: &Memory<'a>, table: TableId, record: Record<'_>, priority: Priority) -> Option<Record<'a>> {
    let initial: Vec<u64> = record.value.iter().map(|word| word.load(Relaxed)).collect();
    let blueprint = Blueprint { words: initial.len(), initial: &initial, limit: u32::MAX, priority };
    new.upsert(table, record.key, blueprint).ok().map(|(copy, _)| copy)
}
