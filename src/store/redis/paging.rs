//! Reading any amount, a page at a time, so that no call holds Redis for long.

use std::ops::Range;

use super::codec::{self, bound, garbled};
use super::script;
use super::session::Session;
use crate::store::{Levels, LevelsVersion, Millis, Record, Result, Row, StoreError, Ticket};

/// Keys and their values.
type Fields = Vec<(String, Vec<u8>)>;
/// The answer of `read_windows.lua`.
type WindowPage = (String, bool, String, String, Vec<(i64, Fields)>);

/// What to read from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Live(&'a str),
    Claimed(&'a Ticket),
}

impl<'a> Source<'a> {
    /// The metric, and the claim's id or nothing.
    fn parts(self) -> (&'a str, String) {
        match self {
            Source::Live(metric) => (metric, String::new()),
            Source::Claimed(ticket) => (&ticket.metric, ticket.id.to_string()),
        }
    }

    fn gone(self) -> StoreError {
        match self {
            Source::Live(_) => garbled(),
            Source::Claimed(ticket) => StoreError::Settled(ticket.clone()),
        }
    }
}

/// Which cells of each window to read.
#[derive(Clone, Copy)]
pub(super) enum Pick<'a> {
    All,
    Key(&'a str),
    /// Partial sums, as totals with an empty key.
    Sums,
}

/// How often one scan has had to start over.
#[derive(Default)]
struct Restarts(u32);

impl Restarts {
    /// The cursor that starts a scan.
    fn start_over(&mut self) -> Result<String> {
        self.0 += 1;
        match self.0 {
            ..=8 => Ok("0".into()),
            _ => Err(StoreError::Unavailable(
                "a long read keeps being disturbed by claims or lost connections".into(),
            )),
        }
    }
}

impl Session {
    pub(super) fn windows(
        &mut self,
        source: Source<'_>,
        windows: Range<Millis>,
        pick: Pick<'_>,
    ) -> Result<Vec<Row>> {
        let (metric, claim) = source.parts();
        let (mut from, mut cursor, mut moves) =
            (bound(windows.start).to_string(), "0".to_owned(), String::new());
        let (mut rows, mut restarts): (Vec<Row>, Restarts) = Default::default();
        while !from.is_empty() {
            let call =
                self.reading(&script::READ_WINDOWS, metric).arg(&claim).arg(&from).arg(bound(windows.end));
            let call = match (call.arg(&cursor).arg(&moves), pick) {
                (call, Pick::All) => call.arg("all"),
                (call, Pick::Key(key)) => call.arg("key").arg(key),
                (call, Pick::Sums) => call.arg("sum"),
            };
            let page = self.run_scan::<Option<WindowPage>>(call, &cursor)?;
            let page = page.map(|page| page.ok_or_else(|| source.gone())).transpose()?;
            let Some((now, false, next, next_cursor, found)) = page else {
                let window = from.parse().map(Millis).map_err(|_| garbled())?;
                rows.truncate(rows.partition_point(|row| row.window < window));
                cursor = restarts.start_over()?;
                continue;
            };
            if next != from {
                restarts = Restarts::default();
            }
            (moves, from, cursor) = (now, next, next_cursor);
            for (window, cells) in found {
                for (key, cell) in cells {
                    rows.push(Row {
                        window: Millis(window),
                        key,
                        cell: codec::cell(&cell).ok_or_else(garbled)?,
                    });
                }
            }
        }
        if !matches!(pick, Pick::Sums) {
            rows.chunk_by_mut(|a, b| a.window == b.window)
                .for_each(|window| window.sort_unstable_by(|a, b| a.key.cmp(&b.key)));
            // A scan repeats fields if its hash shrinks meanwhile.
            rows.dedup_by(|a, b| a.window == b.window && a.key == b.key);
        }
        Ok(rows)
    }

    pub(super) fn records(
        &mut self,
        source: Source<'_>,
        times: Range<Millis>,
        limit: Option<usize>,
    ) -> Result<Vec<Record>> {
        let (metric, claim) = source.parts();
        let (mut after, mut last, mut records) = (0_u64, 0_u64, Vec::new());
        loop {
            let call = self.reading(&script::READ_RECORDS, metric).arg(&claim).arg(after).arg(last);
            let call = call
                .arg(bound(times.start))
                .arg(bound(times.end))
                .arg(limit.unwrap_or(usize::MAX) - records.len());
            let page: Vec<Vec<u8>>;
            (after, last, page) = self.run::<Option<_>>(call)?.ok_or_else(|| source.gone())?;
            for record in page {
                records.push(codec::record(&record).ok_or_else(garbled)?);
            }
            if after == 0 {
                return Ok(records);
            }
        }
    }

    pub(super) fn levels(&mut self, metric: &str) -> Result<Levels> {
        let (mut cursor, mut first_version, mut series) = ("0".to_owned(), None, Vec::new());
        let mut restarts = Restarts::default();
        let version = loop {
            let call = self.reading(&script::READ_LEVELS, metric).arg(&cursor);
            let Some((version, next, page)) = self.run_scan::<(u64, String, Fields)>(call, &cursor)? else {
                (cursor, series) = (restarts.start_over()?, Vec::new());
                continue;
            };
            cursor = next;
            // A series that starts during the scan may be missed, so the version is that of its start.
            let version = *first_version.get_or_insert(LevelsVersion(version));
            for (key, bytes) in page {
                series.push(codec::series(key, &bytes).ok_or_else(garbled)?);
            }
            if cursor == "0" {
                break version;
            }
        };
        series.sort_by(|a, b| a.key.cmp(&b.key));
        series.dedup_by(|a, b| a.key == b.key);
        Ok(Levels { series, version })
    }
}
