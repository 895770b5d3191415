//! Writing the access logs and the error log, without ever waiting for them.
//!
//! A disk can be slow or full, and nobody may be reading a pipe. So the thread that logs a line only copies
//! it into a bounded queue. Each [`Log`] has a thread of its own, which takes lines from the queue and writes
//! them. A line that does not fit in the queue, or that cannot be written, is dropped and counted.
//!
//! ```text
//! Log::write --> Queue --> delivery thread --> Output --> a file, a pipe, a socket, a terminal or syslog
//!                  |
//!                  +--> LossReporter --> the metric `log_lines_dropped_total`, and the error log
//! ```
//!
//! Every process has its own queues, and opens each destination for itself. `output.rs` explains how the
//! lines of different processes are kept apart.

mod all;
mod check;
mod delivery;
mod destination;
mod error_log;
mod handle;
mod layout;
mod lines;
mod losses;
mod open;
mod open_files;
mod other_user;
mod output;
mod per_request;
mod queue;
mod syslog;

pub(crate) use self::all::{drop_unwritten_lines, flush, poll_flush};
pub(crate) use self::check::{OpenLogError, check_can_create, check_destination, create_files};
pub(crate) use self::destination::Destination;
pub(crate) use self::error_log::ErrorLog;
pub(crate) use self::handle::Log;
pub(crate) use self::layout::{FileCacheLimits, Layout, LinePath};
pub(crate) use self::losses::LossReporter;
pub(crate) use self::other_user::{forget_files_opened_as_root, give_files_to, open_while_root};
pub(crate) use self::per_request::{
    RequestLog, RequestLogFile, choose_request_logs, chosen_request_logs, write_to_request_logs,
};
pub(crate) use self::queue::{Buffering, LogKind};
