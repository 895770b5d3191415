//! The rules by which the reclaimer decides to keep or remove each record that it sweeps.
//!
//! A *record* is a key with its value, a *table* is a named set of records, and a *chain* is the linked list
//! of the records in one hash bucket. The *reclaimer* is the one thread that frees records.
//!
//! A write makes a record *touched*. A sweep makes it *idle* again, which starts its time to live. A deleted
//! or expired record is *dead*. `record.rs` describes those states.
//!
//! In a *tracked* table, a changed record is also *marked*, until a consumer such as a flush has taken its
//! value. A marked record is never removed, or its last writes would be lost.
//!
//! A *full* sweep visits every record of the zone once, and a *partial* sweep leaves out records that need no
//! decision (see `plan.rs`). A sweep meets the three kinds of record in the order below, so what it learns from
//! one kind is complete before it reaches the next.
//!
//! 1. A **hold counter** counts the *holds* that one *owner* (one opening of the zone by a process) has on a
//!    record. An in-flight gauge takes a hold for each open request, so that the requests of a dead process
//!    stop counting. The counter is removed if its owner is dead, or if it has been 0 and unused since the
//!    previous sweep.
//! 2. A **record of a user's table**, such as a series, is removed if it was deleted, if its table was
//!    *retired* (removed), or if it has been idle for the table's time to live and has no holds.
//! 3. A **catalogue record** describes a table, and its value is the table's `Descriptor`. It is removed if
//!    the table was retired and is empty, and every process that could know the table's id has *detached*
//!    (closed the zone or died). The id is this record's location, so a later table may get the same id.

use rustc_hash::{FxHashMap, FxHashSet};

use super::descriptor::Descriptor;
use super::hash::KeyHash;
use super::hold::HoldCounter;
use super::memory::Memory;
use super::owner::{Liveness, OwnerId};
use super::plan::Extent;
use super::record::{DeadStage, Millis, Record, State, TableId};
use crate::sync::Ordering::{AcqRel, Relaxed};
use crate::sync::pause;

/// What the sweep should do with a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Keep,
    /// Keep the record, and visit it in the next sweep too, because it is dead or can expire.
    Revisit,
    /// Unlink the record from its chain, and free it once no thread can be using it.
    Remove,
}

/// What the reclaimer has learned while sweeping, on which its decisions depend.
#[derive(Default)]
pub(crate) struct Retention {
    tables: FxHashMap<TableId, TableState>,
    /// Whether each owner that this sweep has asked about is alive. Asking takes a system call.
    owner_is_alive: FxHashMap<OwnerId, bool>,
    /// The hashes of the keys on which this sweep has found a living owner's hold.
    held_keys: FxHashSet<KeyHash>,
    /// How much of the zone this sweep visits.
    extent: Extent,
    /// Whether this sweep has found work that only a full sweep can do.
    needs_full_sweep: bool,
}

impl Retention {
    /// Forgets what the previous sweep found out about owners and holds.
    pub(crate) fn start_sweep(&mut self, extent: Extent) {
        self.owner_is_alive.clear();
        self.held_keys.clear();
        self.extent = extent;
        self.needs_full_sweep = false;
    }

    /// Returns whether the latest sweep has found work that only a full sweep can do.
    pub(crate) fn needs_full_sweep(&self) -> bool {
        self.needs_full_sweep
    }

    /// Decides whether `record` stays, and updates its state as of the time `now`.
    #[inline]
    pub(crate) fn decide(
        &mut self,
        memory: &Memory<'_>,
        liveness: &impl Liveness,
        record: Record<'_>,
        now: Millis,
    ) -> Decision {
        // An unlinked record has already been taken out of its chain, so a sweep meets one only if damage has
        // made a chain circular. Removing the record again would free its space twice.
        if record.state().is_dead_at(DeadStage::Unlinked) {
            return Decision::Keep;
        }
        match record.table() {
            TableId::HOLDS => self.decide_hold_counter(liveness, record, now),
            TableId::CATALOGUE => self.decide_catalogue_record(memory, liveness, record),
            _ => self.decide_user_record(memory, record, now),
        }
    }

    fn decide_hold_counter(&mut self, liveness: &impl Liveness, record: Record<'_>, now: Millis) -> Decision {
        // The state is read before the count, in case a thread takes a hold just after the count is read as
        // 0. That thread makes the counter touched. The counter's state then differs from the idle `state`
        // that was read here, so `try_expire` fails and the counter stays.
        let state = record.state();
        let Some(counter) = HoldCounter::read(record) else {
            return Decision::Remove;
        };
        if state.is_dead() || !self.is_owner_alive(liveness, counter.owner) {
            return Decision::Remove;
        }
        if counter.count > 0 {
            self.held_keys.insert(counter.key_hash);
            self.tables.entry(counter.table).or_default().has_holds = true;
            return Decision::Keep;
        }
        if state.is_touched() {
            record.try_set_idle(state, now);
            return Decision::Keep;
        }
        try_expire(record, state)
    }

    fn is_owner_alive(&mut self, liveness: &impl Liveness, owner: OwnerId) -> bool {
        *self.owner_is_alive.entry(owner).or_insert_with(|| liveness.is_alive(owner))
    }

    #[inline]
    fn decide_user_record(&mut self, memory: &Memory<'_>, record: Record<'_>, now: Millis) -> Decision {
        let table_id = record.table();
        let table = self.tables.entry(table_id).or_default();
        if !table.has_settings {
            table.read_settings(memory, table_id);
        }
        table.records_seen += 1;
        if table.is_retired {
            record.delete();
        }

        let state = record.state();
        let decision = if state.is_dead() {
            // A process that deletes one record without notice may have deleted many.
            self.needs_full_sweep |= self.extent == Extent::Partial && !state.is_dead_at(DeadStage::Marked);
            table.decide_dead_record(memory, record, state)
        } else if table.has_holds && self.held_keys.contains(&memory.seed.hash(table_id, record.key)) {
            // A held record is kept touched, so that its time to live starts only after the last
            // hold. A writer does not mark a record that is already touched, so each sweep marks the held
            // record in case it has been written.
            table.mark_changed_if_tracked(memory, record);
            memory.touch(record);
            Decision::Keep
        } else if let Some(idle_millis) = state.idle_millis(now) {
            table.decide_idle_record(memory, record, state, idle_millis)
        } else {
            table.set_idle_if_needed(memory, record, state, now);
            Decision::Keep
        };
        if decision == Decision::Remove {
            return Decision::Remove;
        }
        table.records_kept += 1;
        if table.ttl_millis != 0 || state.is_dead() { Decision::Revisit } else { Decision::Keep }
    }

    /// Decides about the record that describes a table. All the table's own records have been swept
    /// by now, so this also resets the table's state for the next sweep.
    fn decide_catalogue_record(
        &mut self,
        memory: &Memory<'_>,
        liveness: &impl Liveness,
        record: Record<'_>,
    ) -> Decision {
        let Some(descriptor) = Descriptor::from_record(record) else {
            return Decision::Keep;
        };
        // The process that began to retire the table may have died before it deleted this record.
        if descriptor.is_retiring() {
            record.delete();
        }

        let table_id = TableId(record.location);
        let table = self.tables.remove(&table_id).unwrap_or_default();
        let is_full_sweep = self.extent == Extent::Full;
        if is_full_sweep && table.is_unreachable && table.records_seen == 0 {
            return Decision::Remove;
        }

        // A process that is killed while it creates or unlinks a record leaves the descriptor's count of the
        // table's records too high. If no attempt to create has begun since the previous sweep, then every
        // attempt ended before this sweep started. A full sweep then met every record, and its count is the
        // true one.
        let counts = descriptor.counts();
        if is_full_sweep && counts.records != table.records_kept {
            if table.previous_attempts == Some(counts.attempts) {
                descriptor.try_correct_record_count(counts, table.records_kept);
            } else {
                // Either the count is wrong, or this sweep has missed a new record.
                self.needs_full_sweep = true;
            }
        }

        let is_unreachable =
            record.state().is_dead() && have_all_users_detached(memory, liveness, descriptor);
        self.needs_full_sweep |= is_unreachable;
        let for_next_sweep =
            TableState { previous_attempts: Some(counts.attempts), is_unreachable, ..TableState::default() };
        self.tables.insert(table_id, for_next_sweep);
        Decision::Keep
    }
}

/// What the reclaimer knows about one table during one sweep.
#[derive(Default)]
struct TableState {
    /// Whether the next three fields have been read from the zone in this sweep.
    has_settings: bool,
    /// For how long a record may be idle before it expires, or 0 for no expiry.
    ttl_millis: u64,
    is_tracked: bool,
    is_retired: bool,
    /// Whether any record of the table is held. If none is, the sweep need not hash their keys.
    has_holds: bool,
    /// How many of the table's records this sweep has met.
    records_seen: u32,
    /// How many of the `records_seen` this sweep has decided to keep.
    records_kept: u32,
    /// The table's number of attempts to create a record, at the end of the previous sweep. If it has not
    /// moved, this sweep's count of records can be trusted.
    previous_attempts: Option<u32>,
    /// Whether the table is retired and all its users had detached before this sweep began, so that
    /// it can get no more records.
    is_unreachable: bool,
}

impl TableState {
    fn read_settings(&mut self, memory: &Memory<'_>, table: TableId) {
        let TableId(catalogue_location) = table;
        self.has_settings = true;
        self.is_retired = memory.record(catalogue_location).is_none_or(|record| record.state().is_dead());
        if let Some(descriptor) = memory.descriptor(table) {
            self.ttl_millis = descriptor.ttl_millis.load(Relaxed);
            self.is_tracked = descriptor.is_tracked();
        }
    }

    /// Removes a dead record, unless its last writes have yet to be taken.
    #[inline]
    fn decide_dead_record(&self, memory: &Memory<'_>, record: Record<'_>, state: State) -> Decision {
        // The record may have been written just before it was deleted, so it is marked one last time.
        if self.is_tracked && !state.is_dead_at(DeadStage::Marked) {
            memory.mark_changed(record.location);
            record.set_dead_stage(DeadStage::Marked);
            return Decision::Keep;
        }
        if self.has_untaken_change(memory, record) { Decision::Keep } else { Decision::Remove }
    }

    /// Removes an idle record if its time to live has passed and its last writes have been taken.
    #[inline]
    fn decide_idle_record(
        &self,
        memory: &Memory<'_>,
        record: Record<'_>,
        state: State,
        idle_millis: u64,
    ) -> Decision {
        let is_expired = self.ttl_millis != 0 && idle_millis >= self.ttl_millis;
        if !is_expired || self.has_untaken_change(memory, record) {
            return Decision::Keep;
        }
        try_expire(record, state)
    }

    /// Makes a touched record idle. If the table neither expires nor tracks its records, the record
    /// stays touched, which spares its next writer a compare-and-swap.
    #[inline]
    fn set_idle_if_needed(&self, memory: &Memory<'_>, record: Record<'_>, state: State, now: Millis) {
        if self.ttl_millis != 0 || self.is_tracked {
            // The mark comes first, so that the change is not lost if this process dies in between.
            self.mark_changed_if_tracked(memory, record);
            record.try_set_idle(state, now);
            pause("reclaim.set_idle");
        }
    }

    #[inline]
    fn mark_changed_if_tracked(&self, memory: &Memory<'_>, record: Record<'_>) {
        if self.is_tracked {
            memory.mark_changed(record.location);
        }
    }

    #[inline]
    fn has_untaken_change(&self, memory: &Memory<'_>, record: Record<'_>) -> bool {
        self.is_tracked && memory.is_marked_changed(record.location)
    }
}

/// Makes an idle record dead and has it removed, unless its state has changed since `state` was read.
#[inline]
fn try_expire(record: Record<'_>, state: State) -> Decision {
    if record.try_expire(state) { Decision::Remove } else { Decision::Keep }
}

/// Returns whether every process that could know the id of a retired table has detached.
///
/// The first call for a table notes the zone's newest owner in the descriptor. Owners that attach
/// later cannot open the table, so only that owner and older ones are waited for.
fn have_all_users_detached(
    memory: &Memory<'_>,
    liveness: &impl Liveness,
    descriptor: Descriptor<'_>,
) -> bool {
    if descriptor.last_owner_at_retirement.load(Relaxed) == 0 {
        // Adding 0 makes this read a release too. AcqRel pairs with the increment by which an owner
        // attaches (`register_owner`), so that an owner with a higher id sees that the table is dead.
        let last_owner = memory.control.last_owner_id.fetch_add(0, AcqRel);
        descriptor.last_owner_at_retirement.store(last_owner, Relaxed);
    }
    let last_possible_user = OwnerId(descriptor.last_owner_at_retirement.load(Relaxed));
    !liveness.any_attached_up_to(last_possible_user)
}
