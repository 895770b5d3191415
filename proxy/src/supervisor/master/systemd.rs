//! Telling systemd what the master is doing, for a service of `Type=notify` or `Type=notify-reload`.
//!
//! These functions do nothing if the master was not started by systemd.

use sd_notify::NotifyState;

/// Reports that the instance has started, or that a reload or an upgrade has ended, in success or failure.
pub(super) fn notify_ready() {
    notify(&[NotifyState::Ready]);
}

/// Reports that a reload has begun. To systemd an upgrade is a reload too, because the main pid stays.
pub(super) fn notify_reloading() {
    let mut states = vec![NotifyState::Reloading];
    // systemd uses the time to match this report to its own request for a reload.
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        states.push(now);
    }
    notify(&states);
}

/// Reports that a shutdown has begun.
pub(super) fn notify_stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("cannot notify systemd: {error}");
    }
}
