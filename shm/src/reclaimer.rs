//! [`Reclaimer`], the one party per zone that expires records and frees their space.
//!
//! The reclaimer works in *passes*. Each pass finds the expired and deleted records, unlinks
//! them, waits until no thread can still be using them, and frees them. `raw/sweep.rs` has those steps.
//! This file adds what they need from the operating system: a file lock that makes the reclaimer
//! unique, a clock, and a way to tell whether other processes are alive.

use std::fs::File;
use std::time::{Duration, Instant};

use crate::entry::Entry;
use crate::error::Error;
use crate::file::locks::{self, LockProber};
use crate::fork::ForkGeneration;
use crate::raw::heap::block_of;
use crate::raw::owner::{Liveness, OwnerId};
use crate::raw::record::Millis;
use crate::raw::slot::Slot;
use crate::raw::sweep::{Progress, Sweeper};
use crate::sync::Ordering::Relaxed;
use crate::table_info::TableInfo;
use crate::zone::Zone;

/// A thread is reported as stalled once it has kept a pass waiting for longer than this.
const STALL_THRESHOLD: Duration = Duration::from_secs(1);
/// How long [`Reclaimer::pass`] sleeps before it checks again on a thread that it is waiting for.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The right to expire records and free their space. A zone has at most one reclaimer at a time.
///
/// Get one from [`Zone::reclaimer`], and call [`pass`](Reclaimer::pass) or [`slice`](Reclaimer::slice)
/// on a timer. A *pass* visits each record that may need it once. While nothing is deleted, a pass spends next to
/// no time on the tables that have no time to live and no [tracked](crate::Table::track) changes.
///
/// The first pass after a record's last write notes the time. The record is removed by the first pass
/// that comes at least the table's [`expire`](crate::TableOptions::expire) after that. Time counts only
/// while the zone has a reclaimer, so nothing expires because of downtime.
///
/// If the reclaimer's process dies, the next reclaimer finishes whatever it left undone.
pub struct Reclaimer {
    zone: Zone,
    /// The open file that has the reclaimer's lock. The reclaimer also probes through it for the file locks
    /// that show which users of the zone are alive. A probe misses the locks of the file that it goes
    /// through, so this is a separate opening of the zone, which sees this process's own lock too.
    lock_file: File,
    /// Carries out the steps of a pass, and remembers how far the pass has come.
    sweeper: Sweeper,
    clock: ZoneClock,
    /// Since when the pass has been waiting for another thread, if it is waiting.
    waiting_since: Option<Instant>,
    /// The 2 KiB block of the heap at which the next call of [`Reclaimer::take_changed`] starts.
    next_changed_block: usize,
    /// The process that became the reclaimer. A forked child's copy does nothing, because otherwise
    /// both processes would free the same space.
    generation: ForkGeneration,
}

/// The clock on which expiry is measured. It is a count of milliseconds in the zone, which each reclaimer
/// continues from where the previous one left it.
struct ZoneClock {
    started_at: Instant,
    /// What the zone's clock read at `started_at`.
    start_time: Millis,
}

impl ZoneClock {
    fn time_at(&self, instant: Instant) -> Millis {
        let elapsed_millis = (instant - self.started_at).as_millis() as u64;
        Millis(self.start_time.0.wrapping_add(elapsed_millis))
    }
}

impl Zone {
    /// Becomes the zone's reclaimer. Returns `None` if the zone has one already.
    pub fn reclaimer(&self) -> Result<Option<Reclaimer>, Error> {
        let lock_file = self.reopen_file()?;
        let is_locked = locks::try_lock_reclaimer(&lock_file).map_err(Error::io(self.path()))?;
        if !is_locked {
            return Ok(None);
        }
        let owner = {
            // The owner id is this process's identity in the zone. A forked child has its parent's id
            // until it first calls `pin`, which every operation on records does.
            let _pin = self.pin();
            self.attachment.owner_id()
        };
        let memory = self.memory();
        let sweeper = Sweeper::new(memory, owner);
        let clock =
            ZoneClock { started_at: Instant::now(), start_time: Millis(memory.control.clock.load(Relaxed)) };
        Ok(Some(Reclaimer {
            zone: self.clone(),
            lock_file,
            sweeper,
            clock,
            waiting_since: None,
            next_changed_block: 0,
            generation: ForkGeneration::current(),
        }))
    }
}

impl Reclaimer {
    /// Works on the current pass for about `budget`, or until the pass ends or has to wait.
    ///
    /// `on_removed` is called once for each expired or deleted record, after the last write to the
    /// record and before its space is reused.
    pub fn slice(&mut self, budget: Duration, mut on_removed: impl FnMut(Entry<'_>)) -> Progress {
        if !self.generation.is_current() {
            return Progress::Done;
        }
        let memory = self.zone.memory();
        let prober = LockProber(&self.lock_file);
        let started_at = Instant::now();
        let mut now = started_at;
        let progress = loop {
            let zone_time = self.clock.time_at(now);
            memory.control.clock.store(zone_time.0, Relaxed);
            let progress =
                self.sweeper.step(memory, &prober, zone_time, &mut |record| on_removed(Entry { record }));
            now = Instant::now();
            if progress != Progress::Waiting {
                self.waiting_since = None;
            }
            if progress != Progress::More || now - started_at >= budget {
                break progress;
            }
        };
        if progress == Progress::Waiting && self.waiting_since.is_none() {
            self.waiting_since = Some(now);
        }
        memory.control.stalled_threads.store(self.stalled().len() as u64, Relaxed);
        progress
    }

    /// Runs the current pass to its end, and returns `true`. `on_removed` is as for
    /// [`slice`](Reclaimer::slice).
    ///
    /// Returns `false` if another thread keeps the pass waiting for `timeout`. The next call then
    /// continues the same pass.
    pub fn pass(&mut self, timeout: Duration, mut on_removed: impl FnMut(Entry<'_>)) -> bool {
        loop {
            if self.slice(Duration::MAX, &mut on_removed) == Progress::Done {
                return true;
            }
            if self.time_waited().is_some_and(|waited| waited >= timeout) {
                return false;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Frees the records that the current pass has already unlinked, and then stops being the reclaimer.
    /// The arguments are as for [`pass`](Reclaimer::pass).
    ///
    /// Simply dropping a reclaimer loses no space either, because its successor finds that space. But
    /// no `on_removed` would then be called for those records.
    pub fn finish(mut self, timeout: Duration, on_removed: impl FnMut(Entry<'_>)) {
        if !self.generation.is_current() {
            return;
        }
        self.sweeper.cut_pass_short(self.zone.memory());
        self.waiting_since = None;
        self.pass(timeout, on_removed);
    }

    /// Returns the process id of each thread that has kept the current pass waiting for over a second.
    pub fn stalled(&self) -> Vec<u32> {
        let is_stalled = self.time_waited().is_some_and(|waited| waited > STALL_THRESHOLD);
        match self.sweeper.awaited_epoch() {
            Some(epoch) if is_stalled => {
                self.zone.memory().slots_pinned_before(epoch).map(Slot::pid).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Offers each changed record of the [tracked](crate::Table::track) tables to `take`, including
    /// deleted records. `take` returns `true` if it has taken the value, and `false` to decline it.
    ///
    /// A record is offered on every call until it is taken [between passes](Reclaimer::is_between_passes)
    /// and has not been written since the last pass. Only then is no write to it still in progress. Until
    /// then it neither expires nor is freed, so the last value that is taken from a record is always its
    /// final value, whichever process is killed. A record that is taken any earlier is offered again, even
    /// if its value has not changed.
    ///
    /// The next call starts near the first record that `take` declined. A caller that has room for only
    /// some records in each call is therefore still offered every record eventually.
    pub fn take_changed(&mut self, mut take: impl FnMut(Entry<'_>) -> bool) {
        if !self.generation.is_current() {
            return;
        }
        // A *mark* is the bit that says that a record has changed, and that makes this method offer it.
        // During a pass, a write to a record that the pass has marked as changed may still be in
        // progress. A value that is taken then may not be final, so the record must stay marked.
        let may_clear_marks = self.sweeper.is_between_passes();
        let mut first_declined_block = None;
        self.zone.memory().take_changed(self.next_changed_block, |record| {
            let is_taken = take(Entry { record });
            if !is_taken && first_declined_block.is_none() {
                first_declined_block = Some(block_of(record.location));
            }
            is_taken && may_clear_marks
        });
        self.next_changed_block = first_declined_block.unwrap_or(0);
    }

    /// Makes [`take_changed`](Reclaimer::take_changed) offer `entry` again, as if it had changed. This
    /// does nothing if the entry's table is not tracked.
    pub fn offer_again(&mut self, entry: Entry<'_>) {
        self.zone.memory().mark_changed_if_tracked(entry.table(), entry.record.location);
    }

    /// Returns whether no pass is under way. A record that [`take_changed`](Reclaimer::take_changed)
    /// takes at such a time is not offered again, unless it has been written since the last pass.
    pub fn is_between_passes(&self) -> bool {
        self.sweeper.is_between_passes()
    }

    /// Finds the newest attachment (opening of the zone) that has declared `table`, and returns whether
    /// all older attachments have ended. After a reload, `true` means that the processes with the old
    /// configuration have gone. None is then left to declare an older table that `table` replaces, so the
    /// older table can be removed.
    pub fn is_established(&self, table: &TableInfo) -> bool {
        // Owner ids are handed out in rising order, so the older attachments are those with lower ids.
        let newest_older_owner = OwnerId(table.newest_declarer.0.saturating_sub(1));
        !LockProber(&self.lock_file).any_attached_up_to(newest_older_owner)
    }

    /// Returns for how long the pass has been waiting for another thread, if it is waiting.
    fn time_waited(&self) -> Option<Duration> {
        self.waiting_since.map(|since| since.elapsed())
    }
}
