//! Reading what the store holds and has not shipped, through a [`FlushHandle`](crate::FlushHandle).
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

pub(crate) mod tally;

use std::ops::Range;
use std::time::Duration;

use self::tally::Tally;
use crate::Error;
use crate::format::store_schema::StoreSchema;
use crate::ship::Row;
use crate::ship::row::Rows;
use crate::store::{Millis, Store};

/// The most rows in an answer.
pub const MAX_ROWS: usize = 100_000;
/// About how many cells are read at a time.
const CELLS: usize = 50_000;

/// Which rows to read, and how to add them up. The default is each series in each window.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) metric: String,
    windows: Range<Millis>,
    labels: Vec<(String, String)>,
    by: Option<Vec<String>>,
    step: Option<Step>,
    pub(crate) top: Option<usize>,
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

/// The answer of [`FlushHandle::events`](crate::FlushHandle::events).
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

    pub(crate) fn check(&self, shapes: &[StoreSchema]) -> Result<(), Error> {
        let mut names = self.labels.iter().map(|(name, _)| name).chain(self.by.iter().flatten());
        let is_known = |name: &String| {
            name == "overflow" || shapes.iter().any(|stored| stored.shape.labels.contains(name))
        };
        if let Some(label) = names.find(|name| !is_known(name)) {
            return Err(Error::UnknownLabel { metric: self.metric.clone(), label: label.clone() });
        }
        let Some(Step::Every(step)) = self.step else { return Ok(()) };
        let misfits = |length: &Duration| step.is_zero() || step.as_nanos() % length.as_nanos().max(1) != 0;
        match shapes.iter().map(StoreSchema::resolution).find(misfits) {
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
    pub(crate) fn run(&self, store: &dyn Store, stored: &StoreSchema) -> Result<Vec<Row>, Error> {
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
