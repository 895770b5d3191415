//! Stand-ins for the types of `push/pushers.rs`, for a build that cannot push.

use std::sync::Arc;

use shmeter_shm::Entry;

use crate::format::catalogue::Catalogue;
use crate::reader::shutdown::StopMode;
use crate::util::watchdog::Watchdog;
use crate::{Error, Metrics};

#[derive(Default)]
pub(crate) struct PushSettings {}

pub(crate) struct Pushers;

impl Pushers {
    pub(crate) fn spawn(_: PushSettings, _: &Metrics, _: &Arc<Watchdog>) -> Result<Pushers, Error> {
        Ok(Pushers)
    }

    pub(crate) fn is_empty(&self) -> bool {
        true
    }

    pub(crate) fn removal_recorder(&self) -> Option<RemovalRecorder> {
        None
    }

    pub(crate) fn start(&self) {}

    pub(crate) fn mute(&self) {}
}

pub(crate) enum RemovalRecorder {}

impl RemovalRecorder {
    pub(crate) fn record(&mut self, _: Entry<'_>, _: &Catalogue) {}
}

pub(in crate::reader) fn stop(_: &Pushers, _: StopMode) {}
