//! The HTTP/2 connections that one thread has to upstream peers, and which requests may share each.
//!
//! The streams of a connection are not independent. A peer has one flow-control window for all of them, which
//! a single stream can use up, and it may close the connection over what a single stream does. So a
//! connection is *leased* to one client connection at a time, and only that client's requests share it. When
//! the last of those ends, the connection is idle, and any client may lease it.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use h2::client::SendRequest;
use parking_lot::Mutex;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use rapidhash::fast::RandomState;
use smallvec::SmallVec;

use super::pool::{ConnectionPool, PoolKey, Reusable};
use super::reuse::Allowance;
use crate::net::Address;

/// How many concurrent requests share one connection before another is opened.
const MAX_STREAMS: u32 = 100;
/// How many bytes of one response a peer may send beyond what the proxy has read. This bounds the memory for
/// a response that its client does not read.
const STREAM_WINDOW: u32 = 256 << 10;
/// The window of a whole connection has room for every stream's, so that streams which are not being read
/// cannot hold up the rest.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// The largest frame that a peer may send.
const MAX_FRAME_SIZE: u32 = 64 << 10;

/// Tells one open client connection from all others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClientId(usize);

impl ClientId {
    /// Identifies the connection of `session` by where its socket's digest is in memory. All the requests of a
    /// connection share that digest, and keep it alive.
    pub(super) fn of(session: &ServerSession) -> ClientId {
        let socket = session.digest().and_then(|digest| digest.socket_digest.as_ref());
        ClientId(socket.map_or(0, |socket| Arc::as_ptr(socket).addr()))
    }
}

/// A handle on a connection, which a task of its own drives. The connection closes once its handle and its
/// streams have been dropped.
#[derive(Clone)]
pub(super) struct Http2Connection(SendRequest<Bytes>);

impl Http2Connection {
    /// Starts HTTP/2 on `stream`. This does not wait to hear from the peer.
    pub(super) async fn start(stream: Stream) -> Result<Http2Connection, h2::Error> {
        let mut builder = h2::client::Builder::new();
        builder.enable_push(false);
        builder.max_frame_size(MAX_FRAME_SIZE);
        builder.initial_window_size(STREAM_WINDOW);
        builder.initial_connection_window_size(CONNECTION_WINDOW);
        // Until the peer has said how many streams it allows, a second stream might have to wait for the first.
        builder.initial_max_send_streams(1);
        // By default, many small frames that have not been read end the whole connection. That is just what a
        // stream of small messages to a slow client leads to. The stream's window still bounds them.
        builder.data_frame_budget(usize::MAX);
        let (sender, connection) = builder.handshake(stream).await?;
        // If the connection fails, each of its streams gets the error.
        tokio::spawn(connection);
        Ok(Http2Connection(sender))
    }
}

impl Reusable for Http2Connection {
    /// Returns whether the connection is open, and the peer has not sent `GOAWAY`.
    fn is_usable(&mut self) -> bool {
        matches!(self.0.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
    }
}

/// A connection that is in use by one client. Each of the client's requests on it holds one reference, and
/// dropping the last makes the connection idle.
pub(super) struct Lease {
    connection: Http2Connection,
    pool: &'static Http2Pool,
    key: PoolKey,
    client: ClientId,
    allowance: Mutex<Allowance>,
    is_retired: AtomicBool,
}

impl Lease {
    /// Returns a handle with which to send one request.
    pub(super) fn sender(&self) -> SendRequest<Bytes> {
        self.connection.0.clone()
    }

    /// Records that a request starts on the connection at `now`.
    pub(super) fn count_request(&self, now: Instant) {
        let mut allowance = self.allowance.lock();
        allowance.count_request(now);
        if allowance.is_used_up() {
            self.retire();
        }
    }

    /// Keeps new requests off the connection, which then closes when its open requests have ended.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    fn can_take_another_stream(&self, open_streams: usize) -> bool {
        let limit = self.connection.0.current_max_send_streams().min(MAX_STREAMS as usize);
        open_streams < limit && !self.is_retired.load(Relaxed) && self.connection.clone().is_usable()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.forget_ended_leases(self.key, self.client);
        // Keeping a connection may spawn a task, which would panic if the thread's runtime had already gone.
        let has_runtime = tokio::runtime::Handle::try_current().is_ok();
        if has_runtime && !self.is_retired.load(Relaxed) && self.connection.is_usable() {
            self.pool.idle.put(self.key, self.connection.clone(), *self.allowance.get_mut(), Instant::now());
        }
    }
}

/// The leases that one client has with one peer. There is seldom more than one.
type Leases = SmallVec<[Weak<Lease>; 1]>;

/// One thread's HTTP/2 connections. Only that thread uses the pool, so its lock is never contended.
pub(super) struct Http2Pool {
    leased: Mutex<HashMap<(PoolKey, ClientId), Leases, RandomState>>,
    idle: ConnectionPool<Http2Connection>,
}

impl Http2Pool {
    /// Creates a pool that keeps up to `max_idle` idle connections, over all keys.
    pub(super) fn new(max_idle: usize) -> Http2Pool {
        Http2Pool { leased: Mutex::default(), idle: ConnectionPool::new(max_idle) }
    }

    /// Finds room for one more request: on a connection that `client` is using, or else on an idle one.
    pub(super) fn take(&'static self, key: PoolKey, client: ClientId, now: Instant) -> Option<Arc<Lease>> {
        // The list is copied because dropping a lease takes the lock.
        let leases = self.leased.lock().get(&(key, client)).cloned().unwrap_or_default();
        for lease in leases {
            let open_streams = lease.strong_count();
            if let Some(lease) = lease.upgrade()
                && lease.can_take_another_stream(open_streams)
            {
                return Some(lease);
            }
        }
        let (connection, allowance) = self.idle.take(key, now)?;
        Some(self.lease(connection, allowance, key, client))
    }

    /// Leases a connection that has no requests to `client`.
    pub(super) fn lease(
        &'static self,
        connection: Http2Connection,
        allowance: Allowance,
        key: PoolKey,
        client: ClientId,
    ) -> Arc<Lease> {
        let lease = Arc::new(Lease {
            connection,
            pool: self,
            key,
            client,
            allowance: Mutex::new(allowance),
            is_retired: AtomicBool::new(false),
        });
        self.leased.lock().entry((key, client)).or_default().push(Arc::downgrade(&lease));
        lease
    }

    /// Closes all idle connections to `address`.
    pub(super) fn close_idle(&self, address: Address) {
        self.idle.close_idle(address);
    }

    fn forget_ended_leases(&self, key: PoolKey, client: ClientId) {
        let mut leased = self.leased.lock();
        let Some(leases) = leased.get_mut(&(key, client)) else { return };
        leases.retain(|lease| lease.strong_count() > 0);
        if leases.is_empty() {
            leased.remove(&(key, client));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: ClientId = ClientId(1);
    const SECOND: ClientId = ClientId(2);

    fn key() -> PoolKey {
        PoolKey { address: Address::Ip(([10, 0, 0, 7], 80).into()), setup_hash: None }
    }

    /// Returns a pool whose one connection is leased to `FIRST`, and goes to a peer that allows two streams.
    async fn pool_with_lease() -> (&'static Http2Pool, Arc<Lease>) {
        let (near_end, far_end) = tokio::io::duplex(4096);
        tokio::spawn(async move {
            let handshake =
                h2::server::Builder::new().max_concurrent_streams(2).handshake::<_, Bytes>(far_end);
            handshake.await.unwrap().accept().await;
        });
        let connection = Http2Connection::start(Box::new(near_end)).await.unwrap();
        while connection.0.current_max_send_streams() != 2 {
            tokio::task::yield_now().await;
        }
        let pool: &'static Http2Pool = Box::leak(Box::new(Http2Pool::new(8)));
        (pool, pool.lease(connection, Allowance::new(Default::default(), Instant::now()), key(), FIRST))
    }

    #[tokio::test]
    async fn only_one_clients_requests_share_a_connection_up_to_the_peers_limit() {
        let (pool, lease) = pool_with_lease().await;
        assert!(pool.take(key(), SECOND, Instant::now()).is_none());
        let shared = pool.take(key(), FIRST, Instant::now()).unwrap();
        assert!(Arc::ptr_eq(&lease, &shared));
        assert!(pool.take(key(), FIRST, Instant::now()).is_none());
    }

    #[tokio::test]
    async fn an_idle_connection_goes_to_any_client() {
        let (pool, lease) = pool_with_lease().await;
        drop(lease);
        assert!(pool.leased.lock().is_empty());
        let _lease = pool.take(key(), SECOND, Instant::now()).unwrap();
        assert!(pool.take(key(), FIRST, Instant::now()).is_none());
    }

    #[tokio::test]
    async fn a_retired_connection_takes_no_more_requests() {
        let (pool, lease) = pool_with_lease().await;
        lease.retire();
        assert!(pool.take(key(), FIRST, Instant::now()).is_none());
        drop(lease);
        assert!(pool.take(key(), FIRST, Instant::now()).is_none());
    }
}
