//! A worker process, which the master starts as `shmeter worker writer` or `shmeter worker reader`.
//!
//! `run.rs` takes what the master hands over, and carries out the master's commands. Meanwhile `writer.rs` or
//! `reader.rs` does the work of the role. `context.rs` is what connects the two sides.

mod context;
mod error;
mod reader;
mod run;
mod writer;

pub(crate) use self::error::WorkerError;
pub(crate) use self::run::run;
