//! Lays out text in aligned columns for a terminal.
//!
//! Widths are counted in terminal cells, of which a wide character such as `日` takes two. Elsewhere in this
//! file, a plain *cell* is one title or value of a column. Every cell is sanitized here, so callers can pass
//! text that came from the proxy's clients.

use unicode_width::UnicodeWidthStr;

use super::sanitize;

/// The space between two columns.
const COLUMN_GAP: &str = "  ";

/// One column of a table. All the columns of a table must have the same number of values.
pub(super) struct Column {
    /// The title, followed by the value of each row.
    cells: Vec<String>,
    width: usize,
    kind: ColumnKind,
}

#[derive(Clone, Copy, PartialEq)]
enum ColumnKind {
    /// Aligned to the left, and shortened if the table is too wide.
    Text,
    /// Aligned to the right, and never shortened.
    Numbers,
}

impl Column {
    /// Creates a column of text, as wide as its widest cell.
    pub(super) fn text(title: &str, values: impl IntoIterator<Item = impl ToString>) -> Column {
        Column::new(ColumnKind::Text, title, values)
    }

    /// Creates a column of numbers, as wide as its widest cell.
    pub(super) fn numbers(title: &str, values: impl IntoIterator<Item = impl ToString>) -> Column {
        Column::new(ColumnKind::Numbers, title, values)
    }

    fn new(kind: ColumnKind, title: &str, values: impl IntoIterator<Item = impl ToString>) -> Column {
        let mut cells = vec![sanitize::text(title)];
        for value in values {
            cells.push(sanitize::text(&value.to_string()));
        }
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        Column { cells, width, kind }
    }

    /// Widens the column to at least `min_width`, so that a table that is redrawn does not shift as values
    /// change.
    pub(super) fn with_min_width(self, min_width: usize) -> Column {
        Column { width: self.width.max(min_width), ..self }
    }

    /// Shortens or pads `cell` to the column's width.
    fn align(&self, cell: &str) -> String {
        let cell = truncate(cell, self.width);
        // The padding of `format!` counts characters and not terminal cells, so it cannot be used.
        let padding = " ".repeat(self.width.saturating_sub(cell.width()));
        match self.kind {
            ColumnKind::Text => format!("{cell}{padding}"),
            ColumnKind::Numbers => format!("{padding}{cell}"),
        }
    }
}

/// Returns the line of titles, followed by one line for each row.
pub(super) fn lines(columns: &[Column]) -> Vec<String> {
    let line_count = columns.first().map_or(0, |column| column.cells.len());
    let mut lines = vec![String::new(); line_count];
    for column in columns {
        for (line, cell) in lines.iter_mut().zip(&column.cells) {
            line.push_str(&column.align(cell));
            line.push_str(COLUMN_GAP);
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

/// Returns the whole table as one string, with no newline at its end.
pub(super) fn render(columns: &[Column]) -> String {
    lines(columns).join("\n")
}

/// Narrows a table until it fits in `max_width`, or has only one column left.
///
/// Text columns are shortened first, the widest first, down to a quarter of `max_width`. After that, whole
/// columns are dropped from the right, because part of a number would mislead.
pub(super) fn fit_to_width(columns: &mut Vec<Column>, max_width: usize) {
    let min_text_width = max_width / 4;
    while total_width(columns) > max_width {
        let widest_text_column = columns
            .iter_mut()
            .filter(|column| column.kind == ColumnKind::Text && column.width > min_text_width)
            .max_by_key(|column| column.width);
        if let Some(column) = widest_text_column {
            column.width -= 1;
        } else if columns.len() > 1 {
            columns.pop();
        } else {
            break;
        }
    }
}

fn total_width(columns: &[Column]) -> usize {
    let gaps = columns.len().saturating_sub(1);
    let content_width: usize = columns.iter().map(|column| column.width).sum();
    content_width + gaps * COLUMN_GAP.len()
}

/// Shortens `text` to at most `max_width` terminal cells, ending it with `…` if anything was cut off.
pub(super) fn truncate(text: &str, max_width: usize) -> String {
    if text.width() <= max_width {
        return text.to_owned();
    }
    // Each prefix is measured whole, because characters can combine into something of another width.
    let prefixes = text.char_indices().map(|(end, _)| &text[..end]);
    let longest_with_room_for_ellipsis = prefixes.take_while(|prefix| prefix.width() < max_width).last();
    match longest_with_room_for_ellipsis {
        Some(prefix) => format!("{prefix}…"),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample_columns() -> Vec<Column> {
        vec![
            Column::text("NAME", ["日本語のルート", "a"]),
            Column::numbers("N", [1, 22]),
            Column::numbers("M", [333, 4]),
        ]
    }

    #[test]
    fn columns_stay_aligned_with_wide_characters() {
        assert_eq!(
            lines(&sample_columns()),
            ["NAME             N    M", "日本語のルート   1  333", "a               22    4"]
        );
    }

    #[test]
    fn a_table_fits_any_width_without_cutting_a_number() {
        for max_width in 0..30 {
            let mut columns = sample_columns();
            fit_to_width(&mut columns, max_width);
            let lines = lines(&columns);
            assert!(lines.iter().all(|line| line.width() <= max_width), "{max_width}: {lines:?}");
            // The number 333 is either shown whole or not at all.
            assert!(matches!(lines[1].matches('3').count(), 0 | 3), "{max_width}: {lines:?}");
        }
    }
}
