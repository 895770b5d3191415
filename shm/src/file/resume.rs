//! Readying a sound zone that no one has open for use.
//!
//! After a power cut its pages are of different ages. That need not break any structure, so what
//! one page says about another is put right here, and not counted as damage.

use crate::raw::Memory;
use crate::raw::catalogue::Descriptor;
use crate::raw::epoch::Slot;
use crate::raw::heap::BLOCK;
use crate::sync::Ordering::Relaxed;

pub(super) fn resume(memory: &Memory<'_>) {
    memory.control.seal.store(0, Relaxed);
    memory.control.stalled.store(0, Relaxed);

    // Every owner is dead, and its id might be handed out again.
    memory.slots.iter().for_each(Slot::vacate);
    for cell in memory.living(memory.sections.holds()) {
        cell.kill();
    }
    for table in memory.records(memory.sections.catalogue()).filter_map(Descriptor::of) {
        table.declarer.store(0, Relaxed);
        table.retired.store(0, Relaxed);
    }

    let mut starts = vec![0_u64; memory.changed.len()];
    for record in memory.records(memory.sections.records()) {
        if let Some(block) = starts.get_mut(record.at.granule() / BLOCK) {
            *block |= 1 << (record.at.granule() % BLOCK);
        }
        // A record that has been idle since the future would expire at once.
        if let Some(since) = record.state().idle_since() {
            memory.control.clock.fetch_max(since.0, Relaxed);
        }
    }
    for (marks, starts) in memory.changed.iter().zip(starts) {
        marks.fetch_and(starts, Relaxed);
    }
}
