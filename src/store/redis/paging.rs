//! Reads any amount of data from the Redis store, one page per script call.
//!
//! Redis serves no other client while a script runs, so no single call may read much. Other clients can
//! therefore change the data between two pages, and each read here has its own way to cope with that. The
//! header of each `scripts/read_*.lua` describes the arguments and the reply.
//!
//! - A *cell* is what one series holds in one window.
//! - A *record* is an event.
//! - A *level series* is the state that the store keeps for one series of a gauge, such as its latest value.
//! - A *claim*, which a `Ticket` identifies, moves windows or records to keys of its own while they are being
//!   shipped. The data is then deleted, or a *release* moves it back. The claim is *open*, and can be read,
//!   until either of those begins.

use std::ops::Range;

use redis::{FromRedisValue, ParsingError, Value};

use super::call::Call;
use super::codec::{clamp_time, decode_cell, decode_record, decode_series};
use super::errors::unexpected_data;
use super::script;
use super::session::Session;
use crate::error::store::{StoreError, Ticket};
use crate::store::data::{Levels, LevelsVersion, Record, Row};
use crate::store::result::Result;
use crate::store::shipping::Announcement;
use crate::util::millis::Millis;

/// The `HSCAN` cursor that starts a scan. Redis returns the same cursor when the scan is complete.
const START_CURSOR: &str = "0";
/// How many times the scan of one hash may start over before the read fails.
const MAX_RESTARTS: u32 = 8;
const ANNOUNCEMENTS_PER_PAGE: usize = 250;

/// Series keys, each with its encoded cell or series.
type HashEntries = Vec<(String, Vec<u8>)>;

/// Where to read windows or records from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// The unclaimed data of the metric with this name.
    Unclaimed(&'a str),
    /// The data that a claim has taken.
    Claimed(&'a Ticket),
}

impl Source<'_> {
    /// Starts a call of a read script, and adds its first argument: the claim's id, or an empty string.
    fn start_call(self, session: &Session, script: &'static script::Script) -> Call {
        match self {
            Source::Unclaimed(metric) => session.metric_call(script, metric).arg(""),
            Source::Claimed(ticket) => session.metric_call(script, &ticket.metric).arg(ticket.id.to_string()),
        }
    }

    /// Returns the error for a nil reply, by which a script says that the claim is no longer open.
    fn nil_reply_error(self) -> StoreError {
        match self {
            Source::Unclaimed(_) => unexpected_data(),
            Source::Claimed(ticket) => StoreError::Settled(ticket.clone()),
        }
    }
}

/// What to read of each window.
#[derive(Clone, Copy)]
pub(super) enum Selection<'a> {
    AllSeries,
    /// The cell of the series with this key.
    OneSeries(&'a str),
    /// Two sums that Redis computes for each page of a window, in place of the cells: the sum of the positive
    /// counter values, and the sum of the negative ones. They come as cells with an empty key. The signs are
    /// kept apart because a small overall sum can hide large values that an `f64` rounded while adding them.
    PartialSums,
}

/// Limits how often a scan starts over, so that a read which is disturbed again and again still ends.
#[derive(Default)]
struct RestartCounter(u32);

impl RestartCounter {
    /// Counts a restart, and fails if there have been too many.
    fn count_restart(&mut self) -> Result<()> {
        self.0 += 1;
        if self.0 > MAX_RESTARTS {
            return Err(StoreError::Unavailable(
                "a long read keeps being disturbed by claims or lost connections".into(),
            ));
        }
        Ok(())
    }
}

/// The result of a call that continues an `HSCAN`.
enum ScanReply<T> {
    Page(T),
    /// The call may have reached another server process than the one that issued the cursor. Each process
    /// orders a hash in its own way, so the scan has to start over.
    CursorInvalid,
}

/// Runs a call that continues a scan from `cursor`.
fn run_scan<T: FromRedisValue>(session: &mut Session, call: Call, cursor: &str) -> Result<ScanReply<T>> {
    let disruptions_before = session.disruptions();
    let page = session.run(call)?;
    if cursor != START_CURSOR && session.disruptions() != disruptions_before {
        return Ok(ScanReply::CursorInvalid);
    }
    Ok(ScanReply::Page(page))
}

/// The reply of `scripts/read_windows.lua`.
struct WindowPage {
    /// A counter that rises whenever a claim or a release moves any of the metric's windows. It is sent
    /// back with the next call, so that the script can tell whether any has moved between the two pages.
    moves: String,
    /// Whether the window that was being read may have been claimed since the previous page.
    must_restart_window: bool,
    /// The window in which the next page starts, or an empty string after the last page.
    next_window: String,
    /// The cursor within that window.
    next_cursor: String,
    /// The start of each window in this page, with its cells.
    windows: Vec<(i64, HashEntries)>,
}

impl FromRedisValue for WindowPage {
    fn from_redis_value(reply: Value) -> Result<WindowPage, ParsingError> {
        let (moves, must_restart_window, next_window, next_cursor, windows) =
            FromRedisValue::from_redis_value(reply)?;
        Ok(WindowPage { moves, must_restart_window, next_window, next_cursor, windows })
    }
}

/// Reads the cells of the windows that start in `range`, ordered by window and then by key.
///
/// If the scan of a window is disturbed, that window is read again from its beginning.
pub(super) fn read_windows(
    session: &mut Session,
    source: Source<'_>,
    range: Range<Millis>,
    selection: Selection<'_>,
) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    let mut from_window = clamp_time(range.start).to_string();
    let mut cursor = START_CURSOR.to_owned();
    let mut moves = String::new();
    let mut restarts = RestartCounter::default();

    while !from_window.is_empty() {
        let call = source.start_call(session, &script::READ_WINDOWS);
        let call = call.arg(&from_window).arg(clamp_time(range.end)).arg(&cursor).arg(&moves);
        let call = match selection {
            Selection::AllSeries => call.arg("all"),
            Selection::OneSeries(key) => call.arg("key").arg(key),
            Selection::PartialSums => call.arg("sum"),
        };

        let page = match run_scan::<Option<WindowPage>>(session, call, &cursor)? {
            ScanReply::Page(None) => return Err(source.nil_reply_error()),
            ScanReply::Page(Some(page)) if !page.must_restart_window => page,
            ScanReply::Page(Some(_)) | ScanReply::CursorInvalid => {
                let disturbed_window = Millis(from_window.parse().map_err(|_| unexpected_data())?);
                let rows_before_window = rows.partition_point(|row| row.window < disturbed_window);
                rows.truncate(rows_before_window);
                restarts.count_restart()?;
                cursor = START_CURSOR.to_owned();
                continue;
            }
        };

        if page.next_window != from_window {
            // The limit on restarts applies to each window by itself.
            restarts = RestartCounter::default();
        }
        moves = page.moves;
        from_window = page.next_window;
        cursor = page.next_cursor;
        for (window, entries) in page.windows {
            for (key, encoded_cell) in entries {
                let cell = decode_cell(&encoded_cell).ok_or_else(unexpected_data)?;
                rows.push(Row { window: Millis(window), key, cell });
            }
        }
    }

    // Partial sums all have the same key, so they must not be taken for duplicates.
    if !matches!(selection, Selection::PartialSums) {
        sort_and_deduplicate(&mut rows);
    }
    Ok(rows)
}

/// Sorts the rows of each window by key. Also removes duplicates, which `HSCAN` returns if the hash shrinks
/// during the scan.
fn sort_and_deduplicate(rows: &mut Vec<Row>) {
    for window_rows in rows.chunk_by_mut(|left, right| left.window == right.window) {
        window_rows.sort_unstable_by(|left, right| left.key.cmp(&right.key));
    }
    rows.dedup_by(|left, right| left.window == right.window && left.key == right.key);
}

/// Reads up to `limit` records whose times are in `times`, in queue order.
pub(super) fn read_records(
    session: &mut Session,
    source: Source<'_>,
    times: Range<Millis>,
    limit: Option<usize>,
) -> Result<Vec<Record>> {
    find_records(session, source, times, limit.unwrap_or(usize::MAX), None)
}

/// Like [`read_records`], but leaves out the records that do not pass `filter`.
///
/// Pages are delimited by the records' serial numbers, which stay valid whatever happens in between, so this
/// read never has to start over.
pub(super) fn find_records(
    session: &mut Session,
    source: Source<'_>,
    times: Range<Millis>,
    limit: usize,
    filter: Option<&dyn Fn(&Record) -> bool>,
) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let mut after_serial: u64 = 0;
    // The first page sets this to the newest serial number so far, so that later appends are left out.
    let mut last_serial: u64 = 0;
    loop {
        // The script cannot tell which records will pass a filter, so with one it must return whole pages.
        let page_limit = if filter.is_some() { usize::MAX } else { limit - records.len() };
        let call = source
            .start_call(session, &script::READ_RECORDS)
            .arg(after_serial)
            .arg(last_serial)
            .arg(clamp_time(times.start))
            .arg(clamp_time(times.end))
            .arg(page_limit);
        let reply: Option<(u64, u64, Vec<Vec<u8>>)> = session.run(call)?;
        let Some((next_after_serial, next_last_serial, encoded_records)) = reply else {
            return Err(source.nil_reply_error());
        };
        for encoded_record in encoded_records {
            let record = decode_record(&encoded_record).ok_or_else(unexpected_data)?;
            if filter.is_none_or(|filter| filter(&record)) {
                records.push(record);
            }
        }

        let is_last_page = next_after_serial == 0;
        if is_last_page || records.len() >= limit {
            records.truncate(limit);
            return Ok(records);
        }
        after_serial = next_after_serial;
        last_serial = next_last_serial;
    }
}

/// Reads all the level series of a metric, ordered by key.
pub(super) fn read_levels(session: &mut Session, metric: &str) -> Result<Levels> {
    let mut series = Vec::new();
    let mut cursor = START_CURSOR.to_owned();
    let mut first_page_version = None;
    let mut restarts = RestartCounter::default();
    loop {
        let call = session.metric_call(&script::READ_LEVELS, metric).arg(&cursor);
        let reply: ScanReply<(u64, String, HashEntries)> = run_scan(session, call, &cursor)?;
        let ScanReply::Page((page_version, next_cursor, entries)) = reply else {
            restarts.count_restart()?;
            series.clear();
            cursor = START_CURSOR.to_owned();
            continue;
        };
        // The scan may miss a series that starts while it runs. The version is a counter that rises whenever
        // a series starts, and a claim that relies on this read checks it. So the first page's version is the
        // one returned, which lets the claim detect a missed series.
        let version = *first_page_version.get_or_insert(LevelsVersion(page_version));
        for (key, encoded_series) in entries {
            series.push(decode_series(key, &encoded_series).ok_or_else(unexpected_data)?);
        }

        if next_cursor == START_CURSOR {
            series.sort_by(|left, right| left.key.cmp(&right.key));
            // `HSCAN` repeats entries if the hash shrinks during the scan.
            series.dedup_by(|left, right| left.key == right.key);
            return Ok(Levels { series, version });
        }
        cursor = next_cursor;
    }
}

/// Reads the store's whole list of metrics, ordered by name. A host *announces* a metric by adding it to that
/// list, so that any host can find and ship it.
pub(super) fn read_announcements(session: &mut Session) -> Result<Vec<Announcement>> {
    let mut announcements: Vec<Announcement> = Vec::new();
    loop {
        // To `ZRANGE BYLEX`, `-` is the very beginning, and `(NAME` is just after a name.
        let start = match announcements.last() {
            Some(last) => format!("({}", last.metric),
            None => "-".to_owned(),
        };
        let call =
            session.metric_list_call(&script::READ_ANNOUNCEMENTS).arg(start).arg(ANNOUNCEMENTS_PER_PAGE);
        let page: Vec<(String, String, i64)> = session.run(call)?;

        let is_last_page = page.len() < ANNOUNCEMENTS_PER_PAGE;
        for (metric, description, announced_at) in page {
            announcements.push(Announcement { metric, description, at: Millis(announced_at) });
        }
        if is_last_page {
            return Ok(announcements);
        }
    }
}
