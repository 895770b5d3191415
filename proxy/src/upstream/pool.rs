//! The idle connections that one thread keeps to upstream peers.
//!
//! Pingora has a pool, but that pool spawns a task to watch each idle connection, and makes a system call at
//! each reuse. Here one task checks all of the connections once a second, and a connection is checked again
//! when it is taken.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use pingora::protocols::Stream;
use rapidhash::fast::RandomState;
use tokio::io::AsyncReadExt;

use super::reuse::Allowance;
use crate::net::Address;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Two connections are interchangeable if they have the same key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    pub(super) address: Address,
    /// A hash of the socket's options and, for TLS, of the server name in the handshake and of how the
    /// certificate was verified. `None` for plain TCP with no options.
    pub(super) setup_hash: Option<u64>,
}

/// A connection that a pool can keep.
pub(super) trait Reusable: Send + 'static {
    /// Returns whether the connection, which is idle, can take another request.
    fn is_usable(&mut self) -> bool;
}

/// A bounded set of idle connections.
///
/// The state is shared with the task that runs `sweep`. `tokio::spawn` requires that task to be `Send`, which
/// rules out `Rc<RefCell<_>>`. The task runs on the pool's own thread, so the lock is never contended.
pub(super) struct ConnectionPool<C = Stream>(Arc<Mutex<PoolState<C>>>);

struct PoolState<C> {
    /// Each queue has its least recently used connection at the front.
    queues: HashMap<PoolKey, VecDeque<IdleConnection<C>>, RandomState>,
    /// How many more connections the pool can hold.
    free_places: usize,
    /// Whether the task that closes stale connections (`sweep`) has been spawned. The first `put` spawns it.
    has_sweeper: bool,
}

struct IdleConnection<C> {
    stream: C,
    allowance: Allowance,
    idle_since: Instant,
}

impl<C: Reusable> IdleConnection<C> {
    fn is_usable(&mut self, now: Instant) -> bool {
        now.saturating_duration_since(self.idle_since) < self.allowance.idle_timeout
            && self.stream.is_usable()
    }
}

impl<C: Reusable> ConnectionPool<C> {
    /// Creates a pool that holds up to `capacity` connections, over all keys.
    pub(super) fn new(capacity: usize) -> ConnectionPool<C> {
        let state = PoolState { queues: HashMap::default(), free_places: capacity, has_sweeper: false };
        ConnectionPool(Arc::new(Mutex::new(state)))
    }

    /// Takes a usable connection for `key`, if there is one.
    ///
    /// The most recently used connection is taken first, so the extra connections that a burst opened can
    /// time out.
    pub(super) fn take(&self, key: PoolKey, now: Instant) -> Option<(C, Allowance)> {
        let state = &mut *self.0.lock();
        let queue = state.queues.get_mut(&key)?;
        while let Some(mut connection) = queue.pop_back() {
            state.free_places += 1;
            if connection.is_usable(now) {
                return Some((connection.stream, connection.allowance));
            }
        }
        None
    }

    /// Closes all idle connections to `address`.
    pub(super) fn close_idle(&self, address: Address) {
        let state = &mut *self.0.lock();
        for (key, queue) in &mut state.queues {
            if key.address == address {
                state.free_places += queue.len();
                queue.clear();
            }
        }
    }

    /// Keeps a connection that has been idle since `now`, unless its allowance is used up. A full pool closes its least recently used
    /// connection.
    pub(super) fn put(&self, key: PoolKey, stream: C, allowance: Allowance, now: Instant) {
        if allowance.is_used_up() {
            return;
        }
        let state = &mut *self.0.lock();
        state.queues.entry(key).or_default().push_back(IdleConnection { stream, allowance, idle_since: now });
        if state.free_places > 0 {
            state.free_places -= 1;
        } else {
            state.close_oldest();
        }
        // The pool is created before its thread's runtime is running, so the sweeper cannot be spawned any
        // earlier.
        if !state.has_sweeper {
            state.has_sweeper = true;
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

impl<C: Reusable> PoolState<C> {
    fn close_oldest(&mut self) {
        let queues = self.queues.values_mut().filter(|queue| !queue.is_empty());
        if let Some(queue) = queues.min_by_key(|queue| queue[0].idle_since) {
            queue.pop_front();
        }
    }

    /// Closes the connections that have been idle for too long, or that are no longer usable.
    fn close_stale(&mut self) {
        let now = Instant::now();
        for queue in self.queues.values_mut() {
            let count_before = queue.len();
            queue.retain_mut(|idle| idle.is_usable(now));
            self.free_places += count_before - queue.len();
        }
        self.queues.retain(|_, queue| !queue.is_empty());
    }
}

impl Reusable for Stream {
    /// Returns whether the peer has neither closed an idle connection nor sent anything on it.
    ///
    /// Tokio tracks which sockets are readable, so for a quiet connection this makes no system call.
    fn is_usable(&mut self) -> bool {
        let mut byte = [0];
        // Tokio makes every read look pending once a task has used its share of time, unless the read is
        // unconstrained. A closed connection would then look usable.
        let read = tokio::task::unconstrained(self.read(&mut byte));
        read.now_or_never().is_none()
    }
}

/// Closes stale connections at intervals, until the pool is dropped.
async fn sweep<C: Reusable>(pool: Weak<Mutex<PoolState<C>>>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.lock().close_stale();
    }
}
