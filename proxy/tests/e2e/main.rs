//! The `shmeter` program, run as real processes on real sockets.

mod balancing;
mod cli;
mod clients;
mod counting;
mod direct;
mod examples;
mod fleet;
mod flushing;
mod formats;
mod harness;
mod limits;
mod nginx;
mod page;
mod plugin;
mod protocols;
mod proxying;
mod reader;
mod reload;
mod restart;
mod shipped;
mod soak;
mod supervision;
mod terminal;
mod usage;
mod variables;

use shmeter_test_kit::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;
