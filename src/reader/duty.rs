//! A flush as the reclaim loop runs it: starting its threads, cutting on time, and stopping.

use std::any::Any;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use shmeter_shm::{Entry, Reclaimer};

use crate::flush::collect::{self, Collected};
use crate::flush::cut::{Cutter, Outcome};
use crate::flush::send::Sender;
use crate::flush::shared::{Shared, Stage, UsageSettings};
use crate::format::journal::HeaderWord;
use crate::ship::shipper::{Desk, Shipper};
use crate::store::{MemoryStore, Millis, Store};
use crate::usage::keeper::Keeper;
use crate::usage::reconcile;
use crate::{Error, Events, Flush, FlushHandle, Metrics};

/// How long the last flush may get no further, and the last shipment of a store that is not durable.
const STALLED_FLUSH: Duration = Duration::from_secs(2);
const STALLED_SHIPMENT: Duration = Duration::from_secs(10);
/// How long a reader that has a successor waits for each of those.
const HANDOVER: Duration = Duration::from_millis(500);
/// The time between cuts, and between passes, while the journal or the events are short of room.
const HURRY: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Finish,
    HandOver,
}

pub(crate) struct Duty {
    shared: Arc<Shared>,
    store: Box<dyn Store>,
    keeper: Option<Arc<Keeper>>,
    cutter: Cutter,
    sender: Option<JoinHandle<()>>,
    shipper: Option<JoinHandle<Result<(), String>>>,
    desk: Arc<Desk>,
    handover: Option<File>,
    last: Option<Cut>,
}

/// The latest cut.
struct Cut {
    began: Instant,
    time: Millis,
    window_end: Millis,
    heard: u64,
    /// Whether it came between passes, and so let the series that it took expire.
    is_final: bool,
    is_hurried: bool,
}

/// A wait that ends after some time, or if it is `renewed`, after some time without progress.
struct Patience {
    length: Duration,
    is_renewed: bool,
    since: (Instant, u64),
}

impl Patience {
    fn new(length: Duration, is_renewed: bool) -> Patience {
        Patience { length, is_renewed, since: (Instant::now(), 0) }
    }

    fn lasts(&mut self, progress: u64) -> bool {
        if self.is_renewed && progress != self.since.1 {
            self.since = (Instant::now(), progress);
        }
        self.since.0.elapsed() < self.length
    }
}

fn spawn<R: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

impl Duty {
    /// Starts the threads, which wait for [`Duty::begin`].
    pub(crate) fn new(flush: Flush, metrics: &Metrics) -> Result<Duty, Error> {
        let Flush { store, sink, collected, usage, handover, settings } = flush;
        let keeper = usage.map(|ledger| Keeper::new(ledger, metrics, &*store)).transpose()?.map(Arc::new);
        let usage = keeper.as_ref().map(|keeper| UsageSettings {
            limits: keeper.limits,
            marks: keeper.measure.as_ref().map(|measure| measure.marks.clone()),
        });
        let collected: Vec<Collected> =
            collected.into_iter().map(Collected::new).collect::<Result<_, _>>()?;
        let stored = collected.iter().map(|each| each.stored.clone()).collect();
        let (shared, desk) =
            (Arc::new(Shared::new(metrics, settings, stored, usage)?), Arc::new(Desk::default()));
        if !store.capabilities().shared {
            shared.up.set((), 1.0);
        }
        let sender = Sender::new(shared.clone(), store.handle());
        let shipper = Shipper::new(shared.clone(), desk.clone(), store.handle(), sink);
        let cutter = Cutter::new(shared.clone());
        let mut duty =
            Duty { shared, store, keeper, cutter, sender: None, shipper: None, desk, handover, last: None };
        duty.sender = Some(spawn("flush", move || sender.run())?);
        duty.shipper = Some(spawn("ship", move || shipper.run())?);
        if !collected.is_empty() {
            let (shared, store) = (duty.shared.clone(), duty.store.handle());
            spawn("collect", move || collect::run(&shared, &*store, collected))?;
        }
        if let Some(keeper) = duty.keeper.clone() {
            let (shared, store) = (duty.shared.clone(), duty.store.handle());
            spawn("usage", move || reconcile::run(&shared, &keeper, &*store))?;
        }
        Ok(duty)
    }

    pub(crate) fn handle(&self) -> FlushHandle {
        FlushHandle::new(self.shared.clone(), self.keeper.clone(), self.store.handle())
    }

    /// How long a reader that is told to stop goes on asking for the turn, if it asks at all.
    pub(crate) fn patience_for_turn(&self, ending: Ending) -> Option<Duration> {
        // A predecessor may be in the middle of handing over.
        let patience = if self.handover.is_some() { STALLED_SHIPMENT } else { Duration::ZERO };
        (ending == Ending::Finish).then_some(patience)
    }

    /// For the thread that has just become the reclaimer. `beat` is called while that takes long.
    pub(crate) fn begin(&mut self, beat: impl Fn()) {
        let inherited = thread::scope(|scope| {
            let loading = thread::Builder::new().spawn_scoped(scope, || self.inherit())?;
            while !loading.is_finished() {
                beat();
                thread::sleep(POLL);
            }
            loading.join().unwrap_or(Ok(false))
        });
        let inherited = inherited
            .inspect_err(|error| log::error!("the memory store of the last reader is lost: {error}"));
        self.cutter.is_store_new = !inherited.unwrap_or(false) && !self.store.capabilities().durable;
        self.shared.cutter.get_or_init(thread::current);
        self.shared.tell(|progress| progress.stage = Stage::Working);
    }

    fn memory_store(&self) -> Option<&MemoryStore> {
        (&*self.store as &dyn Any).downcast_ref()
    }

    /// Says whether there was a store to go on with.
    fn inherit(&self) -> io::Result<bool> {
        let (Some(mut file), mut saved) = (self.handover.as_ref(), Vec::new()) else { return Ok(false) };
        file.rewind()?;
        file.read_to_end(&mut saved)?;
        let loaded = match self.memory_store() {
            _ if saved.is_empty() => Ok(()),
            Some(own) => own.load(&saved),
            None => self.desk.leftover.lock().insert(MemoryStore::new()).load(&saved),
        };
        file.set_len(0).and(loaded).map(|()| !saved.is_empty())
    }

    fn bequeath(&self) -> io::Result<()> {
        let leftover = self.desk.leftover.lock().take();
        let Some((mut file, store)) = self.handover.as_ref().zip(self.memory_store().or(leftover.as_ref()))
        else {
            return Ok(());
        };
        file.rewind()?;
        store.save(BufWriter::new(file))
    }

    /// Whether no thread has died.
    pub(crate) fn is_well(&self) -> bool {
        !self.sender.iter().any(JoinHandle::is_finished) && !self.shipper.iter().any(JoinHandle::is_finished)
    }

    /// For each entry that is about to be freed.
    #[inline]
    pub(crate) fn note_removed(&mut self, entry: Entry<'_>) {
        self.cutter.rescue(entry);
    }

    /// Only a pass makes room.
    pub(crate) fn longest_rest(&self) -> Duration {
        if self.last.as_ref().is_some_and(|last| last.is_hurried) { HURRY } else { Duration::MAX }
    }

    /// Gives the time until the next cut is due.
    pub(crate) fn cut_if_due(&mut self, reclaimer: &mut Reclaimer) -> Duration {
        if self.time_to_cut(reclaimer).is_zero() {
            self.cut(reclaimer);
        }
        self.time_to_cut(reclaimer)
    }

    fn time_to_cut(&self, reclaimer: &Reclaimer) -> Duration {
        let Shared { settings, journal, .. } = &*self.shared;
        let now = settings.clock.now();
        let is_current = |last: &&Cut| {
            now >= last.time
                && journal.get(HeaderWord::FlushesRequested) == last.heard
                && (last.is_final || !reclaimer.is_between_passes())
        };
        self.last.as_ref().filter(is_current).map_or(Duration::ZERO, |last| {
            let interval = settings.interval.min(self.longest_rest());
            interval.saturating_sub(last.began.elapsed()).min(last.window_end.since(now))
        })
    }

    fn cut(&mut self, reclaimer: &mut Reclaimer) -> Outcome {
        let (began, time) = (Instant::now(), self.shared.settings.clock.now());
        // The view of an attached zone cannot fail.
        let outcome = self.cutter.cut(reclaimer, time).unwrap_or_default();
        let (heard, is_up) = self.shared.progress(|progress| (progress.heard, progress.error.is_none()));
        // An event or a series of usage takes some 128 bytes for some 3 seconds.
        let seconds = self.last.as_ref().map_or(1.0, |last| (began - last.began).as_secs_f64());
        let is_crowded = outcome.fleeting as f64 * 128.0 * 3.0 / seconds
            > Events::byte_limit(self.shared.metrics.zone()) as f64 / 4.0;
        self.last = Some(Cut {
            began,
            time,
            window_end: self.cutter.next_window_end(time),
            heard,
            is_final: reclaimer.is_between_passes(),
            is_hurried: is_up && outcome.is_partial || is_crowded,
        });
        outcome
    }

    /// Flushes once more, and stops. `pass` runs the reclaimer to the end of a pass.
    pub(crate) fn end(
        mut self,
        ending: Ending,
        reclaimer: &mut Reclaimer,
        pass: impl FnMut(&mut Reclaimer),
    ) -> Result<(), Error> {
        let is_finish = ending == Ending::Finish;
        let is_flushed = self.flush_all(reclaimer, pass, is_finish);
        self.shared
            .tell(|progress| progress.stage = if is_finish { Stage::LastShipment } else { Stage::Over });
        // The next reader must not meet this one's sender. The store's own timeouts bound the wait.
        let _ = self.sender.take().map(JoinHandle::join);
        if is_finish && is_flushed && self.shared.usage.is_some() {
            // A host that owes nothing must not keep a day from being invoiced.
            let _ = self
                .store
                .usage_ledger()
                .map(|ledger| ledger.set_instance(&self.shared.settings.instance, None));
        }

        let is_safe = self.store.capabilities().durable && self.desk.leftover.lock().is_none();
        let is_last_chance = is_finish && !is_safe;
        let mut patience =
            Patience::new(if is_last_chance { STALLED_SHIPMENT } else { HANDOVER }, is_last_chance);
        while !self.shipper.iter().all(JoinHandle::is_finished)
            && patience.lasts(self.shared.progress(|progress| progress.deliveries))
        {
            thread::sleep(POLL);
        }
        self.shared.tell(|progress| progress.stage = Stage::Over);
        let shipped =
            self.shipper.take_if(|shipper| shipper.is_finished()).and_then(|shipper| shipper.join().ok());
        if self.shared.progress(|progress| progress.error.is_none()) {
            // Or else the claim of a sink that hangs would wait for `recover_after`.
            let _ = self.desk.settle(&*self.store);
        }
        if !is_finish {
            return self.bequeath().map_err(|error| Error::Unshipped { cause: error.to_string() });
        }
        match shipped {
            None if !is_safe => Err(Error::Unshipped { cause: "the sink has not answered in time".into() }),
            shipped => shipped.unwrap_or(Ok(())).map_err(|cause| Error::Unshipped { cause }),
        }
    }

    /// Says whether all has reached the store.
    fn flush_all(
        &mut self,
        reclaimer: &mut Reclaimer,
        mut pass: impl FnMut(&mut Reclaimer),
        is_last: bool,
    ) -> bool {
        let shared = self.shared.clone();
        let asked = shared.journal.ask();
        // The pass marks a series whose writer was killed before it could.
        pass(reclaimer);
        let mut outcome = self.cut(reclaimer);
        let mut patience = Patience::new(if is_last { STALLED_FLUSH } else { HANDOVER }, is_last);
        while shared.answer(asked).is_none() && patience.lasts(shared.journal.get(HeaderWord::Head)) {
            thread::sleep(POLL);
            if outcome.is_partial && shared.journal.backlog() == 0 {
                pass(reclaimer);
                outcome = self.cut(reclaimer);
            }
        }
        if is_last && !outcome.is_partial {
            shared.journal.set_cut_at(None);
        }
        shared.answer(asked) == Some(true)
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.shared.tell(|progress| progress.stage = Stage::Over);
    }
}
