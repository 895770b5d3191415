//! Renders a series in the zone as lines of text. Prometheus's text format and OpenMetrics have the same
//! lines, except that OpenMetrics may add an *exemplar* to a line: one observation, with a label such as its
//! trace id.
//!
//! A scrape spends most of its time here. So whatever all the series of a metric have in common is rendered
//! once, in a [`SeriesFormatter`], and a line is then put together by copying bytes.
//!
//! A series' *words* are the 64-bit atomics in which its record in the zone stores its value.

use std::sync::atomic::AtomicU64;

use shmeter_shm::KeyParts;

use super::escape::{write_label, write_label_value};
use super::exemplars::SeriesExemplars;
use super::model::{Exemplar, Label};
use crate::format::catalogue::SeriesKind;
use crate::format::shape::Shape;
use crate::format::value::{CounterValue, bucket_counts, first_float};
use crate::util::float::write_float;

/// The size of the blocks in which a [`Fragment`] is copied.
const BLOCK_BYTES: usize = 32;

/// A short piece of text that is appended very often.
///
/// It is padded to whole blocks. Copying a block of a fixed size takes a few instructions, which is quicker
/// than calling `memcpy` with the exact length.
struct Fragment {
    blocks: Vec<[u8; BLOCK_BYTES]>,
    /// The length of the text without its padding.
    len: usize,
}

impl Fragment {
    fn new(text: &str) -> Fragment {
        let mut blocks = vec![[0; BLOCK_BYTES]; text.len().div_ceil(BLOCK_BYTES)];
        blocks.as_flattened_mut()[..text.len()].copy_from_slice(text.as_bytes());
        Fragment { blocks, len: text.len() }
    }

    #[inline(always)]
    fn append_to(&self, out: &mut Vec<u8>) {
        let end_of_text = out.len() + self.len;
        for block in &self.blocks {
            out.extend_from_slice(block);
        }
        out.truncate(end_of_text);
    }
}

/// Writes the series of one metric.
pub(super) struct SeriesFormatter {
    metric_name: Vec<u8>,
    label_names: Vec<String>,
    /// What comes before each label's value: `name{first="` for the first, and `",second="` for the others.
    label_prefixes: Vec<Fragment>,
    /// What follows the other labels in the line of each of a histogram's buckets, such as `le="0.5"} `.
    bucket_suffixes: Vec<Fragment>,
}

impl SeriesFormatter {
    pub(super) fn new(shape: &Shape) -> SeriesFormatter {
        let mut label_prefixes = Vec::with_capacity(shape.labels.len());
        for (index, label) in shape.labels.iter().enumerate() {
            let prefix = match index {
                0 => format!("{}{{{label}=\"", shape.name),
                _ => format!("\",{label}=\""),
            };
            label_prefixes.push(Fragment::new(&prefix));
        }
        let bounds = shape.bounds.iter().map(String::as_str).chain(["+Inf"]);
        SeriesFormatter {
            metric_name: shape.name.clone().into_bytes(),
            label_names: shape.labels.clone(),
            label_prefixes,
            bucket_suffixes: bounds.map(|bound| Fragment::new(&format!("le=\"{bound}\"}} "))).collect(),
        }
    }

    /// Writes the start of a line for the series with `key`, up to and including the space before the value.
    /// That is `name{label="value"} `, or just `name ` if the metric has no labels.
    #[inline]
    pub(super) fn write_name_and_labels(
        &self,
        out: &mut Vec<u8>,
        key: KeyParts<'_>,
        series_kind: SeriesKind,
    ) {
        if series_kind == SeriesKind::Overflow {
            self.write_overflow_name_and_labels(out, key);
        } else if self.label_prefixes.is_empty() {
            out.extend_from_slice(&self.metric_name);
            out.push(b' ');
        } else {
            for (prefix, value) in self.label_prefixes.iter().zip(key) {
                prefix.append_to(out);
                write_label_value(out, value);
            }
            out.extend_from_slice(b"\"} ");
        }
    }

    /// Writes the start of a line for an overflow series, which takes the writes that get no series of their
    /// own. Such a series has values only for the labels that the metric marks `keep`. The line shows the
    /// labels that have a value, and then `overflow="true"`.
    #[cold]
    fn write_overflow_name_and_labels(&self, out: &mut Vec<u8>, key: KeyParts<'_>) {
        out.extend_from_slice(&self.metric_name);
        out.push(b'{');
        for (name, value) in self.label_names.iter().zip(key) {
            if value.is_empty() {
                continue;
            }
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(b"=\"");
            write_label_value(out, value);
            out.extend_from_slice(b"\",");
        }
        out.extend_from_slice(b"overflow=\"true\"} ");
    }

    /// Writes all the lines of a histogram's series, whose value is `words`. `name_and_labels` is what
    /// [`SeriesFormatter::write_name_and_labels`] wrote for the series.
    pub(super) fn write_histogram(
        &self,
        out: &mut Vec<u8>,
        name_and_labels: &[u8],
        words: &[AtomicU64],
        exemplars: SeriesExemplars<'_>,
    ) {
        let labels = self.without_name(name_and_labels);

        // Every bucket's line starts with `name_bucket{label="value",`, so the later lines copy the first's.
        let line_start = out.len();
        out.extend_from_slice(&self.metric_name);
        out.extend_from_slice(b"_bucket");
        match labels.strip_suffix(b"} ") {
            Some(unclosed_labels) => {
                out.extend_from_slice(unclosed_labels);
                out.push(b',');
            }
            None => out.push(b'{'),
        }
        let common_start = line_start..out.len();

        // `_count` is the sum of the very counts that are written here, so it always agrees with them.
        let mut cumulative_count: u64 = 0;
        for (index, (suffix, count)) in self.bucket_suffixes.iter().zip(bucket_counts(words)).enumerate() {
            if index > 0 {
                out.extend_from_within(common_start.clone());
            }
            cumulative_count = cumulative_count.saturating_add(count);
            suffix.append_to(out);
            end_line_with_integer(out, cumulative_count);
            if let Some(exemplar) = exemplars.of_bucket(index) {
                append_exemplar(out, exemplar);
            }
        }
        self.write_sum(out, labels, first_float(words));
        self.write_count(out, labels, cumulative_count);
    }

    /// Writes the lines of a summary's series, which has no quantiles. With no `sum`, that line is left out.
    /// `name_and_labels` is as for [`SeriesFormatter::write_histogram`].
    pub(super) fn write_summary(
        &self,
        out: &mut Vec<u8>,
        name_and_labels: &[u8],
        sum: Option<f64>,
        count: u64,
    ) {
        let labels = self.without_name(name_and_labels);
        if let Some(sum) = sum {
            self.write_sum(out, labels, sum);
        }
        self.write_count(out, labels, count);
    }

    /// Returns what follows the metric's name in `name_and_labels`: any labels in braces, and then a space.
    #[inline]
    fn without_name<'a>(&self, name_and_labels: &'a [u8]) -> &'a [u8] {
        name_and_labels.get(self.metric_name.len()..).unwrap_or_default()
    }

    #[inline]
    fn write_sum(&self, out: &mut Vec<u8>, labels: &[u8], sum: f64) {
        out.extend_from_slice(&self.metric_name);
        out.extend_from_slice(b"_sum");
        out.extend_from_slice(labels);
        end_line_with_float(out, sum);
    }

    #[inline]
    fn write_count(&self, out: &mut Vec<u8>, labels: &[u8], count: u64) {
        out.extend_from_slice(&self.metric_name);
        out.extend_from_slice(b"_count");
        out.extend_from_slice(labels);
        end_line_with_integer(out, count);
    }
}

/// Adds an exemplar, such as ` # {trace_id="abc"} 0.25 1700000000.123`, to the line that `out` ends with.
#[cold]
pub(super) fn append_exemplar(out: &mut Vec<u8>, exemplar: &Exemplar) {
    // The exemplar goes before the newline that ends the line.
    out.pop();
    out.extend_from_slice(b" # {");
    // The text may be a client's, and OpenMetrics has no escape for these two characters. In an exemplar, a NUL
    // makes Prometheus refuse the whole scrape, and a closing brace does the same to older versions of the
    // parser in Prometheus's Python client.
    let text = exemplar.label.value.replace(['\0', '}'], "\u{fffd}");
    write_label(out, &Label::new(&exemplar.label.name, text));
    out.extend_from_slice(b"} ");
    write_float(out, exemplar.value);

    let milliseconds = exemplar.time.nanos / 1_000_000;
    let timestamp = format!(" {}.{milliseconds:03}\n", exemplar.time.seconds);
    out.extend_from_slice(timestamp.as_bytes());
}

/// Writes a counter's total and a newline. A counter adds up the amounts that are whole numbers of up to 32
/// bits in `whole`, and all other amounts in `remainder`. A total with no remainder is written as an integer,
/// which is quicker than writing a float, and exact however large it is.
#[inline]
pub(super) fn end_line_with_counter(out: &mut Vec<u8>, total: CounterValue) {
    if total.remainder == 0.0 {
        end_line_with_integer(out, total.whole);
    } else {
        end_line_with_float(out, total.to_f64());
    }
}

#[inline]
pub(super) fn end_line_with_integer(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.push(b'\n');
}

#[inline]
pub(super) fn end_line_with_float(out: &mut Vec<u8>, number: f64) {
    write_float(out, number);
    out.push(b'\n');
}
