//! `shmeter query`.

use serde_json::Value;

use super::api::Api;
use super::rows;
use crate::Failure;

#[derive(clap::Args)]
pub(super) struct Args {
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

    /// At most N events [default: 100]
    #[arg(long, value_name = "N", requires = "events")]
    limit: Option<String>,

    /// Print the API's answer as it is
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) fn run(&self, api: &Api) -> Result<String, Failure> {
        let label = |label: &String| {
            let (name, value) =
                label.split_once('=').ok_or(format!("the label {label:?} is not NAME=VALUE"))?;
            Ok((format!("label.{name}"), value.to_owned()))
        };
        let labels: Vec<(String, String)> = self.label.iter().map(label).collect::<Result<_, String>>()?;
        let Args { from, to, by, step, top, limit, .. } = self;
        let named = [("from", from), ("to", to), ("by", by), ("step", step), ("top", top), ("limit", limit)];
        let mut parameters = vec![("metric", Some(self.metric.clone()))];
        parameters.extend(named.map(|(name, value)| (name, value.clone())));
        parameters.extend(labels.iter().map(|(name, value)| (&**name, Some(value.clone()))));

        let path = if self.events { "events" } else { "query" };
        if self.json {
            return api.json(path, &parameters);
        }
        let answer: Value = api.get(path, &parameters)?;
        let rows = answer[if self.events { "events" } else { "rows" }].as_array().into_iter().flatten();
        let rows: Vec<_> = rows.map(|row| self.cells(row)).collect();
        let shown = if rows.is_empty() { "no rows".into() } else { rows::render(&rows) };
        Ok(if self.events {
            format!("{shown}\n{} pending", answer["pending"].as_u64().unwrap_or(0))
        } else {
            shown
        })
    }

    fn cells(&self, row: &Value) -> [Vec<(String, Value)>; 3] {
        let (time, names) = if self.events { ("ts", "fields") } else { ("window", "labels") };
        let numbers = ["value", "count", "sum", "min", "max", "last"].into_iter();
        [
            vec![(time.into(), rows::time(&row[time]))],
            rows::cells(&row[names]).collect(),
            numbers.filter_map(|name| Some((name.into(), row.get(name)?.clone()))).collect(),
        ]
    }
}
