//! The body of a response that comes from a file, read a chunk at a time as the client takes it.

use std::collections::VecDeque;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use pingora::Result;

use super::disk::{Disk, OpenFile};
use crate::http::{BodySource, Frame, Request, status_error};

/// The most that is read at once, and so roughly the memory that one download takes.
const CHUNK_SIZE: usize = 64 << 10;

/// A stretch of a response's body.
pub(super) enum Segment {
    /// These bytes of the file.
    File(Range<u64>),
    /// The boundary and the headers between the parts of a multipart response.
    Text(Vec<u8>),
}

impl Segment {
    fn len(&self) -> u64 {
        match self {
            Segment::File(range) => range.end - range.start,
            Segment::Text(text) => text.len() as u64,
        }
    }
}

/// What is left to send of a response.
pub(super) struct FileBody {
    disk: &'static Disk,
    file: OpenFile,
    segments: VecDeque<Segment>,
}

impl FileBody {
    pub(super) fn new(disk: &'static Disk, file: OpenFile, segments: Vec<Segment>) -> FileBody {
        FileBody { disk, file, segments: segments.into() }
    }

    /// Returns the number of bytes that are left.
    pub(super) fn len(&self) -> u64 {
        self.segments.iter().map(Segment::len).sum()
    }

    /// Reads the next chunk. A failure is logged, and ends the request.
    pub(super) async fn read_frame(&mut self, request: &mut Request) -> Result<Frame> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_SIZE
            && let Some(segment) = self.segments.pop_front()
        {
            let data = match segment {
                Segment::Text(text) => text,
                Segment::File(range) => self.read_start_of(range, CHUNK_SIZE - chunk.len(), request).await?,
            };
            if chunk.is_empty() {
                chunk = data;
            } else {
                chunk.extend_from_slice(&data);
            }
        }
        let chunk = Bytes::from(chunk);
        Ok(if self.segments.is_empty() { Frame::Last(chunk) } else { Frame::Data(chunk) })
    }

    /// Reads at most `limit` bytes of `range`, and puts the rest of the range back among the segments.
    async fn read_start_of(
        &mut self,
        range: Range<u64>,
        limit: usize,
        request: &mut Request,
    ) -> Result<Vec<u8>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let length = (range.end - range.start).min(limit as u64) as usize;
        let problem = match self.disk.read(&self.file, range.start, length).await {
            Ok(data) if data.is_empty() => "it has become shorter".to_owned(),
            Ok(data) => {
                let rest = range.start + data.len() as u64..range.end;
                if !rest.is_empty() {
                    self.segments.push_front(Segment::File(rest));
                }
                return Ok(data);
            }
            Err(error) => error.to_string(),
        };
        log::error!(
            "cannot read the file for \"{}\": {problem}",
            request.scope().target().path.escape_ascii()
        );
        Err(status_error(StatusCode::INTERNAL_SERVER_ERROR))
    }
}

#[async_trait]
impl BodySource for FileBody {
    async fn next_frame(&mut self, request: &mut Request) -> Result<Frame> {
        // A cached file and a fast client never make this task wait, so it gives other requests a turn.
        tokio::task::yield_now().await;
        self.read_frame(request).await
    }

    async fn finish(self: Box<Self>, _request: &mut Request) -> Result<()> {
        Ok(())
    }
}
