//! The usage thread, which does the ledger's slow work away from the flush.
//!
//! It [measures marked resources](super::marked) as soon as their marks are found, and
//! [checks a slice of the tenants](super::reconcile) at every tick. It also
//! [keeps the months up to date](super::months).
//!
//! A *mark* is a record in the zone that asks the application's callback to measure the stocks of some
//! *resources* (parts of a tenant, such as projects) again. A *tick* is the configured time between two
//! checks, and each check is called a *pass*.

use std::time::Instant;

use super::marked::MarkProcessor;
use super::months::MonthUpdater;
use super::reconcile::Reconciler;
use super::state::LedgerState;
use crate::flush::context::FlushContext;
use crate::store::Store;
use crate::util::{crash, watchdog};

/// The body of the usage thread. It returns when the flush stops.
pub(crate) fn run(context: &FlushContext, state: &LedgerState, store: &dyn Store) {
    // `LedgerState::new` has checked that the store keeps a ledger.
    let Some(ledger) = store.usage_ledger() else { return };
    let mut mark_processor =
        state.measurer.as_ref().map(|measurer| MarkProcessor::new(context, ledger, measurer));
    let mut reconciler = Reconciler::new(context, state, store, ledger);
    let mut month_updater = MonthUpdater::new(context, state, ledger);
    let tick = state.reconcile.tick;
    let mut last_pass: Option<Instant> = None;

    context.lifecycle.wait_for_start();
    while context.lifecycle.is_running() {
        crash::thread_point("usage");
        // A round and a pass consist of calls to the store, and of callbacks that are timed separately.
        if let Some(processor) = &mut mark_processor {
            watchdog::waiting(|| processor.run_round());
        }

        let until_next_update = watchdog::waiting(|| month_updater.run_if_due());

        let elapsed_ticks = match last_pass {
            Some(began) => (began.elapsed().as_nanos() / tick.as_nanos()) as u64,
            // The first pass runs as soon as the thread starts, and does the work of one tick.
            None => 1,
        };
        if elapsed_ticks > 0 {
            last_pass = Some(Instant::now());
            watchdog::waiting(|| reconciler.run_pass(elapsed_ticks));
        }

        // The thread sleeps until the next tick or update, or until the flush finds a mark and adds it to
        // `measure_queue`.
        let since_last_pass = last_pass.map_or(tick, |began| began.elapsed());
        let pause = tick.saturating_sub(since_last_pass).min(until_next_update);
        context.lifecycle.sleep_until(pause, || !context.measure_queue.is_empty());
    }
}
