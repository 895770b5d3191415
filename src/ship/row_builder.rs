//! Turning what the store holds into [`Row`]s, for a sink or for a query.
//!
//! The store holds two things:
//!
//! - A *cell* is the value of one key in one window. Most series have one cell in a window. A histogram's has
//!   one for its sum and one for each bucket that was hit, and those become a single row.
//! - A `Record` is one event.
//!
//! Two types are called `Row` here: a `store::Row` is one cell with its window and key, and a plain `Row` is
//! what a sink or a query receives.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use super::row::{Measure, Row};
use crate::Kind;
use crate::flush::series_key::{CellKey, SUM_SUFFIX, row_labels};
use crate::format::store_schema::StoreSchema;
use crate::store::{self, Cell, Millis, Record};

/// Makes the rows of one metric in one store.
pub(crate) struct RowBuilder<'a> {
    pub(crate) schema: &'a StoreSchema,
    /// The metric's name in the store.
    pub(crate) store_name: String,
    /// Goes into each row's id, so that two stores that ship the same series and window to one sink give
    /// their rows different ids.
    store_identity: String,
    /// A histogram's upper bounds, including the infinite one.
    bounds: Vec<f64>,
}

impl<'a> RowBuilder<'a> {
    pub(crate) fn new(schema: &'a StoreSchema, store_identity: String) -> RowBuilder<'a> {
        let bounds = schema.shape.finite_bounds().chain([f64::INFINITY]).collect();
        RowBuilder { schema, store_name: schema.store_name(), store_identity, bounds }
    }

    /// Returns the id of a row, as a hash of the store, the metric, the window and whatever names the series.
    ///
    /// A row can be shipped twice, perhaps by another host or another version of shmeter, and the receiver
    /// recognises the duplicate by its id. So the hash function and its input are part of the store's format.
    pub(crate) fn row_id(&self, window: Millis, series: &impl Serialize) -> Uuid {
        let parts = (&self.store_identity, &self.store_name, window, series);
        // Serializing cannot fail, as there is no map with keys other than strings.
        let json = serde_json::to_vec(&parts).unwrap_or_default();
        Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(&json))
    }

    /// Returns one row for each series in each window.
    ///
    /// `cells` must be sorted by window and then by key, as the store returns them, so that the cells of a
    /// histogram's series are next to each other.
    pub(crate) fn series_rows(&self, cells: &[store::Row]) -> impl Iterator<Item = Row> {
        cells.chunk_by(belong_to_one_row).map(|cells| self.series_row(cells))
    }

    /// Makes a row from all the cells of one series in one window, of which there is at least one.
    fn series_row(&self, cells: &[store::Row]) -> Row {
        let first = &cells[0];
        let series_key = CellKey::parse(&first.key).series;
        // A total is a counter's or a histogram's sum, a level is a gauge's value, and a fold is the store's
        // name for a summary metric's last, min, max, sum and count.
        let measure = match first.cell {
            Cell::Total(_) if self.schema.shape.kind == Kind::Histogram => self.histogram(cells),
            Cell::Total(value) | Cell::Level(value, _) => Measure::Value(value),
            Cell::Fold(stats) => Measure::Summary(stats),
        };
        let id = self.row_id(first.window, &series_key);
        self.row(id, first.window, row_labels(self.schema, series_key), measure)
    }

    fn histogram(&self, cells: &[store::Row]) -> Measure {
        let mut buckets: Vec<(f64, u64)> = self.bounds.iter().map(|&bound| (bound, 0)).collect();
        let mut sum = 0.0;
        for cell in cells {
            let Cell::Total(total) = cell.cell else { continue };
            let suffix = CellKey::parse(&cell.key).suffix;
            if suffix == SUM_SUFFIX {
                sum = total;
            } else if let Ok(bucket) = suffix.parse() {
                // The store counts each bucket by itself. A row's counts are cumulative, as in Prometheus.
                for (_, count) in buckets.iter_mut().skip(bucket) {
                    *count = count.saturating_add(total as u64);
                }
            }
        }
        let count = buckets.last().map_or(0, |&(_, count)| count);
        Measure::Histogram { buckets, sum, count }
    }

    /// Returns the row of an event, which has the event's own id.
    pub(crate) fn event_row(&self, event: Record) -> Row {
        let Record { id, ts, fields } = event;
        self.row(id, self.schema.window_start(ts), BTreeMap::new(), Measure::Event { ts, fields })
    }

    fn row(&self, id: Uuid, window: Millis, labels: BTreeMap<String, String>, measure: Measure) -> Row {
        let shape = &self.schema.shape;
        let resolution = self.schema.resolution();
        Row { id, metric: shape.name.clone(), kind: shape.kind, window, resolution, labels, measure }
    }
}

fn belong_to_one_row(a: &store::Row, b: &store::Row) -> bool {
    a.window == b.window && CellKey::parse(&a.key).series == CellKey::parse(&b.key).series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::testing::schema;

    fn cell(window: i64, key: &str, total: f64) -> store::Row {
        store::Row { window: Millis(window), key: key.into(), cell: Cell::Total(total) }
    }

    #[test]
    fn the_cells_of_a_histogram_become_one_cumulative_row_in_each_window() {
        let histogram = schema(Kind::Histogram, &[]);
        // `[]` is the key of the only series. The suffix is a bucket's number, or `sum`.
        let cells =
            [cell(0, "[]0", 2.0), cell(0, "[]1", 3.0), cell(0, "[]sum", 9.5), cell(60_000, "[]1", 1.0)];
        let builder = RowBuilder::new(&histogram, "store".into());
        let measures: Vec<Measure> = builder.series_rows(&cells).map(|row| row.measure).collect();
        assert_eq!(
            measures,
            [
                Measure::Histogram { buckets: vec![(1.0, 2), (f64::INFINITY, 5)], sum: 9.5, count: 5 },
                Measure::Histogram { buckets: vec![(1.0, 0), (f64::INFINITY, 1)], sum: 0.0, count: 1 },
            ]
        );
    }
}
