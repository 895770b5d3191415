//! [`RedisStore`] and its implementation of the [`Store`] trait, whose documentation specifies each method.
//!
//! A method that needs only one script call builds that call here. The header of the script's file, in
//! `scripts/`, describes the arguments and the reply. The other methods call into the modules `writing`,
//! `paging` or `claims`.
//!
//! The methods use these terms:
//!
//! - A *cell* is what one series holds in one window.
//! - A *level* is a gauge's value.
//! - A *claim* hides windows or records (events) while a host ships them. It is *settled* by an *ack*, which
//!   deletes them, or by a *release*, which puts them back. A `Ticket` identifies the claim to those calls.
//! - A *turn* is the right to ship a metric now. A granted turn has the type `Lease`.
//! - An *announcement* is a metric's entry in the store's list of metrics, through which any host can find
//!   and ship the metric.
//!
//! A script call whose reply is lost is sent again, for as long as `RedisOptions::patience` allows. A
//! *numbered* call carries a sequence number, by which its script recognises the repeat, so that the call
//! takes effect only once.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

use super::call::Call;
use super::claims::{self, Settlement};
use super::codec::{clamp_time, decode_series};
use super::errors::unexpected_data;
use super::paging::{self, Selection, Source};
use super::session::Session;
use super::{script, writing};
use crate::error::store::Ticket;
use crate::store::data::{LevelSeries, Levels, Record, Row, exact_sum};
use crate::store::health::StoreHealth;
use crate::store::interface::{Capabilities, MAX_LISTED_WINDOWS, Store};
use crate::store::ledger::Ledger;
use crate::store::operation::{check_time, check_window};
use crate::store::result::Result;
use crate::store::shipping::{Announcement, Claim, ClaimRange, Lease, Recovery, Stamp, TurnAnswer};
use crate::store::writes::{Append, BatchId, Increment, LevelMode, LevelWrite, Observation, Receipt};
use crate::util::millis::{Millis, duration_to_millis};

/// The maximum number of level series that one script call deletes, so that the call stays short.
const DROPPED_LEVELS_PER_CALL: usize = 1000;

/// A [`Store`] in Redis 7 or Valkey: on one server, on a primary behind sentinels, or on a cluster.
///
/// Open one with [`RedisOptions`](super::RedisOptions). A handle makes one call at a time, so use
/// [`Store::handle`] to get another for work that should not wait.
///
/// ```no_run
/// use shmeter::store::{RedisOptions, Store};
///
/// let store = RedisOptions::new("redis://127.0.0.1:6379").namespace("shop").open()?;
/// println!("{} events are waiting", store.count_pending("errors")?);
/// # Ok::<(), shmeter::store::StoreError>(())
/// ```
pub struct RedisStore {
    /// A call is numbered and sent under this lock, so calls reach Redis in the order of their numbers.
    pub(super) session: Mutex<Session>,
}

impl RedisStore {
    pub(super) fn new(session: Session) -> RedisStore {
        RedisStore { session: Mutex::new(session) }
    }

    /// Stores a cell directly, even in a window that a claim has closed to writes. The tests in
    /// [`contract`](crate::store::contract) use this to set up states that ordinary writes cannot.
    #[cfg(feature = "contract")]
    pub fn plant(&self, metric: &str, row: &Row) -> Result<()> {
        let encoded_cell = super::codec::encode_cell(row.cell);
        let mut session = self.session.lock();
        let call =
            session.metric_call(&script::PLANT, metric).arg(row.window.0).arg(&row.key).arg(encoded_cell);
        session.run(call)
    }
}

impl Store for RedisStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities { durable: true, shared: true, atomic_merge: true }
    }

    fn handle(&self) -> Box<dyn Store> {
        Box::new(RedisStore::new(self.session.lock().duplicate()))
    }

    /// Returns the namespace, which is the same on every host that shares the contents.
    fn identity(&self) -> String {
        self.session.lock().namespace().to_owned()
    }

    fn now(&self) -> Result<Millis> {
        self.session.lock().run(Call::without_key(&script::NOW)).map(Millis)
    }

    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt> {
        writing::write_cells(&mut self.session.lock(), &script::INCREMENT, batch, id)
    }

    fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt> {
        writing::write_cells(&mut self.session.lock(), &script::OBSERVE, batch, id)
    }

    fn set_level(&self, batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt> {
        // A hold copies a level into a window that had no write. Holds are a step of shipping, which frees
        // memory, so their script may run even when Redis has reached its `maxmemory`.
        let has_only_holds = batch.iter().all(|write| write.mode == LevelMode::Hold);
        let script = if has_only_holds { &script::HOLD_LEVEL } else { &script::SET_LEVEL };
        writing::write_cells(&mut self.session.lock(), script, batch, id)
    }

    fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt> {
        writing::append_records(&mut self.session.lock(), batch, id)
    }

    fn read_windows(&self, metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>> {
        let selection = match key {
            Some(key) => Selection::OneSeries(key),
            None => Selection::AllSeries,
        };
        paging::read_windows(&mut self.session.lock(), Source::Unclaimed(metric), windows, selection)
    }

    fn list_windows(&self, metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>> {
        let mut session = self.session.lock();
        let call = session
            .metric_call(&script::LIST_WINDOWS, metric)
            .arg(clamp_time(windows.start))
            .arg(clamp_time(windows.end))
            .arg(limit.min(MAX_LISTED_WINDOWS));
        let starts: Vec<i64> = session.run(call)?;
        Ok(starts.into_iter().map(Millis).collect())
    }

    fn is_empty(&self, metric: &str) -> Result<bool> {
        let mut session = self.session.lock();
        let call = session.metric_call(&script::IS_EMPTY, metric);
        session.run(call)
    }

    fn read_pending(&self, metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>> {
        paging::read_records(&mut self.session.lock(), Source::Unclaimed(metric), times, limit)
    }

    fn find_pending(
        &self,
        metric: &str,
        times: Range<Millis>,
        limit: usize,
        filter: &dyn Fn(&Record) -> bool,
    ) -> Result<Vec<Record>> {
        paging::find_records(&mut self.session.lock(), Source::Unclaimed(metric), times, limit, Some(filter))
    }

    fn count_pending(&self, metric: &str) -> Result<u64> {
        let mut session = self.session.lock();
        let call = session.metric_call(&script::COUNT_PENDING, metric);
        session.run(call)
    }

    fn read_levels(&self, metric: &str) -> Result<Levels> {
        paging::read_levels(&mut self.session.lock(), metric)
    }

    fn claim(&self, metric: &str, range: ClaimRange) -> Result<Claim> {
        claims::claim_windows(&mut self.session.lock(), metric, range)
    }

    fn claim_records(&self, metric: &str, limit: Option<usize>) -> Result<Claim> {
        claims::claim_records(&mut self.session.lock(), metric, limit)
    }

    fn ack(&self, ticket: &Ticket) -> Result<()> {
        claims::settle(&mut self.session.lock(), ticket, Settlement::Ack)
    }

    fn release(&self, ticket: &Ticket) -> Result<()> {
        claims::settle(&mut self.session.lock(), ticket, Settlement::Release)
    }

    fn recover(&self, metric: &str, older_than: Duration) -> Result<Recovery> {
        claims::recover(&mut self.session.lock(), metric, older_than)
    }

    fn drop_levels(&self, metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()> {
        let written_before = clamp_time(written_before.unwrap_or(Millis::MAX));
        let mut session = self.session.lock();
        for chunk in keys.chunks(DROPPED_LEVELS_PER_CALL) {
            let call =
                session.numbered_metric_call(&script::DROP_LEVELS, metric).arg(written_before).arg(chunk);
            session.run::<()>(call)?;
        }
        Ok(())
    }

    fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer> {
        check_time(metric, now)?;
        let stamp = Stamp { at: now, token: Uuid::now_v7() };
        let mut session = self.session.lock();
        let call = session
            .numbered_metric_call(&script::TAKE_TURN, metric)
            .arg(now.0)
            .arg(duration_to_millis(gap))
            .arg(stamp.token.to_string());
        let (is_granted, previous_at, previous_token): (bool, String, String) = session.run(call)?;

        // Both strings are empty, and so do not parse, if the metric had no turn before.
        let previous = match (previous_at.parse(), previous_token.parse()) {
            (Ok(at), Ok(token)) => Some(Stamp { at: Millis(at), token }),
            _ => None,
        };
        if is_granted {
            return Ok(TurnAnswer::Granted(Lease { metric: metric.into(), stamp, replaced: previous }));
        }
        let blocking_turn = previous.ok_or_else(unexpected_data)?;
        Ok(TurnAnswer::Refused(blocking_turn.at))
    }

    fn return_turn(&self, turn: &Lease) -> Result<()> {
        let mut session = self.session.lock();
        let mut call = session
            .numbered_metric_call(&script::RETURN_TURN, &turn.metric)
            .arg(turn.stamp.at.0)
            .arg(turn.stamp.token.to_string());
        if let Some(replaced) = turn.replaced {
            call = call.arg(replaced.at.0).arg(replaced.token.to_string());
        }
        session.run(call)
    }

    fn announce(&self, metric: &str, description: &str) -> Result<()> {
        // Announcing twice is harmless, so this call needs no number.
        let mut session = self.session.lock();
        let call = session.metric_list_call(&script::ANNOUNCE).arg(metric).arg(description);
        session.run(call)
    }

    fn announcements(&self) -> Result<Vec<Announcement>> {
        paging::read_announcements(&mut self.session.lock())
    }

    fn withdraw(&self, announcement: &Announcement) -> Result<()> {
        // The script acts only if this exact value is still stored, so this call needs no number either.
        let stored_value = format!("{} {}", announcement.at.0, announcement.description);
        let mut session = self.session.lock();
        let call = session.metric_list_call(&script::WITHDRAW).arg(&announcement.metric).arg(stored_value);
        session.run(call)
    }

    fn read_level(&self, metric: &str, key: &str) -> Result<Option<LevelSeries>> {
        let mut session = self.session.lock();
        let call = session.metric_call(&script::READ_LEVEL, metric).arg(key);
        let reply: Option<Vec<u8>> = session.run(call)?;
        let Some(encoded_series) = reply else {
            return Ok(None);
        };
        let series = decode_series(key.into(), &encoded_series).ok_or_else(unexpected_data)?;
        Ok(Some(series))
    }

    fn sum_windows(&self, metric: &str, windows: Range<Millis>) -> Result<Option<f64>> {
        // Redis returns partial sums in place of the cells, and they are added up here.
        let source = Source::Unclaimed(metric);
        let partial_sums =
            paging::read_windows(&mut self.session.lock(), source, windows, Selection::PartialSums)?;
        Ok(exact_sum(partial_sums.iter().map(|row| row.cell)))
    }

    fn landing(&self, metric: &str, window: Millis, resolution: Duration) -> Result<Millis> {
        check_window(metric, window, resolution)?;
        let mut session = self.session.lock();
        let call =
            session.metric_call(&script::LANDING, metric).arg(window.0).arg(duration_to_millis(resolution));
        session.run(call).map(Millis)
    }

    fn usage_ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn check_health(&self) -> StoreHealth {
        let mut session = self.session.lock();
        // A failure is left for the flush's own calls to report. The next check makes up for this one.
        let _ = check_in_and_sweep(&mut session);
        session.monitor().health()
    }
}

/// Makes a numbered call, whose reply shows whether Redis has lost data. If that call names a metric that has
/// been taken off the list of metrics, this then deletes that metric's expired keys.
fn check_in_and_sweep(session: &mut Session) -> Result<()> {
    let call = session.metric_list_call(&script::CHECK_IN);
    let call = session.number_call(call, None);
    let due_metrics: Vec<String> = session.run(call)?;
    for metric in due_metrics {
        let call = session.metric_call(&script::SWEEP, &metric);
        let next_expiry: Option<i64> = session.run(call)?;
        let call = session.metric_list_call(&script::SCHEDULE_SWEEP).arg(metric).arg(next_expiry);
        session.run::<()>(call)?;
    }
    Ok(())
}
