//! Reading what the store holds and has not shipped, through a [`FlushHandle`].
//!
//! ```
//! use std::time::Duration;
//! use shmeter::query::{Query, Step};
//! use shmeter::ship::Measure;
//! use shmeter::{Flush, Metrics, Reclaim, Spec, store};
//! # let folder = tempfile::tempdir()?;
//! # let metrics = Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
//!
//! let minute = Duration::from_secs(60);
//! let jobs = metrics.counter(Spec::new("jobs_total").labels(["queue", "outcome"]).flush(minute))?;
//! let reclaiming = Reclaim::new(&metrics).flush(Flush::new(store::open("memory", "app")?)).spawn()?;
//! jobs.inc(["mail", "sent"]);
//! jobs.inc(["mail", "bounced"]);
//!
//! let flushing = reclaiming.flushing().unwrap();
//! assert!(flushing.flush_now(minute));
//! let rows = flushing.query(&Query::new("jobs_total").by(["queue"]).step(Step::All))?;
//! assert_eq!(rows[0].measure, Measure::Value(2.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod tally;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use self::tally::Tally;
use crate::flush::stored::Stored;
use crate::ship::Row;
use crate::ship::row::Rows;
use crate::store::{Millis, Store};
use crate::{Error, FlushHandle, Kind};

/// The most rows in an answer.
pub const MAX_ROWS: usize = 100_000;
/// About how many cells are read at a time.
const CELLS: usize = 50_000;

/// Which rows to read, and how to add them up. The default is each series in each window.
#[derive(Clone, Debug)]
pub struct Query {
    metric: String,
    windows: Range<Millis>,
    labels: Vec<(String, String)>,
    by: Option<Vec<String>>,
    step: Option<Step>,
    top: Option<usize>,
}

/// How much time one row of an answer covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A multiple of the metric's resolution.
    Every(Duration),
    /// All the windows that were asked for.
    All,
}

/// The answer of [`FlushHandle::events`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PendingEvents {
    /// How many have not been shipped, whatever their times.
    pub pending: u64,
    /// Those that were asked for, in the order in which they will ship.
    pub events: Vec<Row>,
}

impl Query {
    /// A query of the metric with this name, in every shape that the store has it in.
    pub fn new(metric: impl Into<String>) -> Query {
        Query {
            metric: metric.into(),
            windows: Millis::ALL,
            labels: Vec::new(),
            by: None,
            step: None,
            top: None,
        }
    }

    /// Only the windows that start in this range.
    #[must_use]
    pub fn windows(self, windows: Range<Millis>) -> Query {
        Query { windows, ..self }
    }

    /// Only the series with this label. An empty value picks those without it.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Query {
        self.labels.push((name.into(), value.into()));
        self
    }

    /// Adds up the series that agree on these labels, or with none, all of them.
    #[must_use]
    pub fn by(self, names: impl IntoIterator<Item = impl Into<String>>) -> Query {
        Query { by: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Adds up windows. Of a gauge, each series gives its last level.
    #[must_use]
    pub fn step(self, step: Step) -> Query {
        Query { step: Some(step), ..self }
    }

    /// Only the `count` sets of labels with the greatest value or count in all, the greatest first.
    #[must_use]
    pub fn top(self, count: usize) -> Query {
        Query { top: Some(count), ..self }
    }

    fn invalid(&self, cause: impl Into<String>) -> Error {
        Error::Invalid { metric: self.metric.clone(), cause: cause.into() }
    }

    fn check(&self, shapes: &[Stored]) -> Result<(), Error> {
        let mut names = self.labels.iter().map(|(name, _)| name).chain(self.by.iter().flatten());
        let is_known = |name: &String| {
            name == "overflow" || shapes.iter().any(|stored| stored.shape.labels.contains(name))
        };
        if let Some(label) = names.find(|name| !is_known(name)) {
            return Err(Error::UnknownLabel { metric: self.metric.clone(), label: label.clone() });
        }
        let Some(Step::Every(step)) = self.step else { return Ok(()) };
        let misfits = |length: &Duration| step.is_zero() || step.as_nanos() % length.as_nanos().max(1) != 0;
        match shapes.iter().map(Stored::resolution).find(misfits) {
            Some(length) => {
                Err(self.invalid(format!("the step must be a multiple of its windows of {length:?}")))
            }
            None => Ok(()),
        }
    }

    fn picks(&self, row: &Row) -> bool {
        self.labels.iter().all(|(name, value)| row.labels.get(name).map_or("", String::as_str) == value)
    }

    /// The answer for one shape.
    fn run(&self, store: &dyn Store, stored: &Stored) -> Result<Vec<Row>, Error> {
        let rows = Rows::new(stored, store.identity());
        let (mut tally, mut from, mut at_once) = (Tally::new(self, &rows), self.windows.start, 2);
        loop {
            let windows = store.list_windows(&rows.metric, from..self.windows.end, at_once)?;
            let Some(end) = windows.last().map(|last| Millis(last.0 + 1)) else { return Ok(tally.finish()) };
            let cells = store.read_windows(&rows.metric, from..end, None)?;
            rows.of_cells(&cells).filter(|row| self.picks(row)).try_for_each(|row| tally.add(row))?;
            (from, at_once) = (end, (windows.len() * CELLS / cells.len().max(1)).clamp(1, 8 * windows.len()));
        }
    }
}

impl FlushHandle {
    /// The shapes of `metric` that are events, or those that are not.
    fn shapes(&self, store: &dyn Store, metric: &str, of_events: bool) -> Result<Vec<Stored>, Error> {
        let announced = store.announcements()?;
        let announced =
            announced.iter().filter(|each| each.metric.starts_with(metric)).filter_map(Stored::announced);
        let all = announced
            .chain(Stored::declared_in(self.shared.metrics.zone()))
            .chain(self.shared.collected.clone());
        let named: BTreeMap<String, Stored> = all
            .filter(|stored| stored.shape.name == metric)
            .map(|stored| (stored.metric(), stored))
            .collect();
        let cause = match (named.is_empty(), of_events) {
            (true, _) => "no metric of this name is flushed to the store",
            (false, true) => "it is not an event; query it instead",
            (false, false) => "it is an event; ask for its events instead",
        };
        let fitting = named.into_values().filter(|stored| (stored.shape.kind == Kind::Event) == of_events);
        Some(fitting.collect::<Vec<Stored>>())
            .filter(|shapes| !shapes.is_empty())
            .ok_or_else(|| Error::Invalid { metric: metric.into(), cause: cause.into() })
    }

    /// The rows that `query` asks for, by window and then by labels. Shapes are never added together.
    pub fn query(&self, query: &Query) -> Result<Vec<Row>, Error> {
        let (store, mut rows) = (self.store()?, Vec::new());
        let shapes = self.shapes(store, &query.metric, false)?;
        query.check(&shapes)?;
        for stored in &shapes {
            rows.extend(query.run(store, stored)?);
        }
        rows.sort_by(|a, b| (a.window, &a.labels).cmp(&(b.window, &b.labels)));
        if let Some(count) = query.top {
            tally::keep_top(&mut rows, count);
        }
        if rows.len() > MAX_ROWS { Err(tally::too_many(query)) } else { Ok(rows) }
    }

    /// Up to `limit` events of `metric` whose times are in `times`.
    pub fn events(&self, metric: &str, times: Range<Millis>, limit: usize) -> Result<PendingEvents, Error> {
        if limit > MAX_ROWS {
            return Err(tally::too_many(&Query::new(metric)));
        }
        let (store, mut answer) = (self.store()?, PendingEvents::default());
        for stored in self.shapes(store, metric, true)? {
            let rows = Rows::new(&stored, store.identity());
            answer.pending += store.count_pending(&rows.metric)?;
            let records = store.read_pending(
                &rows.metric,
                times.clone(),
                Some(limit.saturating_sub(answer.events.len())),
            )?;
            answer.events.extend(records.into_iter().map(|record| rows.of_record(record)));
        }
        Ok(answer)
    }
}
