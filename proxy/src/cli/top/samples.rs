//! The samples from which `shmeter top` works out rates.
//!
//! A *sample* is the instance's running totals at one time. A rate needs two of them.

use super::rates::Baseline;
use crate::cli::api_client::{ApiClient, ApiClientError, ApiRequest};
use shmeter_pingora::admin::api_types::overview::Overview;
use shmeter_pingora::admin::api_types::status::Status;

/// The state of the instance at one time.
pub(super) struct Sample {
    /// The running totals of the traffic.
    pub(super) overview: Overview,
    /// Supplies the version and the memory use that the heading of `shmeter top` shows.
    pub(super) status: Status,
}

impl Sample {
    pub(super) fn fetch(api: &ApiClient) -> Result<Sample, ApiClientError> {
        let overview = api.get(&ApiRequest::new("overview"))?;
        // With `recent`, the server can reuse the scan of the zone that it has just made for the overview.
        let status = api.get(&ApiRequest::new("status").parameter("recent", "true"))?;
        Ok(Sample { overview, status })
    }
}

/// The latest sample, and the totals of the sample before it.
pub(super) struct Samples {
    /// If present, this is older than `latest`.
    previous: Option<Overview>,
    latest: Sample,
}

impl Samples {
    pub(super) fn new(first: Sample) -> Samples {
        Samples { previous: None, latest: first }
    }

    pub(super) fn latest(&self) -> &Sample {
        &self.latest
    }

    /// Makes `sample` the latest, unless it has the same time as the latest. The server caches its totals,
    /// so such a sample is only a repeat.
    pub(super) fn push(&mut self, sample: Sample) {
        let new_time = sample.overview.time_ms;
        let old_time = self.latest.overview.time_ms;
        if new_time == old_time {
            return;
        }
        let replaced = std::mem::replace(&mut self.latest, sample);
        // If the server's clock was set back, the time between the two samples is unknown.
        self.previous = if new_time > old_time { Some(replaced.overview) } else { None };
    }

    /// Forgets the earlier sample, so that no rates are shown until there are two samples again.
    pub(super) fn forget_previous(&mut self) {
        self.previous = None;
    }

    /// Returns whether another sample would make rates available. If the conf turns off the built-in traffic
    /// metrics with `builtin off`, the overview has no `traffic`, so there are never rates.
    pub(super) fn needs_second_sample(&self) -> bool {
        self.previous.is_none() && self.latest.overview.traffic.is_some()
    }

    /// Returns what the latest sample's traffic is to be compared with, if there is an earlier sample.
    pub(super) fn baseline(&self) -> Option<Baseline<'_>> {
        let previous = self.previous.as_ref()?;
        let traffic = previous.traffic.as_ref()?;
        let elapsed_ms = self.latest.overview.time_ms.saturating_sub(previous.time_ms);
        Some(Baseline { traffic, elapsed_seconds: elapsed_ms as f64 / 1e3 })
    }
}
