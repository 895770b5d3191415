//! Writes a metric that is too large to hold in memory as one protobuf message.
//!
//! A message starts with its length. So one walk over the zone measures the metric's series, and a second walk
//! writes them. Writers may add series between the two walks, so the length that is announced has some room to
//! spare. Whatever room is left at the end is filled with a field that no version of the format uses, and that
//! parsers therefore skip.
//!
//! If the metric outgrows even the spare room, its remaining series go in further messages with the same name.
//! The format does not provide for that, but Prometheus accepts it, and no series is lost.

use std::io::{self, Write};

use prost::encoding::{WireType, encode_key, encode_varint};

use super::family::write_family;
use super::format::Format;
use super::model::Family;
use super::typing::Typing;

/// The spare room is this fraction of the measured size.
const SPARE_ROOM_DIVISOR: usize = 32;
const PADDING_TAG: u32 = 2047;
/// A padding field starts with two bytes for its tag, and one for its length.
const MIN_PADDING_BYTES: usize = 3;
/// This is the size of the longest padding field whose length fits in one byte.
const MAX_PADDING_BYTES: usize = MIN_PADDING_BYTES + 127;

/// How far the writing of one metric has come.
pub(super) enum ProtobufStream {
    /// Nothing has been written. Prometheus refuses a metric that has no series, so the message begins only with
    /// its first series.
    NotBegun { measured_bytes: usize },
    /// The message has begun, and has room for this many more bytes of series.
    Open { room: usize },
    /// The message has ended.
    Closed,
}

impl ProtobufStream {
    /// Writes some encoded `series` of the metric that `header` describes.
    pub(super) fn write(&mut self, header: &Family, series: &[u8], out: &mut dyn Write) -> io::Result<()> {
        if series.is_empty() {
            return Ok(());
        }
        if let ProtobufStream::NotBegun { measured_bytes } = *self {
            let room = measured_bytes + measured_bytes / SPARE_ROOM_DIVISOR;
            begin_message(header, room + MIN_PADDING_BYTES, out)?;
            *self = ProtobufStream::Open { room };
        }
        match self {
            ProtobufStream::Open { room } if series.len() <= *room => *room -= series.len(),
            _ => {
                self.close(out)?;
                begin_message(header, series.len(), out)?;
            }
        }
        out.write_all(series)
    }

    /// Ends the message, if it has begun.
    pub(super) fn close(&mut self, out: &mut dyn Write) -> io::Result<()> {
        match std::mem::replace(self, ProtobufStream::Closed) {
            ProtobufStream::Open { room } => out.write_all(&padding(room + MIN_PADDING_BYTES)),
            ProtobufStream::NotBegun { .. } | ProtobufStream::Closed => Ok(()),
        }
    }
}

/// Writes the start of a message, of which `following_bytes` are still to come.
fn begin_message(header: &Family, following_bytes: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut start = Vec::new();
    write_family(&mut start, header, following_bytes, Format::Protobuf, Typing::Own);
    out.write_all(&start)
}

/// Returns padding fields of exactly `size` bytes in all. `size` must be at least [`MIN_PADDING_BYTES`].
fn padding(size: usize) -> Vec<u8> {
    let mut fields = Vec::with_capacity(size);
    while fields.len() < size {
        let missing = size - fields.len();
        let field_size = match missing {
            ..=MAX_PADDING_BYTES => missing,
            // Enough must be left for one more field.
            _ => MAX_PADDING_BYTES.min(missing - MIN_PADDING_BYTES),
        };
        let zero_count = field_size - MIN_PADDING_BYTES;
        encode_key(PADDING_TAG, WireType::LengthDelimited, &mut fields);
        encode_varint(zero_count as u64, &mut fields);
        fields.resize(fields.len() + zero_count, 0);
    }
    fields
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::scrape::model::{FAMILY_METRICS_TAG, Metric, MetricType, Scalar};

    /// Streams `written` series of a metric that had `measured`, and returns how many each message has.
    fn series_by_message(measured: usize, written: usize) -> Vec<usize> {
        let header = Family::new("g", "A gauge.", MetricType::Gauge, Vec::new());
        let mut series = Vec::new();
        let metric = Metric { gauge: Some(Scalar::new(1.0)), ..Metric::default() };
        prost::encoding::message::encode(FAMILY_METRICS_TAG, &metric, &mut series);

        let mut output = Vec::new();
        let mut stream = ProtobufStream::NotBegun { measured_bytes: measured * series.len() };
        stream.write(&header, &[], &mut output).unwrap();
        for _ in 0..written {
            stream.write(&header, &series, &mut output).unwrap();
        }
        stream.close(&mut output).unwrap();

        let mut unread = output.as_slice();
        let mut counts = Vec::new();
        while !unread.is_empty() {
            let family = Family::decode_length_delimited(&mut unread).unwrap();
            assert_eq!(family.name, "g");
            counts.push(family.metrics.len());
        }
        counts
    }

    #[test]
    fn a_metric_that_shrinks_or_grows_a_little_is_one_message() {
        for written in 1..=165 {
            assert_eq!(series_by_message(160, written), [written]);
        }
    }

    #[test]
    fn a_metric_that_outgrows_its_message_loses_no_series() {
        assert_eq!(series_by_message(160, 167), [165, 1, 1]);
    }

    #[test]
    fn a_metric_that_has_lost_all_its_series_is_left_out() {
        assert!(series_by_message(160, 0).is_empty());
    }
}
