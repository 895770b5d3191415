//! An HTTP response of the admin server, and the code that writes it to a Pingora session.
//!
//! Most replies have their whole body in memory, and are sent with a `Content-Length`. A large scrape is
//! streamed instead: sending starts with its first chunk, while another thread renders the rest.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, Method, StatusCode, Version};
use pingora::ErrorType;
use pingora::apps::ReusedHttpStream;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use serde::Serialize;

use super::body::{Backlog, BodyReceiver, Chunk};

/// How long a client may take to read a whole reply.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);

/// A response that is ready to be sent. Its status is 200 unless [`Reply::with_status`] changes it.
pub(super) struct Reply {
    status: StatusCode,
    headers: Vec<(HeaderName, String)>,
    /// The whole body, or the first chunk of a streamed body.
    body: Bytes,
    /// The source of the remaining chunks of a streamed body.
    remaining_chunks: Option<BodyReceiver>,
    /// For a scrape, the count of its bytes that are rendered but not yet sent. The backlog also carries a
    /// cancel signal, with which the rendering thread stops this reply if unsent scrapes take too much
    /// memory.
    backlog: Option<Arc<Backlog>>,
}

impl Reply {
    pub(super) fn new(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
        let headers = vec![
            (CONTENT_TYPE, content_type.to_owned()),
            (CACHE_CONTROL, "no-store".to_owned()),
            (X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        ];
        Reply { status: StatusCode::OK, headers, body: body.into(), remaining_chunks: None, backlog: None }
    }

    /// Creates a plain-text reply.
    pub(super) fn text(text: &'static str) -> Reply {
        Reply::new("text/plain; charset=utf-8", text)
    }

    /// Creates a reply whose body is `body` as one line of JSON.
    pub(super) fn json(body: &impl Serialize) -> Reply {
        // Serializing fails only for maps whose keys are not strings, which the API's types do not have.
        let mut json = serde_json::to_string(body).unwrap_or_default();
        json.push('\n');
        Reply::new("application/json", json)
    }

    /// Creates the reply to a scrape, given the chunk that was first taken from `receiver`.
    pub(super) fn scrape(content_type: &'static str, first_chunk: Chunk, receiver: BodyReceiver) -> Reply {
        let mut reply = Reply::new(content_type, first_chunk.data);
        reply.backlog = Some(receiver.backlog());
        if !first_chunk.is_last {
            reply.remaining_chunks = Some(receiver);
        }
        reply
    }

    pub(super) fn with_status(mut self, status: StatusCode) -> Reply {
        self.status = status;
        self
    }

    pub(super) fn with_header(mut self, name: HeaderName, value: impl ToString) -> Reply {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Sends the reply, and returns the connection if it can take another request.
    ///
    /// If sending fails, times out or is cancelled, the connection is closed. That is the only way to tell
    /// a client that a body is incomplete.
    pub(super) async fn send(mut self, session: ServerSession) -> Option<ReusedHttpStream> {
        let backlog = self.backlog.take();
        let cancelled = async {
            match backlog {
                Some(backlog) => backlog.cancelled().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            outcome = tokio::time::timeout(SEND_TIMEOUT, self.write(session)) => match outcome {
                Ok(Ok(connection)) => connection,
                Ok(Err(_)) | Err(_) => None,
            },
            () = cancelled => None,
        }
    }

    /// Writes the head and the body, and returns the connection if it is to be kept alive.
    async fn write(self, mut session: ServerSession) -> pingora::Result<Option<ReusedHttpStream>> {
        let version = session.req_header().version;
        // HTTP/1.0 has no chunked encoding, so closing the connection is what ends a streamed body.
        if self.is_streamed() && version == Version::HTTP_10 {
            session.set_keepalive(None);
        }
        session.write_response_header(self.head(version)?).await?;
        self.write_body(&mut session).await?;

        let Some(reusable) = session.finish().await? else {
            return Ok(None);
        };
        // Only the stream is reused. No pipelined bytes or session settings are carried to the next request.
        let (stream, _pipelined_bytes) = reusable.into_parts();
        let persistent_settings = None;
        Ok(Some(ReusedHttpStream::new(stream, persistent_settings)))
    }

    async fn write_body(self, session: &mut ServerSession) -> pingora::Result<()> {
        if session.req_header().method == Method::HEAD {
            return Ok(());
        }
        let is_whole_body = !self.is_streamed();
        session.write_response_body(self.body, is_whole_body).await?;

        let Some(mut receiver) = self.remaining_chunks else {
            return Ok(());
        };
        while let Some(chunk) = receiver.next_chunk().await {
            session.write_response_body(chunk.data, chunk.is_last).await?;
            if chunk.is_last {
                return Ok(());
            }
        }
        Err(pingora::Error::explain(ErrorType::InternalError, "the scrape failed before its last chunk"))
    }

    /// Builds the response head for a client that speaks HTTP `version`.
    fn head(&self, version: Version) -> pingora::Result<Box<ResponseHeader>> {
        let header_count_hint = None;
        let mut head = Box::new(ResponseHeader::build(self.status, header_count_hint)?);
        for (name, value) in &self.headers {
            head.insert_header(name, value)?;
        }
        if !self.is_streamed() {
            head.insert_header(CONTENT_LENGTH, self.body.len())?;
        } else if version == Version::HTTP_11 {
            head.insert_header(TRANSFER_ENCODING, "chunked")?;
        }
        Ok(head)
    }

    fn is_streamed(&self) -> bool {
        self.remaining_chunks.is_some()
    }
}
