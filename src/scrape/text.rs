//! The lines of samples, which Prometheus text and OpenMetrics share but for the latter's exemplars.

use std::sync::atomic::AtomicU64;

use shmeter_shm::{KeyPart, KeyParts};

use super::exemplars::OfSeries;
use super::model::{Exemplar, Label};
use crate::format::shape::Shape;
use crate::format::value::{Total, counts, first_float};
use crate::util::float::write_float;

/// The parts of a metric's lines that all its series share, rendered once.
pub(super) struct Lines {
    name: Vec<u8>,
    /// What goes before each label's value: `name{first="`, then `",second="`.
    leads: Vec<Piece>,
    labels: Vec<String>,
    /// What follows the labels in each bucket's line: `le="0.5"} `.
    bounds: Vec<Piece>,
}

/// Short text that is copied in blocks of a fixed size, which is quicker than a call of `memcpy`.
struct Piece {
    blocks: Vec<[u8; 32]>,
    len: usize,
}

impl Piece {
    fn new(text: &str) -> Piece {
        let mut blocks = vec![[0; 32]; text.len().div_ceil(32)];
        blocks.as_flattened_mut()[..text.len()].copy_from_slice(text.as_bytes());
        Piece { blocks, len: text.len() }
    }

    #[inline(always)]
    fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.len;
        self.blocks.iter().for_each(|block| out.extend_from_slice(block));
        out.truncate(end);
    }
}

impl Lines {
    pub(super) fn new(shape: &Shape) -> Lines {
        let lead = |(index, label): (usize, &String)| match index {
            0 => Piece::new(&format!("{}{{{label}=\"", shape.name)),
            _ => Piece::new(&format!("\",{label}=\"")),
        };
        let bounds = shape.bounds.iter().map(String::as_str).chain(["+Inf"]);
        Lines {
            name: shape.name.clone().into_bytes(),
            leads: shape.labels.iter().enumerate().map(lead).collect(),
            labels: shape.labels.clone(),
            bounds: bounds.map(|bound| Piece::new(&format!("le=\"{bound}\"}} "))).collect(),
        }
    }

    /// Writes a series' name and labels, and the space after them.
    #[inline]
    pub(super) fn series(&self, out: &mut Vec<u8>, key: KeyParts<'_>, overflow: bool) {
        if overflow {
            return self.overflow_series(out, key);
        }
        if self.leads.is_empty() {
            out.extend_from_slice(&self.name);
            return out.push(b' ');
        }
        for (lead, value) in self.leads.iter().zip(key) {
            lead.append_to(out);
            label_value(out, value);
        }
        out.extend_from_slice(b"\"} ");
    }

    #[cold]
    fn overflow_series(&self, out: &mut Vec<u8>, key: KeyParts<'_>) {
        out.extend_from_slice(&self.name);
        out.push(b'{');
        for (label, value) in self.labels.iter().zip(key).filter(|(_, value)| !value.is_empty()) {
            out.extend_from_slice(label.as_bytes());
            out.extend_from_slice(b"=\"");
            label_value(out, value);
            out.extend_from_slice(b"\",");
        }
        out.extend_from_slice(b"overflow=\"true\"} ");
    }

    /// Writes a histogram's lines. `series` is what [`Lines::series`] wrote for it.
    pub(super) fn histogram(
        &self,
        out: &mut Vec<u8>,
        series: &[u8],
        words: &[AtomicU64],
        exemplars: OfSeries<'_>,
    ) {
        let after_name = series.get(self.name.len()..).unwrap_or_default();
        let start = out.len();
        out.extend_from_slice(&self.name);
        out.extend_from_slice(b"_bucket");
        match after_name.strip_suffix(b"} ") {
            Some(labels) => {
                out.extend_from_slice(labels);
                out.push(b',');
            }
            None => out.push(b'{'),
        }
        let stem = start..out.len();
        let mut total: u64 = 0;
        for (index, (bound, count)) in self.bounds.iter().zip(counts(words)).enumerate() {
            if index > 0 {
                out.extend_from_within(stem.clone());
            }
            total = total.saturating_add(count);
            bound.append_to(out);
            whole_line(out, total);
            exemplars.get(index).into_iter().for_each(|found| exemplar(out, found));
        }
        self.sum_and_count(out, after_name, words, total);
    }

    /// Writes a summary's lines, likewise. It has no quantiles.
    pub(super) fn summary(&self, out: &mut Vec<u8>, series: &[u8], words: &[AtomicU64]) {
        let after_name = series.get(self.name.len()..).unwrap_or_default();
        self.sum_and_count(out, after_name, words, counts(words).next().unwrap_or(0));
    }

    fn sum_and_count(&self, out: &mut Vec<u8>, after_name: &[u8], words: &[AtomicU64], total: u64) {
        for part in [&self.name, &b"_sum"[..], after_name] {
            out.extend_from_slice(part);
        }
        float_line(out, first_float(words));
        for part in [&self.name, &b"_count"[..], after_name] {
            out.extend_from_slice(part);
        }
        whole_line(out, total);
    }
}

/// Adds an exemplar to the last line.
#[cold]
pub(super) fn exemplar(out: &mut Vec<u8>, Exemplar { label, value, time }: &Exemplar) {
    out.pop();
    out.extend_from_slice(b" # {");
    quoted(out, label);
    out.extend_from_slice(b"} ");
    write_float(out, *value);
    out.extend(format!(" {}.{:03}\n", time.seconds, time.nanos / 1_000_000).bytes());
}

pub(super) fn quoted(out: &mut Vec<u8>, Label { name, value }: &Label) {
    out.extend(name.bytes().chain(*b"=\""));
    let start = out.len();
    out.extend_from_slice(value.as_bytes());
    escape_from(out, start);
    out.push(b'"');
}

#[inline]
fn label_value(out: &mut Vec<u8>, value: KeyPart<'_>) {
    let start = out.len();
    value.append_to(out);
    if value.words().fold(0, |found, word| found | unusual(word)) != 0 {
        escape_from(out, start);
    }
}

/// Is 0 unless one of a word's bytes needs escaping, or a check that it is UTF-8.
#[inline(always)]
fn unusual(word: u64) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    // Among ASCII bytes, taking 1 from each sets a top bit only if one of them was 0.
    let equal = |byte: u8| (word ^ (EACH * u64::from(byte))).wrapping_sub(EACH);
    (word | equal(b'"') | equal(b'\\') | equal(b'\n')) & (EACH << 7)
}

#[cold]
fn escape_from(out: &mut Vec<u8>, start: usize) {
    let raw = out.split_off(start);
    // Writers store only UTF-8, but one stray byte in the zone must not fail the whole scrape.
    for byte in String::from_utf8_lossy(&raw).bytes() {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            _ => out.push(byte),
        }
    }
}

#[inline]
pub(super) fn total_line(out: &mut Vec<u8>, total: Total) {
    if total.rest == 0.0 { whole_line(out, total.whole) } else { float_line(out, total.to_f64()) }
}

#[inline]
pub(super) fn whole_line(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.push(b'\n');
}

#[inline]
pub(super) fn float_line(out: &mut Vec<u8>, number: f64) {
    write_float(out, number);
    out.push(b'\n');
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_unusual_byte_is_found_at_every_place_in_a_word() {
        for (byte, place, rest) in
            (0..=255).flat_map(|byte| (0..16).map(move |n| (byte, n % 8, [0, b'a'][n / 8])))
        {
            let mut bytes = [rest; 8];
            bytes[place] = byte;
            let is_unusual = matches!(byte, b'"' | b'\\' | b'\n' | 128..);
            assert_eq!(super::unusual(u64::from_le_bytes(bytes)) != 0, is_unusual, "{bytes:?}");
        }
    }
}
