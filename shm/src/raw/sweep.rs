//! The reclaimer's pass, as a machine that does a little at each step.
//!
//! ```text
//! sweep --> settle --> free --+------------------------+--> done
//!   ^                   |     +--> copy --> settle ----+     (when an audit is wanted)
//!   +-------------------+                                    (when it has paused to free)
//! ```
//!
//! The sweep turns touched records idle, and unlinks those that are expired or deleted. Settling
//! waits out everyone who was pinned meanwhile. Since every pass settles, a record that a sweep
//! finds idle has no write under way, and one that is freed has had its last.
//!
//! A sweep that unlinks many pauses to settle and free them. An audit has crossed them off by then,
//! so it does not take what is created in their space for a leak.
//!
//! All of this state is private. A successor settles first and audits, and so needs none of it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Memory;
use super::audit::Unclaimed;
use super::catalogue::Descriptor;
use super::epoch::{Epoch, Liveness, OwnerId};
use super::heap::{BLOCK, footprint};
use super::hold::Cell;
use super::index::Frontier;
use super::key::KeyHash;
use super::record::{Millis, Record, Ref, Rite, TableId};
use crate::sync::{Ordering::*, pause};

/// Records or slots that one step handles, and heads, most of which are empty.
const STEP: usize = 256;
const HEADS: usize = 4 * STEP;
/// With this many unlinked, the sweep pauses to free them. That bounds its memory, and finds them in the cache.
const LIMBO: usize = if cfg!(test) { 2 } else { 2048 };

/// How a pass stands after some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// There is more to do now.
    More,
    /// A living thread is still in the middle of a write or a walk. Try again shortly.
    Waiting,
    /// The pass is complete, and the next call starts another.
    Done,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Clearing dead owners' slots, from this one on.
    Reap(usize),
    /// Sweeping, from this head on.
    Sweep(usize),
    Settle(Epoch),
    Free,
    Copy,
}

/// Where an audit stands. It ends in the pass after the one in which it starts.
enum Audit {
    Off,
    /// Creators have been told not to free, and may not all have noticed.
    Announced,
    Copying(Unclaimed),
    Matching(Unclaimed),
    Freeing(Unclaimed),
}

/// What the reclaimer knows of a table.
#[derive(Default)]
struct Ledger {
    /// Whether the settings below have been read in this pass.
    current: bool,
    ttl: u64,
    tracked: bool,
    retired: bool,
    /// Whether any of its records has a hold.
    held: bool,
    /// Records met in this pass, and those of them left linked.
    met: u32,
    kept: u32,
    /// The number of attempts to create, as of the previous pass.
    attempts: Option<u32>,
    /// Whether everyone who knew the table was gone before this pass.
    forgotten: bool,
}

pub(crate) struct Sweeper {
    owner: OwnerId,
    phase: Phase,
    audit: Audit,
    /// Whether a predecessor's last pass has yet to be settled.
    inherited: bool,
    ledgers: FxHashMap<TableId, Ledger>,
    living: FxHashMap<OwnerId, bool>,
    held: FxHashSet<KeyHash>,
    frontier: Frontier,
    /// Unlinked, and waiting to be freed.
    limbo: Vec<Ref>,
    /// The head from which a sweep that has paused goes on.
    paused_at: Option<usize>,
    /// The lowest block freed since the last settling.
    lowest: Option<usize>,
}

impl Sweeper {
    /// Takes over from whoever reclaimed before, wherever they stopped.
    pub(crate) fn new(memory: &Memory<'_>, owner: OwnerId) -> Self {
        memory.control.auditing.store(1, Relaxed);
        memory.control.audit_wanted.store(0, Relaxed);
        Sweeper {
            owner,
            phase: Phase::Settle(memory.advance()),
            audit: Audit::Announced,
            inherited: true,
            ledgers: FxHashMap::default(),
            living: FxHashMap::default(),
            held: FxHashSet::default(),
            frontier: Frontier::new(),
            limbo: Vec::new(),
            paused_at: None,
            lowest: Some(0),
        }
    }

    /// The epoch that the pass is waiting for everyone to reach, if it is.
    pub(crate) fn awaited(&self) -> Option<Epoch> {
        match self.phase {
            Phase::Settle(epoch) => Some(epoch),
            _ => None,
        }
    }

    /// Whether every write to a record that a sweep has marked is done.
    pub(crate) fn is_between_passes(&self) -> bool {
        matches!(self.phase, Phase::Reap(_))
    }

    /// Cuts the pass short, so that it only goes on to free what it has unlinked.
    pub(crate) fn wind_up(&mut self, memory: &Memory<'_>) {
        (self.audit, self.inherited, self.paused_at) = (Audit::Off, false, None);
        memory.control.auditing.store(0, Relaxed);
        self.phase = Phase::Settle(memory.advance());
    }

    /// Does a bounded piece of work. `removed` sees each record of a table just before it is freed.
    pub(crate) fn step<'a>(
        &mut self,
        memory: &Memory<'a>,
        liveness: &impl Liveness,
        now: Millis,
        removed: &mut impl FnMut(Record<'a>),
    ) -> Progress {
        match self.phase {
            Phase::Reap(from) => self.reap(memory, liveness, from),
            Phase::Sweep(from) => self.sweep(memory, liveness, now, from),
            Phase::Settle(epoch) => return self.settle(memory, liveness, epoch),
            Phase::Free => return self.free(memory, removed),
            Phase::Copy => self.copy(memory),
        }
        Progress::More
    }

    fn reap(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, from: usize) {
        if from == 0 {
            self.living.clear();
            self.held.clear();
        }
        for slot in memory.slots.iter().skip(from).take(STEP) {
            if memory.inherit(slot, self.owner, liveness) {
                slot.vacate();
            }
        }
        self.phase =
            if from + STEP < memory.slots.len() { Phase::Reap(from + STEP) } else { Phase::Sweep(0) };
    }

    fn sweep(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, now: Millis, from: usize) {
        // A step stays within a section, so that the one before is wholly done.
        let ends = [memory.sections.holds().end, memory.sections.records().end, memory.heads.len()];
        let to = ends.into_iter().filter(|&end| end > from).fold(from + HEADS, usize::min);
        let mut frontier = std::mem::take(&mut self.frontier);
        memory.walk(from..to, &mut frontier, |head, record| {
            if let Audit::Matching(unclaimed) = &mut self.audit {
                unclaimed.claim(record);
            }
            let goes = match record.table() {
                // Only a cycle in a damaged zone leads to such a record. It must not be freed twice.
                _ if record.state().has_had(Rite::Unlinked) => false,
                TableId::HOLDS => self.judge_cell(liveness, record, now),
                TableId::CATALOGUE => self.judge_table(memory, liveness, record),
                _ => self.judge_record(memory, record, now),
            };
            if goes {
                pause("reclaim.condemned");
                if memory.unlink(head, record).is_some() {
                    pause("reclaim.unlinked");
                    record.note(Rite::Unlinked);
                    memory.uncount(record.table());
                    self.limbo.push(record.at);
                }
            }
        });
        self.frontier = frontier;
        if to < memory.heads.len() {
            self.paused_at = (self.limbo.len() >= LIMBO).then_some(to);
            self.phase = self.paused_at.map_or(Phase::Sweep(to), |_| Phase::Settle(memory.advance()));
            return;
        }
        self.audit = match std::mem::replace(&mut self.audit, Audit::Off) {
            Audit::Matching(unclaimed) => Audit::Freeing(unclaimed),
            _ if memory.control.audit_wanted.swap(0, Relaxed) != 0 => Audit::Announced,
            _ => Audit::Off,
        };
        memory.control.auditing.store(matches!(self.audit, Audit::Announced).into(), Relaxed);
        self.phase = Phase::Settle(memory.advance());
        pause("reclaim.advanced");
    }

    fn judge_cell(&mut self, liveness: &impl Liveness, record: Record<'_>, now: Millis) -> bool {
        // The state is read before the count: a holder that comes in between changes the state.
        let state = record.state();
        let Some(cell) = Cell::read(record) else { return true };
        if state.is_dead() || !*self.living.entry(cell.owner).or_insert_with(|| liveness.is_alive(cell.owner))
        {
            return true;
        }
        if cell.count > 0 {
            self.held.insert(cell.held);
            self.ledgers.entry(cell.table).or_default().held = true;
            return false;
        }
        if state.is_touched() {
            record.rest(state, now);
            return false;
        }
        record.expire(state)
    }

    #[inline]
    fn judge_record(&mut self, memory: &Memory<'_>, record: Record<'_>, now: Millis) -> bool {
        let table = record.table();
        let ledger = self.ledgers.entry(table).or_default();
        if !ledger.current {
            ledger.read(memory, table);
        }
        ledger.met += 1;
        if ledger.retired {
            record.kill();
        }
        let state = record.state();
        let mark = || ledger.tracked.then(|| memory.mark(record.at));
        let is_owed = || ledger.tracked && memory.is_marked(record.at);
        let goes = if state.is_dead() && ledger.tracked && !state.has_had(Rite::Marked) {
            mark();
            record.note(Rite::Marked);
            false
        } else if state.is_dead() {
            !is_owed()
        } else if ledger.held && self.held.contains(&memory.seed.hash(table, record.key)) {
            mark();
            memory.touch(record);
            false
        } else if let Some(idle) = state.idle_for(now) {
            ledger.ttl != 0 && idle >= ledger.ttl && !is_owed() && record.expire(state)
        } else {
            if ledger.ttl != 0 || ledger.tracked {
                mark();
                record.rest(state, now);
                pause("reclaim.rested");
            }
            false
        };
        ledger.kept += u32::from(!goes);
        goes
    }

    /// Closes a table's ledger for this pass.
    fn judge_table(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, record: Record<'_>) -> bool {
        let Some(table) = Descriptor::of(record) else { return false };
        if table.is_condemned() {
            record.kill();
        }
        let ledger = self.ledgers.remove(&TableId(record.at)).unwrap_or_default();
        if ledger.forgotten && ledger.met == 0 {
            return true;
        }

        // A kill can leave the count too high. If nobody has tried to create since before the last
        // settling, this sweep met every record, and its own count is the true one.
        let tally = table.tally.load(Relaxed);
        let attempts = (tally >> 32) as u32;
        if ledger.attempts == Some(attempts) && tally as u32 != ledger.kept {
            let _ = table.tally.compare_exchange(
                tally,
                u64::from(attempts) << 32 | u64::from(ledger.kept),
                Relaxed,
                Relaxed,
            );
        }

        let forgotten = record.state().is_dead() && {
            if table.retired.load(Relaxed) == 0 {
                // AcqRel pairs with the increment by which an owner attaches: a later owner sees
                // the table dead.
                table.retired.store(memory.control.owners.fetch_add(0, AcqRel), Relaxed);
            }
            !liveness.any_attached_through(OwnerId(table.retired.load(Relaxed)))
        };
        self.ledgers
            .insert(TableId(record.at), Ledger { attempts: Some(attempts), forgotten, ..Ledger::default() });
        false
    }

    fn settle(&mut self, memory: &Memory<'_>, liveness: &impl Liveness, epoch: Epoch) -> Progress {
        for slot in memory.laggards(epoch) {
            if !memory.inherit(slot, self.owner, liveness) {
                return Progress::Waiting;
            }
            slot.vacate();
        }
        // A creator that was searching during the last frees may have moved a cursor past them.
        self.lowest.take().into_iter().for_each(|block| memory.rewind(block));
        self.phase = Phase::Free;
        Progress::More
    }

    fn free<'a>(&mut self, memory: &Memory<'a>, removed: &mut impl FnMut(Record<'a>)) -> Progress {
        let batch = self.limbo.split_off(self.limbo.len().saturating_sub(STEP));
        batch.iter().for_each(|&at| memory.prefetch(at));
        let mut lowest = self.lowest;
        let mut free_bits = |(block, mask): (usize, u64)| {
            memory.free_bits(block, mask);
            lowest = Some(lowest.map_or(block, |lowest| lowest.min(block)));
            pause("reclaim.freed");
        };
        for record in batch.iter().filter_map(|&at| memory.record(at)) {
            if !matches!(record.table(), TableId::HOLDS | TableId::CATALOGUE) {
                removed(record);
            }
            footprint(record.at, record.len()).for_each(&mut free_bits);
        }
        let mut busy = !batch.is_empty();
        if let (false, Audit::Freeing(unclaimed)) = (busy, &mut self.audit) {
            for leak in std::iter::from_fn(|| unclaimed.pop()).take(STEP * BLOCK) {
                busy = true;
                if leak.1 != 0 {
                    free_bits(leak);
                }
            }
        }
        self.lowest = lowest;
        if busy {
            return Progress::More;
        }

        self.lowest.into_iter().for_each(|block| memory.rewind(block));
        if let Some(from) = self.paused_at.take() {
            self.phase = Phase::Sweep(from);
            return Progress::More;
        }
        match self.audit {
            Audit::Announced => {
                (self.audit, self.phase) = (Audit::Copying(Unclaimed::default()), Phase::Copy);
                return Progress::More;
            }
            Audit::Freeing(_) => self.audit = Audit::Off,
            _ => {}
        }
        self.phase = Phase::Reap(0);
        if std::mem::take(&mut self.inherited) { Progress::More } else { Progress::Done }
    }

    fn copy(&mut self, memory: &Memory<'_>) {
        if let Audit::Copying(unclaimed) = &mut self.audit
            && unclaimed.copy(memory, STEP * BLOCK)
        {
            self.audit = Audit::Matching(std::mem::take(unclaimed));
            self.phase = Phase::Settle(memory.advance());
            pause("reclaim.copied");
        }
    }
}

impl Ledger {
    fn read(&mut self, memory: &Memory<'_>, table: TableId) {
        self.current = true;
        self.retired = memory.record(table.0).is_none_or(|record| record.state().is_dead());
        if let Some(table) = memory.descriptor(table) {
            self.ttl = table.ttl.load(Relaxed);
            self.tracked = table.tracked.load(Relaxed) != 0;
        }
    }
}
