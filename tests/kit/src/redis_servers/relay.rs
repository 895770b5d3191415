//! A TCP relay in front of Redis that drops, truncates and delays traffic as a test directs.
//!
//! A *request* here is all the commands that a client sends together, before it waits for replies.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::resp::{Values, read_values};
use crate::waiting::WAIT_TIMEOUT;

/// What the relay does with one request. Every choice but `Normal` ends the client's connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// Redis gets the request, and the client gets the reply.
    Normal,
    /// The connection is closed, and Redis gets nothing.
    CloseBeforeRequest,
    /// Redis gets the first half of the request's bytes, and then the connection is closed.
    CloseMidRequest,
    /// Redis applies the request, and the connection is closed in place of the reply.
    CloseBeforeReply,
    /// Redis applies the request, and the relay stays silent until the client gives up.
    WithholdReply,
    /// The connection is closed, and Redis gets the request only at [`FaultyRelay::deliver_delayed`].
    DelayRequest,
}

/// A running relay. Its threads last until the test program exits.
pub struct FaultyRelay {
    /// The `redis://` URL to give a client in place of the server's own.
    pub url: String,
    state: Arc<RelayState>,
}

/// The state that the test shares with the threads that relay connections.
struct RelayState {
    redis_port: u16,
    /// Chooses what happens to each request. `FaultyRelay::set_policy` replaces it.
    policy: Mutex<Box<dyn FnMut() -> Delivery + Send>>,
    /// Is asked after Redis has applied each request whether to lose the reply, whatever the policy chose.
    should_lose_reply: Mutex<Box<dyn FnMut() -> bool + Send>>,
    delayed_requests: Mutex<Vec<Vec<u8>>>,
    faults: AtomicU32,
    round_trips: AtomicU32,
}

impl FaultyRelay {
    /// Starts a relay to the Redis at `redis_port` of 127.0.0.1. At first it delivers everything.
    pub fn start(redis_port: u16) -> FaultyRelay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let state = Arc::new(RelayState {
            redis_port,
            policy: Mutex::new(Box::new(|| Delivery::Normal)),
            should_lose_reply: Mutex::new(Box::new(|| false)),
            delayed_requests: Mutex::default(),
            faults: AtomicU32::new(0),
            round_trips: AtomicU32::new(0),
        });

        let relay = FaultyRelay { url, state: state.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = state.clone();
                // An I/O error only ends this connection, so the thread's result is ignored.
                std::thread::spawn(move || relay_connection(client, &state));
            }
        });
        relay
    }

    /// Sets the function that the relay calls for each request, to choose what happens to it.
    pub fn set_policy(&self, policy: impl FnMut() -> Delivery + Send + 'static) {
        *self.state.policy.lock() = Box::new(policy);
        *self.state.should_lose_reply.lock() = Box::new(|| false);
    }

    /// Closes the connection in place of each reply for which `condition` holds once Redis has applied the
    /// request. This lasts until the next call of [`FaultyRelay::set_policy`].
    pub fn lose_replies_while(&self, condition: impl FnMut() -> bool + Send + 'static) {
        *self.state.should_lose_reply.lock() = Box::new(condition);
    }

    /// Returns how many requests have had a delivery other than [`Delivery::Normal`].
    pub fn faults(&self) -> u32 {
        self.state.faults.load(Relaxed)
    }

    /// Returns how many requests the relay has received.
    pub fn round_trips(&self) -> u32 {
        self.state.round_trips.load(Relaxed)
    }

    /// Sends Redis the requests that [`Delivery::DelayRequest`] kept back, each on a new connection, and
    /// waits until Redis has begun to answer each.
    pub fn deliver_delayed(&self) {
        let requests = std::mem::take(&mut *self.state.delayed_requests.lock());
        for request in requests {
            let mut server = TcpStream::connect(("127.0.0.1", self.state.redis_port)).unwrap();
            server.write_all(&request).unwrap();
            let mut first_byte_of_reply = [0];
            server.read_exact(&mut first_byte_of_reply).unwrap();
        }
    }
}

/// Relays one client's requests, until the client leaves or the policy chooses a fault.
fn relay_connection(mut client: TcpStream, state: &RelayState) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", state.redis_port))?;
    server.set_read_timeout(Some(WAIT_TIMEOUT))?;
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;

    loop {
        // `None` means that the number of commands is not known, so this reads those that came together.
        let request = read_values(&mut client, None)?;
        let delivery = (state.policy.lock())();
        state.round_trips.fetch_add(1, Relaxed);
        if delivery != Delivery::Normal {
            state.faults.fetch_add(1, Relaxed);
        }

        match delivery {
            Delivery::Normal => {
                let reply = exchange(&mut server, &request)?;
                let loses_reply = (state.should_lose_reply.lock())();
                if !loses_reply {
                    client.write_all(&reply.bytes)?;
                    continue;
                }
            }
            Delivery::CloseBeforeRequest => {}
            Delivery::CloseMidRequest => server.write_all(&request.bytes[..request.bytes.len() / 2])?,
            Delivery::CloseBeforeReply => {
                exchange(&mut server, &request)?;
            }
            Delivery::WithholdReply => {
                exchange(&mut server, &request)?;
                // This returns when the client closes its side.
                io::copy(&mut client, &mut io::sink())?;
            }
            Delivery::DelayRequest => state.delayed_requests.lock().push(request.bytes),
        }
        return client.shutdown(Shutdown::Both);
    }
}

/// Sends a request to Redis, and reads one reply for each of its commands.
fn exchange(server: &mut TcpStream, request: &Values) -> io::Result<Values> {
    server.write_all(&request.bytes)?;
    read_values(server, Some(request.count))
}
