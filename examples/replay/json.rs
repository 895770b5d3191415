//! The store's types as traces write them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use shmeter::store::{Cell, Field, LevelSeries, Millis, Record, Row, SummaryStats};

use crate::Result;

/// An object, whose members are arguments.
#[derive(Clone, Copy)]
pub struct Args<'a>(pub &'a Value);

impl<'a> Args<'a> {
    fn member<T>(self, name: &str, what: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        Ok(read(&self.0[name]).ok_or_else(|| format!("{name:?} must be {what}"))?)
    }

    pub fn optional<T>(self, name: &str, read: impl FnOnce(Self, &str) -> Result<T>) -> Result<Option<T>> {
        (!self.0[name].is_null()).then(|| read(self, name)).transpose()
    }

    pub fn text(self, name: &str) -> Result<&'a str> {
        self.member(name, "text", Value::as_str)
    }

    pub fn whole(self, name: &str) -> Result<i64> {
        self.member(name, "a whole number", Value::as_i64)
    }

    pub fn time(self, name: &str) -> Result<Millis> {
        self.whole(name).map(Millis)
    }

    pub fn span(self, name: &str) -> Result<Duration> {
        self.member(name, "milliseconds", Value::as_u64).map(Duration::from_millis)
    }

    pub fn number(self, name: &str) -> Result<f64> {
        self.member(name, "a number", |value| value.as_f64().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn flag(self, name: &str) -> bool {
        self.0[name] == true
    }

    pub fn list<T>(self, name: &str, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.member(name, "a list", Value::as_array)?.iter().map(Args).map(read).collect()
    }

    fn fields(self, name: &str) -> Result<BTreeMap<String, Field>> {
        let members = self.member(name, "an object", Value::as_object)?;
        members.iter().map(|(name, value)| Ok((name.clone(), read_field(value)?))).collect()
    }
}

fn read_field(value: &Value) -> Result<Field> {
    Ok(match value {
        Value::Null => Field::Null,
        Value::Bool(flag) => Field::Bool(*flag),
        Value::Number(number) => Field::Number(number.as_f64().ok_or("a number is out of range")?),
        Value::String(text) => Field::Text(text.clone()),
        Value::Array(items) => Field::List(items.iter().map(read_field).collect::<Result<_>>()?),
        Value::Object(tagged) if tagged.contains_key("map") => Field::Map(Args(value).fields("map")?),
        Value::Object(_) => Field::Timestamp(Args(value).time("timestamp")?),
    })
}

pub fn read_record(args: Args<'_>) -> Result<Record> {
    Ok(Record { id: args.text("id")?.parse()?, ts: args.time("ts")?, fields: args.fields("fields")? })
}

fn fields(fields: &BTreeMap<String, Field>) -> Value {
    fields.iter().map(|(name, value)| (name.clone(), field(value))).collect()
}

fn field(value: &Field) -> Value {
    match value {
        Field::Bool(flag) => json!(flag),
        Field::Number(number) => json!(number),
        Field::Text(text) => json!(text),
        Field::Timestamp(time) => json!({ "timestamp": time.0 }),
        Field::List(items) => items.iter().map(field).collect(),
        Field::Map(members) => json!({ "map": fields(members) }),
        _ => Value::Null,
    }
}

pub fn record(record: &Record) -> Value {
    json!({ "id": record.id.to_string(), "ts": record.ts.0, "fields": fields(&record.fields) })
}

pub fn row(Row { window, key, cell }: &Row) -> Value {
    let mut row = match *cell {
        Cell::Total(total) => json!({ "total": total }),
        Cell::Fold(SummaryStats { last, min, max, sum, count }) => {
            json!({ "fold": { "last": last, "min": min, "max": max, "sum": sum, "count": count } })
        }
        Cell::Level(level, origin) => {
            json!({ "level": level, "origin": format!("{origin:?}").to_lowercase() })
        }
        _ => json!({}),
    };
    (row["window"], row["key"]) = (json!(window.0), json!(key));
    row
}

pub fn series(
    LevelSeries { key, value, written_at, held_through, carried, carried_from }: &LevelSeries,
) -> Value {
    json!({
        "key": key, "value": value, "written_at": written_at.0,
        "held_through": held_through.0, "carried": carried, "carried_from": carried_from.0,
    })
}

/// Whether two answers are the same, with numbers compared as the bits of an f64.
pub fn same_bits(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64().map(f64::to_bits) == b.as_f64().map(f64::to_bits),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_bits(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| same_bits(a, b)))
        }
        _ => a == b,
    }
}
