//! `shmeter status`.

use std::cmp::Reverse;

use super::answers::{Labels, Metric, Overview, Status, Store, Worker, WriteErrors};
use super::api::Api;
use super::table::{self, Column};
use super::{harmless, units};
use crate::Failure;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show how many values each label of this metric has, and the commonest
    metric: Option<String>,

    /// List N values of each label [default: 10]
    #[arg(long, value_name = "N", requires = "metric")]
    top: Option<String>,

    /// Print the API's answer as it is
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) fn run(&self, api: &Api) -> Result<String, Failure> {
        let parameters = [("metric", self.metric.clone()), ("top", self.top.clone())];
        match (&self.metric, self.json) {
            (Some(_), true) => api.json("labels", &parameters),
            (Some(_), false) => Ok(labels(&api.get("labels", &parameters)?)),
            (None, true) => api.json("status", &[]),
            (None, false) => {
                let (status, overview): (Status, Overview) =
                    (api.get("status", &[])?, api.get("overview", &[])?);
                Ok(format!("{}\n\n{}", summary(&status), metrics(status.metrics, &overview.errors)))
            }
        }
    }
}

fn summary(status: &Status) -> String {
    let pids = |workers: &[Worker], role: Option<&str>| {
        let chosen = workers.iter().filter(|worker| role.is_none_or(|role| worker.role == role));
        let pids: Vec<String> = chosen.map(|worker| worker.pid.to_string()).collect();
        (!pids.is_empty()).then(|| format!("{} (pid {})", pids.len(), pids.join(", ")))
    };
    let Status { version, workers, zone, store, .. } = status;
    let facts = [
        ("version", Some(version.clone())),
        ("writers", pids(workers, Some("writer")).or(Some("0".into()))),
        ("readers", pids(workers, Some("reader"))),
        ("draining", pids(&status.draining, None)),
        ("restarts", (status.restarts > 0).then(|| status.restarts.to_string())),
        (
            "reload",
            (!status.last_reload_successful).then(|| "FAILED, so the conf before it is in use".into()),
        ),
        ("zone", Some(format!("{}, at {}", zone.fill(), zone.path))),
        ("store", Some(health(store))),
        ("error", store.error.clone()),
    ];
    let line = |(name, fact): (&str, Option<String>)| Some(format!("{name:10}{}", harmless::text(&fact?)));
    facts.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

fn health(store: &Store) -> String {
    let flushed = store.flushed_through.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    let parts = [
        Some(store.kind.clone()),
        Some(if store.up { "up" } else { "DOWN" }.into()),
        Some(format!(
            "backlog {} of {}",
            units::bytes(store.backlog_bytes),
            units::bytes(store.capacity_bytes)
        )),
        flushed.map(|time| format!("flushed through {time:.0}")),
        store.sink.as_ref().map(|sink| format!("{sink} sink")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn metrics(mut metrics: Vec<Metric>, errors: &[WriteErrors]) -> String {
    metrics.sort_by_cached_key(|metric| (Reverse(metric.series), metric.name.clone()));
    let errors_of = |metric: &Metric| {
        let own = errors.iter().filter(|errors| errors.metric == metric.name);
        own.map(|errors| format!("{} {}", errors.count, errors.reason)).collect::<Vec<_>>().join(", ")
    };
    let mut columns = vec![
        Column::text("METRIC", metrics.iter().map(|metric| &metric.name)),
        Column::text("KIND", metrics.iter().map(|metric| &metric.kind)),
        Column::numbers("SERIES", metrics.iter().map(|metric| metric.series)),
    ];
    columns.extend((!errors.is_empty()).then(|| Column::text("ERRORS", metrics.iter().map(errors_of))));
    table::render(&columns)
}

fn labels(Labels { metric, series, labels }: &Labels) -> String {
    let heading = harmless::text(&format!("{metric} has {series} series"));
    let mut rows: Vec<[String; 4]> = Vec::new();
    for label in labels {
        let mut first =
            Some((label.name.clone(), format!("{}{}", if label.exact { "" } else { "~" }, label.values)));
        for top in &label.top {
            let (name, values) = first.take().unwrap_or_default();
            rows.push([name, values, top.series.to_string(), format!("\"{}\"", top.value)]);
        }
        rows.extend(first.map(|(name, values)| [name, values, String::new(), String::new()]));
    }
    if rows.is_empty() {
        return format!("{heading}, and no labels");
    }
    let cells = |column: usize| rows.iter().map(move |row| &row[column]);
    let columns = [
        Column::text("LABEL", cells(0)),
        Column::numbers("VALUES", cells(1)),
        Column::numbers("SERIES", cells(2)),
        Column::text("WITH THE VALUE", cells(3)),
    ];
    format!("{heading}\n\n{}", table::render(&columns))
}
