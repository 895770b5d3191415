//! The reclaimer's pass over the zone, as a state machine that does a little work at each step.
//!
//! A *record* is a key with its value, such as one series. The reclaimer is the one thread per zone that
//! expires records and frees their space. Each *pass* goes through these phases:
//!
//! ```text
//!                          +---- if the sweep paused ---+
//!                          v                            |
//! release dead slots --> sweep --> wait for pins --> free --> done
//!                                       ^               |
//!                                       |               | if an audit is starting
//!                                       +-- copy the <--+
//!                                           used map
//! ```
//!
//! 1. **Release dead slots.** Each thread has a *slot* in the zone, where it shows that it is using
//!    records. The slots of dead processes are made free for others.
//! 2. **Sweep.** `plan.rs` chooses the records to visit, and `retention.rs` decides about each. Recently written
//!    records become *idle*, which starts their time to live. Expired or deleted records are unlinked from their
//!    *chains*, the linked lists that start at the hash table's *heads*.
//! 3. **Wait for pins.** The *epoch*, a counter that threads copy into their slots, is advanced, and the pass
//!    waits for every thread that was *pinned* (using records) before that. See `epoch.rs`. Every pass waits
//!    here, even if it unlinked nothing. Any write that began before a sweep made a record idle has therefore
//!    ended by the next sweep, and any later write ends the record's idleness. So a record that is still idle
//!    then has no write in progress.
//! 4. **Free.** The unlinked records have had their last write, and their space is freed.
//!
//! A sweep that has unlinked many records pauses, goes through phases 3 and 4, and then continues.
//!
//! An *audit* finds space that a killed process leaked (see `audit.rs`). At the end of one pass it copies the
//! *used map*, the bitmap of allocated space. It then crosses off the records that the next sweep meets, and
//! what is left has leaked. The sweep may pause during an audit, but it then frees only records that it has
//! crossed off already, so their space is no longer in the copy. If a new record takes that space, the audit
//! cannot mistake it for a leak.
//!
//! All of this state is in the reclaimer's own memory. If the reclaimer dies, its successor needs none
//! of it: the successor starts at phase 3, and audits.
//!
//! The calls of `pause` are unrelated to a paused sweep. They name the points at which the crash tests kill
//! the process, and in other builds they compile to nothing.

use std::mem;

use super::audit::UnaccountedSpace;
use super::control::BLOCK_GRANULES;
use super::heap::{BlockBits, allocated_bits};
use super::memory::Memory;
use super::owner::{Liveness, OwnerId};
use super::plan::SweepPlan;
use super::record::{DeadStage, Millis, Record, RecordRef, TableId};
use super::retention::{Decision, Retention};
use super::slot::Epoch;
use super::walk::WalkQueue;
use crate::sync::pause;

/// How many slots one step checks, or how many records it frees.
const ITEMS_PER_STEP: usize = 256;
/// How many words of the used map an audit copies, or checks for leaks, in one step.
const AUDIT_BLOCKS_PER_STEP: usize = ITEMS_PER_STEP * BLOCK_GRANULES;
/// The sweep pauses to free its unlinked records once it has this many. That bounds the reclaimer's
/// memory, and frees the records while they are still in the CPU's cache. Tests use a small number,
/// so that their small zones exercise the pause.
const MAX_UNLINKED: usize = if cfg!(test) { 2 } else { 2048 };

/// How far the reclaimer's pass has got after some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// There is more work that can be done at once.
    More,
    /// The pass is waiting for a living thread to finish a write or a walk. Try again shortly.
    Waiting,
    /// The pass is complete, and the next call starts another.
    Done,
}

/// What the next step of the pass will do.
#[derive(Clone, Copy)]
enum Phase {
    ReleaseDeadSlots {
        first_slot: usize,
    },
    Sweep {
        first_head: usize,
    },
    /// Waits until no slot is pinned in an epoch before this one.
    WaitForPins(Epoch),
    Free,
    CopyUsedMap,
}

/// How far an audit has got. An audit ends in the pass after the one in which it starts.
enum Audit {
    Off,
    /// Writers have been told to stop freeing the records that they allocate and then do not link into a
    /// chain, but may not all have noticed yet. If a writer freed such a record after the copy, the audit
    /// would take its space for a leak and free it again.
    Announced,
    /// The used map is being copied.
    Copying(UnaccountedSpace),
    /// The copy is complete, and the sweep crosses off each record that it meets.
    Matching(UnaccountedSpace),
    /// What is left in the copy has leaked, and is being freed.
    Freeing(UnaccountedSpace),
}

/// The state of the reclaimer's passes.
pub(crate) struct Sweeper {
    /// The reclaimer's own id, under which it takes over the slots of dead processes.
    owner: OwnerId,
    phase: Phase,
    audit: Audit,
    /// Whether this sweeper is still finishing its predecessor's last pass. The end of that work is
    /// not reported as [`Progress::Done`], because no record has been swept by then.
    is_taking_over: bool,
    plan: SweepPlan,
    retention: Retention,
    walk_queue: WalkQueue,
    /// The records that have been unlinked and are waiting to be freed.
    unlinked: Vec<RecordRef>,
    /// The head at which the sweep continues, if it has paused to free records.
    resume_sweep_at: Option<usize>,
    /// The lowest 2 KiB block of the heap in which space has been freed since the last wait for pins. The
    /// allocator's searches must be moved back to this block, or they would miss that space.
    lowest_freed_block: Option<usize>,
}

impl Sweeper {
    /// Takes over from the previous reclaimer, if any, wherever it stopped.
    ///
    /// The predecessor may have died with records unlinked and not freed, so this starts an audit. It
    /// may also have freed space without rewinding the allocator's *cursors*, the positions at which
    /// searches for free space start. So they are all rewound.
    pub(crate) fn new(memory: &Memory<'_>, owner: OwnerId) -> Self {
        memory.control.set_audit_running(true);
        memory.control.clear_audit_request();
        Sweeper {
            owner,
            phase: Phase::WaitForPins(memory.advance_epoch()),
            audit: Audit::Announced,
            is_taking_over: true,
            plan: SweepPlan::new(memory),
            retention: Retention::default(),
            walk_queue: WalkQueue::default(),
            unlinked: Vec::new(),
            resume_sweep_at: None,
            lowest_freed_block: Some(0),
        }
    }

    /// Returns the epoch that the pass is waiting for all pinned threads to reach, if it is waiting.
    pub(crate) fn awaited_epoch(&self) -> Option<Epoch> {
        match self.phase {
            Phase::WaitForPins(epoch) => Some(epoch),
            _ => None,
        }
    }

    /// Returns whether the last pass has ended and the next has not begun to sweep.
    ///
    /// A sweep may mark a record as changed, for the flush to read, while the write is still in progress.
    /// Between passes all such writes are complete, because each pass ends with a wait for pins.
    pub(crate) fn is_between_passes(&self) -> bool {
        matches!(self.phase, Phase::ReleaseDeadSlots { .. })
    }

    /// Abandons the sweep and any audit. The remaining steps of the pass only free the records that
    /// have been unlinked already.
    pub(crate) fn cut_pass_short(&mut self, memory: &Memory<'_>) {
        self.audit = Audit::Off;
        self.is_taking_over = false;
        self.resume_sweep_at = None;
        memory.control.set_audit_running(false);
        self.start_waiting_for_pins(memory);
    }

    /// Does a bounded amount of work, at the time `now` on the zone's clock.
    ///
    /// `on_removed` is called with each record just before its space is freed, except for the zone's own hold
    /// counters and catalogue records (see `retention.rs`).
    pub(crate) fn step<'a>(
        &mut self,
        memory: &Memory<'a>,
        liveness: &impl Liveness,
        now: Millis,
        on_removed: &mut impl FnMut(Record<'a>),
    ) -> Progress {
        match self.phase {
            Phase::ReleaseDeadSlots { first_slot } => {
                self.release_dead_slots(memory, liveness, first_slot);
                Progress::More
            }
            Phase::Sweep { first_head } => {
                self.sweep(memory, liveness, now, first_head);
                Progress::More
            }
            Phase::WaitForPins(epoch) => self.wait_for_pins(memory, liveness, epoch),
            Phase::Free => self.free(memory, on_removed),
            Phase::CopyUsedMap => {
                self.copy_used_map(memory);
                Progress::More
            }
        }
    }

    fn release_dead_slots(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, first_slot: usize) {
        for slot in memory.slots.iter().skip(first_slot).take(ITEMS_PER_STEP) {
            if memory.take_over_dead_slot(slot, self.owner, liveness) {
                slot.release();
            }
        }
        let next_slot = first_slot + ITEMS_PER_STEP;
        if next_slot < memory.slots.len() {
            self.phase = Phase::ReleaseDeadSlots { first_slot: next_slot };
        } else {
            self.start_sweep(memory);
        }
    }

    fn start_sweep(&mut self, memory: &Memory<'_>) {
        // An audit would take the space of any record that the sweep leaves out for a leak.
        let is_auditing = !matches!(self.audit, Audit::Off);
        let extent = self.plan.start_sweep(memory, is_auditing || self.retention.needs_full_sweep());
        self.retention.start_sweep(extent);
        self.phase = Phase::Sweep { first_head: 0 };
    }

    /// Sweeps one step's worth of chains, and unlinks the records that are to be removed.
    fn sweep(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, now: Millis, first_head: usize) {
        let heads = self.plan.take_step(memory, first_head);
        let end_head = heads.end;
        // The queue is moved out of `self` during the walk, so that the closure can borrow all of `self`.
        let mut queue = mem::take(&mut self.walk_queue);
        memory.walk(heads, &mut queue, |head_index, record| {
            if let Audit::Matching(unaccounted) = &mut self.audit {
                unaccounted.account_for(record);
            }
            match self.retention.decide(memory, liveness, record, now) {
                Decision::Keep => {}
                Decision::Revisit => self.plan.revisit(head_index),
                Decision::Remove => self.unlink(memory, head_index, record),
            }
        });
        self.walk_queue = queue;

        if end_head >= memory.heads.len() {
            self.finish_sweep(memory);
        } else if self.unlinked.len() >= MAX_UNLINKED {
            self.resume_sweep_at = Some(end_head);
            self.start_waiting_for_pins(memory);
        } else {
            self.phase = Phase::Sweep { first_head: end_head };
        }
    }

    /// Takes `record` out of its chain, and adds it to the records that are waiting to be freed.
    #[inline]
    fn unlink(&mut self, memory: &Memory<'_>, head_index: usize, record: Record<'_>) {
        pause("reclaim.before_unlink");
        if memory.unlink(head_index, record) {
            pause("reclaim.unlinked");
            record.set_dead_stage(DeadStage::Unlinked);
            memory.decrement_record_count(record.table());
            self.unlinked.push(record.location);
        }
    }

    /// Moves the audit on, or starts one if it was requested, now that the sweep has ended.
    fn finish_sweep(&mut self, memory: &Memory<'_>) {
        if let Audit::Matching(unaccounted) = mem::replace(&mut self.audit, Audit::Off) {
            self.audit = Audit::Freeing(unaccounted);
        } else if memory.control.take_audit_request() {
            self.audit = Audit::Announced;
        }
        // An audit that has finished matching knows its leaks, so writers may free space again.
        memory.control.set_audit_running(matches!(self.audit, Audit::Announced));
        self.start_waiting_for_pins(memory);
        pause("reclaim.advanced");
    }

    fn start_waiting_for_pins(&mut self, memory: &Memory<'_>) {
        self.phase = Phase::WaitForPins(memory.advance_epoch());
    }

    /// Moves on to freeing if no living thread is pinned in an epoch before `epoch`. Never blocks.
    fn wait_for_pins(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, epoch: Epoch) -> Progress {
        for slot in memory.slots_pinned_before(epoch) {
            if !memory.take_over_dead_slot(slot, self.owner, liveness) {
                return Progress::Waiting;
            }
            slot.release();
        }
        // The cursors were rewound when space was last freed. But a writer that was searching at that
        // time may since have moved a cursor past the freed space. All such writers have now finished,
        // so the cursors are rewound once more.
        if let Some(block) = self.lowest_freed_block.take() {
            memory.rewind_cursors(block);
        }
        self.phase = Phase::Free;
        Progress::More
    }

    /// Frees some unlinked records, or else some leaked space. When neither is left, ends the phase.
    fn free<'a>(&mut self, memory: &Memory<'a>, on_removed: &mut impl FnMut(Record<'a>)) -> Progress {
        if !self.unlinked.is_empty() {
            self.free_unlinked_records(memory, on_removed);
            return Progress::More;
        }
        if self.free_leaked_space(memory) {
            return Progress::More;
        }
        if let Some(block) = self.lowest_freed_block {
            memory.rewind_cursors(block);
        }
        self.leave_free_phase()
    }

    fn free_unlinked_records<'a>(&mut self, memory: &Memory<'a>, on_removed: &mut impl FnMut(Record<'a>)) {
        let batch_start = self.unlinked.len().saturating_sub(ITEMS_PER_STEP);
        let batch = self.unlinked.split_off(batch_start);
        for &location in &batch {
            memory.prefetch_record(location);
        }
        for record in batch.iter().filter_map(|&location| memory.record(location)) {
            let is_built_in = matches!(record.table(), TableId::HOLDS | TableId::CATALOGUE);
            if !is_built_in {
                on_removed(record);
            }
            allocated_bits(record.location, record.word_count())
                .for_each(|bits| self.free_bits(memory, bits));
        }
    }

    /// Frees some of the leaked space that an audit has found. Returns `false` if there was nothing
    /// left to look at.
    fn free_leaked_space(&mut self, memory: &Memory<'_>) -> bool {
        let mut blocks_checked = 0;
        while blocks_checked < AUDIT_BLOCKS_PER_STEP
            && let Audit::Freeing(unaccounted) = &mut self.audit
            && let Some(leaked) = unaccounted.pop_block()
        {
            blocks_checked += 1;
            if leaked.mask != 0 {
                self.free_bits(memory, leaked);
            }
        }
        blocks_checked > 0
    }

    #[inline]
    fn free_bits(&mut self, memory: &Memory<'_>, bits: BlockBits) {
        memory.free_bits(bits);
        let lowest = self.lowest_freed_block.map_or(bits.block, |lowest| lowest.min(bits.block));
        self.lowest_freed_block = Some(lowest);
        pause("reclaim.freed");
    }

    /// Chooses what follows once everything has been freed: the rest of a paused sweep, the copy for
    /// an audit, or the next pass.
    fn leave_free_phase(&mut self) -> Progress {
        if let Some(first_head) = self.resume_sweep_at.take() {
            self.phase = Phase::Sweep { first_head };
            return Progress::More;
        }
        match self.audit {
            // The pass has waited for pins since the announcement, so every writer has noticed it.
            Audit::Announced => {
                self.audit = Audit::Copying(UnaccountedSpace::default());
                self.phase = Phase::CopyUsedMap;
                return Progress::More;
            }
            Audit::Freeing(_) => self.audit = Audit::Off,
            Audit::Off | Audit::Copying(_) | Audit::Matching(_) => {}
        }
        self.phase = Phase::ReleaseDeadSlots { first_slot: 0 };
        if self.is_taking_over {
            self.is_taking_over = false;
            return Progress::More;
        }
        Progress::Done
    }

    fn copy_used_map(&mut self, memory: &Memory<'_>) {
        let Audit::Copying(unaccounted) = &mut self.audit else {
            return;
        };
        let is_complete = unaccounted.copy_more(memory, AUDIT_BLOCKS_PER_STEP);
        if is_complete {
            self.audit = Audit::Matching(mem::take(unaccounted));
            // The copy includes records that writers have allocated and not yet linked into a chain. Waiting
            // for those writers ensures that the next sweep finds their records.
            self.start_waiting_for_pins(memory);
            pause("reclaim.copied");
        }
    }
}
