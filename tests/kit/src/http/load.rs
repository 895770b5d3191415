//! Background HTTP traffic, for tests that disturb a server while it is busy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;

use super::client::{Client, Headers};
use crate::waiting::wait_until;

/// A client that reconnects does so once in this many requests.
const REQUESTS_PER_CONNECTION: u32 = 20;

/// How many more successful requests [`Load::wait_for_progress`] waits for.
const PROGRESS_REQUESTS: u32 = 200;

/// Threads that each send one `GET` request after another, until the load is finished or dropped.
///
/// Half of the clients keep their connections, and the others reconnect often, so that the server
/// has both old and new connections at any moment.
pub struct Load {
    state: Arc<LoadState>,
    threads: Vec<JoinHandle<()>>,
}

/// The outcome of all the requests of a [`Load`].
#[derive(Clone, Copy, Debug)]
pub struct LoadTotals {
    /// The requests that were answered with status 200.
    pub succeeded: u32,
    /// The requests that got another status, or an I/O error.
    pub failed: u32,
}

/// The state that the test shares with the clients' threads.
#[derive(Default)]
struct LoadState {
    should_stop: AtomicBool,
    succeeded: AtomicU32,
    failed: AtomicU32,
}

impl Load {
    /// Starts `client_count` clients. `make_target` returns the path and query for a request, given
    /// a number that no other request of this load has.
    pub fn start(address: SocketAddr, client_count: u32, make_target: fn(u32) -> String) -> Load {
        let state = Arc::new(LoadState::default());
        let mut threads = Vec::new();
        for client_index in 0..client_count {
            let state = state.clone();
            threads.push(std::thread::spawn(move || {
                let mut client = Client::new(address);
                let reconnects = client_index % 2 == 1;
                let mut sent = 0;
                while !state.should_stop.load(Relaxed) {
                    let closes = reconnects && sent % REQUESTS_PER_CONNECTION == 0;
                    let headers: Headers = if closes { &[("Connection", b"close")] } else { &[] };
                    let target = make_target(sent * client_count + client_index);
                    let counter = match client.try_request("GET", &target, headers, b"") {
                        Ok(response) if response.status == 200 => &state.succeeded,
                        _ => &state.failed,
                    };
                    counter.fetch_add(1, Relaxed);
                    sent += 1;
                }
            }));
        }
        Load { state, threads }
    }

    /// Returns how many requests have been answered with status 200 so far.
    pub fn succeeded(&self) -> u32 {
        self.state.succeeded.load(Relaxed)
    }

    /// Waits until 200 more requests have succeeded, which shows that the server is serving.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let before = self.succeeded();
        wait_until("more requests are answered", || self.succeeded() > before + PROGRESS_REQUESTS);
    }

    /// Stops the clients, waits for their last requests to end, and returns the totals.
    pub fn finish(mut self) -> LoadTotals {
        self.state.should_stop.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            thread.join().unwrap();
        }
        LoadTotals { succeeded: self.succeeded(), failed: self.state.failed.load(Relaxed) }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.state.should_stop.store(true, Relaxed);
    }
}
