//! What `shmeter usage` says about its figures: their period, and whether they can be invoiced.
//!
//! A listing may take several pages, and the notes are those of the first. A later page's cursor would make
//! the next `--changed-since` miss changes to earlier pages, and a later page may be final when the first was
//! not.

use http::Response;
use percent_encoding::percent_decode_str;
use shmeter_pingora::admin::api_types::usage::{TenantUsage, UsagePage};

/// The fields that a usage response has beside its rows. [`UsagePage`] describes each.
#[derive(Default)]
pub(super) struct UsageNotes {
    pub(super) day: Option<String>,
    month: Option<String>,
    from: Option<String>,
    to: Option<String>,
    is_final: bool,
    incomplete_before: Option<String>,
    cursor: Option<String>,
    /// Whether another page follows the last one that has been read.
    pub(super) more: bool,
    missing_instances: Vec<String>,
}

impl UsageNotes {
    pub(super) fn of_page(page: &UsagePage) -> UsageNotes {
        let missing = page.instances.iter().filter(|instance| instance.missing);
        UsageNotes {
            day: page.day.clone(),
            month: page.month.clone(),
            from: page.from.clone(),
            to: page.to.clone(),
            is_final: page.is_final,
            incomplete_before: page.incomplete_before.clone(),
            cursor: Some(page.cursor.clone()),
            more: page.more,
            missing_instances: missing.map(|instance| instance.name.clone()).collect(),
        }
    }

    pub(super) fn of_tenant(usage: &TenantUsage) -> UsageNotes {
        UsageNotes {
            day: usage.day.clone(),
            month: usage.month.clone(),
            from: usage.from.clone(),
            to: usage.to.clone(),
            is_final: usage.is_final,
            incomplete_before: usage.incomplete_before.clone(),
            ..UsageNotes::default()
        }
    }

    pub(super) fn of_csv(response: &Response<String>) -> UsageNotes {
        let text = |name| usage_header(response, name).map(str::to_owned);
        let missing = usage_header(response, "missing-instances").unwrap_or_default().split_terminator(',');
        UsageNotes {
            day: text("day"),
            month: text("month"),
            from: text("from"),
            to: text("to"),
            is_final: usage_header(response, "final") == Some("true"),
            incomplete_before: text("incomplete-before"),
            missing_instances: missing
                .map(|name| percent_decode_str(name).decode_utf8_lossy().into())
                .collect(),
            ..UsageNotes::default()
        }
    }

    /// Returns the lines to print below a table.
    pub(super) fn footer(&self) -> Vec<String> {
        let mut summary = self.period();
        if self.day.is_none() {
            summary.push_str(if self.is_final { ", final" } else { ", not final" });
        }
        if let Some(cursor) = &self.cursor {
            summary.push_str(&format!(", cursor {cursor}"));
        }
        if self.more {
            summary.push_str(", and more follow");
        }
        [vec![summary], self.omissions()].concat()
    }

    /// Returns the warnings to give with CSV, which has no place for a footer.
    pub(super) fn csv_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.is_final {
            warnings.push(format!("the usage of {} is not final, and may still grow", self.period()));
        }
        if self.more {
            warnings.push("more tenants follow this page".to_owned());
        }
        [warnings, self.omissions()].concat()
    }

    fn period(&self) -> String {
        match (&self.day, &self.month, &self.from, &self.to) {
            (Some(day), ..) => format!("day {day}"),
            (_, Some(month), ..) => format!("month {month}"),
            (.., Some(from), Some(to)) => format!("days {from} to {to}"),
            _ => "an unknown period".to_owned(),
        }
    }

    /// Returns a line for each reason why the figures may lack some usage.
    fn omissions(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.missing_instances.is_empty() {
            lines.push(format!("INCOMPLETE, missing instances: {}", self.missing_instances.join(", ")));
        }
        if let Some(day) = &self.incomplete_before {
            lines.push(format!("INCOMPLETE, an earlier release may have dropped usage from before {day}"));
        }
        lines
    }
}

/// Returns the header `X-Usage-NAME` of a CSV response, unless it is absent or empty.
pub(super) fn usage_header<'a>(response: &'a Response<String>, name: &str) -> Option<&'a str> {
    let value = response.headers().get(format!("x-usage-{name}"))?.to_str().ok()?;
    (!value.is_empty()).then_some(value)
}
