//! Turns each line of a trace into a call on the store. The comment on each method lists the arguments of
//! one `op`, with `?` after those that are optional. Times and durations are in milliseconds.
//!
//! A *trace* is a file of recorded store calls, with one JSON object per line. Each `op` is a method of
//! `Store`, whose documentation specifies it. The `None` that the writes pass is the batch's id, which only a
//! caller that resends batches needs.
//!
//! - A *level* is a gauge's value.
//! - A *claim* hides windows or records (events) while they are being shipped, until an *ack* deletes them or
//!   a *release* puts them back. The store identifies a claim by a `Ticket`.
//! - A *turn* is the right to ship a metric now. The store grants one as a `Lease`.

use std::collections::HashMap;

use serde_json::{Value, json};
use shmeter::store::{Append, ClaimRange, Lease, Store, Ticket, TurnAnswer};

use crate::answers::{ok_or_refused, record_to_json, row_to_json, series_to_json};
use crate::arguments::Arguments;
use crate::error::LineError;

/// The store's answer to a call, in the JSON form that traces use.
type Answer = Result<Value, LineError>;

/// A store, and the claims and turns that a trace has taken from it since the trace's latest `reset` line.
///
/// A trace cannot know the ids that the store will hand out. So it gives each claim and turn a number of
/// its own, by which later lines refer to it.
pub struct Scenario {
    store: Box<dyn Store>,
    claims: HashMap<i64, Ticket>,
    turns: HashMap<i64, Lease>,
}

impl Scenario {
    pub fn new(store: Box<dyn Store>) -> Scenario {
        Scenario { store, claims: HashMap::new(), turns: HashMap::new() }
    }

    /// Makes the call that a line of a trace describes.
    pub fn call(&mut self, line: &Value) -> Answer {
        let args = Arguments(line);
        match args.text("op")? {
            "increment" => self.increment(args),
            "observe" => self.observe(args),
            "set_level" => self.set_level(args),
            "append" => self.append(args),
            "read_windows" => self.read_windows(args),
            "sum_windows" => self.sum_windows(args),
            "read_pending" => self.read_pending(args),
            "count_pending" => self.count_pending(args),
            "read_levels" => self.read_levels(args),
            "read_level" => self.read_level(args),
            "drop_levels" => self.drop_levels(args),
            "landing" => self.landing(args),
            "claim" => self.claim(args),
            "claim_records" => self.claim_records(args),
            "ack" => self.ack(args),
            "release" => self.release(args),
            "take_turn" => self.take_turn(args),
            "return_turn" => self.return_turn(args),
            other => Err(LineError::UnknownOp(other.into())),
        }
    }

    /// Takes `batch`, a list of `{metric, window, resolution, key, delta, integer?}`.
    fn increment(&self, args: Arguments<'_>) -> Answer {
        let batch = args.list("batch", Arguments::increment)?;
        ok_or_refused(self.store.increment(&batch, None))
    }

    /// Takes `batch`, a list of `{metric, window, resolution, key, value}`.
    fn observe(&self, args: Arguments<'_>) -> Answer {
        let batch = args.list("batch", Arguments::observation)?;
        ok_or_refused(self.store.observe(&batch, None))
    }

    /// Takes `batch`, a list of `{metric, window, resolution, key, mode, value, integer?, hold_for?}`.
    fn set_level(&self, args: Arguments<'_>) -> Answer {
        let batch = args.list("batch", Arguments::level_write)?;
        ok_or_refused(self.store.set_level(&batch, None))
    }

    /// Takes `batch`, a list of `{metric, id, ts, fields}`.
    fn append(&self, args: Arguments<'_>) -> Answer {
        let metrics = args.list("batch", Arguments::metric)?;
        let records = args.list("batch", Arguments::record)?;
        let batch: Vec<Append<'_>> =
            metrics.iter().zip(&records).map(|(metric, record)| Append::new(metric, record)).collect();
        ok_or_refused(self.store.append(&batch, None))
    }

    /// Takes `metric`, `from?`, `to?` and `key?`.
    fn read_windows(&self, args: Arguments<'_>) -> Answer {
        let key = args.optional("key", Arguments::text)?;
        let rows = self.store.read_windows(args.metric()?, args.time_range()?, key)?;
        Ok(rows.iter().map(row_to_json).collect())
    }

    /// Takes `metric`, `from?` and `to?`.
    fn sum_windows(&self, args: Arguments<'_>) -> Answer {
        let sum = self.store.sum_windows(args.metric()?, args.time_range()?)?;
        Ok(json!(sum))
    }

    /// Takes `metric`, `from?`, `to?` and `limit?`.
    fn read_pending(&self, args: Arguments<'_>) -> Answer {
        let records = self.store.read_pending(args.metric()?, args.time_range()?, args.limit()?)?;
        Ok(records.iter().map(record_to_json).collect())
    }

    /// Takes `metric`.
    fn count_pending(&self, args: Arguments<'_>) -> Answer {
        let count = self.store.count_pending(args.metric()?)?;
        Ok(json!(count))
    }

    /// Takes `metric`.
    fn read_levels(&self, args: Arguments<'_>) -> Answer {
        let levels = self.store.read_levels(args.metric()?)?;
        Ok(levels.series.iter().map(series_to_json).collect())
    }

    /// Takes `metric` and `key`.
    fn read_level(&self, args: Arguments<'_>) -> Answer {
        match self.store.read_level(args.metric()?, args.text("key")?)? {
            Some(series) => Ok(series_to_json(&series)),
            None => Ok(Value::Null),
        }
    }

    /// Takes `metric`, `keys` and `written_before?`.
    fn drop_levels(&self, args: Arguments<'_>) -> Answer {
        let keys = args.list("keys", |key| key.0.as_str().ok_or(LineError::KeyNotText))?;
        let written_before = args.optional("written_before", Arguments::time)?;
        ok_or_refused(self.store.drop_levels(args.metric()?, &keys, written_before))
    }

    /// Takes `metric`, `window` and `resolution`. Answers with the window in which a write to `window` would
    /// land, which is a later one if a claim has closed `window` to writes.
    fn landing(&self, args: Arguments<'_>) -> Answer {
        let window =
            self.store.landing(args.metric()?, args.time("window")?, args.duration("resolution")?)?;
        Ok(json!(window.0))
    }

    /// Takes `metric`, `up_to`, `ahead_from?`, and in `claim` the number to give the new claim. The claim
    /// gets the windows that start before `up_to`, and those that start at or after `ahead_from`.
    fn claim(&mut self, args: Arguments<'_>) -> Answer {
        let ahead_from = args.optional("ahead_from", Arguments::time)?;
        let range = ClaimRange::up_to(args.time("up_to")?).ahead_from(ahead_from);
        let claim = self.store.claim(args.metric()?, range)?;
        self.claims.insert(args.integer("claim")?, claim.ticket);
        Ok(claim.rows.iter().map(row_to_json).collect())
    }

    /// Takes `metric`, `limit?`, and in `claim` the number to give the new claim.
    fn claim_records(&mut self, args: Arguments<'_>) -> Answer {
        let claim = self.store.claim_records(args.metric()?, args.limit()?)?;
        self.claims.insert(args.integer("claim")?, claim.ticket);
        Ok(claim.records.iter().map(record_to_json).collect())
    }

    /// Takes in `claim` the number of an earlier claim.
    fn ack(&self, args: Arguments<'_>) -> Answer {
        ok_or_refused(self.store.ack(self.ticket(args)?))
    }

    /// Takes in `claim` the number of an earlier claim.
    fn release(&self, args: Arguments<'_>) -> Answer {
        ok_or_refused(self.store.release(self.ticket(args)?))
    }

    fn ticket(&self, args: Arguments<'_>) -> Result<&Ticket, LineError> {
        self.claims.get(&args.integer("claim")?).ok_or(LineError::UnknownClaim)
    }

    /// Takes `metric`, `now`, `gap`, and in `turn` the number to give the turn if it is granted. `gap` is the
    /// least time between two turns.
    fn take_turn(&mut self, args: Arguments<'_>) -> Answer {
        match self.store.take_turn(args.metric()?, args.time("now")?, args.duration("gap")?)? {
            TurnAnswer::Refused(latest_turn_at) => Ok(json!({ "granted": false, "last": latest_turn_at.0 })),
            TurnAnswer::Granted(lease) => {
                let replaced_turn_at = lease.replaced.map(|stamp| stamp.at.0);
                self.turns.insert(args.integer("turn")?, lease);
                Ok(json!({ "granted": true, "replaced": replaced_turn_at }))
            }
        }
    }

    /// Takes in `turn` the number of an earlier turn.
    fn return_turn(&self, args: Arguments<'_>) -> Answer {
        let lease = self.turns.get(&args.integer("turn")?).ok_or(LineError::UnknownTurn)?;
        ok_or_refused(self.store.return_turn(lease))
    }
}
