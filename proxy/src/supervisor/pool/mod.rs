//! The master's decisions about its workers: which state each is in, and when a worker is stopped, killed or
//! replaced.
//!
//! Nothing here starts a process or reads the clock. Processes are reached through the traits in
//! `process.rs`, and each function that depends on the time takes it as an argument. So the tests need
//! neither processes nor sleeps.
//!
//! `supervised_worker.rs` is the state machine of one worker, and `worker_pool.rs` manages all the workers
//! together.

mod failure;
mod process;
mod restart;
mod supervised_worker;
#[cfg(test)]
mod tests;
mod worker_pool;

pub(super) use self::failure::{SpawnError, UnexpectedExit, WorkerFailure};
pub(super) use self::process::{ChildEvent, GenerationId, ROLES, Spawner, WorkerProcess};
pub(super) use self::supervised_worker::{
    ExitMode, MIN_FLUSH_TIMEOUT, TICK, WRITER_STOP_TIMEOUT, WorkerSummary,
};
pub(super) use self::worker_pool::WorkerPool;
