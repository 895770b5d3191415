//! Reads the arguments of a store call from the JSON of a trace.
//!
//! A *trace* is a file of recorded store calls, with one JSON object per line. A *batch* is the list of
//! operations of one write call. A *level* is a gauge's value, and a *record* is an event.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde_json::Value;
use shmeter::store::{Address, Field, Increment, LevelMode, LevelWrite, Millis, Observation, Record};

use crate::error::LineError;

type Result<T> = std::result::Result<T, LineError>;

/// A JSON object whose members are arguments: a whole line of a trace, or one operation of a batch.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a Value);

/// Reading one member by its name.
impl<'a> Arguments<'a> {
    /// Converts a member with `convert`. If that fails, the error says that it must be `expected_type`.
    fn member<T>(
        self,
        name: &str,
        expected_type: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T> {
        convert(&self.0[name]).ok_or_else(|| LineError::InvalidArgument { name: name.into(), expected_type })
    }

    /// Returns `None` if the member is absent or null, and otherwise reads it with one of the methods below.
    pub fn optional<T>(self, name: &str, read: impl FnOnce(Self, &str) -> Result<T>) -> Result<Option<T>> {
        if self.0[name].is_null() {
            return Ok(None);
        }
        read(self, name).map(Some)
    }

    pub fn text(self, name: &str) -> Result<&'a str> {
        self.member(name, "text", Value::as_str)
    }

    pub fn integer(self, name: &str) -> Result<i64> {
        self.member(name, "a whole number", Value::as_i64)
    }

    /// Reads a time in Unix milliseconds.
    pub fn time(self, name: &str) -> Result<Millis> {
        self.integer(name).map(Millis)
    }

    /// Reads a duration in milliseconds.
    pub fn duration(self, name: &str) -> Result<Duration> {
        self.member(name, "milliseconds", Value::as_u64).map(Duration::from_millis)
    }

    /// Reads an f64. JSON has no infinity or NaN, so a trace writes those as text, such as `"inf"`.
    fn float(self, name: &str) -> Result<f64> {
        self.member(name, "a number", |value| match value {
            Value::String(text) => text.parse().ok(),
            other => other.as_f64(),
        })
    }

    /// Returns whether the member is present and true.
    fn flag(self, name: &str) -> bool {
        self.0[name] == true
    }

    /// Reads a list, converting each item with `read_item`.
    pub fn list<T>(self, name: &str, read_item: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.member(name, "a list", Value::as_array)?;
        items.iter().map(Arguments).map(read_item).collect()
    }

    /// Reads an object as the fields of a record.
    fn fields(self, name: &str) -> Result<BTreeMap<String, Field>> {
        let mut fields = BTreeMap::new();
        for (field_name, value) in self.member(name, "an object", Value::as_object)? {
            fields.insert(field_name.clone(), read_field(value)?);
        }
        Ok(fields)
    }
}

/// Reading the store's types from members with fixed names.
impl<'a> Arguments<'a> {
    pub fn metric(self) -> Result<&'a str> {
        self.text("metric")
    }

    pub fn limit(self) -> Result<Option<usize>> {
        let limit = self.optional("limit", Arguments::integer)?;
        Ok(limit.map(|limit| limit as usize))
    }

    /// Reads `from` and `to`. The range is unbounded on a side whose member is absent.
    pub fn time_range(self) -> Result<Range<Millis>> {
        let from = self.optional("from", Arguments::time)?.unwrap_or(Millis::MIN);
        let to = self.optional("to", Arguments::time)?.unwrap_or(Millis::MAX);
        Ok(from..to)
    }

    /// Reads where a write goes: its metric, the start and the length of its window, and its series' key.
    fn address(self) -> Result<Address<'a>> {
        Ok(Address::new(
            self.metric()?,
            self.time("window")?,
            self.duration("resolution")?,
            self.text("key")?,
        ))
    }

    /// Reads an addition to a total. With `integer`, the store refuses it unless the new total is an integer.
    pub fn increment(self) -> Result<Increment<'a>> {
        Ok(Increment::new(self.address()?, self.float("delta")?).integer(self.flag("integer")))
    }

    pub fn observation(self) -> Result<Observation<'a>> {
        Ok(Observation::new(self.address()?, self.float("value")?))
    }

    /// Reads a write to a gauge. The mode `hold` carries the gauge's value into a window that had no write,
    /// as is done before shipping. `hold_for` is the gauge's expiry: how long the value lasts without a
    /// write.
    pub fn level_write(self) -> Result<LevelWrite<'a>> {
        let mode = match self.text("mode")? {
            "set" => LevelMode::Set,
            "add" => LevelMode::Add,
            "hold" => LevelMode::Hold,
            other => return Err(LineError::UnknownLevelMode(other.into())),
        };
        let hold_for = self.optional("hold_for", Arguments::duration)?;
        let write = LevelWrite::new(self.address()?, mode, self.float("value")?);
        Ok(write.integer(self.flag("integer")).hold_for(hold_for))
    }

    pub fn record(self) -> Result<Record> {
        Ok(Record { id: self.text("id")?.parse()?, ts: self.time("ts")?, fields: self.fields("fields")? })
    }
}

/// Reads one value of a record. Most are plain JSON, but a map is `{"map": {...}}` and a timestamp is
/// `{"timestamp": MILLIS}`.
fn read_field(value: &Value) -> Result<Field> {
    let field = match value {
        Value::Null => Field::Null,
        Value::Bool(flag) => Field::Bool(*flag),
        Value::Number(number) => Field::Number(number.as_f64().ok_or(LineError::NumberOutOfRange)?),
        Value::String(text) => Field::Text(text.clone()),
        Value::Array(items) => Field::List(items.iter().map(read_field).collect::<Result<_>>()?),
        Value::Object(object) if object.contains_key("map") => Field::Map(Arguments(value).fields("map")?),
        Value::Object(_) => Field::Timestamp(Arguments(value).time("timestamp")?),
    };
    Ok(field)
}
