//! Adding rows up for a [`Query`]: over series (`by`), over time (`step`), and ranking the sums (`top`).
//!
//! A metric has one *shape* for each combination of kind, labels, buckets and resolution that it has had. The
//! rows of different shapes are never added together. A gauge's *level* is its value.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::request::{MAX_ROWS, Query, Step, too_many_rows};
use crate::ship::row::{Measure, Row};
use crate::ship::row_builder::RowBuilder;
use crate::store::Millis;
use crate::{Error, Kind};

/// The most rows that are held in memory for a query whose rows are reduced afterwards, either because `top`
/// drops some or because a gauge's series are added up only at the end.
const MAX_WORKING_ROWS: usize = 5 * MAX_ROWS;

type Labels = BTreeMap<String, String>;

/// Says which row of the answer an input row belongs to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    step_start: Millis,
    labels: Labels,
}

/// The starts of the oldest and the newest window that have rows.
#[derive(Clone, Copy)]
struct WindowSpan {
    first: Millis,
    last: Millis,
}

/// Adds up the rows of one shape of a metric, as they are read from the store.
pub(super) struct Aggregator<'a> {
    query: &'a Query,
    builder: &'a RowBuilder<'a>,
    /// The sums so far. Until `finish_row` runs, a group's labels must be read from its key, because
    /// `add_to_group` moves them out of the row.
    groups: BTreeMap<GroupKey, Row>,
    span: Option<WindowSpan>,
}

impl<'a> Aggregator<'a> {
    pub(super) fn new(query: &'a Query, builder: &'a RowBuilder<'a>) -> Aggregator<'a> {
        Aggregator { query, builder, groups: BTreeMap::new(), span: None }
    }

    /// Whether series are added up only at the end. A gauge's levels add up over series but not over time,
    /// so the last level of each series in each step must be known first.
    fn defers_grouping(&self) -> bool {
        self.builder.schema.shape.kind == Kind::Gauge && self.query.step.is_some()
    }

    /// Adds one row. Rows must come oldest first. Fails once there are too many groups.
    pub(super) fn add(&mut self, row: Row) -> Result<(), Error> {
        let span = self.span.get_or_insert(WindowSpan { first: row.window, last: row.window });
        span.last = row.window;

        let step_start = match self.query.step {
            None => row.window,
            Some(Step::Every(step)) => row.window.floor(step),
            // Any fixed time puts all windows in one group. `finish_row` sets the real time.
            Some(Step::All) => Millis::MIN,
        };
        if self.defers_grouping() {
            // This replaces any earlier level of the same series in the same step.
            self.groups.insert(GroupKey { step_start, labels: row.labels.clone() }, row);
        } else {
            self.add_to_group(step_start, row);
        }

        let will_shrink = self.query.top.is_some() || self.defers_grouping();
        let max_groups = if will_shrink { MAX_WORKING_ROWS } else { MAX_ROWS };
        if self.groups.len() > max_groups {
            return Err(too_many_rows(&self.query.metric));
        }
        Ok(())
    }

    fn add_to_group(&mut self, step_start: Millis, mut row: Row) {
        let mut labels = std::mem::take(&mut row.labels);
        if let Some(by) = &self.query.by {
            labels.retain(|name, _| by.contains(name));
        }
        match self.groups.entry(GroupKey { step_start, labels }) {
            Entry::Vacant(group) => {
                group.insert(row);
            }
            Entry::Occupied(group) => merge(&mut group.into_mut().measure, row.measure),
        }
    }

    /// Returns one row for each group, in order of time and then of labels.
    pub(super) fn finish(mut self) -> Vec<Row> {
        if self.defers_grouping() {
            for (key, last_level) in std::mem::take(&mut self.groups) {
                self.add_to_group(key.step_start, last_level);
            }
        }
        let groups = std::mem::take(&mut self.groups);
        groups.into_iter().map(|(key, sum)| self.finish_row(key, sum)).collect()
    }

    /// Gives a group's row the time, the labels and the id of the group as a whole.
    fn finish_row(&self, key: GroupKey, mut row: Row) -> Row {
        row.labels = key.labels;
        row.window = key.step_start;
        if let Some(Step::Every(step)) = self.query.step {
            row.resolution = step;
        } else if let Some(Step::All) = self.query.step
            && let Some(span) = self.span
        {
            // The row covers the time from the start of the first window to the end of the last. That is
            // the distance between their starts, plus the length of one window, which `resolution` still is.
            row.window = span.first;
            row.resolution += span.last.since(span.first);
        }
        // A sum still has the id of one of the rows that went into it. It gets an id of its own, so that it
        // cannot be mistaken for that row, which a sink will receive.
        let is_sum = self.query.by.is_some() || self.query.step.is_some();
        if is_sum {
            row.id = self.builder.row_id(row.window, &(&row.labels, row.resolution));
        }
        row
    }
}

/// Adds `later` to `total`. `later` is the row that was read later, which is from a newer window or from
/// another series in the same window. A summary keeps the `last` of the row that was read last.
fn merge(total: &mut Measure, later: Measure) {
    match (total, later) {
        (Measure::Value(total), Measure::Value(later)) => *total += later,
        (Measure::Summary(total), Measure::Summary(later)) => {
            total.last = later.last;
            total.min = total.min.min(later.min);
            total.max = total.max.max(later.max);
            total.sum += later.sum;
            total.count = total.count.saturating_add(later.count);
        }
        (
            Measure::Histogram { buckets, sum, count },
            Measure::Histogram { buckets: later_buckets, sum: later_sum, count: later_count },
        ) => {
            for ((_, in_bucket), (_, later_in_bucket)) in buckets.iter_mut().zip(later_buckets) {
                *in_bucket = in_bucket.saturating_add(later_in_bucket);
            }
            *sum += later_sum;
            *count = count.saturating_add(later_count);
        }
        // The rows of one shape are all of one kind, unless another program has written to the store.
        _ => {}
    }
}

/// Keeps the rows of the `count` sets of labels with the greatest scores, and sorts the rows by that rank.
/// The rows of one set of labels stay in their order.
pub(super) fn keep_top(rows: &mut Vec<Row>, count: usize) {
    let mut scores: BTreeMap<Labels, Score> = BTreeMap::new();
    for row in rows.iter() {
        scores.entry(row.labels.clone()).or_default().add(row);
    }
    let mut greatest_first: Vec<(Labels, f64)> =
        scores.into_iter().map(|(labels, score)| (labels, score.value())).collect();
    greatest_first.sort_by(|(_, a), (_, b)| b.total_cmp(a));

    let top_labels = greatest_first.into_iter().take(count).map(|(labels, _)| labels);
    let ranks: BTreeMap<Labels, usize> = top_labels.zip(0..).collect();
    rows.retain(|row| ranks.contains_key(&row.labels));
    rows.sort_by_cached_key(|row| ranks.get(&row.labels).copied());
}

/// What one set of labels is ranked by: the total of its rows, or for a gauge their average.
///
/// A gauge's levels do not add up over time. Their total would favour the series that have existed longest.
#[derive(Default)]
struct Score {
    total: f64,
    level_count: u32,
}

impl Score {
    fn add(&mut self, row: &Row) {
        self.total += ranking_value(&row.measure);
        if row.kind == Kind::Gauge {
            self.level_count += 1;
        }
    }

    fn value(&self) -> f64 {
        self.total / f64::from(self.level_count.max(1))
    }
}

/// Returns what a row adds to the score of its labels.
fn ranking_value(measure: &Measure) -> f64 {
    match measure {
        Measure::Value(value) => *value,
        Measure::Histogram { count, .. } => *count as f64,
        Measure::Summary(stats) => stats.count as f64,
        Measure::Event { .. } => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::testing::{MINUTE, schema};
    use crate::store::{self, Cell};

    /// Adds up, over all series and all time, the values 1 and 10 in one window, and then 2 for the first
    /// series in the next window.
    fn grand_total(kind: Kind) -> Row {
        let metric = schema(kind, &["l"]);
        let builder = RowBuilder::new(&metric, "store".into());
        let cell = |window, key: &str, value| store::Row {
            window: Millis(window),
            key: key.into(),
            cell: Cell::Total(value),
        };
        let cells =
            [cell(60_000, r#"["a"]"#, 1.0), cell(60_000, r#"["b"]"#, 10.0), cell(120_000, r#"["a"]"#, 2.0)];
        // Grouping by no labels adds up all series.
        let query = Query::new("m").by([""; 0]).step(Step::All);
        let mut aggregator = Aggregator::new(&query, &builder);
        for row in builder.series_rows(&cells) {
            aggregator.add(row).unwrap();
        }
        let mut rows = aggregator.finish();
        assert_eq!(rows.len(), 1);
        rows.remove(0)
    }

    #[test]
    fn a_counter_adds_up_over_series_and_time() {
        let row = grand_total(Kind::Counter);
        assert_eq!(row.measure, Measure::Value(13.0));
        assert_eq!(row.window, Millis(60_000));
        assert_eq!(row.resolution, 2 * MINUTE);
    }

    #[test]
    fn a_counter_is_ranked_by_its_total_and_a_gauge_by_its_average() {
        for (kind, winner) in [(Kind::Counter, "old"), (Kind::Gauge, "new")] {
            let template = grand_total(kind);
            let row = |(label, value): (&str, f64)| Row {
                labels: [("l".to_owned(), label.to_owned())].into(),
                measure: Measure::Value(value),
                ..template.clone()
            };
            let mut rows = Vec::from([("old", 4.0), ("old", 4.0), ("old", 4.0), ("new", 10.0)].map(row));
            keep_top(&mut rows, 1);
            assert_eq!(rows[0].labels["l"], winner);
        }
    }

    #[test]
    fn a_gauge_adds_up_only_the_last_level_of_each_series() {
        assert_eq!(grand_total(Kind::Gauge).measure, Measure::Value(12.0));
    }
}
