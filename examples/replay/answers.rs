//! Writes a store's answers in the JSON form that traces use, and compares them with the recorded answers.
//!
//! A *trace* is a file of recorded store calls, with one JSON object per line. Each line's `expect` is the
//! recorded answer. A *row* is one series' value in one window, a *record* is an event, and a *claim* is the
//! data that a host has reserved for shipping.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shmeter::store::{Cell, Field, LevelSeries, Origin, Record, Row, StoreError, SummaryStats};

use crate::error::LineError;

/// Returns the recorded answer to a line of a trace.
pub fn expected(call: &Value) -> Result<Value, LineError> {
    let mut expected = call.get("expect").ok_or(LineError::MissingExpect)?.clone();
    // A trace may list a claim's rows in any order within a window, whereas a store sorts them by key.
    if call["op"] == "claim"
        && let Some(rows) = expected.as_array_mut()
    {
        for window_rows in rows.chunk_by_mut(|left, right| left["window"] == right["window"]) {
            window_rows.sort_by(|left, right| left["key"].as_str().cmp(&right["key"].as_str()));
        }
    }
    Ok(expected)
}

/// Returns whether two answers are the same. Numbers are compared by their bits as f64s, so `5` equals
/// `5.0`, and `-0.0` differs from `0.0`.
pub fn are_identical(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => {
            left.as_f64().map(f64::to_bits) == right.as_f64().map(f64::to_bits)
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| are_identical(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            let is_in_right =
                |(name, value)| right.get(name).is_some_and(|other| are_identical(value, other));
            left.len() == right.len() && left.iter().all(is_in_right)
        }
        _ => left == right,
    }
}

/// Turns the result of a call that changes the store into `"ok"` or `"refused"`. A call that fails
/// because its claim has already been acknowledged, released or recovered (`Settled`) counts as refused.
///
/// Any other error, such as an unreachable store, is not an answer to the call, so it fails the replay.
pub fn ok_or_refused<T>(result: Result<T, StoreError>) -> Result<Value, LineError> {
    match result {
        Ok(_) => Ok(json!("ok")),
        Err(StoreError::Refused { .. } | StoreError::Settled(_)) => Ok(json!("refused")),
        Err(error) => Err(error.into()),
    }
}

pub fn row_to_json(row: &Row) -> Value {
    let mut object = match row.cell {
        Cell::Total(total) => json!({ "total": total }),
        // A fold is the cell of a summary metric.
        Cell::Fold(SummaryStats { last, min, max, sum, count }) => {
            json!({ "fold": { "last": last, "min": min, "max": max, "sum": sum, "count": count } })
        }
        Cell::Level(level, origin) => json!({ "level": level, "origin": origin_name(origin) }),
        // `Cell` is non-exhaustive. A kind that traces do not know shows up as a wrong answer.
        _ => json!({}),
    };
    object["window"] = json!(row.window.0);
    object["key"] = json!(row.key);
    object
}

/// Returns a trace's name for the way in which a gauge's value came to be in its window. The value was
/// written there, was moved there because its own window was closed to writes, or was carried from an earlier
/// window because this one had no write.
fn origin_name(origin: Origin) -> &'static str {
    match origin {
        Origin::Written => "written",
        Origin::Moved => "moved",
        Origin::Carried => "carried",
    }
}

/// Writes the state that the store keeps for one gauge series. `LevelSeries` explains the fields.
pub fn series_to_json(series: &LevelSeries) -> Value {
    json!({
        "key": series.key,
        "value": series.value,
        "written_at": series.written_at.0,
        "held_through": series.held_through.0,
        "carried": series.carried,
        "carried_from": series.carried_from.0,
    })
}

pub fn record_to_json(record: &Record) -> Value {
    json!({ "id": record.id.to_string(), "ts": record.ts.0, "fields": fields_to_json(&record.fields) })
}

fn fields_to_json(fields: &BTreeMap<String, Field>) -> Value {
    fields.iter().map(|(name, field)| (name.clone(), field_to_json(field))).collect()
}

fn field_to_json(field: &Field) -> Value {
    match field {
        Field::Bool(flag) => json!(flag),
        Field::Number(number) => json!(number),
        Field::Text(text) => json!(text),
        Field::Timestamp(time) => json!({ "timestamp": time.0 }),
        Field::List(items) => items.iter().map(field_to_json).collect(),
        Field::Map(members) => json!({ "map": fields_to_json(members) }),
        // This is `Field::Null`, or a kind of field that traces do not know.
        _ => Value::Null,
    }
}
