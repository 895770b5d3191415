//! From a line of a trace to a call on the store.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use shmeter::store::*;

use crate::Result;
use crate::json::{self as convert, Args};

pub struct Scenario {
    store: Box<dyn Store>,
    /// By the numbers that the trace gives them.
    claims: HashMap<i64, Ticket>,
    turns: HashMap<i64, Lease>,
}

/// What a call should answer. A claim's rows may be recorded in any order within a window.
pub fn expected(call: &Value) -> Result<Value> {
    let mut expected = call.get("expect").ok_or("\"expect\" is missing")?.clone();
    if let (Some(rows), true) = (expected.as_array_mut(), call["op"] == "claim") {
        for window in rows.chunk_by_mut(|a, b| a["window"] == b["window"]) {
            window.sort_by(|a, b| a["key"].as_str().cmp(&b["key"].as_str()));
        }
    }
    Ok(expected)
}

/// A store that cannot be reached has refused nothing, so that is a failure of the replay.
fn verdict<T>(result: shmeter::store::Result<T>) -> Result<Value> {
    match result {
        Ok(_) => Ok(json!("ok")),
        Err(StoreError::Refused { .. } | StoreError::Settled(_)) => Ok(json!("refused")),
        Err(failure) => Err(failure.into()),
    }
}

fn address(op: Args<'_>) -> Result<Address<'_>> {
    Ok(Address::new(op.text("metric")?, op.time("window")?, op.span("resolution")?, op.text("key")?))
}

fn level_write(op: Args<'_>) -> Result<LevelWrite<'_>> {
    let mode = match op.text("mode")? {
        "set" => LevelMode::Set,
        "add" => LevelMode::Add,
        "hold" => LevelMode::Hold,
        other => return Err(format!("unknown mode {other:?}").into()),
    };
    let hold_for: Option<Duration> = op.optional("hold_for", Args::span)?;
    Ok(LevelWrite::new(address(op)?, mode, op.number("value")?)
        .integer(op.flag("integer"))
        .hold_for(hold_for))
}

impl Scenario {
    pub fn new(store: Box<dyn Store>) -> Scenario {
        Scenario { store, claims: HashMap::new(), turns: HashMap::new() }
    }

    pub fn answer(&mut self, call: &Value) -> Result<Value> {
        let (call, store) = (Args(call), &self.store);
        let (metric, limit) =
            (|| call.text("metric"), call.optional("limit", Args::whole)?.map(|limit| limit as usize));
        let range = call.optional("from", Args::time)?.unwrap_or(Millis::MIN)
            ..call.optional("to", Args::time)?.unwrap_or(Millis::MAX);
        let ticket = || -> Result<&Ticket> {
            Ok(self.claims.get(&call.whole("claim")?).ok_or("there is no such claim")?)
        };
        Ok(match call.text("op")? {
            "increment" => {
                let increment =
                    |op| Ok(Increment::new(address(op)?, op.number("delta")?).integer(op.flag("integer")));
                verdict(store.increment(&call.list("batch", increment)?, None))?
            }
            "observe" => verdict(store.observe(
                &call.list("batch", |op| Ok(Observation::new(address(op)?, op.number("value")?)))?,
                None,
            ))?,
            "set_level" => verdict(store.set_level(&call.list("batch", level_write)?, None))?,
            "append" => {
                let records = call.list("batch", |op| Ok((op.text("metric")?, convert::read_record(op)?)))?;
                verdict(store.append(
                    &records.iter().map(|(metric, record)| Append::new(metric, record)).collect::<Vec<_>>(),
                    None,
                ))?
            }
            "read_windows" => store
                .read_windows(metric()?, range, call.optional("key", Args::text)?)?
                .iter()
                .map(convert::row)
                .collect(),
            "sum_windows" => json!(store.sum_windows(metric()?, range)?),
            "read_pending" => {
                store.read_pending(metric()?, range, limit)?.iter().map(convert::record).collect()
            }
            "count_pending" => json!(store.count_pending(metric()?)?),
            "read_levels" => store.read_levels(metric()?)?.series.iter().map(convert::series).collect(),
            "read_level" => {
                store.read_level(metric()?, call.text("key")?)?.as_ref().map_or(Value::Null, convert::series)
            }
            "drop_levels" => {
                let keys = call.list("keys", |key| Ok(key.0.as_str().ok_or("a key is not text")?))?;
                verdict(store.drop_levels(metric()?, &keys, call.optional("written_before", Args::time)?))?
            }
            "landing" => json!(store.landing(metric()?, call.time("window")?, call.span("resolution")?)?.0),
            "ack" => verdict(store.ack(ticket()?))?,
            "release" => verdict(store.release(ticket()?))?,
            op @ ("claim" | "claim_records") => {
                let claim = match op {
                    "claim" => store.claim(
                        metric()?,
                        ClaimRange::up_to(call.time("up_to")?)
                            .ahead_from(call.optional("ahead_from", Args::time)?),
                    )?,
                    _ => store.claim_records(metric()?, limit)?,
                };
                self.claims.insert(call.whole("claim")?, claim.ticket);
                claim.rows.iter().map(convert::row).chain(claim.records.iter().map(convert::record)).collect()
            }
            "take_turn" => match store.take_turn(metric()?, call.time("now")?, call.span("gap")?)? {
                TurnAnswer::Refused(last) => json!({ "granted": false, "last": last.0 }),
                TurnAnswer::Granted(turn) => {
                    let replaced = turn.replaced.map(|stamp| stamp.at.0);
                    self.turns.insert(call.whole("turn")?, turn);
                    json!({ "granted": true, "replaced": replaced })
                }
            },
            "return_turn" => verdict(
                store.return_turn(self.turns.get(&call.whole("turn")?).ok_or("there is no such turn")?),
            )?,
            other => return Err(format!("unknown op {other:?}").into()),
        })
    }
}
