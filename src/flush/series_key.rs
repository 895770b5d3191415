//! The keys under which the store knows a metric's series. They are part of the store's format.
//!
//! ```text
//! ["acme","200"]       a series: its label values as a JSON array, sorted by the labels' names
//! !["","200"]          an overflow series, which takes the writes whose own series could not be created
//! ["acme","200"]sum    the cell that holds the sum of a histogram's series
//! ["acme","200"]3      the cell that holds the count of its bucket number 3
//! ```
//!
//! A cell is what the store holds under one key in one window. Only a histogram has several for a series.

use std::collections::BTreeMap;

use crate::format::store_schema::StoreSchema;

/// What follows a series' key in the key of a histogram's sum.
pub(crate) const SUM_SUFFIX: &str = "sum";
const OVERFLOW_PREFIX: char = '!';

/// Whether a series has its own labels, or gathers a metric's overflow.
#[derive(Clone, Copy)]
pub(super) enum SeriesKind {
    Regular,
    Overflow,
}

/// The key of a cell, split into its two parts.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CellKey<'a> {
    pub(crate) series: &'a str,
    /// [`SUM_SUFFIX`] or a bucket's number for a histogram, and otherwise empty.
    pub(crate) suffix: &'a str,
}

impl CellKey<'_> {
    pub(crate) fn parse(key: &str) -> CellKey<'_> {
        // A label's value may contain `]`, but a suffix cannot.
        let series_length = key.rfind(']').map_or(key.len(), |bracket| bracket + 1);
        let (series, suffix) = key.split_at(series_length);
        CellKey { series, suffix }
    }
}

/// Builds a series' key from its label values, which must be sorted by the labels' names.
pub(super) fn encode<'a>(values: impl Iterator<Item = &'a [u8]>, kind: SeriesKind) -> String {
    let mut key = Vec::with_capacity(64);
    if let SeriesKind::Overflow = kind {
        key.push(OVERFLOW_PREFIX as u8);
    }
    key.push(b'[');
    for (index, value) in values.enumerate() {
        if index > 0 {
            key.push(b',');
        }
        // Writing a string to memory cannot fail.
        let _ = serde_json::to_writer(&mut key, &String::from_utf8_lossy(value));
    }
    key.push(b']');
    // JSON is always UTF-8.
    String::from_utf8(key).unwrap_or_default()
}

/// Returns the name and value of each label in `key`, in the schema's order. A malformed key has none.
pub(super) fn decode(schema: &StoreSchema, key: &str) -> impl Iterator<Item = (String, String)> {
    let json = key.trim_start_matches(OVERFLOW_PREFIX);
    let values: Vec<String> = serde_json::from_str(json).unwrap_or_default();
    schema.shape.labels.iter().cloned().zip(values)
}

/// Returns a series' labels as they appear in shipped rows and in the answers to queries. As in Prometheus,
/// an empty label is the same as none.
pub(crate) fn row_labels(schema: &StoreSchema, key: &str) -> BTreeMap<String, String> {
    let mut labels: BTreeMap<String, String> =
        decode(schema, key).filter(|(_, value)| !value.is_empty()).collect();
    if key.starts_with(OVERFLOW_PREFIX) {
        labels.insert("overflow".into(), "true".into());
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::flush::testing::schema;

    #[test]
    fn a_bracket_in_a_label_is_not_taken_for_the_end_of_the_key() {
        let key = encode(["]sum".as_bytes()].into_iter(), SeriesKind::Regular);
        assert_eq!(CellKey::parse(&key), CellKey { series: r#"["]sum"]"#, suffix: "" });
        assert_eq!(CellKey::parse(&format!("{key}3")), CellKey { series: &key, suffix: "3" });
    }

    #[test]
    fn an_overflow_series_shows_an_overflow_label_and_no_empty_ones() {
        let key = encode(["200".as_bytes(), b""].into_iter(), SeriesKind::Overflow);
        assert_eq!(key, r#"!["200",""]"#);
        let labels = row_labels(&schema(Kind::Counter, &["status", "tenant"]), &key);
        assert_eq!(serde_json::to_string(&labels).unwrap(), r#"{"overflow":"true","status":"200"}"#);
    }
}
