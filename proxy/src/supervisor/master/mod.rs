//! The master process, which starts the workers, reloads the conf, and shuts the instance down.
//!
//! `run.rs` opens and closes what the instance needs, and in between runs the state machine of
//! `lifecycle.rs`. Each loading of the conf is a *generation* (`generation.rs`), which has workers of its
//! own. `child.rs` starts one worker's process, and carries the messages to and from it.

mod child;
mod error;
mod generation;
mod lifecycle;
mod reload;
mod run;
mod sockets;
mod systemd;

pub(crate) use self::error::MasterError;
pub(crate) use self::run::run;
