//! Compressing the body of one response, and `$gzip_ratio`.

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress, Status};
use pingora::{ErrorType, OrErr, Result};
use shmeter_pingora::RequestInfo;
use shmeter_pingora::vars::{Scope, Text};

use crate::http::BodyFilter;

/// The name under which a request keeps `$gzip_ratio`. No variable of a conf's own can have this name.
const RATIO: &str = "gzip ratio";
/// The base-2 logarithm of the window's size, which is the largest that gzip has.
const WINDOW_BITS: u8 = 15;
/// The bytes that gzip puts around the compressed data, which `$gzip_ratio` leaves out as it does in nginx.
const FRAMING_BYTES: u64 = 18;
/// The least free room with which the compressor is called.
const MIN_OUTPUT_ROOM: usize = 1024;

/// The body filter that compresses.
pub(super) struct Encoder {
    level: u32,
    /// The compressor takes some 300 KiB, so it is made only once there is a body. `HEAD` never needs it.
    compressor: Option<Compress>,
    /// Whether the compressor has had input since it was last flushed.
    is_holding_input: bool,
}

impl Encoder {
    /// Creates an encoder for a `gzip_comp_level`.
    pub(super) fn new(level: u32) -> Encoder {
        // The level 1 of zlib-ng uses fixed codes, and compresses much less than the level 1 of zlib, for which
        // confs are written. Its level 2 is the one that matches.
        Encoder { level: level.max(2), compressor: None, is_holding_input: false }
    }

    /// Gives all of `input` to the compressor, and returns the output that is ready.
    fn compress(&mut self, mut input: &[u8], flush: FlushCompress) -> Result<Bytes> {
        let level = Compression::new(self.level);
        let compressor = self.compressor.get_or_insert_with(|| Compress::new_gzip(level, WINDOW_BITS));
        let mut output = Vec::new();
        loop {
            output.reserve(MIN_OUTPUT_ROOM + input.len() / 4);
            let read_before = compressor.total_in();
            let status = compressor
                .compress_vec(input, &mut output, flush)
                .or_err(ErrorType::InternalError, "compressing a response")?;
            input = &input[(compressor.total_in() - read_before) as usize..];

            let is_done = match flush {
                FlushCompress::Finish => status == Status::StreamEnd,
                // A compressor that has filled the buffer may have more to write.
                _ => input.is_empty() && output.len() < output.capacity(),
            };
            if is_done {
                return Ok(output.into());
            }
        }
    }

    fn record_ratio(&self, info: &mut RequestInfo) {
        if let Some(compressor) = &self.compressor {
            let compressed = compressor.total_out().saturating_sub(FRAMING_BYTES).max(1);
            let ratio = compressor.total_in() as f64 / compressed as f64;
            info.set_variable(RATIO, format!("{ratio:.2}"));
        }
    }
}

impl BodyFilter for Encoder {
    fn filter_chunk(&mut self, info: &mut RequestInfo, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        if is_last {
            let output = self.compress(&chunk, FlushCompress::Finish)?;
            self.record_ratio(info);
            return Ok(output);
        }
        if chunk.is_empty() {
            return Ok(chunk);
        }
        self.is_holding_input = true;
        self.compress(&chunk, FlushCompress::None)
    }

    fn needs_flush(&self) -> bool {
        self.is_holding_input
    }

    fn flush(&mut self) -> Result<Bytes> {
        if !self.is_holding_input {
            return Ok(Bytes::new());
        }
        self.is_holding_input = false;
        self.compress(&[], FlushCompress::Sync)
    }
}

/// Appends `$gzip_ratio`, which is empty unless a body has been compressed to its end.
pub(super) fn append_ratio(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.variable(RATIO).unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzDecoder;

    use super::*;

    #[test]
    fn after_each_flush_the_output_so_far_decodes_to_all_the_input_so_far() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut info = RequestInfo::default();
        for alphabet_end in [1, 16, 255] {
            let mut encoder = Encoder::new(random.u32(1..=9));
            let mut decoder = GzDecoder::new(Vec::new());
            let mut input = Vec::new();
            for _ in 0..40 {
                let length = random.usize(..1 << 15) >> random.usize(..15);
                let chunk: Bytes = (0..length).map(|_| random.u8(..=alphabet_end)).collect();
                input.extend_from_slice(&chunk);
                decoder.write_all(&encoder.filter_chunk(&mut info, chunk, false).unwrap()).unwrap();
                if random.bool() {
                    decoder.write_all(&encoder.flush().unwrap()).unwrap();
                    decoder.flush().unwrap();
                    assert!(*decoder.get_ref() == input);
                }
            }
            decoder.write_all(&encoder.filter_chunk(&mut info, Bytes::new(), true).unwrap()).unwrap();
            assert!(decoder.finish().unwrap() == input);
        }
    }
}
