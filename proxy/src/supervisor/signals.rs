//! The Unix signals that the master and its workers catch, and what each signal asks for.

use std::io;

use nix::sys::signal::Signal::{
    SIGALRM, SIGHUP, SIGINT, SIGIO, SIGPIPE, SIGQUIT, SIGSYS, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use nix::sys::signal::{self as system, SigSet, SigmaskHow};
use tokio::runtime::Runtime;
use tokio::signal::unix::{self, SignalKind};

/// The signals that ask the instance to do something.
const MEANINGFUL: [system::Signal; 6] = [SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2];

/// The signals that are caught only because they would otherwise end the process. nginx survives the first
/// three, and the kernel sends `SIGXFSZ` when a log reaches the limit on a file's size. `SIGWINCH` and
/// `SIGPIPE` are not listed, because a Rust program ignores them already.
const IGNORED: [system::Signal; 4] = [SIGALRM, SIGIO, SIGSYS, SIGXFSZ];

/// What a signal asks the instance (the master and its workers) to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    /// `SIGHUP`: load the conf again, and replace the workers.
    Reload,
    /// `SIGUSR1`: open the log files again, after they have been rotated.
    ReopenLogs,
    /// `SIGUSR2`: move to the program file that is now installed.
    Upgrade,
    /// `SIGTERM` or `SIGQUIT`: shut down once the open requests are done.
    Quit,
    /// `SIGINT`: shut down without waiting for open requests.
    Stop,
}

/// The signals that this process receives.
pub(super) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    quit: unix::Signal,
    hangup: unix::Signal,
    user_defined1: unix::Signal,
    user_defined2: unix::Signal,
}

impl Signals {
    /// Installs the handlers. From then on these signals no longer end the process, and each stays pending
    /// until [`Signals::next`] returns it.
    pub(super) fn install(runtime: &Runtime) -> io::Result<Signals> {
        let _context = runtime.enter();
        for signal in IGNORED {
            // Tokio never removes a handler, so dropping the stream leaves the signal caught.
            drop(unix::signal(SignalKind::from_raw(signal as i32))?);
        }
        let signals = Signals {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            quit: unix::signal(SignalKind::quit())?,
            hangup: unix::signal(SignalKind::hangup())?,
            user_defined1: unix::signal(SignalKind::user_defined1())?,
            user_defined2: unix::signal(SignalKind::user_defined2())?,
        };
        // A worker, and the master after an upgrade, start with the signals blocked. See `BlockedSignals`.
        blocked_at_start().thread_unblock()?;
        Ok(signals)
    }

    /// Waits for a signal. If several are pending, they are returned in the order `Stop`, `Quit`, `Reload`,
    /// `ReopenLogs`, `Upgrade`.
    pub(super) async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Signal::Stop,
            _ = self.terminate.recv() => Signal::Quit,
            _ = self.quit.recv() => Signal::Quit,
            _ = self.hangup.recv() => Signal::Reload,
            _ = self.user_defined1.recv() => Signal::ReopenLogs,
            _ = self.user_defined2.recv() => Signal::Upgrade,
        }
    }
}

/// While this exists, the calling thread receives none of the signals that [`Signals`] catches.
///
/// A program has no handlers when it starts, so a signal in its first moments would kill it. A program that
/// is started while this exists inherits the block, and such a signal waits for [`Signals::install`].
pub(super) struct BlockedSignals {
    previous_mask: SigSet,
}

impl BlockedSignals {
    pub(super) fn new() -> io::Result<BlockedSignals> {
        let previous_mask = blocked_at_start().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(BlockedSignals { previous_mask })
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // Setting a mask fails only for invalid arguments.
        let _ = self.previous_mask.thread_set_mask();
    }
}

fn blocked_at_start() -> SigSet {
    // A Rust program begins to ignore `SIGPIPE` only just before its `main`.
    MEANINGFUL.into_iter().chain(IGNORED).chain([SIGPIPE]).collect()
}
