//! Counting the requests whose LLM tokens the proxy could not meter, beside the other errors that lose counts.

use super::registry::Metrics;

/// The `metric` label of these errors in `metric_errors_total`. It is the name of the proxy's directive.
pub(super) const LLM_USAGE_METRIC_LABEL: &str = "llm_usage";

/// This method is for shmeter's own crates, and is not part of the public API.
#[doc(hidden)]
impl Metrics {
    /// Adds `count` errors under `reason`. A count of 0 only creates the series.
    pub fn count_llm_usage_errors(&self, reason: &str, count: u64) {
        self.errors.inc_by([LLM_USAGE_METRIC_LABEL, reason], count);
    }
}
