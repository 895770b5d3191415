//! Rows of JSON as a table for a terminal.

use serde_json::Value;

/// Keeps a client's text from moving the cursor, or turning the line around.
pub(super) fn harmless(text: &str) -> String {
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_harmful(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Unix milliseconds as RFC 3339.
pub(super) fn time(millis: &Value) -> Value {
    let time = millis.as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.map_or(Value::Null, |time| time.to_string().into())
}

/// The members of an object, as cells.
pub(super) fn cells(object: &Value) -> impl Iterator<Item = (String, Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone()))
}

/// Each row is groups of named cells. Within a group, columns are in the order of their first use.
pub(super) fn render<const GROUPS: usize>(rows: &[[Vec<(String, Value)>; GROUPS]]) -> String {
    let mut names: Vec<(usize, &str)> = Vec::new();
    for group in 0..GROUPS {
        for (name, _) in rows.iter().flat_map(|row| &row[group]) {
            if !names.contains(&(group, name)) {
                names.push((group, name));
            }
        }
    }
    let mut lines = vec![String::new(); rows.len() + 1];
    for (group, name) in names {
        let values =
            rows.iter().map(|row| row[group].iter().find(|(own, _)| own == name).map(|(_, value)| value));
        let is_numeric = values.clone().flatten().all(Value::is_number);
        let text = |value: Option<&Value>| match value {
            None | Some(Value::Null) => "-".into(),
            Some(Value::String(text)) => harmless(text),
            Some(other) => harmless(&other.to_string()),
        };
        let column: Vec<String> =
            [harmless(&name.to_uppercase())].into_iter().chain(values.map(text)).collect();
        let width = column.iter().map(|cell| cell.chars().count()).max().unwrap_or(0).min(u16::MAX.into());
        for (line, cell) in lines.iter_mut().zip(column) {
            *line += &if is_numeric { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") };
        }
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<&str>>().join("\n")
}
