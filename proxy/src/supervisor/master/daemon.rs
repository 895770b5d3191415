//! `daemon on`: running the master in the background.
//!
//! The process that the user has started is the *starter*. It runs the program again with the same command line,
//! and that second process becomes the master. The starter exits once the master has reported, over a socket
//! that is the master's stdin, that the instance is ready or why it has failed.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use parking_lot::Mutex;

use super::error::MasterError;
use super::upgrade::Invocation;
use crate::config::Conf;
use crate::logs::Destination;

/// The environment variable that tells a process that a starter has run it.
const STARTED_VARIABLE: &str = "SHMETER_DAEMON";

/// The socket to the starter, until the master has reported.
static STARTER: Mutex<Option<UnixStream>> = Mutex::new(None);

/// Leaves the terminal's session if a starter has run this process, and returns whether one has.
pub(super) fn detach_if_started_in_background() -> io::Result<bool> {
    if std::env::var_os(STARTED_VARIABLE).is_none() {
        return Ok(false);
    }
    *STARTER.lock() = Some(io::stdin().as_fd().try_clone_to_owned()?.into());
    rustix::process::setsid()?;
    Ok(true)
}

/// Tells the starter, if one is waiting, how the start has ended.
pub(super) fn report_start(outcome: Result<(), String>) {
    if let Some(mut socket) = STARTER.lock().take() {
        // The write fails only if the starter has been killed, and the instance does not need it.
        let _ = writeln!(socket, "{}", serde_json::json!(outcome));
    }
}

/// Acts as the starter, and returns once the instance is ready or has failed.
pub(super) fn start_in_background(conf: &Conf) -> Result<(), MasterError> {
    let Invocation { program, arguments } = Invocation::of_this_process()?;
    let (starter_end, master_end) = UnixStream::pair()?;
    // A script that reads the starter's output waits until every process has closed it. So the master keeps a
    // standard stream only if a log goes there.
    let destinations = conf.log_destinations(true);
    let stream_for = |wanted| if destinations.contains(&wanted) { Stdio::inherit() } else { Stdio::null() };

    let mut command = Command::new(program);
    if let Some((name, rest)) = arguments.split_first() {
        command.arg0(name).args(rest);
    }
    command.env(STARTED_VARIABLE, "1").stdin(OwnedFd::from(master_end));
    command.stdout(stream_for(Destination::Stdout)).stderr(stream_for(Destination::Stderr));
    let mut master = command.spawn()?;
    // The command holds a copy of the master's end, which would hide the master's exit.
    drop(command);

    let mut line = String::new();
    BufReader::new(starter_end).read_line(&mut line)?;
    let report: Option<Result<(), String>> = serde_json::from_str(&line).ok();
    if report == Some(Ok(())) {
        return Ok(());
    }
    let status = master.wait()?;
    let message = report.and_then(Result::err);
    Err(MasterError::Background(message.unwrap_or_else(|| format!("the master ended at once ({status})"))))
}
