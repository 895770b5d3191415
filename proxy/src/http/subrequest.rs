//! Subrequests, with which a handler asks another location of its server for a response's head.
//!
//! A subrequest is a [`Request`] of its own, on a session that has no connection. So whatever its location
//! does, it can neither read the client's body nor write to the client. It is a `GET` with the client's
//! headers. Its response passes through no filter, and it is neither logged nor counted as a request.

use std::future::pending;
use std::io::Cursor;

use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING, UPGRADE};
use http::{Method, StatusCode};
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::subrequest::server::{HttpSession, SubrequestHandle};
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::vars::Scope;
use tokio::sync::OnceCell;

use super::failure::{log_if_unexpected, status_for_error};
use super::phases::Routing;
use super::redirect::Redirect;
use super::request::Request;
use super::server::VirtualServer;
use crate::logs;
use crate::net::ConnectionFacts;

/// A subrequest that has ended.
pub(crate) struct Subrequest {
    request: Request,
    response: Box<ResponseHeader>,
}

impl Subrequest {
    /// Runs a subrequest of `parent` for `target`, which is a decoded path and perhaps a query.
    ///
    /// A failure of the subrequest becomes its status, such as 502. An error means that the client has left,
    /// or that the subrequest could not be made.
    pub(crate) async fn run(parent: &mut Request, target: &[u8]) -> Result<Subrequest> {
        let server = parent.server.and_then(|server| server.downcast_ref::<VirtualServer>());
        let server = server.ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
        let (session, mut handle) = open_session(&parent.session).await?;
        let mut request = Request::new(session, &server.fallback.settings, parent.thread);
        request.info = parent.info.for_subrequest(parent.head());

        // The subrequest's location may have an `error_log` of its own.
        let parents_logs = logs::chosen_request_logs();
        let connection = ConnectionFacts::shared_by(&parent.session);
        let routing = Routing::run_subrequest(server, Redirect::parse(target), &mut request);
        let finished = tokio::select! {
            outcome = connection.lend_to(routing) => Ok(outcome),
            error = discard_interim_responses(&mut handle) => Err(error),
            error = stream_reset(&mut parent.session) => Err(error),
        };
        logs::choose_request_logs(parents_logs);
        let outcome = finished?;
        parent.thread.recorder.end_subrequest(&mut request.info, &mut parent.info);

        let response = match outcome {
            // The body is dropped. If it has not all arrived, that closes the connection to the upstream.
            Ok(response) => response.head,
            Err(error) => {
                log_if_unexpected(&error);
                // A `return 444` or a lost connection must not pass for a success.
                let status = status_for_error(&error).filter(|&status| status >= 400);
                let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR.as_u16());
                Box::new(ResponseHeader::build(status, None)?)
            }
        };
        Ok(Subrequest { request, response })
    }

    /// Returns the head of the subrequest's response.
    pub(crate) fn response(&self) -> &ResponseHeader {
        &self.response
    }

    /// Returns the view from which the subrequest's variables, such as `$upstream_status`, are read.
    pub(crate) fn scope(&self) -> Scope<'_> {
        self.request.scope().with_response(&self.response)
    }

    /// Sets a variable in that view.
    pub(crate) fn set_variable(&mut self, name: &str, value: &[u8]) {
        self.request.info.set_variable(name, value);
    }
}

/// Creates a session with the addresses and TLS details of the `client`'s, and with its head as a `GET` that
/// has no body. The handle is the other end of the session.
async fn open_session(client: &ServerSession) -> Result<(ServerSession, SubrequestHandle)> {
    // Pingora makes a subrequest by parsing another session's head again, and it cannot parse every head
    // that a client may send. So it is given a placeholder, whose head is then replaced.
    static PLACEHOLDER: OnceCell<ServerSession> = OnceCell::const_new();
    let placeholder = PLACEHOLDER.get_or_try_init(read_placeholder).await?;
    let (mut session, handle) = HttpSession::new_from_session(placeholder);
    session.read_request().await?;

    let head = session.req_header_mut();
    *head = client.req_header().clone();
    head.set_method(Method::GET);
    for name in [CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT, UPGRADE] {
        head.remove_header(&name);
    }
    if let (Some(own), Some(clients)) = (session.digest_mut(), client.digest()) {
        own.clone_from(clients);
    }
    Ok((ServerSession::new_subrequest(session), handle))
}

async fn read_placeholder() -> Result<ServerSession> {
    let head = b"GET / HTTP/1.1\r\nHost: placeholder\r\n\r\n".to_vec();
    let mut session = ServerSession::new_http1(Box::new(Cursor::new(head)));
    session.read_request().await?;
    Ok(session)
}

/// Drops the 1xx responses that an upstream sends to a subrequest. This ends only if the session is closed.
async fn discard_interim_responses(handle: &mut SubrequestHandle) -> Box<Error> {
    while handle.rx.recv().await.is_some() {}
    Error::new_in(ErrorType::InternalError)
}

/// Waits until an HTTP/2 client resets its stream. An HTTP/1 client cannot be watched without reading what
/// it sends.
async fn stream_reset(client: &mut ServerSession) -> Box<Error> {
    let Some(reset) = client.watch_h2_stream_close() else {
        return pending().await;
    };
    let _ = reset.await;
    Error::new_down(ErrorType::H2Error)
}
