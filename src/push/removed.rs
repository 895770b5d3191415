//! Remembers the series that have left the zone, until their marks have been encoded.
//!
//! A *mark* tells a receiver that a series has ended. Keeping a list of all the series that have been pushed would
//! take as much memory as the zone. Instead, the reclaim thread reports each series as it frees the series.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use shmeter_shm::{Entry, TableId};

use crate::scrape::series::{RemovedSeriesBuilder, Series};

/// The most bytes of label values that one target remembers. Further series get no mark, so the receiver goes on
/// showing each of those until its own timeout.
const MAX_BYTES: usize = 4 << 20;
/// Once this many bytes are in use, the marks should not wait for the next push.
const URGENT_BYTES: usize = MAX_BYTES / 8;

// These bytes follow each label value and each series. Neither occurs in UTF-8.
const END_OF_VALUE: u8 = 0xff;
const END_OF_SERIES: u8 = 0xfe;

/// The series that have left one table of the zone.
struct RemovedFromTable {
    builder: Arc<RemovedSeriesBuilder>,
    label_values: Vec<u8>,
}

/// The series that one target has yet to get a mark for.
#[derive(Default)]
pub(super) struct RemovedSeries {
    by_table: FxHashMap<TableId, RemovedFromTable>,
    bytes: usize,
    /// How many series there was no room for.
    pub(super) forgotten_count: u64,
}

impl RemovedSeries {
    /// Remembers the series in `entry`. `builder` is that of the entry's table.
    pub(super) fn add(&mut self, entry: Entry<'_>, builder: &Arc<RemovedSeriesBuilder>) {
        if self.bytes >= MAX_BYTES {
            self.forgotten_count += 1;
            return;
        }
        let table = self
            .by_table
            .entry(entry.table())
            .or_insert_with(|| RemovedFromTable { builder: builder.clone(), label_values: Vec::new() });
        let length_before = table.label_values.len();
        for value in entry.key() {
            value.append_to(&mut table.label_values);
            table.label_values.push(END_OF_VALUE);
        }
        table.label_values.push(END_OF_SERIES);
        self.bytes += table.label_values.len() - length_before;
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.bytes >= URGENT_BYTES
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Series> {
        self.by_table.values().flat_map(|table| {
            split_terminated(&table.label_values, END_OF_SERIES).map(|values| {
                let values = split_terminated(values, END_OF_VALUE);
                table.builder.build(values.map(|value| String::from_utf8_lossy(value).into_owned()))
            })
        })
    }
}

/// Returns the parts of `bytes`, each of which is followed by `terminator`.
fn split_terminated(bytes: &[u8], terminator: u8) -> impl Iterator<Item = &[u8]> {
    let parts = bytes.split_inclusive(move |&byte| byte == terminator);
    parts.map(move |part| part.strip_suffix(&[terminator]).unwrap_or(part))
}
