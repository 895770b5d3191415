//! Counts the instructions that a proxied request or a call to the metrics library executes in user space, to
//! compare two builds of shmeter.
//!
//! A count does not depend on how fast or busy the machine is, so it shows changes that are too small to
//! time. It does not show cache misses, or work in the kernel. The counts come from valgrind's callgrind,
//! because virtual machines often have no hardware counters.

mod callgrind;
mod library;
mod proxy;
mod run;
mod table;

pub use run::{Options, run};
