//! Making the response for a file that has been opened: the whole file, some ranges of it, or only the news
//! that the client's copy is still good.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use bytes::Bytes;
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_TYPE, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pingora::Result;
use pingora::http::ResponseHeader;

use super::body::{FileBody, Segment};
use super::conditions::Validators;
use super::disk::OpenFile;
use super::ranges::{self, Selection};
use super::server::{FileOptions, FileServer};
use crate::http::{Frame, Request, Response};

/// How the bytes of a file are encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coding {
    Identity,
    Gzip,
}

/// Returns the response for the regular `file`, which the client knows as `path`.
pub(super) async fn respond_with_file(
    server: &'static FileServer,
    request: &mut Request,
    path: &[u8],
    file: OpenFile,
    coding: Coding,
) -> Result<Response> {
    let settings = &server.settings;
    let validators = Validators::new(file.modified, file.size, settings.has_etag);
    let mut head = Box::new(ResponseHeader::build(StatusCode::OK, None)?);
    head.insert_header("Last-Modified", validators.last_modified())?;
    if let Some(etag) = &validators.etag {
        head.insert_header("ETag", etag)?;
    }

    // The conditions and ranges of a request are about what it asked for, and not about its error page or
    // a subrequest.
    let is_error_page = request.error_page_status().is_some();
    let mut selection = Selection::Whole;
    if !is_error_page && !request.session.is_subrequest() {
        let headers = &request.head().headers;
        match validators.evaluate(headers, settings.if_modified_since) {
            Some(StatusCode::NOT_MODIFIED) => {
                head.set_status(StatusCode::NOT_MODIFIED)?;
                return Ok(Response::local(head, Frame::Last(Bytes::new()), None));
            }
            Some(status) => return Response::for_status(status),
            None => selection = select_ranges(headers, &validators, file.size, settings),
        }
    }

    let content_type = settings.types.for_path(path);
    // As in nginx, a response that is about to be compressed is sent whole.
    if coding == Coding::Identity && !matches!(selection, Selection::Whole) {
        head.insert_header(CONTENT_TYPE, content_type.clone())?;
        head.insert_header(CONTENT_LENGTH, file.size)?;
        if request.will_change_body_length(&head) {
            selection = Selection::Whole;
        }
    }
    let segments = match selection {
        Selection::Whole => {
            head.insert_header(CONTENT_TYPE, content_type)?;
            if settings.max_ranges != Some(0) && !is_error_page {
                head.insert_header(ACCEPT_RANGES, HeaderValue::from_static("bytes"))?;
            }
            vec![Segment::File(0..file.size)]
        }
        Selection::Parts(ranges) => describe_ranges(&mut head, ranges, content_type, file.size)?,
        Selection::Unsatisfiable => {
            let mut response = Response::for_status(StatusCode::RANGE_NOT_SATISFIABLE)?;
            response.head_mut().insert_header("Content-Range", format!("bytes */{}", file.size))?;
            return Ok(response);
        }
    };
    if coding == Coding::Gzip {
        head.insert_header("Content-Encoding", "gzip")?;
    }

    let mut body = FileBody::new(&server.root.disk, file, segments);
    head.insert_header(CONTENT_LENGTH, body.len())?;
    if request.head().method == Method::HEAD {
        return Ok(Response::local(head, Frame::Last(Bytes::new()), None));
    }
    let first_frame = body.read_frame(request).await?;
    if first_frame.is_end() {
        return Ok(Response::local(head, first_frame, None));
    }
    Ok(Response::local(head, first_frame, Some(Box::new(body))))
}

fn select_ranges(
    headers: &HeaderMap,
    validators: &Validators,
    size: u64,
    settings: &FileOptions,
) -> Selection {
    match headers.get(RANGE) {
        Some(range) if settings.max_ranges != Some(0) && validators.allows_range(headers) => {
            ranges::select(range.as_bytes(), size, settings.max_ranges)
        }
        _ => Selection::Whole,
    }
}

/// Makes `head` that of a 206 response with `ranges` of a file of `size` bytes, and returns the body's layout.
fn describe_ranges(
    head: &mut ResponseHeader,
    ranges: Vec<Range<u64>>,
    content_type: HeaderValue,
    size: u64,
) -> Result<Vec<Segment>> {
    head.set_status(StatusCode::PARTIAL_CONTENT)?;
    if let [range] = &ranges[..] {
        head.insert_header(CONTENT_TYPE, content_type)?;
        head.insert_header("Content-Range", content_range(range, size))?;
        return Ok(vec![Segment::File(range.clone())]);
    }

    // The boundary is random, so that whoever wrote the file cannot have put the boundary in it.
    let boundary = format!("{:020}", RandomState::new().hash_one(size));
    head.insert_header(CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"))?;
    let content_type = String::from_utf8_lossy(content_type.as_bytes());
    let mut segments = Vec::new();
    for range in ranges {
        let position = content_range(&range, size);
        let part_head =
            format!("\r\n--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {position}\r\n\r\n");
        segments.push(Segment::Text(part_head.into_bytes()));
        segments.push(Segment::File(range));
    }
    segments.push(Segment::Text(format!("\r\n--{boundary}--\r\n").into_bytes()));
    Ok(segments)
}

/// Returns the value of `Content-Range` for `range`, which is not empty.
fn content_range(range: &Range<u64>, size: u64) -> String {
    format!("bytes {}-{}/{size}", range.start, range.end - 1)
}
