//! The control socket, over which the master and one worker talk. The worker has this Unix socket as its
//! stdin.
//!
//! ```text
//! master                                                    worker
//!   | -- file descriptors: zone, handover file, sockets ----> |     descriptors.rs
//!   | -- the conf's snapshot, as one line of JSON ----------> |     messages.rs
//!   | -- any number of Commands, one line of JSON each -----> |
//!   | <----- any number of Statuses, one line of JSON each -- |
//! ```
//!
//! In the *handover file*, an exiting reader saves the in-memory store for the next reader to load. The
//! conf's *snapshot* holds the text of the conf's files as the master read them.
//!
//! The master starts each worker from `/proc/self/exe`, which is the master's own executable even if the file
//! on disk has been replaced. So the descriptors and the snapshot may change freely between versions. The
//! commands and the statuses may not, because after an upgrade the master has workers of another version.

mod descriptors;
mod messages;

pub(super) use self::descriptors::{receive_descriptors, send_descriptors, send_descriptors_now};
pub(super) use self::messages::{Command, MessageReader, Status, send_message};
