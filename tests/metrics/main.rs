//! Tests of the metrics library through its public API: declaring, writing, limits, scrapes and reclaim.
//! Each test has a zone of its own, in a temporary folder.

mod declare;
mod helpers;
mod limiters;
mod limits;
mod overridable;
mod processes;
mod reclaim;
mod scrape;
mod survey;
mod write;

use shmeter_test_kit::CountingAllocator;

/// Lets a test show that writing to a metric does not allocate.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;
