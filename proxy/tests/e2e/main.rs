//! The `shmeter` program, run as real processes on real sockets.

mod cli;
mod counting;
mod fleet;
mod flushing;
mod harness;
mod limits;
mod nginx;
mod plugin;
mod proxying;
mod reader;
mod reload;
mod restart;
mod soak;
mod supervision;
mod usage;
mod variables;
