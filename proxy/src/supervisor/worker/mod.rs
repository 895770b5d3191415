//! A worker process, which the master starts as `shmeter worker writer` or `shmeter worker reader`.
//!
//! `run.rs` receives the zone, the listening sockets and the conf from the master, and carries out the
//! master's commands. Meanwhile `writer.rs` or `reader.rs` does the work of the role. `context.rs` defines
//! what `run.rs` passes to those two files, including the state through which they see the commands.

mod context;
mod error;
mod last_lines;
mod memory;
mod reader;
mod run;
mod setup;
mod vital_signs;
mod writer;

pub(crate) use self::error::WorkerError;
pub(crate) use self::run::run;
