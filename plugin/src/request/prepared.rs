//! Requests whose head Pingora cannot parse, or must not serve.
//!
//! Variables, logs and metrics all read a request through its Pingora session, and a session has a request
//! only once it has parsed a head. So for such a request, the network layer of `shmeter-proxy` builds the head
//! itself, and gives the session a placeholder to parse. Whatever reads the request then puts the prepared
//! head in the placeholder's place.

use std::any::Any;

use bytes::BytesMut;
use http::StatusCode;
use pingora::http::RequestHeader;
use pingora::protocols::http::ServerSession;

const PLACEHOLDER_HEAD: &str = "GET / HTTP/1.1\r\n\r\n";

/// A head that is to replace the placeholder that an HTTP/1 session has parsed.
pub struct PreparedHead(pub RequestHeader);

impl PreparedHead {
    /// Gives a new `session` the placeholder to parse, and stores this head as the session's user context.
    pub fn attach_to(self, session: &mut ServerSession) {
        session.set_pipelined_prefix(BytesMut::from(PLACEHOLDER_HEAD));
        session.set_connection_user_context(Some(Box::new(self)));
    }

    /// If the user context `context` is a prepared head, makes that the head of the request that `session`
    /// has just read. Any other context is handed back.
    pub fn install(
        context: Box<dyn Any + Send + Sync>,
        session: &mut ServerSession,
    ) -> Option<Box<dyn Any + Send + Sync>> {
        let prepared = match context.downcast::<PreparedHead>() {
            Ok(prepared) => prepared,
            Err(other) => return Some(other),
        };
        *session.req_header_mut() = prepared.0;
        // Pingora has chosen keep-alive by the placeholder, which allows it. The real head may not.
        if let ServerSession::H1(session) = session
            && session.will_keepalive()
        {
            session.respect_keepalive();
        }
        None
    }
}

/// The mark of a request that must not be served, which is kept in the extensions of its head. The head has
/// as much of the request as could be parsed.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The status to answer with, and to log.
    pub status: StatusCode,
    /// False if the client has left, or has had its answer already.
    pub needs_response: bool,
    /// The start of the request line, if that line could not be parsed.
    pub unparsed_line: Option<Box<[u8]>>,
}

impl Refusal {
    /// Creates the refusal of a request whose line is valid, and whose client is waiting for a response.
    pub fn new(status: StatusCode) -> Refusal {
        Refusal { status, needs_response: true, unparsed_line: None }
    }

    /// Returns the refusal that `request` is marked with, if any.
    #[inline]
    pub fn of(request: &RequestHeader) -> Option<&Refusal> {
        request.extensions.get()
    }

    /// Sends the refusal's status with no body, if the client needs a response.
    pub async fn send(&self, session: &mut ServerSession) {
        if self.needs_response {
            // If the write fails, the client has left, and there is nobody to tell.
            let _ = session.respond_error(self.status.as_u16()).await;
        }
    }
}
