//! The Unix signals that the master and its workers catch, and what each signal asks for.

use std::io;

use tokio::runtime::Runtime;
use tokio::signal::unix::{self, SignalKind};

/// What a signal asks the instance (the master and its workers) to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    /// `SIGHUP`: load the conf again, and replace the workers.
    Reload,
    /// `SIGUSR1`: open the log files again, after they have been rotated.
    ReopenLogs,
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
}

impl Signals {
    /// Installs the handlers. From then on these signals no longer end the process, and each stays pending
    /// until [`Signals::next`] returns it.
    pub(super) fn install(runtime: &Runtime) -> io::Result<Signals> {
        let _context = runtime.enter();
        Ok(Signals {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            quit: unix::signal(SignalKind::quit())?,
            hangup: unix::signal(SignalKind::hangup())?,
            user_defined1: unix::signal(SignalKind::user_defined1())?,
        })
    }

    /// Waits for a signal. If several are pending, they are returned in the order `Stop`, `Quit`, `Reload`,
    /// `ReopenLogs`.
    pub(super) async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Signal::Stop,
            _ = self.terminate.recv() => Signal::Quit,
            _ = self.quit.recv() => Signal::Quit,
            _ = self.hangup.recv() => Signal::Reload,
            _ = self.user_defined1.recv() => Signal::ReopenLogs,
        }
    }
}
