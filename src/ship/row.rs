//! The rows that a sink is given and that a query answers with, and how they are written as JSON.
//!
//! Users load this JSON into their own tables, so its field names and number formats must not change.
//! `docs/reference/rows.md` describes it for them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};
use uuid::Uuid;

use crate::Kind;
use crate::store::{self, Field, Millis, SummaryStats};
use crate::util::float::float_to_string;

/// The value of one series in one window of time, or one event.
///
/// A row serializes as one flat object, in which the fields of its [`Measure`] follow the others:
///
/// ```json
/// {"id":"197d1fd2-34af-d1fb-90cc-964038399233","metric":"api_requests_total","kind":"counter",
///  "window":1798192800000,"resolution_ms":60000,"labels":{"tenant":"acme"},"value":42}
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// Identifies the row. It is the same each time that this row is shipped, and no other row has it.
    pub id: Uuid,
    /// The name of the metric.
    pub metric: String,
    /// The kind of the metric. An in-flight metric, which counts work in progress, appears as a gauge.
    pub kind: Kind,
    /// The start of the window. For an event whose metric has no windows, this is the event's own time.
    pub window: Millis,
    /// The length of the window. It is zero for an event whose metric has no windows.
    pub resolution: Duration,
    /// The labels of the series. Those with empty values are left out.
    pub labels: BTreeMap<String, String>,
    /// The value, whose form depends on the kind of metric.
    pub measure: Measure,
}

/// The value in a [`Row`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Measure {
    /// What a counter gained in the window, or a gauge's last value in it.
    Value(f64),
    /// The observations that a histogram had in the window.
    #[non_exhaustive]
    Histogram {
        /// Each upper bound, with the number of observations at or below it. The last bound is infinite.
        buckets: Vec<(f64, u64)>,
        /// The sum of the observations.
        sum: f64,
        /// The number of observations.
        count: u64,
    },
    /// The observations that a summary had in the window.
    Summary(SummaryStats),
    /// One event.
    #[non_exhaustive]
    Event {
        /// When the event was recorded.
        ts: Millis,
        /// The event's fields, by name.
        fields: BTreeMap<String, Field>,
    },
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        // The id must come first: `FileSink` recognises a half-written last line by its start, `{"id":`.
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("metric", &self.metric)?;
        map.serialize_entry("kind", self.kind.as_str())?;
        map.serialize_entry("window", &self.window)?;
        map.serialize_entry("resolution_ms", &(self.resolution.as_millis() as u64))?;
        map.serialize_entry("labels", &self.labels)?;
        match &self.measure {
            Measure::Value(value) => map.serialize_entry("value", &JsonNumber(*value))?,
            Measure::Histogram { buckets, sum, count } => {
                map.serialize_entry("buckets", &JsonBuckets(buckets))?;
                map.serialize_entry("sum", &JsonNumber(*sum))?;
                map.serialize_entry("count", count)?;
            }
            Measure::Summary(stats) => {
                map.serialize_entry("last", &JsonNumber(stats.last))?;
                map.serialize_entry("min", &JsonNumber(stats.min))?;
                map.serialize_entry("max", &JsonNumber(stats.max))?;
                map.serialize_entry("sum", &JsonNumber(stats.sum))?;
                map.serialize_entry("count", &stats.count)?;
            }
            Measure::Event { ts, fields } => {
                map.serialize_entry("ts", ts)?;
                map.serialize_entry("fields", &JsonFields(fields))?;
            }
        }
        map.end()
    }
}

/// Writes a whole number without `.0`, so that it can be loaded into a column of integers.
struct JsonNumber(f64);

impl Serialize for JsonNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if store::is_exact_whole(self.0) {
            serializer.serialize_i64(self.0 as i64)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}

/// Writes a histogram's buckets as an object, whose keys are the bounds as Prometheus spells them.
struct JsonBuckets<'a>(&'a [(f64, u64)]);

impl Serialize for JsonBuckets<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|&(bound, count)| (float_to_string(bound), count)))
    }
}

/// Writes an event's fields as an object of [`JsonField`]s.
struct JsonFields<'a>(&'a BTreeMap<String, Field>);

impl Serialize for JsonFields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, field)| (name, JsonField(field))))
    }
}

/// Writes a field as a plain JSON value. `Field`'s own `Serialize` would wrap it in the name of its variant.
struct JsonField<'a>(&'a Field);

impl Serialize for JsonField<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Field::Null => serializer.serialize_none(),
            Field::Bool(value) => value.serialize(serializer),
            Field::Number(number) => JsonNumber(*number).serialize(serializer),
            Field::Text(text) => text.serialize(serializer),
            Field::Timestamp(time) => time.serialize(serializer),
            Field::List(items) => serializer.collect_seq(items.iter().map(JsonField)),
            Field::Map(fields) => JsonFields(fields).serialize(serializer),
        }
    }
}
