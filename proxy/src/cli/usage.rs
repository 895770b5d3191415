//! `shmeter usage`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::api::Api;
use super::{harmless, rows};
use crate::Failure;

#[derive(clap::Args)]
pub(super) struct Args {
    /// One tenant, measured now and broken down by resource
    #[arg(conflicts_with_all = ["after", "page_size", "changed_since"])]
    tenant: Option<String>,

    /// The flows of another UTC day
    #[arg(long, value_name = "YYYY-MM-DD")]
    day: Option<String>,

    /// Start after this tenant
    #[arg(long, value_name = "TENANT")]
    after: Option<String>,

    /// Only one page, of this many tenants
    #[arg(long, value_name = "N")]
    page_size: Option<String>,

    /// Only the tenants that have changed since this cursor
    #[arg(long, value_name = "CURSOR")]
    changed_since: Option<String>,

    /// Print the API's answer as it is, which is one page
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) fn run(&self, api: &Api) -> Result<String, Failure> {
        let path = match &self.tenant {
            Some(tenant) => format!("usage/{}", utf8_percent_encode(tenant, NON_ALPHANUMERIC)),
            None => "usage".into(),
        };
        let parameters = |day: Option<&str>, after: Option<&str>| {
            let (page_size, since) = (self.page_size.as_deref(), self.changed_since.as_deref());
            let all = [("day", day), ("after", after), ("page_size", page_size), ("changed_since", since)];
            all.map(|(name, value)| (name, value.map(String::from)))
        };
        let asked = parameters(self.day.as_deref(), self.after.as_deref());
        if self.json {
            return api.json(&path, &asked);
        }
        let first: Value = api.get(&path, &asked)?;
        let day = first["day"].as_str().unwrap_or_default();
        let (list, names) = match self.tenant {
            Some(_) => ("breakdown", &["resource"][..]),
            None => ("tenants", &["tenant", "resources"][..]),
        };
        let (mut rows, mut page) = (Vec::new(), first.clone());
        loop {
            let listed = page[list].as_array().map_or(&[][..], Vec::as_slice);
            rows.extend(listed.iter().map(|row| cells(row, names)));
            match listed.last().and_then(|last| last["tenant"].as_str()) {
                Some(last) if page["more"] == true && self.page_size.is_none() => {
                    page = api.get(&path, &parameters(Some(day), Some(last)))?;
                }
                _ => break,
            }
        }
        let shown = if rows.is_empty() { "no tenants".into() } else { rows::render(&rows) };
        let cursor = first["cursor"].as_str().map(|cursor| format!(", cursor {cursor}")).unwrap_or_default();
        let more = if page["more"] == true { ", and more follow" } else { "" };
        Ok(format!("{shown}\n{}", harmless::text(&format!("day {day}{cursor}{more}"))))
    }
}

fn cells(row: &Value, names: &[&str]) -> [Vec<(String, Value)>; 3] {
    let names = names.iter().map(|&name| (name.into(), row[name].clone())).collect();
    [names, rows::cells(&row["stocks"]).collect(), rows::cells(&row["flows"]).collect()]
}
