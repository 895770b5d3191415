//! Ports and loopback addresses that tests running in parallel can listen on without clashing.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

const FIRST_PORT: u16 = 10_000;
const PORT_COUNT: u16 = 10_000;

/// A node of a Redis Cluster also listens this far above its own port, for the cluster's bus.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// Returns a port of 127.0.0.1 that nothing listens on. The matching port for a Redis Cluster bus
/// is free too.
///
/// Both ports are below the range that the kernel gives to outgoing connections, so no client can
/// take them while a test restarts its server. Binding port 0 would not guarantee that.
pub fn free_port() -> u16 {
    static PORTS_TRIED: AtomicU16 = AtomicU16::new(0);

    // Each process starts at a different part of the range, so that test programs seldom race. There are 100
    // starting points, 100 ports apart.
    let process_offset = (std::process::id() % 100) as u16 * 100;
    loop {
        let offset = process_offset + PORTS_TRIED.fetch_add(1, Relaxed);
        let port = FIRST_PORT + offset % PORT_COUNT;
        if can_listen_on(port) && can_listen_on(port + CLUSTER_BUS_OFFSET) {
            return port;
        }
    }
}

fn can_listen_on(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Returns a loopback address for one test alone, on which the test can use fixed port numbers.
///
/// Linux routes all of 127.0.0.0/8 to the loopback interface. The last 11 bits count the calls to this
/// function, so a process has 2,048 addresses. The 12 bits before those come from the process id.
pub fn unique_loopback_ip() -> Ipv4Addr {
    const CALL_BITS: u32 = 11;
    const PROCESS_BITS: u32 = 12;
    /// Starting here keeps clear of 127.0.x.x, where the machine's own services listen.
    const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 0);
    static CALLS: AtomicU32 = AtomicU32::new(1);

    let call = CALLS.fetch_add(1, Relaxed);
    // An address cannot be used again, because a finished test's mock servers may still listen on it.
    assert!(call < 1 << CALL_BITS, "this test program has used up its loopback addresses");
    let process = std::process::id() % (1 << PROCESS_BITS);
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + (process << CALL_BITS) + call)
}
