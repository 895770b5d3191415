//! Setting up a flush and starting its threads. [`super::shutdown`] stops them.
//!
//! | Thread | Job |
//! |---|---|
//! | `reclaim` | Owns the pipeline, and makes the checkpoints that move changes from the series to the journal |
//! | `flush` | Sends the journal to the store |
//! | `ship` | Ships finished windows from the store to the sink, or with no sink deletes old ones |
//! | `collect` | Runs the callback of one collected gauge. Each such gauge has a thread. |
//! | `usage` | Maintains the usage ledger, if there is one |
//! | `quota` | Keeps the fleet's totals under each quota in the zone, if there is a ledger |
//! | `watch` | Notices that the store has lost data, or that a host is missing from the usage ledger |
//!
//! The `flush` and `ship` threads call the store through [pools](crate::flush::pool) of further threads of the
//! same names.
//!
//! Each thread that calls the store has its own handle on the store, so that no thread waits for another's
//! calls. A [`Watchdog`] starts every thread, and notices if one panics or hangs.
//!
//! - The *journal* is the zone's queue of changes that wait for the store.
//! - The *sender* is the `flush` thread, and the *shipper* is the `ship` thread.
//! - A *collected gauge* gets its values from an application's callback, a `Collector`, and not from the
//!   zone.

use std::fs::File;
use std::io;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use shmeter_shm::Reclaimer;

use super::flush::Flush;
use super::handle::FlushHandle;
use super::handover;
use super::watch::StoreWatch;
use crate::flush::collect::{self, Collector};
use crate::flush::context::FlushContext;
use crate::flush::lifecycle::Stage;
use crate::flush::schedule::CheckpointScheduler;
use crate::flush::sender::Sender;
use crate::format::table_kind::TableKind;
use crate::ship::error::ShipError;
use crate::ship::shipper::{Shipper, SinkConfig};
use crate::ship::state::ShipperState;
use crate::store::Store;
use crate::usage::quota::poller;
use crate::usage::state::{LedgerState, invalid_usage};
use crate::usage::upkeep;
use crate::util::watchdog::{self, Watchdog};
use crate::{Error, Metrics};

/// How often the reclaim thread checks whether the previous reader's store has been loaded.
const RESTORE_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The *pipeline*: a flush whose threads have been spawned, and the state that they share. Dropping it tells
/// them to stop, without a final flush.
pub(super) struct FlushPipeline {
    pub(super) context: Arc<FlushContext>,
    pub(super) store: Box<dyn Store>,
    /// Makes the checkpoints, when the reclaim thread calls it.
    pub(super) scheduler: CheckpointScheduler,
    pub(super) shipper_state: Arc<ShipperState>,
    ledger_state: Option<Arc<LedgerState>>,
    store_watch: Arc<StoreWatch>,
    /// The file through which a memory store passes from one reader to the next.
    pub(super) handover_file: Option<File>,
    pub(super) watchdog: Arc<Watchdog>,
    /// The result of each thread is `None` if the thread has panicked.
    pub(super) sender_thread: Option<JoinHandle<Option<()>>>,
    pub(super) shipper_thread: Option<JoinHandle<Option<Result<(), ShipError>>>>,
    /// The `collect` and `usage` threads, which run the application's callbacks.
    pub(super) callback_threads: Vec<JoinHandle<Option<()>>>,
}

impl FlushPipeline {
    /// Checks the flush's settings, and spawns its threads. They wait until [`FlushPipeline::start`] is
    /// called.
    pub(super) fn new(
        flush: Flush,
        metrics: &Metrics,
        watchdog: Arc<Watchdog>,
    ) -> Result<FlushPipeline, Error> {
        let Flush { store, sink, collectors, ledger, handover_file, settings } = flush;
        check_store_for_usage(metrics, &*store)?;
        let ledger_state = match ledger {
            Some(config) => Some(Arc::new(LedgerState::new(config, metrics, &*store)?)),
            None => None,
        };
        let collectors = collectors.into_iter().map(Collector::new).collect::<Result<Vec<_>, _>>()?;
        let collected_gauges = collectors.iter().map(|collector| collector.schema.clone()).collect();
        let usage_settings = ledger_state.as_ref().map(|state| state.flush_settings());
        let context = Arc::new(FlushContext::new(metrics, settings, collected_gauges, usage_settings)?);
        if !store.capabilities().shared {
            // A store in this process's memory cannot be down, so the gauge `shmeter_store_up` can report it
            // as up without waiting for a first flush.
            context.flush_metrics.set_store_up();
        }
        let expected_instances = ledger_state.as_ref().map_or(&[][..], |state| &state.expected_instances);
        let store_watch = Arc::new(StoreWatch::new(context.clone(), expected_instances)?);

        // The pipeline exists before any thread does. If a spawn fails, dropping it stops the earlier
        // threads.
        let mut pipeline = FlushPipeline {
            scheduler: CheckpointScheduler::new(context.clone()),
            context,
            store,
            shipper_state: Arc::default(),
            ledger_state,
            store_watch,
            handover_file,
            watchdog,
            sender_thread: None,
            shipper_thread: None,
            callback_threads: Vec::new(),
        };
        pipeline.spawn_threads(sink, collectors)?;
        Ok(pipeline)
    }

    fn spawn_threads(&mut self, sink: Option<SinkConfig>, collectors: Vec<Collector>) -> io::Result<()> {
        let sender = Sender::new(self.context.clone(), self.store.handle());
        self.sender_thread = Some(self.watchdog.spawn("flush", move || sender.run())?);

        let shipper =
            Shipper::new(self.context.clone(), self.shipper_state.clone(), self.store.handle(), sink);
        self.shipper_thread = Some(self.watchdog.spawn("ship", move || shipper.run())?);

        // This thread is never joined, since nothing in a shutdown depends on it.
        let store_watch = self.store_watch.clone();
        let store = self.store.handle();
        self.watchdog.spawn("watch", move || store_watch.run(&*store))?;

        for collector in collectors {
            let context = self.context.clone();
            let store = self.store.handle();
            let thread =
                self.watchdog.spawn("collect", move || collect::run(&context, &*store, collector))?;
            self.callback_threads.push(thread);
        }
        if let Some(ledger_state) = self.ledger_state.clone() {
            let context = self.context.clone();
            let store = self.store.handle();
            let thread =
                self.watchdog.spawn("usage", move || upkeep::run(&context, &ledger_state, &*store))?;
            self.callback_threads.push(thread);

            // Like the `watch` thread, this one is never joined.
            let context = self.context.clone();
            let store = self.store.handle();
            self.watchdog.spawn("quota", move || poller::run(&context, &*store))?;
        }
        Ok(())
    }

    pub(super) fn handle(&self) -> FlushHandle {
        FlushHandle::new(
            self.context.clone(),
            self.ledger_state.clone(),
            self.shipper_state.clone(),
            self.store_watch.clone(),
            self.store.handle(),
            self.watchdog.clone(),
        )
    }

    /// Takes over the journal and any memory store that the previous reader left, and lets the threads begin.
    ///
    /// The reclaim thread calls this once it has the zone's reclaimer lock, which lets one reader at a time
    /// flush. Loading a large store takes a while. `heartbeat` is called meanwhile, so that a supervisor does
    /// not take the reader to have hung.
    pub(super) fn start(&mut self, reclaimer: &mut Reclaimer, heartbeat: impl Fn()) {
        let has_restored = match self.restore_in_background(heartbeat) {
            Ok(has_restored) => has_restored,
            Err(error) => {
                log::error!("the memory store of the last reader is lost: {error}");
                false
            }
        };
        let is_store_new = !has_restored && !self.store.capabilities().durable;
        if is_store_new {
            // The store starts empty, so it must be sent every gauge's value, even those that have not
            // changed.
            self.scheduler.checkpointer.assume_new_store();
        }
        self.scheduler.checkpointer.take_over(reclaimer);
        self.context.start_running();
    }

    /// Loads the previous reader's memory store on another thread, and calls `heartbeat` on this thread until
    /// that is done. Returns whether there was a store to load.
    fn restore_in_background(&self, heartbeat: impl Fn()) -> io::Result<bool> {
        let Some(file) = &self.handover_file else { return Ok(false) };
        let restore = || handover::restore(file, &*self.store, &self.shipper_state);
        thread::scope(|scope| {
            let loader = thread::Builder::new().spawn_scoped(scope, restore)?;
            while !loader.is_finished() {
                heartbeat();
                watchdog::waiting(|| thread::sleep(RESTORE_POLL_INTERVAL));
            }
            loader.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

/// Fails if the zone has flows or stocks, and `store` keeps no ledger to flush them to.
fn check_store_for_usage(metrics: &Metrics, store: &dyn Store) -> Result<(), Error> {
    let tables = metrics.zone().view().tables()?;
    let has_usage = tables.iter().any(|table| !table.retired && TableKind::meter_of(table).is_some());
    if has_usage && store.usage_ledger().is_none() {
        return Err(invalid_usage(
            "the zone has flows or stocks, but only the memory store and Redis keep a ledger",
        ));
    }
    Ok(())
}

impl Drop for FlushPipeline {
    fn drop(&mut self) {
        self.context.lifecycle.set_stage(Stage::Stopped);
    }
}
