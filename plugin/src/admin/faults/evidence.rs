//! What the checks for faults look at.

use shmeter::FlushStatus;

use super::increases::RecentIncreases;
use crate::admin::api_types::history::Event;
use crate::admin::snapshot::ZoneSnapshot;
use crate::admin::workers::WorkerList;
use crate::config::Conf;

/// A list in a fault's summary names at most this many things.
const MAX_NAMES: usize = 3;

/// The state of the instance at one time.
pub(in crate::admin) struct Evidence<'a> {
    pub(in crate::admin) conf: &'a Conf,
    /// The values of the built-in metrics, and how full the zone is.
    pub(in crate::admin) snapshot: &'a ZoneSnapshot,
    pub(in crate::admin) workers: &'a WorkerList,
    /// The state of the flush, which moves changes from the zone to the store and on to the sink.
    pub(in crate::admin) flush: &'a FlushStatus,
    /// What has happened since the instance started.
    pub(in crate::admin) events: &'a [Event],
    pub(in crate::admin) recent_increases: &'a RecentIncreases,
}

impl Evidence<'_> {
    /// Lists the series of a built-in counter that have risen in the last 30 seconds, sorted by their labels.
    /// Each item has the values for `label_names`, and the increase of all the series with those values.
    ///
    /// `name` is without the prefix.
    pub(super) fn increases<const N: usize>(
        &self,
        name: &str,
        label_names: [&str; N],
    ) -> Vec<([&str; N], u64)> {
        self.recent_increases.of(name, label_names)
    }

    /// Returns how much a built-in counter has risen in the last 30 seconds, over all of its series.
    pub(super) fn total_increase(&self, name: &str) -> u64 {
        self.increases(name, []).first().map_or(0, |&(_, increase)| increase)
    }
}

/// Joins the first few of `names` with commas, and says if there are more.
pub(super) fn list_first_few(names: &[impl AsRef<str>]) -> String {
    let listed: Vec<&str> = names.iter().take(MAX_NAMES).map(AsRef::as_ref).collect();
    let ending = if names.len() > MAX_NAMES { " and more" } else { "" };
    format!("{}{ending}", listed.join(", "))
}
