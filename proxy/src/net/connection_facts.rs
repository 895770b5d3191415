//! What is known about the client connection that carries a request, for variables such as `$connection`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::tls::TlsFacts;

/// The id of the next connection. The ids of a process start at its pid times this number, so that the writers
/// of an instance do not use the same ids.
static NEXT_ID: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(u64::from(std::process::id()) * 1_000_000_000 + 1));

tokio::task_local! {
    /// An HTTP/2 request or a subrequest cannot reach its connection, so its task holds a copy of the facts.
    pub(super) static OF_TASK: SharedFacts;
}

/// A copy of all that is known about a connection.
pub(crate) struct SharedFacts {
    pub(super) connection: ConnectionFacts,
    pub(super) tls: Option<Arc<TlsFacts>>,
}

impl SharedFacts {
    /// Makes these the facts of the request that `request` serves.
    pub(crate) fn lend_to<F: Future>(self, request: F) -> impl Future<Output = F::Output> {
        OF_TASK.scope(self, request)
    }
}

/// A client's connection, as it was when one of its requests began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectionFacts {
    pub(crate) id: u64,
    pub(crate) opened: Instant,
    /// How many requests have begun, including this one.
    pub(crate) request_count: u64,
    /// Whether the request had begun to arrive before the previous one was over.
    pub(crate) is_pipelined: bool,
    /// Whether the client speaks plain HTTP at a TLS address.
    pub(crate) lacks_tls: bool,
}

impl ConnectionFacts {
    /// Creates the facts of a connection that has just been opened.
    pub(super) fn new() -> ConnectionFacts {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        ConnectionFacts {
            id,
            opened: Instant::now(),
            request_count: 0,
            is_pipelined: false,
            lacks_tls: false,
        }
    }
}
