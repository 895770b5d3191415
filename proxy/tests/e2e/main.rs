//! End-to-end tests, which run the `shmeter` program as real processes on real sockets.
//!
//! An *instance* is one running shmeter: a *master* process and the *workers* that it starts. The
//! workers are *writers*, which proxy requests and count them, and *readers*, which serve scrapes
//! and the API. They share the *zone*, a memory-mapped file that holds all the metrics.
//!
//! Start with [`harness`], which every test is built on.

mod auth;
mod bodies;
mod commands;
mod counting;
mod examples;
mod figures;
mod files;
mod filtering;
mod fleet;
mod harness;
mod lifecycle;
mod limits;
mod logs;
mod nginx;
mod openresty;
mod page;
mod plugin;
mod proxying;
mod push;
mod quotas;
mod reader;
mod rewriting;
mod shipped;
mod soak;
mod sockets;
mod store;

use shmeter_test_kit::CountingAllocator;

/// Lets the tests in [`plugin`] count the allocations that recording a request makes.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;
