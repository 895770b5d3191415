//! The master process, which starts the workers, reloads the conf, and shuts the instance down.
//!
//! `run.rs` opens and closes what the instance needs, and in between runs the state machine of
//! `lifecycle.rs`. Each loading of the conf is a *generation* (`generation.rs`), which has workers of its
//! own. `child.rs` starts one worker's process, and carries the messages to and from it.
//!
//! `start.rs` opens a new instance. In an upgrade (`upgrade/`), the master executes another program, and
//! `resume.rs` takes up the running instance instead. `upgrading.rs` is the state machine's part in that.

mod certificates;
mod child;
mod daemon;
mod error;
mod generation;
mod history;
mod lifecycle;
mod phase;
mod reload;
mod resume;
mod run;
mod shutdown;
mod sockets;
mod start;
mod systemd;
mod upgrade;
mod upgrading;
mod upkeep;

pub(crate) use self::error::MasterError;
pub(crate) use self::run::run;
