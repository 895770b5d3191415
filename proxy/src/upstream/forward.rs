//! Forwarding a request to an upstream: making attempts at its peers until one responds.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::sync::Arc;

use http::{Method, StatusCode};
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::failure::Blame;

use super::attempt::Attempt;
use super::blame;
use super::client::UpstreamClient;
use super::connect::Protocol;
use super::options::{ForwardOptions, HeadEditor};
use super::request_shape::RequestShape;
use super::retry::{Progress, RetryState};
use crate::http::{Request, Response, status_error};

/// A body of up to this size is read into memory, and sent with its head. A socket accepts this much at once,
/// so the write cannot be held up by a peer that answers without reading.
const MAX_BUFFERED_BODY: u64 = 16 << 10;

/// Sends `request` to a peer of the upstream, and returns the peer's response as soon as its head has
/// arrived.
///
/// Interim (1xx) responses are sent on to the client meanwhile. Each attempt is recorded in the request's
/// info.
pub(crate) async fn forward(
    request: &mut Request,
    options: &'static ForwardOptions,
    editor: &impl HeadEditor,
) -> Result<Response> {
    // `UpstreamService::init_thread` has given each thread a client, which holds its upstream connections.
    let client = request.thread.state.get::<Arc<UpstreamClient>>();
    let client = client.ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
    // The shape is the facts about the request that every attempt needs, such as whether it has a body.
    let shape = RequestShape::of(request)?;

    let buffered_body = if can_be_buffered(request, &shape, options.connect.protocol) {
        let mut body = request.kept_body.take().unwrap_or_default();
        request.read_whole_body(|chunk| body.extend_from_slice(&chunk)).await?;
        // An error page may send the request to another upstream.
        if request.has_error_pages() && !body.is_empty() {
            request.kept_body = Some(body.clone());
        }
        check_nothing_is_lost(request, body.len())?;
        Some(body)
    } else {
        check_nothing_is_lost(request, 0)?;
        // The proxy answers `Expect` itself, because a peer might never do so.
        request.send_continue().await?;
        // With retry buffering, Pingora keeps the first 64 KiB of the body. That copy is of use only if the
        // request may be sent twice: if its method is idempotent, or if an HTTP/2 peer refuses it without
        // starting on it.
        if request.head().method.is_idempotent() || options.connect.protocol == Protocol::Http2 {
            request.session.enable_retry_buffering();
        }
        None
    };

    let peers = options.balancer.peers();
    let mut retries = RetryState::new(&options.balancer, &peers, options.max_tries);
    let mut peer = retries.first_peer(request).ok_or_else(|| status_error(StatusCode::BAD_GATEWAY))?;
    loop {
        let mut attempt = Attempt {
            options,
            editor,
            client,
            shape: &shape,
            buffered_body: buffered_body.as_deref(),
            peer,
            needs_new_connection: retries.needs_new_connection(),
            progress: Progress::NotConnected,
        };
        let mut error = match attempt.run(request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let progress = attempt.progress;
        let blame = blame::record_failure(request, peer, progress, &mut error);
        if blame == Blame::StaleConnection {
            // The pool hands out its newest connection first, so the others are probably stale as well. They
            // would fail the next requests, which might not be safe to send again.
            client.http1_pool.close_idle(peer.address);
            client.http2_pool.close_idle(peer.address);
        }
        match retries.next_peer(request, peer, progress, blame, &error) {
            Some(next) => peer = next,
            None => return Err(error),
        }
    }
}

/// Fails with 502 if more of the body has been read than the `bytes_at_hand`. That happens if the request has
/// been redirected internally after its body was streamed to another upstream.
fn check_nothing_is_lost(request: &Request, bytes_at_hand: usize) -> Result<()> {
    if request.session.body_bytes_read() <= bytes_at_hand {
        return Ok(());
    }
    log::error!("cannot proxy a request again, because its body has been streamed to another upstream");
    Err(status_error(StatusCode::BAD_GATEWAY))
}

/// Returns whether the request can be read whole, and then sent in one write.
///
/// Such a request is written straight to the socket, so Pingora's upstream session, which parses the
/// response, does not see it. The session must see `HEAD` and upgrades, because both change where the
/// response ends. A client that sent `Expect` may be holding its body back, so its request is streamed too.
fn can_be_buffered(request: &Request, shape: &RequestShape, protocol: Protocol) -> bool {
    let is_short =
        shape.is_empty || request.content_length().is_some_and(|length| length <= MAX_BUFFERED_BODY);
    let changes_response_framing = shape.asks_for_upgrade || request.head().method == Method::HEAD;
    is_short && protocol != Protocol::Http2 && !changes_response_framing && !shape.has_expectation
}
