//! `shmeter status`: a summary of the running instance, or the cardinality of one metric's labels.
//!
//! The summary covers the worker processes, the *zone* (the shared-memory file that holds the metrics) and
//! the *store* (memory or Redis, to which the zone is flushed). The current faults and a table of
//! the metrics follow it.

use std::cmp::Reverse;

use super::api_client::{ApiClient, ApiRequest};
use super::error::CommandError;
use super::table::{self, Column};
use super::{sanitize, units};
use shmeter_pingora::admin::api_types::faults::{CurrentFault, Severity};
use shmeter_pingora::admin::api_types::labels::{Label, Labels};
use shmeter_pingora::admin::api_types::overview::{Overview, WriteErrors};
use shmeter_pingora::admin::api_types::status::{MetricStatus, Status, StoreStatus};
use shmeter_pingora::admin::{Role, WorkerInfo};

/// The arguments of `shmeter status`. The fields' doc comments are the text of `--help`.
#[derive(clap::Args)]
pub(super) struct StatusArgs {
    /// Show how many values each label of this metric has, and the commonest
    metric: Option<String>,

    /// List N values of each label [default: 10]
    #[arg(long, value_name = "N", requires = "metric")]
    top: Option<String>,

    /// Print the API's answer as it is
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    /// Calls the API, and returns the text to print.
    pub(super) fn run(&self, api: &ApiClient) -> Result<String, CommandError> {
        match &self.metric {
            Some(metric) => self.show_labels(api, metric),
            None => self.show_instance(api),
        }
    }

    fn show_instance(&self, api: &ApiClient) -> Result<String, CommandError> {
        let request = ApiRequest::new("status");
        if self.json {
            return Ok(api.get_printable_json(&request)?);
        }
        let status: Status = api.get(&request)?;
        // Only the API's `overview` endpoint says which metrics have had write errors.
        let overview: Overview = api.get(&ApiRequest::new("overview"))?;
        let summary = summary(&status);
        let faults = faults_report(&status.faults);
        let metrics = metrics_table(status.metrics, &overview.errors);
        Ok(format!("{summary}\n\n{faults}{metrics}"))
    }

    fn show_labels(&self, api: &ApiClient, metric: &str) -> Result<String, CommandError> {
        let request =
            ApiRequest::new("labels").parameter("metric", metric).optional("top", self.top.as_deref());
        if self.json {
            return Ok(api.get_printable_json(&request)?);
        }
        let labels: Labels = api.get(&request)?;
        Ok(labels_report(&labels))
    }
}

/// Renders one line for each fact about the instance. Lines about trouble appear only if there is trouble.
fn summary(status: &Status) -> String {
    let mut lines = vec![summary_line("version", &status.version)];

    let writers = describe_workers(&workers_in_role(status, Role::Writer));
    lines.push(summary_line("writers", writers.as_deref().unwrap_or("0")));
    if let Some(readers) = describe_workers(&workers_in_role(status, Role::Reader)) {
        lines.push(summary_line("readers", &readers));
    }
    // A draining worker has been told to exit, and is finishing its open requests.
    if let Some(draining) = describe_workers(&status.draining) {
        lines.push(summary_line("draining", &draining));
    }
    if status.restarts > 0 {
        lines.push(summary_line("restarts", &status.restarts.to_string()));
    }
    if !status.last_reload_successful {
        lines.push(summary_line("reload", "FAILED, so the conf before it is in use"));
    }

    let fullness = units::fullness(status.zone.used_bytes, status.zone.size_bytes);
    lines.push(summary_line("zone", &format!("{fullness}, at {}", status.zone.path)));
    lines.push(summary_line("store", &describe_store(&status.store)));
    if let Some(error) = &status.store.error {
        lines.push(summary_line("error", error));
    }
    for warning in &status.store.warnings {
        lines.push(summary_line("warning", warning));
    }
    if !status.store.missing_instances.is_empty() {
        let names = status.store.missing_instances.join(", ");
        lines.push(summary_line("usage", &format!("INCOMPLETE, missing instances: {names}")));
    }
    lines.join("\n")
}

/// Renders each fault with what to do about it, followed by a blank line.
fn faults_report(faults: &[CurrentFault]) -> String {
    let mut report = String::new();
    for fault in faults {
        let severity = match fault.severity {
            Severity::Error => "FAULT",
            Severity::Warning => "WARNING",
        };
        report +=
            &format!("{}\n{}\n", summary_line(severity, &fault.summary), summary_line("", &fault.advice));
        if let Ok(since) = jiff::Timestamp::from_millisecond(fault.since_ms as i64) {
            report += &summary_line("", &format!("Since {since:.0}."));
        }
        report += "\n\n";
    }
    report
}

fn summary_line(name: &str, value: &str) -> String {
    // Padding each name to 10 characters aligns the values.
    format!("{name:10}{}", sanitize::text(value))
}

fn workers_in_role(status: &Status, role: Role) -> Vec<WorkerInfo> {
    status.workers.iter().filter(|worker| worker.role == role).copied().collect()
}

/// Describes workers as `2 (pid 101, 102)`. Returns `None` if there are none.
fn describe_workers(workers: &[WorkerInfo]) -> Option<String> {
    if workers.is_empty() {
        return None;
    }
    let pids: Vec<String> = workers.iter().map(|worker| worker.pid.to_string()).collect();
    Some(format!("{} (pid {})", workers.len(), pids.join(", ")))
}

/// Describes the store on one line: `redis, up, backlog 0 B of 8.00 MiB, flushed through ..., file sink`. The
/// backlog is the size of the changes that are waiting to be sent to the store.
fn describe_store(store: &StoreStatus) -> String {
    let health = if store.up { "up" } else { "DOWN" };
    let backlog = units::bytes(store.backlog_bytes as f64);
    let capacity = units::bytes(store.capacity_bytes as f64);
    let mut parts = vec![format!("{}, {health}, backlog {backlog} of {capacity}", store.kind.as_str())];
    if let Some(millis) = store.flushed_through
        && let Ok(time) = jiff::Timestamp::from_millisecond(millis)
    {
        // The precision of 0 leaves out the fraction of a second.
        parts.push(format!("flushed through {time:.0}"));
    }
    if let Some(sink) = &store.sink {
        parts.push(format!("{sink} sink"));
    }
    parts.join(", ")
}

/// Renders the metrics, most series first. The `ERRORS` column appears only if there are write errors.
fn metrics_table(mut metrics: Vec<MetricStatus>, errors: &[WriteErrors]) -> String {
    metrics.sort_by_cached_key(|metric| (Reverse(metric.series), metric.name.clone()));
    let mut columns = vec![
        Column::text("METRIC", metrics.iter().map(|metric| &metric.name)),
        Column::text("KIND", metrics.iter().map(|metric| &metric.kind)),
        Column::numbers("SERIES", metrics.iter().map(|metric| metric.series)),
    ];
    if !errors.is_empty() {
        let cells = metrics.iter().map(|metric| describe_write_errors(&metric.name, errors));
        columns.push(Column::text("ERRORS", cells));
    }
    table::render(&columns)
}

/// Lists the write errors of one metric: `3 bad_value, 12 series_limit`.
fn describe_write_errors(metric_name: &str, all_errors: &[WriteErrors]) -> String {
    let descriptions: Vec<String> = all_errors
        .iter()
        .filter(|errors| errors.metric == metric_name)
        .map(|errors| format!("{} {}", errors.count, errors.reason))
        .collect();
    descriptions.join(", ")
}

/// One line of the table of labels. An empty string leaves a cell blank.
#[derive(Default)]
struct LabelRow {
    label_name: String,
    /// The number of different values that the label has.
    value_count: String,
    /// The number of series that have `value`.
    series_count: String,
    value: String,
}

/// Renders a metric's labels, each with its most common values.
fn labels_report(report: &Labels) -> String {
    let heading = sanitize::text(&format!("{} has {} series", report.metric, report.series));
    if report.labels.is_empty() {
        return format!("{heading}, and no labels");
    }
    let rows: Vec<LabelRow> = report.labels.iter().flat_map(label_rows).collect();
    let columns = [
        Column::text("LABEL", rows.iter().map(|row| &row.label_name)),
        Column::numbers("VALUES", rows.iter().map(|row| &row.value_count)),
        Column::numbers("SERIES", rows.iter().map(|row| &row.series_count)),
        Column::text("WITH THE VALUE", rows.iter().map(|row| &row.value)),
    ];
    format!("{heading}\n\n{}", table::render(&columns))
}

/// Returns one row for each of a label's top values. Only the first row names the label.
fn label_rows(label: &Label) -> Vec<LabelRow> {
    let mut rows = Vec::new();
    for top in &label.top {
        rows.push(LabelRow {
            series_count: top.series.to_string(),
            value: format!("\"{}\"", top.value),
            ..LabelRow::default()
        });
    }
    // The labels of a metric that has no series have no values, and are listed all the same.
    if rows.is_empty() {
        rows.push(LabelRow::default());
    }

    // A `~` marks a number of values that the server has estimated, and not counted exactly.
    let estimate_mark = if label.exact { "" } else { "~" };
    rows[0].label_name = label.name.clone();
    rows[0].value_count = format!("{estimate_mark}{}", label.values);
    rows
}
