//! Stopping a flush without hanging on a store or a sink that does not answer.
//!
//! Changes that are still in the zone are safe, since the zone outlives the process. The rows in a memory
//! store are not. They must either be shipped to the sink or handed over to the next reader, and the
//! [`StopMode`] says which. If the shipment or the handover fails, the rows are lost and `stop` says so.
//!
//! - The *journal* is the zone's queue of changes that wait for the store.
//! - The *sender* is the thread that takes the journal's changes to the store.
//! - The *shipper* is the thread that moves rows from the store to the sink.
//! - The *active reader* is the one process that reclaims and flushes the zone. Any other readers stand by.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use shmeter_shm::Reclaimer;

use super::deadline::Deadline;
use super::handover;
use super::pipeline::FlushPipeline;
use crate::Error;
use crate::flush::checkpoint::Checkpointer;
use crate::flush::journal::RequestStatus;
use crate::flush::lifecycle::Stage;
use crate::ship::error::ShipError;
use crate::util::watchdog;

/// How long the very last flush may go without progress.
const FLUSH_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the final shipment of a memory store may go without progress.
const SHIPMENT_STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a flush or a shipment that a later reader could equally well finish.
const SHORT_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a standby reader that stops with `StopMode::Finish` waits for the previous active reader, which
/// may still be saving its memory store to the handover file.
const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Why a reader stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StopMode {
    /// No reader follows, so everything that would be lost must be shipped.
    Finish,
    /// Another reader is about to take over, and will go on with whatever is left.
    HandOver,
}

/// Returns how long a reader that is told to stop while on standby goes on trying to become the active
/// reader, in order to make a final flush. Returns `None` if it need not try at all.
pub(super) fn takeover_timeout(pipeline: &FlushPipeline, mode: StopMode) -> Option<Duration> {
    match mode {
        StopMode::HandOver => None,
        // If the predecessor is saving its memory store, only this reader is left to ship it.
        StopMode::Finish if pipeline.handover_file.is_some() => Some(PREDECESSOR_TIMEOUT),
        // Without a handover file, there is no saved store to wait for.
        StopMode::Finish => Some(Duration::ZERO),
    }
}

/// Stops the flush's threads, after a final flush whose usage ended in `usage_status`. An error means that rows of a
/// memory store are lost.
pub(super) fn stop(
    pipeline: &mut FlushPipeline,
    mode: StopMode,
    usage_status: RequestStatus,
) -> Result<(), Error> {
    // What follows only waits for other threads and for the store, and each wait has a limit of its own.
    watchdog::waiting(|| match mode {
        StopMode::Finish => finish(pipeline, usage_status),
        StopMode::HandOver => hand_over(pipeline),
    })
}

/// Stops the flush after the reclaim thread has panicked, which rules out a final flush. The rows of a memory
/// store are saved for the next reader if there is a handover file, and are otherwise shipped.
pub(super) fn stop_after_panic(mut pipeline: FlushPipeline) -> Result<(), Error> {
    let mode = if pipeline.handover_file.is_some() { StopMode::HandOver } else { StopMode::Finish };
    stop(&mut pipeline, mode, RequestStatus::Failed)
}

/// Takes everything in the zone to the store, as far as the time allows. Returns how that went for usage.
///
/// `reclaim_pass` must run the reclaimer to the end of a pass over the zone.
pub(super) fn final_flush(
    pipeline: &mut FlushPipeline,
    mode: StopMode,
    reclaimer: &mut Reclaimer,
    mut reclaim_pass: impl FnMut(&mut Reclaimer, &mut Checkpointer),
) -> RequestStatus {
    let context = &pipeline.context;
    let journal = &context.journal;
    let request = journal.request_flush();
    // A writer that was killed just after a write may not have listed its series as changed. A reclaim pass
    // finds such series and lists them.
    reclaim_pass(reclaimer, &mut pipeline.scheduler.checkpointer);
    // `run_now` moves the changes from their series into the journal.
    let mut outcome = pipeline.scheduler.run_now(reclaimer);

    let mut deadline = match mode {
        StopMode::Finish => Deadline::after_stall(FLUSH_STALL_TIMEOUT),
        StopMode::HandOver => Deadline::fixed(SHORT_TIMEOUT),
    };
    while journal.request_status(request) == RequestStatus::Pending
        && !deadline.has_passed(context.sender_status.batch_count())
    {
        watchdog::waiting(|| thread::sleep(POLL_INTERVAL));
        // If the changes did not all fit in the journal, the rest are taken once the store has all that it
        // will take. The reclaim pass first frees the space of the changes that have been sent.
        let has_room =
            journal.backlog_bytes() == 0 || (outcome.is_short_of_room && !context.has_sendable_changes());
        if outcome.is_partial && has_room {
            reclaim_pass(reclaimer, &mut pipeline.scheduler.checkpointer);
            outcome = pipeline.scheduler.run_now(reclaimer);
        }
    }
    // A change goes in the window of the checkpoint time, which is when changes were last moved into the
    // journal. After a restart the next day, that would put the first new changes in the window of this
    // shutdown. So the time is cleared, unless the series still have changes that do belong in that window.
    if mode == StopMode::Finish && !outcome.is_partial {
        journal.clear_checkpoint_time();
    }
    journal.usage_request_status(request)
}

/// Stops the threads, and has the shipper empty any store that would not outlive this process.
fn finish(pipeline: &mut FlushPipeline, usage_status: RequestStatus) -> Result<(), Error> {
    pipeline.context.lifecycle.set_stage(Stage::FinalShipment);
    join_sender(pipeline);
    if usage_status == RequestStatus::Served {
        leave_usage_ledger(pipeline);
    }

    // If a reload has switched from a memory store to another kind, this reader keeps the previous reader's
    // memory store, the inherited store, until it is shipped.
    let has_inherited_store = pipeline.shipper_state.inherited_store.lock().is_some();
    let are_rows_at_risk = !pipeline.store.capabilities().durable || has_inherited_store;
    let deadline = if are_rows_at_risk {
        Deadline::after_stall(SHIPMENT_STALL_TIMEOUT)
    } else {
        Deadline::fixed(SHORT_TIMEOUT)
    };
    let shipper_exit = stop_shipper(pipeline, deadline);
    wait_for_callback_threads(pipeline);
    match shipper_exit {
        ShipperExit::Failed(error) => Err(Error::Unshipped { cause: error.to_string() }),
        ShipperExit::NoAnswer if are_rows_at_risk => {
            Err(Error::Unshipped { cause: "the sink has not answered in time".into() })
        }
        ShipperExit::NoAnswer | ShipperExit::Done => Ok(()),
    }
}

/// Stops the threads, and saves any memory store for the next reader.
fn hand_over(pipeline: &mut FlushPipeline) -> Result<(), Error> {
    pipeline.context.lifecycle.set_stage(Stage::Stopped);
    join_sender(pipeline);
    // How the shipper ends does not matter, since whatever it has not delivered is still in the store.
    stop_shipper(pipeline, Deadline::fixed(SHORT_TIMEOUT));

    let Some(file) = &pipeline.handover_file else { return Ok(()) };
    handover::save(file, &*pipeline.store, &pipeline.shipper_state)
        .map_err(|error| Error::Unshipped { cause: error.to_string() })
}

/// Waits for the sender to exit, since the journal must never have two senders and the next reader will start
/// its own. The sender limits its own wait for the store. A sender that has hung is left behind.
fn join_sender(pipeline: &mut FlushPipeline) {
    let Some(sender) = pipeline.sender_thread.take() else { return };
    while !sender.is_finished() && !pipeline.watchdog.has_hung("flush") {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Gives the threads that run the application's callbacks a moment to exit, so that a panic in their last step
/// is reported. Nothing else depends on them, so those that take longer are left behind.
fn wait_for_callback_threads(pipeline: &FlushPipeline) {
    let mut deadline = Deadline::fixed(SHORT_TIMEOUT);
    while !pipeline.callback_threads.iter().all(JoinHandle::is_finished) && !deadline.has_passed(0) {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Takes this host off the usage ledger's list of hosts, after all its usage has been flushed. A billing
/// system waits for every listed host before it invoices a day, and should not wait for one that has nothing
/// to send.
fn leave_usage_ledger(pipeline: &FlushPipeline) {
    if pipeline.context.usage.is_some()
        && let Some(ledger) = pipeline.store.usage_ledger()
    {
        // `None`, in place of the time through which the host has flushed, removes the host. After a failure
        // the host stays listed, as it would after a crash.
        let _ = ledger.set_instance(&pipeline.context.settings.instance, None);
    }
}

/// How the shipper's thread ended.
enum ShipperExit {
    Done,
    /// The final shipment failed.
    Failed(ShipError),
    /// The thread was still running at the deadline, or had panicked.
    NoAnswer,
}

/// Waits until the shipper exits or `deadline` passes. A shipper that is stuck in the sink is left behind.
fn stop_shipper(pipeline: &mut FlushPipeline, mut deadline: Deadline) -> ShipperExit {
    let Some(shipper) = pipeline.shipper_thread.take() else { return ShipperExit::NoAnswer };
    while !shipper.is_finished() && !deadline.has_passed(pipeline.shipper_state.delivery_count()) {
        thread::sleep(POLL_INTERVAL);
    }
    pipeline.context.lifecycle.set_stage(Stage::Stopped);

    let mut exit = ShipperExit::NoAnswer;
    if shipper.is_finished() {
        exit = match shipper.join() {
            Ok(Some(Ok(()))) => ShipperExit::Done,
            Ok(Some(Err(error))) => ShipperExit::Failed(error),
            Ok(None) | Err(_) => ShipperExit::NoAnswer,
        };
    }
    // A shipper that is stuck has claimed rows, which hides them from other hosts. Settling the claims here
    // puts them back at once, or deletes them if the sink has taken them. If the store is down, or if
    // settling fails, the rows stay hidden until the time in the `recover_after` setting has passed.
    if !pipeline.context.sender_status.is_store_down() {
        pipeline.shipper_state.settle_open_claims(&*pipeline.store);
    }
    exit
}
