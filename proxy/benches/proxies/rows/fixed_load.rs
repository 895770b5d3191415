//! A load that this program sends itself, with a fixed number of requests in each *slice* (see `slices.rs`).

use shmeter_test_kit::{Client, Response};

use super::slices::{SlicedLoad, Work};
use crate::procfs::CoreSplit;
use crate::servers::Server;

/// What is sent in one slice, which should last about 5 ms.
#[derive(Clone, Copy)]
pub struct FixedLoad {
    /// The bytes of each request.
    pub request: &'static str,
    pub connections: usize,
    pub requests_per_connection: usize,
    /// Panics if a response is not the expected one.
    pub check: fn(&Response),
}

impl FixedLoad {
    pub const fn requests_per_slice(&self) -> usize {
        self.connections * self.requests_per_connection
    }
}

/// A server, and the clients that keep their connections to it.
pub struct LoadedServer {
    pub server: Server,
    load: FixedLoad,
    clients: Vec<Client>,
    requests: usize,
}

impl LoadedServer {
    pub fn new(server: Server, load: FixedLoad, cores: &CoreSplit) -> LoadedServer {
        server.pin_to(cores.proxy_core);
        let clients = (0..load.connections).map(|_| Client::new(server.addresses.plain)).collect();
        LoadedServer { server, load, clients, requests: 0 }
    }
}

impl SlicedLoad for LoadedServer {
    fn run_slice(&mut self) -> Work {
        for _ in 0..self.load.requests_per_connection {
            for client in &mut self.clients {
                client.send(self.load.request);
            }
            for client in &mut self.clients {
                (self.load.check)(&client.receive());
            }
        }
        self.requests += self.load.requests_per_slice();
        Work { requests: self.requests, cpu_microseconds: self.server.cpu_microseconds() }
    }
}
