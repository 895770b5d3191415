//! `shmeter query`: prints the rows or events that the store holds for a metric.
//!
//! The *store* (memory or Redis) adds up each flushed series over *windows* of time, such as minutes. A
//! *row* is one series in one window. Rows and events stay in the store until they are shipped to a sink.
//!
//! The options are passed to the API as text. The server checks them, and its error message is printed.

use std::collections::BTreeMap;

use serde_json::Value;

use super::api_client::{ApiClient, ApiRequest};
use super::error::CommandError;
use super::json_table::{self, JsonRow};
use shmeter_pingora::admin::api_types::rows::{EventRow, EventsResponse, QueryResponse, SeriesRow};

/// The arguments of `shmeter query`. The fields' doc comments are the text of `--help`.
#[derive(clap::Args)]
pub(super) struct QueryArgs {
    /// The metric's name
    metric: String,

    /// The start of the range, in Unix milliseconds or RFC 3339
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// Its end, which is not in it
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    /// Only the series with this label
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,

    /// Add up the series that agree on these labels, or with none, all of them
    #[arg(long, value_name = "NAME,NAME", num_args = 0..=1, default_missing_value = "")]
    by: Option<String>,

    /// Add up windows: a time such as 5m, or "all"
    #[arg(long)]
    step: Option<String>,

    /// Only the N greatest series
    #[arg(long, value_name = "N")]
    top: Option<String>,

    /// List the metric's events
    #[arg(long, conflicts_with_all = ["label", "by", "step", "top"])]
    events: bool,

    /// Only the events with this field
    #[arg(long, value_name = "NAME=VALUE", requires = "events")]
    field: Vec<String>,

    /// At most N events [default: 100]
    #[arg(long, value_name = "N", requires = "events")]
    limit: Option<String>,

    /// Print the API's answer as it is
    #[arg(long)]
    json: bool,
}

impl QueryArgs {
    /// Calls the API, and returns the text to print.
    pub(super) fn run(&self, api: &ApiClient) -> Result<String, CommandError> {
        let request = self.request()?;
        if self.json {
            return Ok(api.get_printable_json(&request)?);
        }
        if self.events {
            let response: EventsResponse<EventRow> = api.get(&request)?;
            // `response.pending` counts the metric's events that have not been shipped yet.
            let rows: Vec<JsonRow> = response.events.into_iter().map(event_table_row).collect();
            Ok(format!("{}\n{} pending", render_rows(&rows), response.pending))
        } else {
            let response: QueryResponse<SeriesRow> = api.get(&request)?;
            let rows: Vec<JsonRow> = response.rows.into_iter().map(series_table_row).collect();
            Ok(render_rows(&rows))
        }
    }

    fn request(&self) -> Result<ApiRequest, CommandError> {
        let route = if self.events { "events" } else { "query" };
        let mut request = ApiRequest::new(route)
            .parameter("metric", &self.metric)
            .optional("from", self.from.as_deref())
            .optional("to", self.to.as_deref())
            .optional("by", self.by.as_deref())
            .optional("step", self.step.as_deref())
            .optional("top", self.top.as_deref())
            .optional("limit", self.limit.as_deref());
        for label in &self.label {
            let Some((name, value)) = label.split_once('=') else {
                return Err(CommandError::MalformedLabel(label.clone()));
            };
            request = request.parameter(&format!("label.{name}"), value);
        }
        for field in &self.field {
            let Some((name, value)) = field.split_once('=') else {
                return Err(CommandError::MalformedField(field.clone()));
            };
            request = request.parameter(&format!("field.{name}"), value);
        }
        Ok(request)
    }
}

fn render_rows(rows: &[JsonRow]) -> String {
    if rows.is_empty() { "no rows".to_owned() } else { json_table::render(rows) }
}

/// Lays out a series' row as its window, its labels and its numbers. A histogram's buckets are not shown.
fn series_table_row(row: SeriesRow) -> JsonRow {
    match row {
        SeriesRow::Value(row) => window_and_labels(row.window, row.labels).with_group([("value", row.value)]),
        SeriesRow::Histogram(row) => {
            let numbers = [("count", Value::from(row.count)), ("sum", row.sum)];
            window_and_labels(row.window, row.labels).with_group(numbers)
        }
        SeriesRow::Summary(row) => {
            let numbers = [
                ("count", Value::from(row.count)),
                ("sum", row.sum),
                ("min", row.min),
                ("max", row.max),
                ("last", row.last),
            ];
            window_and_labels(row.window, row.labels).with_group(numbers)
        }
    }
}

fn window_and_labels(window_start: i64, labels: BTreeMap<String, String>) -> JsonRow {
    JsonRow::default().with_group([("window", format_time(window_start))]).with_group(labels)
}

/// Lays out an event as its time and its fields.
fn event_table_row(event: EventRow) -> JsonRow {
    JsonRow::default().with_group([("ts", format_time(event.ts))]).with_group(event.fields)
}

/// Formats Unix milliseconds as RFC 3339. A time outside the years that jiff supports becomes null.
fn format_time(unix_millis: i64) -> Value {
    match jiff::Timestamp::from_millisecond(unix_millis) {
        Ok(time) => Value::String(time.to_string()),
        Err(_) => Value::Null,
    }
}
