//! The pid file, through which `shmeter -s` finds the master and learns how a reload or a shutdown went.
//!
//! The master and the command may be of different versions, so none of the following may change:
//!
//! - The pid file holds the master's process id and a line break.
//! - The master holds an exclusive `flock` on the file for as long as it lives. A file that is not locked was
//!   left by a master that was killed, and the pid in it is ignored.
//! - A master that ends with a failure unlinks the file, and then appends the failure's message through its
//!   open descriptor. A command that is waiting for the exit still has the file open, and reads the message
//!   after the pid.
//! - After each reload, the master writes the outcome as JSON to a second file, named like the first plus
//!   `.reload`.
//!
//! `owner.rs` is the master's side, and `running_master.rs` is the command's.

mod file;
mod owner;
mod reload_outcome;
mod running_master;
#[cfg(test)]
mod tests;

pub(super) use self::owner::{CreatePidFileError, PidFile};
pub(super) use self::reload_outcome::{MonotonicTime, ReloadOutcome};
pub(crate) use self::running_master::{RunningMaster, SignalError};
