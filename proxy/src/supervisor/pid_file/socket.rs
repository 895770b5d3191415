//! The *outcome socket*: a Unix socket beside the pid file, named like that file plus `.sock`.
//!
//! A signal has no reply, so after sending one, `shmeter -s` polls this socket. The master answers each
//! connection with the JSON of [`LatestOutcomes`], and closes it. Unlike a file, the socket still works when
//! the disk is full.
//!
//! Every master that listens on this socket understands `SIGUSR2`. That signal kills an older master, so the
//! command sends it only after it has connected.

use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::file;
use super::outcome::LatestOutcomes;

/// How long either side waits for the other. The command then connects again.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to pause after `accept` fails. A cause such as a lack of file descriptors would recur at once.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(100);

/// Returns the path of the socket that goes with `pid_file`.
pub(super) fn path(pid_file: &Path) -> PathBuf {
    file::with_suffix(pid_file, ".sock")
}

/// Calls `action` with a short path that leads to the socket. A socket's address may have only 107 bytes, and
/// the pid file's folder may have a longer path than that.
fn with_short_path<T>(pid_file: &Path, action: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = path(pid_file);
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    action(PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// Creates the socket. The caller must hold the lock on the pid file.
pub(super) fn bind(pid_file: &Path) -> io::Result<UnixListener> {
    remove(pid_file);
    let listener = with_short_path(pid_file, UnixListener::bind)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Removes the socket, which a killed master may have left. Any other kind of file at the path stays.
pub(super) fn remove(pid_file: &Path) {
    let path = path(pid_file);
    if path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
        let _ = std::fs::remove_file(path);
    }
}

/// Answers connections for ever.
pub(super) async fn serve(listener: tokio::net::UnixListener, outcomes: watch::Receiver<LatestOutcomes>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let outcomes = outcomes.borrow().clone();
                tokio::spawn(tokio::time::timeout(ANSWER_TIMEOUT, answer(stream, outcomes)));
            }
            Err(_) => tokio::time::sleep(ACCEPT_ERROR_PAUSE).await,
        }
    }
}

async fn answer(mut stream: tokio::net::UnixStream, outcomes: LatestOutcomes) -> io::Result<()> {
    // An outcome may quote the conf, so only the users who may signal the master are told it.
    let user = stream.peer_cred()?.uid();
    if user == 0 || user == rustix::process::geteuid().as_raw() {
        stream.write_all(&serde_json::to_vec(&outcomes)?).await?;
    }
    Ok(())
}

/// Connects to the socket of the master whose pid is `master`.
pub(super) fn connect(pid_file: &Path, master: Pid) -> io::Result<UnixStream> {
    let stream = with_short_path(pid_file, UnixStream::connect)?;
    // The folder may be one in which any user can create a socket.
    if rustix::net::sockopt::socket_peercred(&stream)?.pid != master {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

/// Asks the master whose pid is `master` for its latest outcomes.
pub(super) fn ask(pid_file: &Path, master: Pid) -> io::Result<LatestOutcomes> {
    let stream = connect(pid_file, master)?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    Ok(serde_json::from_reader(BufReader::new(stream))?)
}
