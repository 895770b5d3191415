//! The life of one request: read its head, choose its server and location, run their handlers until one
//! responds, send the response, and then log and count the request.
//!
//! The network layer marks a request whose head is malformed, too large or too slow with a `Refusal`. Such a
//! request gets no further than its server, and is answered, logged and counted like any other failure.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use pingora::Error;
use pingora::apps::{HttpPersistentSettings, HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::server::ShutdownWatch;
use shmeter_pingora::request::head::read_head;

use super::failure::{log_if_unexpected, status_for_error, status_on_the_wire};
use super::phases::Routing;
use super::request::{Request, ThreadContext};
use super::server::PortTable;
use super::writer;
use crate::net::{Address, KeepAlive, put_back};

/// The reverse proxy of one thread. The network layer hands it each request.
pub(crate) struct Pipeline {
    ports: &'static PortTable,
    thread: &'static ThreadContext,
}

impl Pipeline {
    /// Creates the pipeline for one thread. `thread` is kept until the process exits.
    pub(crate) fn new(ports: &'static PortTable, thread: ThreadContext) -> Pipeline {
        Pipeline { ports, thread: Box::leak(Box::new(thread)) }
    }
}

#[async_trait]
impl HttpServerApp for Pipeline {
    /// Serves one request, and returns the connection if it can take another. `draining` becomes true when
    /// the worker has been told to exit, and each connection then closes after its response.
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        if !read_head(&mut session).await {
            return None;
        }
        // A session can read past the end of a body in chunks. This has it keep those bytes for `reuse`.
        session.set_pipelining_enabled(true);
        if *draining.borrow() {
            session.set_keepalive(None);
        }
        // If the connection's local address is unknown or has no server, the connection is closed.
        let local_address = Address::of_listener(session.server_addr()?)?;
        let port = self.ports.find(local_address)?;
        // Until a server and a location are chosen, the request has the settings of the `server` block that
        // is the port's default. `fallback` holds that block's own directives, outside any `location`.
        let mut request = Request::new(session, &port.default_server.fallback.settings, self.thread);

        let mut routing = Routing::choose_server(port, &mut request);
        let outcome = match routing.produce_response(&mut request).await {
            Ok(response) => writer::send_response(&mut request, response).await,
            Err(error) => Err(error),
        };
        if let Err(error) = &outcome {
            // The future of a rare case is boxed, so that its state does not enlarge every request's future.
            Box::pin(report_failure(&mut request, error)).await;
        }

        for logger in &routing.location.loggers {
            logger.log(&request.scope());
        }
        self.thread.recorder.end_request(&request.session, &mut request.info);

        if outcome.is_err() {
            return None;
        }
        let settings = connection_settings(&request);
        // An HTTP/2 request is only a stream, so it has no connection to return.
        let ServerSession::H1(session) = request.session else { return None };
        // Closing a connection ends it as well as a shutdown would. Only TLS has more to send first.
        if !session.will_keepalive() && session.digest().ssl_digest.is_none() {
            return None;
        }
        let Ok(Some(reusable)) = session.reuse().await else { return None };
        let (mut stream, next_request) = reusable.into_parts();
        if let Some(bytes) = next_request {
            stream = put_back(stream, bytes)?;
        }
        Some(ReusedHttpStream::new(stream, Some(settings)))
    }
}

/// Tells the client that its request has failed, if that is still possible, and records the failure.
async fn report_failure(request: &mut Request, error: &Error) {
    request.thread.recorder.record_interruption(&request.session, &mut request.info, error);
    log_if_unexpected(error);
    let status = status_for_error(error).and_then(|status| StatusCode::from_u16(status).ok());
    let status = status.map(|status| status_on_the_wire(status).as_u16());
    if let Some(status) = status {
        writer::send_error(request, status).await;
    }
    request.info.record_failure(error, status);
    // Sending a response settles the route, but a request that has failed may have been sent none.
    request.settle_route(None);
}

/// Returns what the network layer needs to know while it waits for the connection's next request.
fn connection_settings(request: &Request) -> HttpPersistentSettings {
    let mut settings = HttpPersistentSettings::for_session(&request.session);
    let keep_alive = KeepAlive(request.settings.keepalive_timeout);
    // The network layer assumes the default timeout if none is set, which saves most requests an allocation.
    if keep_alive != KeepAlive::DEFAULT {
        settings.set_user_context(Box::new(keep_alive));
    }
    settings
}
