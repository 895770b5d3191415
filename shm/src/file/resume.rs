//! Preparing an existing zone for the first process that opens it again, after the zone has passed the
//! integrity check.
//!
//! No process has the zone open, so what belonged to its earlier users can be cleared:
//!
//! - their *slots*, in which each thread shows whether it is using records (`raw/slot.rs`);
//! - their *hold counters*, in which each process counts its share of a gauge such as the requests in flight
//!   (`raw/hold.rs`).
//!
//! The zone may also have been through a power cut. The kernel writes pages to disk in any order, so its
//! pages can then be of different ages. That need not break any structure, but one page may be out of
//! step with another. Such disagreements are repaired here, and do not count as damage.

use crate::raw::descriptor::Descriptor;
use crate::raw::heap::BlockBits;
use crate::raw::memory::Memory;
use crate::sync::Ordering::Relaxed;

/// Clears what earlier users left in the zone, and repairs what a power cut may have left inconsistent.
/// The caller must be the zone's only user.
pub(crate) fn prepare_for_reuse(memory: &Memory<'_>) {
    // A clean close stores a checksum here. It must be 0 while the zone is open.
    memory.control.close_checksum.store(0, Relaxed);
    // This counts the threads that are holding up the reclaimer, and all of them have gone.
    memory.control.stalled_threads.store(0, Relaxed);
    forget_owners(memory);
    repair_clock_and_changed_map(memory);
}

/// Removes every mention of an owner id, the identity of a process that was attached.
///
/// All those processes have gone. After a power cut the counter of ids may also have gone back, and a
/// new process could then be given an id that the zone still mentions.
fn forget_owners(memory: &Memory<'_>) {
    for slot in memory.slots {
        slot.release();
    }
    for hold_counter in memory.live_records(memory.sections.holds()) {
        hold_counter.delete();
    }
    // A descriptor has the settings of one table, and two owner ids.
    for descriptor in memory.records(memory.sections.catalogue()).filter_map(Descriptor::from_record) {
        descriptor.reset_owners();
    }
}

/// Makes the zone's clock and its *changed map*, the bitmap of the records that have been written, agree with
/// the records. One walk over the records does both.
fn repair_clock_and_changed_map(memory: &Memory<'_>) {
    // Like the changed map, this has a bit for every granule (32 bytes) of the heap, and a word for every
    // block of 64 granules. A bit is set where a record starts.
    let mut record_starts = vec![0_u64; memory.changed_map.len()];
    for record in memory.records(memory.sections.records()) {
        let start = BlockBits::first_granule_of(record.location);
        if let Some(starts_in_block) = record_starts.get_mut(start.block) {
            *starts_in_block |= start.mask;
        }
        // The reclaimer marks a record idle, with the time by the zone's clock, and the next write clears
        // that state. A record expires once it has been idle for long enough. After a power cut, the clock's
        // page may be older than the record's, which leaves the clock behind the record's time. The
        // difference would then wrap around to a huge number, and the record would expire at once.
        if let Some(idle_since) = record.state().idle_since() {
            memory.control.clock.fetch_max(idle_since.0, Relaxed);
        }
    }
    // The changed map may likewise have a bit set for a record that the other pages do not have. The
    // reclaimer would read arbitrary bytes there as a record, so such bits are cleared.
    for (marks, starts_in_block) in memory.changed_map.iter().zip(record_starts) {
        marks.fetch_and(starts_in_block, Relaxed);
    }
}
