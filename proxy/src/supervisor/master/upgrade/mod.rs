//! Upgrading in place: the master replaces its program, and keeps its pid, its sockets and its workers.
//!
//! ```text
//! old program                          new program
//!   | -- starts it as a child -------> loads the conf, and reports           the trial, in trial.rs
//!   | -- execve, with a Handoff -----> loads the conf, and starts workers    the takeover
//!   |                                  they are ready: the old workers drain
//!   | <- execve, with the Handoff ---- or they fail                          the rollback
//! ```
//!
//! Because the pid stays the same, systemd, a container runtime or any other parent sees no exit. The old
//! workers stay children of the master, and serve throughout.
//!
//! A crash of the master would end the instance. So the *trial* first runs the new program in a process of
//! its own, where it does all that the master will do with the conf, short of starting workers.
//!
//! The two programs are of different versions. `protocol.rs` defines what they tell each other, and
//! `transfer.rs` how that travels. `program.rs` finds the program's file, and executes it.

mod program;
mod protocol;
mod transfer;
mod trial;

pub(super) use self::program::{
    Invocation, ProgramStamp, ReceivedHandoff, environment_for_handoff, open_running_program,
};
pub(super) use self::protocol::{
    FixedSettings, Handoff, Hello, PROTOCOL, Resources, STEP_VARIABLE, Step, WorkerExit, WorkerRecord,
};
pub(super) use self::transfer::{Files, read_json_file, receive, write_json_file};
pub(super) use self::trial::Trial;
