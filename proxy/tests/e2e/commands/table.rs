//! Reading values out of the text tables that the commands print.

/// Returns the cell under `column_title`, in the row whose first cell is `row_name`. `output` may
/// have several tables, separated by blank lines.
///
/// Cells are split at spaces, so no title or cell to the left of the wanted one may contain a space.
pub fn cell<'a>(output: &'a str, row_name: &str, column_title: &str) -> Option<&'a str> {
    output.split("\n\n").find_map(|table| cell_of_table(table, row_name, column_title))
}

/// Like [`cell`], but parses the cell as a number, without any `ms` at its end.
pub fn numeric_cell(output: &str, row_name: &str, column_title: &str) -> Option<f64> {
    let text = cell(output, row_name, column_title)?;
    text.trim_end_matches("ms").parse().ok()
}

fn cell_of_table<'a>(table: &'a str, row_name: &str, column_title: &str) -> Option<&'a str> {
    let header = table.lines().next()?;
    let column = header.split_whitespace().position(|title| title == column_title)?;
    let row = table.lines().find(|line| line.split_whitespace().next() == Some(row_name))?;
    row.split_whitespace().nth(column)
}
