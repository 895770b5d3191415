//! The pid file, through which `shmeter -s` finds the master and learns the outcome of its signal.
//!
//! The master and the command may be of different versions, so none of the following may change:
//!
//! - The pid file holds the master's process id and a line break.
//! - The master holds an exclusive `flock` on the file for as long as it lives. A file that is not locked was
//!   left by a master that was killed, and the pid in it is ignored.
//! - A master that ends with a failure unlinks the file, and then appends the failure's message through its
//!   open descriptor. A command that is waiting for the exit still has the file open, and reads the message
//!   after the pid.
//! - The master tells the outcomes of its latest reload and upgrade on a Unix socket (`socket.rs`), and also
//!   writes that of a reload to a file (`reload_file.rs`). Both are beside the pid file.
//!
//! An upgrade keeps the master's pid, and the lock is held throughout.
//!
//! `owner.rs` is the master's side, and `running_master.rs` is the command's.

mod file;
mod outcome;
mod owner;
mod reload_file;
mod running_master;
mod socket;
#[cfg(test)]
mod tests;

pub(super) use self::outcome::{Change, LatestOutcomes, MonotonicTime, Outcome};
pub(super) use self::owner::{CreatePidFileError, PidFile, PidFileParts};
pub(crate) use self::running_master::{RunningMaster, SignalError};
