//! The signals that mean something here.

use std::io;

use tokio::signal::unix::{self, SignalKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Reload,
    ReopenLog,
    Quit,
    Stop,
}

/// From when this is made, these signals no longer end the process.
pub(super) struct Signals([unix::Signal; 5]);

impl Signals {
    pub(super) fn new() -> io::Result<Signals> {
        use SignalKind as Kind;
        let [a, b, c, d, e] =
            [Kind::interrupt(), Kind::terminate(), Kind::quit(), Kind::hangup(), Kind::user_defined1()]
                .map(unix::signal);
        Ok(Signals([a?, b?, c?, d?, e?]))
    }

    pub(super) async fn next(&mut self) -> Signal {
        let [interrupt, terminate, quit, hangup, user] = &mut self.0;
        tokio::select! {
            biased;
            _ = interrupt.recv() => Signal::Stop,
            _ = terminate.recv() => Signal::Quit,
            _ = quit.recv() => Signal::Quit,
            _ = hangup.recv() => Signal::Reload,
            _ = user.recv() => Signal::ReopenLog,
        }
    }
}
