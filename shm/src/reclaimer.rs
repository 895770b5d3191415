//! The one party that frees space.

use std::fs::File;
use std::time::{Duration, Instant};

use crate::file::locks::{self, Prober};
use crate::pin::Generation;
use crate::raw::epoch::{Liveness, OwnerId};
use crate::raw::heap::BLOCK;
use crate::raw::record::Millis;
use crate::raw::sweep::Sweeper;
use crate::sync::Ordering::Relaxed;
use crate::{Entry, Error, Progress, TableInfo, Zone};

/// A thread counts as stalled once it has kept a pass waiting for this long.
const STALL: Duration = Duration::from_secs(1);

/// The right to expire records and free space, which one party per zone has at a time.
///
/// A record goes in the first pass that comes `expire` or more after the pass that followed its
/// last write. Time counts only while a reclaimer exists, so downtime expires nothing. If its
/// process dies, the next reclaimer finishes whatever it left.
pub struct Reclaimer {
    zone: Zone,
    /// Holds the lock, and is what liveness is probed through.
    file: File,
    sweeper: Sweeper,
    /// When this reclaimer began, and what the zone's clock read then.
    began: (Instant, u64),
    waiting_since: Option<Instant>,
    /// The block of the heap at which the next offer of changes starts.
    resume_at: usize,
    /// The copy that a forked child has does nothing, or both would free the same space.
    generation: Generation,
}

impl Zone {
    /// Becomes the zone's reclaimer, unless it has one.
    pub fn reclaimer(&self) -> Result<Option<Reclaimer>, Error> {
        let file = locks::reopen(&self.0.file).map_err(Error::io(self.path()))?;
        if !locks::try_reclaimer(&file).map_err(Error::io(self.path()))? {
            return Ok(None);
        }
        let sweeper = Sweeper::new(self.memory(), self.batch(|| self.0.threads.owner_id()));
        let began = (Instant::now(), self.memory().control.clock.load(Relaxed));
        Ok(Some(Reclaimer {
            zone: self.clone(),
            file,
            sweeper,
            began,
            waiting_since: None,
            resume_at: 0,
            generation: Generation::current(),
        }))
    }
}

impl Reclaimer {
    /// Works on the current pass for about `budget`. `removed` is given each expired or deleted
    /// entry once, after the last write to it and before its space is reused.
    pub fn slice(&mut self, budget: Duration, mut removed: impl FnMut(Entry<'_>)) -> Progress {
        if self.generation != Generation::current() {
            return Progress::Done;
        }
        let memory = self.zone.memory();
        let start = Instant::now();
        let mut now = start;
        let progress = loop {
            let clock = self.began.1.wrapping_add((now - self.began.0).as_millis() as u64);
            memory.control.clock.store(clock, Relaxed);
            let progress = self
                .sweeper
                .step(memory, &Prober(&self.file), Millis(clock), &mut |record| removed(Entry(record)));
            now = Instant::now();
            if progress != Progress::Waiting {
                self.waiting_since = None;
            }
            if progress != Progress::More || now - start >= budget {
                break progress;
            }
        };
        if progress == Progress::Waiting {
            self.waiting_since.get_or_insert(now);
        }
        memory.control.stalled.store(self.stalled().len() as u64, Relaxed);
        progress
    }

    /// Runs to the end of the pass. Returns `false` if a thread keeps it waiting past `patience`.
    pub fn pass(&mut self, patience: Duration, mut removed: impl FnMut(Entry<'_>)) -> bool {
        loop {
            match self.slice(Duration::MAX, &mut removed) {
                Progress::Done => return true,
                _ if self.waiting_since.is_some_and(|since| since.elapsed() >= patience) => return false,
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Gives up the right to reclaim, after freeing what this pass has already unlinked.
    ///
    /// Dropping a reclaimer loses no space either, but `removed` would not see those entries.
    pub fn finish(mut self, patience: Duration, removed: impl FnMut(Entry<'_>)) {
        if self.generation == Generation::current() {
            self.sweeper.wind_up(self.zone.memory());
            self.waiting_since = None;
            self.pass(patience, removed);
        }
    }

    /// The process ids of threads that have kept this pass waiting for over a second.
    pub fn stalled(&self) -> Vec<u32> {
        let long = self.waiting_since.is_some_and(|since| since.elapsed() > STALL);
        let awaited = self.sweeper.awaited().filter(|_| long);
        awaited
            .into_iter()
            .flat_map(|epoch| self.zone.memory().laggards(epoch))
            .map(|slot| slot.pid())
            .collect()
    }

    /// Offers the entries of tracked tables that have changed, deleted ones included.
    ///
    /// An entry is offered until `take` returns `true` for it between two passes with no write to
    /// come, and until then it neither expires nor is freed. So the value that was taken last is
    /// always an entry's final one, whichever process is killed. One may be offered twice unchanged.
    /// The next call starts near the first that `take` declined, so a taker short of room starves none.
    pub fn take_changed(&mut self, mut take: impl FnMut(Entry<'_>) -> bool) {
        let is_final = self.sweeper.is_between_passes();
        if self.generation != Generation::current() {
            return;
        }
        let mut declined = None;
        self.zone.memory().take_changed(self.resume_at, |record| {
            let taken = take(Entry(record));
            if !taken {
                declined.get_or_insert(record.at.granule() / BLOCK);
            }
            taken && is_final
        });
        self.resume_at = declined.unwrap_or(0);
    }

    /// Has an entry of a tracked table offered again, as if it had changed.
    pub fn offer_again(&mut self, entry: Entry<'_>) {
        self.zone.memory().mark_if_tracked(entry.table(), entry.0.at);
    }

    /// Whether no pass is under way, so that what is taken now is not offered again unchanged.
    pub fn is_between_passes(&self) -> bool {
        self.sweeper.is_between_passes()
    }

    /// Whether all who attached before the last declarer of `table` have gone.
    pub fn is_established(&self, table: &TableInfo) -> bool {
        !Prober(&self.file).any_attached_through(OwnerId(table.declarer.0.saturating_sub(1)))
    }
}
