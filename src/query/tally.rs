//! Adding rows up, over series and over time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{MAX_ROWS, Query, Step};
use crate::ship::row::Rows;
use crate::ship::{Measure, Row};
use crate::store::Millis;
use crate::{Error, Kind};

/// The most rows that are held on the way to an answer which is smaller.
const MAX_WORKING_ROWS: usize = 5 * MAX_ROWS;

type Labels = BTreeMap<String, String>;

/// The rows of one shape, which come oldest first.
pub(crate) struct Tally<'a> {
    query: &'a Query,
    rows: &'a Rows<'a>,
    /// By the start of their step.
    groups: BTreeMap<(Millis, Labels), Row>,
    /// The first window and the last.
    span: Option<(Millis, Millis)>,
}

pub(crate) fn too_many(query: &Query) -> Error {
    query.invalid(format!("the answer is over the limit of {MAX_ROWS} rows; ask for fewer, or add them up"))
}

impl<'a> Tally<'a> {
    pub(crate) fn new(query: &'a Query, rows: &'a Rows<'a>) -> Tally<'a> {
        Tally { query, rows, groups: BTreeMap::new(), span: None }
    }

    /// Levels add up over series but not over time, so they are grouped only once each has its last.
    fn groups_late(&self) -> bool {
        self.rows.stored.shape.kind == Kind::Gauge && self.query.step.is_some()
    }

    pub(crate) fn add(&mut self, row: Row) -> Result<(), Error> {
        self.span = Some((self.span.map_or(row.window, |(first, _)| first), row.window));
        let start = match self.query.step {
            None => row.window,
            Some(Step::Every(step)) => row.window.floor(step),
            Some(Step::All) => Millis::MIN,
        };
        if self.groups_late() {
            self.groups.insert((start, row.labels.clone()), row);
        } else {
            self.group(start, row);
        }
        let shrinks = self.query.top.is_some() || self.groups_late();
        if self.groups.len() > if shrinks { MAX_WORKING_ROWS } else { MAX_ROWS } {
            return Err(too_many(self.query));
        }
        Ok(())
    }

    fn group(&mut self, start: Millis, mut row: Row) {
        let mut labels = std::mem::take(&mut row.labels);
        labels.retain(|name, _| self.query.by.as_ref().is_none_or(|by| by.contains(name)));
        match self.groups.entry((start, labels)) {
            Entry::Vacant(group) => drop(group.insert(row)),
            Entry::Occupied(group) => merge(&mut group.into_mut().measure, row.measure),
        }
    }

    pub(crate) fn finish(mut self) -> Vec<Row> {
        if self.groups_late() {
            std::mem::take(&mut self.groups).into_iter().for_each(|((start, _), row)| self.group(start, row));
        }
        let Tally { query, rows, groups, span } = self;
        let finish = |((start, labels), row): ((Millis, Labels), Row)| {
            let (window, resolution) = match (query.step, span) {
                (Some(Step::Every(step)), _) => (start, step),
                (Some(Step::All), Some((first, last))) => (first, last.since(first) + row.resolution),
                _ => (start, row.resolution),
            };
            // A sum must not pass for the row that is shipped.
            let is_sum = query.by.is_some() || query.step.is_some();
            let id = if is_sum { rows.id(window, &(&labels, resolution)) } else { row.id };
            Row { id, window, resolution, labels, ..row }
        };
        groups.into_iter().map(finish).collect()
    }
}

fn merge(earlier: &mut Measure, later: Measure) {
    match (earlier, later) {
        (Measure::Value(total), Measure::Value(value)) => *total += value,
        (Measure::Summary(all), Measure::Summary(fold)) => {
            (all.last, all.min, all.max) = (fold.last, all.min.min(fold.min), all.max.max(fold.max));
            (all.sum, all.count) = (all.sum + fold.sum, all.count.saturating_add(fold.count));
        }
        (
            Measure::Histogram { buckets, sum, count },
            Measure::Histogram { buckets: more, sum: added, count: seen },
        ) => {
            buckets
                .iter_mut()
                .zip(more)
                .for_each(|((_, count), (_, more))| *count = count.saturating_add(more));
            (*sum, *count) = (*sum + added, count.saturating_add(seen));
        }
        _ => {}
    }
}

/// Keeps the rows of the `count` greatest sets of labels, and puts them in that order.
pub(crate) fn keep_top(rows: &mut Vec<Row>, count: usize) {
    let mut totals: BTreeMap<Labels, f64> = BTreeMap::new();
    for row in rows.iter() {
        *totals.entry(row.labels.clone()).or_default() += match &row.measure {
            Measure::Value(value) => *value,
            Measure::Histogram { count, .. } => *count as f64,
            Measure::Summary(fold) => fold.count as f64,
            Measure::Event { .. } => 1.0,
        };
    }
    let mut ranked: Vec<(Labels, f64)> = totals.into_iter().collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let ranks: BTreeMap<Labels, usize> = ranked.into_iter().map(|(labels, _)| labels).zip(0..count).collect();
    rows.retain(|row| ranks.contains_key(&row.labels));
    rows.sort_by_cached_key(|row| ranks.get(&row.labels).copied());
}
