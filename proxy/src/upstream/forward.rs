//! Forwarding a request to an upstream: making attempts at its peers until one responds.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::sync::Arc;

use http::StatusCode;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::failure::Blame;

use super::attempt::Attempt;
use super::blame;
use super::client::UpstreamClient;
use super::options::{ForwardOptions, HeadEditor, Route};
use super::request_body::RequestBody;
use super::request_editor::{SharedRequestEditor, prepare_edited};
use super::request_shape::RequestShape;
use super::retry::{Progress, RetryState};
use crate::http::{Request, Response, status_error};

/// Sends `request` to a peer of the upstream, and returns the peer's response as soon as its head has
/// arrived.
///
/// Interim (1xx) responses are sent on to the client meanwhile. Each attempt is recorded in the request's
/// info.
pub(crate) async fn forward(
    request: &mut Request,
    route: Route<'_>,
    options: &'static ForwardOptions,
    editor: &impl HeadEditor,
) -> Result<Response> {
    // `UpstreamService::init_thread` has given each thread a client, which holds its upstream connections.
    let client = request.thread.state.get::<Arc<UpstreamClient>>();
    let client = client.ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
    // The shape is the facts about the request that every attempt needs, such as whether it has a body.
    let mut shape = RequestShape::of(request, &options.request)?;
    let body = match request.info.location_setting::<SharedRequestEditor>() {
        None => RequestBody::prepare(request, options, &mut shape, route.connect.protocol).await?,
        // This future is boxed, so that its state does not enlarge every request's future.
        Some(request_editor) => {
            Box::pin(prepare_edited(request, &options.request, &mut shape, editor, &**request_editor)).await?
        }
    };

    let peers = route.balancer.peers();
    let mut retries = RetryState::new(route.balancer, &peers, &options.retry);
    let mut peer = retries.first_peer(request).ok_or_else(|| status_error(StatusCode::BAD_GATEWAY))?;
    loop {
        let mut attempt = Attempt {
            route,
            options,
            editor,
            client,
            shape: &shape,
            body: &body,
            peer,
            needs_new_connection: retries.needs_new_connection(),
            progress: Progress::NotConnected,
        };
        let mut error = match attempt.run(request, &mut retries).await {
            Ok(Some(response)) => return Ok(response),
            Ok(None) => {
                peer = retries.another_peer(request).ok_or_else(|| status_error(StatusCode::BAD_GATEWAY))?;
                continue;
            }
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
