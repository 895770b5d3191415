//! A reply, and sending it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, Method, StatusCode, Version};
use pingora::apps::ReusedHttpStream;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;

use super::outflow::{Backlog, Intake};

/// How long a client may take to read a whole reply.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Reply {
    status: StatusCode,
    headers: Vec<(HeaderName, String)>,
    body: Bytes,
    /// The rest of a long scrape.
    rest: Option<Box<Intake>>,
    /// That of a scrape, which the desk may call off.
    backlog: Option<Arc<Backlog>>,
}

impl Reply {
    pub(super) fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
        let headers =
            [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let headers = headers.map(|(name, value)| (name, value.into())).into();
        Reply { status, headers, body: body.into(), rest: None, backlog: None }
    }

    pub(super) fn text(status: StatusCode, text: &'static str) -> Reply {
        Reply::new(status, "text/plain; charset=utf-8", text)
    }

    pub(super) fn json(status: StatusCode, body: &impl serde::Serialize) -> Reply {
        Reply::new(status, "application/json", serde_json::to_string(body).unwrap_or_default() + "\n")
    }

    pub(super) fn error(status: StatusCode, cause: impl ToString) -> Reply {
        Reply::json(status, &serde_json::json!({ "error": cause.to_string() }))
    }

    pub(super) fn with(mut self, name: HeaderName, value: impl ToString) -> Reply {
        self.headers.push((name, value.to_string()));
        self
    }

    /// For a body that is the first piece from `intake`.
    pub(super) fn going_on(self, intake: Intake, is_whole: bool) -> Reply {
        Reply { backlog: Some(intake.backlog.clone()), rest: (!is_whole).then(|| intake.into()), ..self }
    }

    /// Gives the connection back, if it can take another request.
    pub(super) async fn send(mut self, session: ServerSession) -> Option<ReusedHttpStream> {
        let backlog = self.backlog.take();
        let called_off = async {
            match backlog {
                Some(backlog) => backlog.called_off().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            sent = tokio::time::timeout(SEND_TIMEOUT, self.write(session)) => sent.ok()?,
            () = called_off => None,
        }
    }

    async fn write(self, mut session: ServerSession) -> Option<ReusedHttpStream> {
        let version = session.req_header().version;
        if self.rest.is_some() && version == Version::HTTP_10 {
            session.set_keepalive(None);
        }
        session.write_response_header(self.head(version).ok()?).await.ok()?;
        let Reply { body, mut rest, .. } = self;
        if session.req_header().method != Method::HEAD {
            session.write_response_body(body, rest.is_none()).await.ok()?;
            while let Some(intake) = &mut rest {
                let piece = intake.next().await?;
                rest = rest.filter(|_| !piece.is_last);
                session.write_response_body(piece.text, piece.is_last).await.ok()?;
            }
        }
        drop(rest);
        Some(ReusedHttpStream::new(session.finish().await.ok()??.into_parts().0, None))
    }

    fn head(&self, version: Version) -> pingora::Result<Box<ResponseHeader>> {
        let mut head = Box::new(ResponseHeader::build(self.status, None)?);
        for (name, value) in &self.headers {
            head.insert_header(name, value)?;
        }
        if self.rest.is_none() {
            head.insert_header(CONTENT_LENGTH, self.body.len())?;
        } else if version == Version::HTTP_11 {
            head.insert_header(TRANSFER_ENCODING, "chunked")?;
        }
        Ok(head)
    }
}
