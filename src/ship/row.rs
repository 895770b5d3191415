//! What a sink is given, and a query answers with.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};
use uuid::Uuid;

use crate::Kind;
use crate::flush::stored::{SUM, split_key};
use crate::format::store_schema::StoreSchema;
use crate::store::{self, Cell, Field, Millis, Record, SummaryStats};
use crate::util::float::float_to_string;

/// One series in one window, or one event. It serializes as `docs/flush.md` describes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The same whenever this row is shipped, and no other row's.
    pub id: Uuid,
    /// Its metric's name.
    pub metric: String,
    /// Its metric's kind. An in-flight metric is a gauge.
    pub kind: Kind,
    /// The start of its window. For an event that has no windows, its own time.
    pub window: Millis,
    /// The length of its window.
    pub resolution: Duration,
    /// Its labels, less the empty ones.
    pub labels: BTreeMap<String, String>,
    /// What it says.
    pub measure: Measure,
}

/// What a [`Row`] says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Measure {
    /// What a counter gained, or where a gauge stood.
    Value(f64),
    /// A histogram's observations.
    #[non_exhaustive]
    Histogram {
        /// Each upper bound, and how many were at or below it. The last bound is infinite.
        buckets: Vec<(f64, u64)>,
        /// Their sum.
        sum: f64,
        /// How many there were.
        count: u64,
    },
    /// A summary's observations.
    Summary(SummaryStats),
    /// An event.
    #[non_exhaustive]
    Event {
        /// When it happened.
        ts: Millis,
        /// What happened.
        fields: BTreeMap<String, Field>,
    },
}

/// Makes the rows of one stored metric.
pub(crate) struct Rows<'a> {
    pub(crate) stored: &'a StoreSchema,
    /// The metric's name in the store.
    pub(crate) metric: String,
    identity: String,
    bounds: Vec<f64>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(stored: &'a StoreSchema, identity: String) -> Rows<'a> {
        let bounds = stored.shape.finite_bounds().chain([f64::INFINITY]);
        Rows { stored, metric: stored.store_name(), identity, bounds: bounds.collect() }
    }

    /// How an id is made is part of the store's format.
    pub(crate) fn id(&self, window: Millis, series: &impl Serialize) -> Uuid {
        let text = serde_json::to_vec(&(&self.identity, &self.metric, window, series)).unwrap_or_default();
        Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(&text))
    }

    pub(crate) fn row(
        &self,
        id: Uuid,
        window: Millis,
        labels: BTreeMap<String, String>,
        measure: Measure,
    ) -> Row {
        let (shape, resolution) = (&self.stored.shape, self.stored.resolution());
        Row { id, metric: shape.name.clone(), kind: shape.kind, window, resolution, labels, measure }
    }

    /// `cells` are by window and then by key, so those of one histogram are neighbours.
    pub(crate) fn of_cells(&self, cells: &[store::Row]) -> impl Iterator<Item = Row> {
        let series =
            cells.chunk_by(|a, b| a.window == b.window && split_key(&a.key).0 == split_key(&b.key).0);
        series.map(|cells| {
            let (window, (key, _)) = (cells[0].window, split_key(&cells[0].key));
            let measure = match cells[0].cell {
                Cell::Total(_) if self.stored.shape.kind == Kind::Histogram => self.histogram(cells),
                Cell::Total(value) | Cell::Level(value, _) => Measure::Value(value),
                Cell::Fold(fold) => Measure::Summary(fold),
            };
            self.row(self.id(window, &key), window, self.stored.labels(key), measure)
        })
    }

    fn histogram(&self, cells: &[store::Row]) -> Measure {
        let (mut buckets, mut sum): (Vec<(f64, u64)>, f64) =
            (self.bounds.iter().map(|&bound| (bound, 0)).collect(), 0.0);
        for cell in cells {
            match (split_key(&cell.key).1, cell.cell) {
                (SUM, Cell::Total(total)) => sum = total,
                (bucket, Cell::Total(total)) => {
                    let from_there = buckets.iter_mut().skip(bucket.parse().unwrap_or(usize::MAX));
                    from_there.for_each(|(_, count)| *count = count.saturating_add(total as u64));
                }
                _ => {}
            }
        }
        Measure::Histogram { count: buckets.last().map_or(0, |&(_, count)| count), buckets, sum }
    }

    pub(crate) fn of_record(&self, Record { id, ts, fields }: Record) -> Row {
        self.row(id, self.stored.window_start(ts), BTreeMap::new(), Measure::Event { ts, fields })
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("metric", &self.metric)?;
        map.serialize_entry("kind", self.kind.as_str())?;
        map.serialize_entry("window", &self.window)?;
        map.serialize_entry("resolution_ms", &(self.resolution.as_millis() as u64))?;
        map.serialize_entry("labels", &self.labels)?;
        match &self.measure {
            &Measure::Value(value) => map.serialize_entry("value", &Number(value))?,
            Measure::Histogram { buckets, sum, count } => {
                map.serialize_entry("buckets", &Buckets(buckets))?;
                map.serialize_entry("sum", &Number(*sum))?;
                map.serialize_entry("count", count)?;
            }
            &Measure::Summary(SummaryStats { last, min, max, sum, count }) => {
                for (name, number) in [("last", last), ("min", min), ("max", max), ("sum", sum)] {
                    map.serialize_entry(name, &Number(number))?;
                }
                map.serialize_entry("count", &count)?;
            }
            Measure::Event { ts, fields } => {
                map.serialize_entry("ts", ts)?;
                map.serialize_entry("fields", &Fields(fields))?;
            }
        }
        map.end()
    }
}

/// A whole number has no `.0`, so that it loads into a column of integers.
struct Number(f64);

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            whole if store::is_exact_whole(whole) => serializer.serialize_i64(whole as i64),
            number => serializer.serialize_f64(number),
        }
    }
}

struct Buckets<'a>(&'a [(f64, u64)]);

impl Serialize for Buckets<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|&(bound, count)| (float_to_string(bound), count)))
    }
}

/// Fields as plain JSON, without the names of their types.
struct Fields<'a>(&'a BTreeMap<String, Field>);
struct Plain<'a>(&'a Field);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, field)| (name, Plain(field))))
    }
}

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Field::Null => serializer.serialize_none(),
            Field::Bool(truth) => truth.serialize(serializer),
            Field::Number(number) => Number(*number).serialize(serializer),
            Field::Text(text) => text.serialize(serializer),
            Field::Timestamp(time) => time.serialize(serializer),
            Field::List(items) => serializer.collect_seq(items.iter().map(Plain)),
            Field::Map(fields) => Fields(fields).serialize(serializer),
        }
    }
}
