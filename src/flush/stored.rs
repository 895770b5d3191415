//! A metric as the store knows it. Its name, description and keys are part of the store's format.
//!
//! A series' key is its label values as a JSON array, in the order of the labels' names. That of an
//! overflow series has `!` in front. A histogram's cells add `sum`, or the number of a bucket.

use std::collections::BTreeMap;

use shmeter_shm::{TableInfo, Zone};

use crate::Kind;
use crate::format::store_schema::StoreSchema;
use crate::format::table_kind::TableKind;
use crate::format::tracking::{FlushPhase, FlushTracking};
use crate::store::Announcement;

pub(crate) const SUM: &str = "sum";
const OVERFLOW: char = '!';

impl StoreSchema {
    /// The metrics that the zone's writers flush now.
    pub(crate) fn declared_in(zone: &Zone) -> Vec<StoreSchema> {
        let declared = |table: &TableInfo| {
            let tracking =
                FlushTracking::from_table(table).filter(|tracking| tracking.phase == FlushPhase::On)?;
            let TableKind::Series(shape) = TableKind::from_table(table)? else { return None };
            Some(StoreSchema::for_table(table, &shape, tracking))
        };
        zone.view()
            .tables()
            .unwrap_or_default()
            .iter()
            .filter(|table| !table.retired)
            .filter_map(declared)
            .collect()
    }

    /// `None` for one that some other program made.
    pub(crate) fn announced(announcement: &Announcement) -> Option<StoreSchema> {
        let stored: StoreSchema = serde_json::from_str(&announcement.description).ok()?;
        let has_windows = !stored.resolution().is_zero() || stored.shape.kind == Kind::Event;
        (has_windows && stored.store_name() == announcement.metric).then_some(stored)
    }

    /// The labels of the series with this key. An empty label is the same as none.
    pub(crate) fn labels(&self, key: &str) -> BTreeMap<String, String> {
        let mut labels: BTreeMap<String, String> =
            self.named(key).filter(|(_, value)| !value.is_empty()).collect();
        if key.starts_with(OVERFLOW) {
            labels.insert("overflow".into(), "true".into());
        }
        labels
    }

    /// Each value in `key`, with its name.
    pub(crate) fn named(&self, key: &str) -> impl Iterator<Item = (String, String)> {
        let values: Vec<String> = serde_json::from_str(key.trim_start_matches(OVERFLOW)).unwrap_or_default();
        self.shape.labels.iter().cloned().zip(values)
    }
}

pub(crate) fn series_key<'a>(values: impl Iterator<Item = &'a [u8]>, overflow: bool) -> String {
    let mut key = Vec::with_capacity(64);
    key.extend(overflow.then_some(OVERFLOW as u8));
    key.push(b'[');
    for (index, value) in values.enumerate() {
        key.extend((index > 0).then_some(b','));
        // Writing text to memory cannot fail.
        let _ = serde_json::to_writer(&mut key, &String::from_utf8_lossy(value));
    }
    key.push(b']');
    String::from_utf8(key).unwrap_or_default()
}

/// A cell's key as that of its series, and what a histogram adds to it.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_at(key.rfind(']').map_or(key.len(), |last| last + 1))
}
