//! The connections to servers that wait for the next direct request.
//!
//! Pingora's pool starts a task to watch each, and asks the kernel for its address at each reuse. Here one
//! task looks them all over each second, and a connection is checked as it is taken.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use pingora::protocols::Stream;
use rapidhash::fast::RandomState;
use tokio::io::AsyncReadExt;

use super::upstreams::IDLE_TIMEOUT;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// What two connections have in common if either will do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Destination {
    pub(super) server: SocketAddr,
    /// Pingora's hash of the name that is asked for and of how it is checked.
    pub(super) tls: Option<u64>,
}

pub(super) struct Idle(Arc<Mutex<Waiting>>);

struct Waiting {
    /// Each with the time of its last use, the oldest first.
    queues: HashMap<Destination, VecDeque<(Stream, Instant)>, RandomState>,
    /// How many more may wait.
    room: usize,
    is_swept: bool,
}

impl Idle {
    pub(super) fn new(most: usize) -> Idle {
        Idle(Arc::new(Mutex::new(Waiting { queues: HashMap::default(), room: most, is_swept: false })))
    }

    /// The one used last, so that those which only a burst needed time out.
    pub(super) fn take(&self, destination: Destination) -> Option<Stream> {
        let Waiting { queues, room, .. } = &mut *self.0.lock();
        let queue = queues.get_mut(&destination)?;
        loop {
            let (mut stream, _) = queue.pop_back()?;
            *room += 1;
            if is_silent(&mut stream) {
                return Some(stream);
            }
        }
    }

    /// If there is no room, the oldest of all makes way.
    pub(super) fn put(&self, destination: Destination, stream: Stream, now: Instant) {
        let Waiting { queues, room, is_swept } = &mut *self.0.lock();
        queues.entry(destination).or_default().push_back((stream, now));
        if *room > 0 {
            *room -= 1;
        } else {
            let queues = queues.values_mut().filter(|queue| !queue.is_empty());
            queues.min_by_key(|queue| queue[0].1).and_then(VecDeque::pop_front);
        }
        // This is the first moment that is sure to be on the runtime of the connections.
        if !std::mem::replace(is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

/// Whether the server has neither closed the connection nor sent on it. Tokio knows without a system call.
fn is_silent(stream: &mut Stream) -> bool {
    // A task that has used up its turn would find every connection silent.
    tokio::task::unconstrained(stream.read(&mut [0])).now_or_never().is_none()
}

async fn sweep(waiting: Weak<Mutex<Waiting>>) {
    while let Some(waiting) = tokio::time::sleep(SWEEP_EVERY).map(|()| waiting.upgrade()).await {
        let Waiting { queues, room, .. } = &mut *waiting.lock();
        queues.retain(|_, queue| {
            let before = queue.len();
            queue.retain_mut(|(stream, used)| used.elapsed() < IDLE_TIMEOUT && is_silent(stream));
            *room += before - queue.len();
            !queue.is_empty()
        });
    }
}
