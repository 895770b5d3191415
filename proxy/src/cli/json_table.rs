//! Builds a table whose columns are not known in advance, for `shmeter query` and `shmeter usage`.
//!
//! The rows from the API have fields that depend on the conf, such as labels, and not every row has every
//! field. The table gets one column for each field that any row has.
//!
//! A row's fields come in *groups*, such as "time", "labels" and "numbers". Groups keep related columns
//! together, and keep a label called `count` apart from the number called `count`.

use serde_json::Value;

use super::table::{self, Column};

/// One row of the table: named JSON values, in groups.
#[derive(Default)]
pub(super) struct JsonRow {
    groups: Vec<Vec<Field>>,
}

struct Field {
    name: String,
    value: Value,
}

/// Identifies a column by the position of its group and the name of its field.
#[derive(Clone, Copy, PartialEq)]
struct ColumnKey<'a> {
    group_index: usize,
    name: &'a str,
}

impl JsonRow {
    /// Appends a group of fields, given as names and values. A group is identified by its position, so all
    /// rows must add their groups in the same order.
    pub(super) fn with_group(
        mut self,
        fields: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> JsonRow {
        let fields = fields.into_iter().map(|(name, value)| Field { name: name.into(), value: value.into() });
        self.groups.push(fields.collect());
        self
    }

    fn value(&self, key: ColumnKey<'_>) -> Option<&Value> {
        let group = self.groups.get(key.group_index)?;
        let field = group.iter().find(|field| field.name == key.name)?;
        Some(&field.value)
    }
}

/// Renders `rows` as a table. A value that a row lacks is shown as `-`.
pub(super) fn render(rows: &[JsonRow]) -> String {
    let columns: Vec<Column> = column_keys(rows).into_iter().map(|key| column(rows, key)).collect();
    table::render(&columns)
}

/// Lists the columns group by group. Within a group, they are in the order in which rows first use them.
fn column_keys(rows: &[JsonRow]) -> Vec<ColumnKey<'_>> {
    let mut keys = Vec::new();
    for row in rows {
        for (group_index, group) in row.groups.iter().enumerate() {
            for field in group {
                let key = ColumnKey { group_index, name: &field.name };
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
    }
    // The sort is stable, so it keeps the order of first use within each group.
    keys.sort_by_key(|key| key.group_index);
    keys
}

/// Builds one column, which is aligned to the right if all of its values are numbers.
fn column(rows: &[JsonRow], key: ColumnKey<'_>) -> Column {
    let title = key.name.to_uppercase();
    let cells = rows.iter().map(|row| cell_text(row.value(key)));
    let has_only_numbers = rows.iter().filter_map(|row| row.value(key)).all(Value::is_number);
    if has_only_numbers { Column::numbers(&title, cells) } else { Column::text(&title, cells) }
}

fn cell_text(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => "-".to_owned(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_only_a_later_row_has_stays_with_its_group() {
        let rows = [
            JsonRow::default().with_group([("host", "a")]).with_group([("count", 1)]),
            JsonRow::default().with_group([("count", "many")]).with_group([("count", 20)]),
        ];
        assert_eq!(render(&rows), "HOST  COUNT  COUNT\na     -          1\n-     many      20");
    }
}
