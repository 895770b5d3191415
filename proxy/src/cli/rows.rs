//! Rows of JSON as a table.

use serde_json::Value;

use super::table::{self, Column};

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
    let column = |(group, name): (usize, &str)| {
        let values =
            rows.iter().map(|row| row[group].iter().find(|(own, _)| own == name).map(|(_, value)| value));
        let is_numeric = values.clone().flatten().all(Value::is_number);
        let (title, cells) = (name.to_uppercase(), values.map(text));
        if is_numeric { Column::numbers(&title, cells) } else { Column::text(&title, cells) }
    };
    table::render(&names.into_iter().map(column).collect::<Vec<_>>())
}

fn text(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => "-".into(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}
