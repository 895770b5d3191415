//! Making sure that an HTTP/2 request which never reaches the app is still logged or counted.
//!
//! Two layers refuse requests before shmeter sees them:
//!
//! - Pingora refuses one whose host or length is in doubt. It reports only that it has done so, and
//!   [`rejected_request`] stands in for the request in the logs and the metrics.
//! - The `h2` crate resets the stream of one that breaks HTTP/2's rules, or ends the whole connection, and
//!   reports nothing. [`ErrorCounter`] finds those errors in the bytes that are sent to the client.

use std::fmt;
use std::io::{Cursor, IoSlice};
use std::sync::Arc;

use http::{StatusCode, Version};
use pingora::protocols::Digest;
use pingora::protocols::http::ServerSession;
use shmeter_pingora::plugin::Recorder;
use shmeter_pingora::request::prepared::{PreparedHead, Refusal};

use super::inspect;

/// The size of a head above which the `h2` crate refuses a request without reporting it. This is well above
/// shmeter's own limit, so that the heads in between are refused by shmeter, which logs them.
pub(super) const MAX_DECODED_HEAD_SIZE: u32 = 256 << 10;

/// A frame starts with three bytes of length, one of type, one of flags, and four of stream id.
const FRAME_HEADER_SIZE: usize = 9;
const RST_STREAM: u8 = 3;
const GOAWAY: u8 = 7;
/// In `RST_STREAM` the error code follows the header. In `GOAWAY` a stream id comes first.
const RST_STREAM_CODE_END: usize = FRAME_HEADER_SIZE + 4;
const GOAWAY_CODE_END: usize = FRAME_HEADER_SIZE + 8;

/// Creates a session that stands for a request which Pingora has refused on the connection that `digest`
/// describes. An app logs and counts the session's request as a 400, and sends nothing.
pub(super) fn rejected_request(digest: &Digest) -> Option<ServerSession> {
    let mut head = inspect::unknown_request().ok()?;
    head.set_version(Version::HTTP_2);
    head.extensions_mut().insert(Refusal {
        status: StatusCode::BAD_REQUEST,
        needs_response: false,
        unparsed_line: Some(Box::default()),
    });
    let mut session = ServerSession::new_http1(Box::new(Cursor::new(Vec::<u8>::new())));
    *session.digest_mut()? = digest.clone();
    PreparedHead(head).attach_to(&mut session);
    Some(session)
}

/// Counts the errors that are sent to the client of one connection.
pub(super) struct ErrorCounter {
    frames: ErrorFrames,
    recorder: Arc<Recorder>,
}

impl ErrorCounter {
    pub(super) fn new(recorder: Arc<Recorder>) -> ErrorCounter {
        ErrorCounter { frames: ErrorFrames::default(), recorder }
    }

    /// Counts the errors in the first `written` bytes of `slices`, which the socket has just taken.
    pub(super) fn count_in(&mut self, slices: &[IoSlice<'_>], mut written: usize) {
        for slice in slices {
            let length = slice.len().min(written);
            self.frames.scan(&slice[..length], |code| self.recorder.count_http2_error(code));
            written -= length;
        }
    }
}

impl fmt::Debug for ErrorCounter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ErrorCounter").finish_non_exhaustive()
    }
}

/// Finds the error codes of the `RST_STREAM` and `GOAWAY` frames in the bytes that a server sends.
#[derive(Default)]
struct ErrorFrames {
    /// The first bytes of the current frame, of which `collected` have been seen.
    start: [u8; GOAWAY_CODE_END],
    collected: usize,
    /// How many bytes of the previous frame are still to come.
    to_skip: usize,
}

impl ErrorFrames {
    /// Reads the next `bytes` of the connection, and calls `report` with each error code in them.
    fn scan(&mut self, mut bytes: &[u8], mut report: impl FnMut(u32)) {
        loop {
            let skipped = self.to_skip.min(bytes.len());
            self.to_skip -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return };
            bytes = rest;
            self.start[self.collected] = byte;
            self.collected += 1;
            if self.collected < FRAME_HEADER_SIZE {
                continue;
            }

            let start = &self.start;
            let wanted = match start[3] {
                RST_STREAM => RST_STREAM_CODE_END,
                GOAWAY => GOAWAY_CODE_END,
                _ => FRAME_HEADER_SIZE,
            };
            if self.collected < wanted {
                continue;
            }
            if let Some(code) = start[FRAME_HEADER_SIZE..wanted].last_chunk() {
                report(u32::from_be_bytes(*code));
            }
            let payload_length = u32::from_be_bytes([0, start[0], start[1], start[2]]) as usize;
            self.to_skip = (FRAME_HEADER_SIZE + payload_length).saturating_sub(wanted);
            self.collected = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: u8 = 0;

    fn frame(frame_type: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, frame_type, 0, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn error_codes_are_found_however_the_writes_split_the_frames() {
        let data_that_looks_like_a_reset = frame(DATA, &frame(RST_STREAM, &[0, 0, 0, 5]));
        let bytes = [
            frame(DATA, b""),
            data_that_looks_like_a_reset,
            frame(RST_STREAM, &[0, 0, 0, 1]),
            frame(GOAWAY, b"\0\0\0\x03\0\0\0\x0bdebug text"),
            frame(RST_STREAM, &[0, 0, 0, 7]),
        ]
        .concat();
        for write_size in 1..=bytes.len() {
            let mut frames = ErrorFrames::default();
            let mut codes = Vec::new();
            for write in bytes.chunks(write_size) {
                frames.scan(write, |code| codes.push(code));
            }
            assert_eq!(codes, [1, 11, 7], "in writes of {write_size} bytes");
        }
    }
}
