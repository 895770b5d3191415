//! The store that a fleet shares, in Redis. Each call is one or more Lua scripts.

mod codec;
mod dial;
mod ledger;
mod link;
mod options;
mod paging;
mod script;
mod session;
mod url;

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

use self::codec::{Packed, bound, garbled};
pub use self::options::RedisOptions;
use self::paging::{Pick, Source};
use self::script::{Call, Script};
use self::session::{Session, status};
use super::batch::{self, PART};
use super::data::exact_sum;
use super::ledger::Ledger;
use super::{
    Announcement, Append, BatchId, Capabilities, Claim, ClaimRange, Increment, Lease, LevelMode, LevelSeries,
    LevelWrite, Levels, Millis, Observation, Receipt, Record, Recovery, Result, Row, Stamp, Store,
    StoreError, Ticket, TurnAnswer,
};
use crate::util::millis::duration_to_millis;

/// A [`Store`] in Redis 7 or Valkey: one server, a primary behind sentinels, or a cluster.
///
/// A handle makes one call at a time, so open another for work that should not wait for it.
///
/// ```no_run
/// use shmeter::store::{RedisOptions, Store};
///
/// let store = RedisOptions::new("redis://127.0.0.1:6379").namespace("shop").open()?;
/// println!("{} events wait", store.count_pending("errors")?);
/// # Ok::<(), shmeter::store::StoreError>(())
/// ```
pub struct RedisStore(Mutex<Session>);

impl RedisStore {
    /// Puts a cell in place whatever the watermark, for [`contract`](super::contract).
    #[cfg(feature = "contract")]
    pub fn plant(&self, metric: &str, row: &Row) -> Result<()> {
        self.read(&script::PLANT, metric, |call| {
            call.arg(row.window.0).arg(&row.key).arg(codec::pack_cell(row.cell))
        })
    }

    fn read<T: redis::FromRedisValue>(
        &self,
        script: &'static Script,
        metric: &str,
        args: impl FnOnce(Call) -> Call,
    ) -> Result<T> {
        let mut session = self.0.lock();
        let call = args(session.reading(script, metric));
        session.run(call)
    }

    /// Runs a script on the list of metrics. Each of these is safe to repeat.
    fn on_list<T: redis::FromRedisValue>(
        &self,
        script: &'static Script,
        args: impl FnOnce(Call) -> Call,
    ) -> Result<T> {
        let mut session = self.0.lock();
        let call = args(Call::new(script, format!("{}:{{metrics}}:", session.namespace)));
        session.run(call)
    }

    fn write_cells<T: Packed>(
        &self,
        script: &'static Script,
        batch: &[T],
        id: Option<BatchId>,
    ) -> Result<Receipt> {
        self.0.lock().write(script, batch, id, |call, group| {
            let mut numbers = Vec::new();
            group.operations.iter().for_each(|(_, operation)| operation.pack(&mut numbers));
            let call = call.arg(id.is_some()).arg(numbers);
            group.operations.iter().fold(call, |call, (_, operation)| call.arg(operation.at().key))
        })
    }

    fn settle(&self, ticket: &Ticket, fate: &str) -> Result<()> {
        self.0.lock().steps(&script::SETTLE, ticket, |call| call.arg(fate)).map(drop)
    }
}

impl Session {
    fn change<T: redis::FromRedisValue>(
        &mut self,
        script: &'static Script,
        metric: &str,
        args: impl FnOnce(Call) -> Call,
    ) -> Result<T> {
        let call = args(self.changing(script, metric));
        self.run(call)
    }

    /// Runs a script on a claim until it is done, and gives the time that its answer has, if any.
    fn steps(
        &mut self,
        script: &'static Script,
        ticket: &Ticket,
        args: impl Fn(Call) -> Call,
    ) -> Result<Millis> {
        let mut is_first = true;
        loop {
            let answer: Vec<i64> = self
                .change(script, &ticket.metric, |call| args(call.arg(ticket.id.to_string()).arg(is_first)))?;
            match answer[..] {
                [status::MORE, ..] => is_first = false,
                [status::DONE, ..] => return Ok(Millis(answer.get(1).copied().unwrap_or(0))),
                [status::SETTLED] => return Err(StoreError::Settled(ticket.clone())),
                [status::LEVELS_CHANGED] => {
                    return Err(StoreError::LevelsChanged { metric: ticket.metric.clone() });
                }
                _ => return Err(refused(&ticket.metric, &answer)),
            }
        }
    }
}

fn refused(metric: &str, answer: &[i64]) -> StoreError {
    let [status::REFUSED, code] = *answer else { return garbled() };
    codec::refusal(code)
        .map_or_else(garbled, |refusal| StoreError::Refused { metric: metric.into(), refusal })
}

impl Store for RedisStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(true, true, true)
    }

    fn usage_ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn handle(&self) -> Box<dyn Store> {
        Box::new(RedisStore(self.0.lock().another().into()))
    }

    fn identity(&self) -> String {
        self.0.lock().namespace.clone()
    }

    fn now(&self) -> Result<Millis> {
        self.on_list(&script::NOW, |call| call).map(Millis)
    }

    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write_cells(&script::INCREMENT, batch, id)
    }

    fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write_cells(&script::OBSERVE, batch, id)
    }

    fn set_level(&self, batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt> {
        let only_holds = batch.iter().all(|write| write.mode == LevelMode::Hold);
        self.write_cells(if only_holds { &script::HOLD_LEVEL } else { &script::SET_LEVEL }, batch, id)
    }

    fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.0.lock().write(&script::APPEND, batch, id, |call, group| {
            group
                .operations
                .iter()
                .fold(call, |call, (_, append)| call.arg(codec::pack_record(append.record)))
        })
    }

    fn read_windows(&self, metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>> {
        self.0.lock().windows(Source::Live(metric), windows, key.map_or(Pick::All, Pick::Key))
    }

    fn list_windows(&self, metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>> {
        let starts: Vec<i64> = self.read(&script::LIST_WINDOWS, metric, |call| {
            call.arg(bound(windows.start)).arg(bound(windows.end)).arg(limit.min(PART))
        })?;
        Ok(starts.into_iter().map(Millis).collect())
    }

    fn is_empty(&self, metric: &str) -> Result<bool> {
        self.read(&script::IS_EMPTY, metric, |call| call)
    }

    fn read_pending(&self, metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>> {
        self.0.lock().records(Source::Live(metric), times, limit)
    }

    fn count_pending(&self, metric: &str) -> Result<u64> {
        self.read(&script::COUNT_PENDING, metric, |call| call)
    }

    fn read_levels(&self, metric: &str) -> Result<Levels> {
        self.0.lock().levels(metric)
    }

    fn claim(&self, metric: &str, cut: ClaimRange) -> Result<Claim> {
        let (mut session, ticket) = (self.0.lock(), Ticket::new(metric));
        let at = session.steps(&script::CLAIM, &ticket, |call| {
            let call = call.arg(bound(cut.up_to)).arg(bound(cut.ahead_from.unwrap_or(Millis::MAX)));
            call.arg(cut.levels_as_of.map(|version| version.0))
        })?;
        let rows = session.windows(Source::Claimed(&ticket), Millis::ALL, Pick::All)?;
        Ok(Claim::new(ticket, at, rows, Vec::new()))
    }

    fn claim_records(&self, metric: &str, limit: Option<usize>) -> Result<Claim> {
        let (mut session, ticket) = (self.0.lock(), Ticket::new(metric));
        let at =
            session.steps(&script::CLAIM_RECORDS, &ticket, |call| call.arg(limit.unwrap_or(usize::MAX)))?;
        let records = session.records(Source::Claimed(&ticket), Millis::ALL, None)?;
        Ok(Claim::new(ticket, at, Vec::new(), records))
    }

    fn ack(&self, ticket: &Ticket) -> Result<()> {
        self.settle(ticket, "ack")
    }

    fn release(&self, ticket: &Ticket) -> Result<()> {
        self.settle(ticket, "release")
    }

    fn recover(&self, metric: &str, older_than: Duration) -> Result<Recovery> {
        let (mut session, mut total) = (self.0.lock(), Recovery::default());
        loop {
            let answer: Vec<i64> =
                session.change(&script::RECOVER, metric, |call| call.arg(duration_to_millis(older_than)))?;
            let [status, claims, windows, records, oldest] = answer[..] else {
                return Err(refused(metric, &answer));
            };
            total.claims += claims as u64;
            total.windows += windows as u64;
            total.records += records as u64;
            total.oldest = total.oldest.or((claims > 0).then_some(Millis(oldest)));
            if status == status::DONE {
                return Ok(total);
            }
        }
    }

    fn drop_levels(&self, metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()> {
        let (mut session, written_before) = (self.0.lock(), bound(written_before.unwrap_or(Millis::MAX)));
        keys.chunks(PART).try_for_each(|keys| {
            session.change(&script::DROP_LEVELS, metric, |call| call.arg(written_before).arg(keys))
        })
    }

    fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer> {
        batch::check_time(metric, now, None)?;
        let stamp = Stamp { at: now, token: Uuid::now_v7() };
        let (is_granted, at, token): (bool, String, String) =
            self.0.lock().change(&script::TAKE_TURN, metric, |call| {
                call.arg(now.0).arg(duration_to_millis(gap)).arg(stamp.token.to_string())
            })?;
        let last = at.parse().ok().zip(token.parse().ok()).map(|(at, token)| Stamp { at: Millis(at), token });
        match is_granted {
            true => Ok(TurnAnswer::Granted(Lease { metric: metric.into(), stamp, replaced: last })),
            false => last.map(|last| TurnAnswer::Refused(last.at)).ok_or_else(garbled),
        }
    }

    fn return_turn(&self, turn: &Lease) -> Result<()> {
        let stamps = [turn.stamp].into_iter().chain(turn.replaced);
        let args =
            |call| stamps.fold(call, |call: Call, stamp| call.arg(stamp.at.0).arg(stamp.token.to_string()));
        self.0.lock().change(&script::RETURN_TURN, &turn.metric, args)
    }

    fn announce(&self, metric: &str, description: &str) -> Result<()> {
        self.on_list(&script::ANNOUNCE, |call| call.arg(metric).arg(description))
    }

    fn announcements(&self) -> Result<Vec<Announcement>> {
        let (mut all, mut after): (Vec<Announcement>, String) = (Vec::new(), "-".into());
        loop {
            let page: Vec<(String, String, i64)> =
                self.on_list(&script::READ_ANNOUNCEMENTS, |call| call.arg(&after).arg(PART / 4))?;
            let is_last = page.len() < PART / 4;
            all.extend(page.into_iter().map(|(metric, description, at)| Announcement {
                metric,
                description,
                at: Millis(at),
            }));
            match all.last() {
                Some(last) if !is_last => after = format!("({}", last.metric),
                _ => return Ok(all),
            }
        }
    }

    fn withdraw(&self, Announcement { metric, description, at }: &Announcement) -> Result<()> {
        self.on_list(&script::WITHDRAW, |call| call.arg(metric).arg(format!("{} {description}", at.0)))
    }

    fn read_level(&self, metric: &str, key: &str) -> Result<Option<LevelSeries>> {
        let bytes: Option<Vec<u8>> = self.read(&script::READ_LEVEL, metric, |call| call.arg(key))?;
        bytes.map(|bytes| codec::series(key.into(), &bytes).ok_or_else(garbled)).transpose()
    }

    fn sum_windows(&self, metric: &str, windows: Range<Millis>) -> Result<Option<f64>> {
        let sums = self.0.lock().windows(Source::Live(metric), windows, Pick::Sums)?;
        Ok(exact_sum(sums.iter().map(|row| row.cell)))
    }

    fn landing(&self, metric: &str, window: Millis, resolution: Duration) -> Result<Millis> {
        batch::check_time(metric, window, Some(resolution))?;
        self.read(&script::LANDING, metric, |call| call.arg(window.0).arg(duration_to_millis(resolution)))
            .map(Millis)
    }
}
