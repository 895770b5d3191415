//! Text in columns. Every cell is made harmless here.

use unicode_width::UnicodeWidthStr;

use super::harmless;

const GAP: &str = "  ";

pub(super) struct Column {
    /// The title is the first.
    cells: Vec<String>,
    width: usize,
    is_numeric: bool,
}

impl Column {
    pub(super) fn text(title: &str, cells: impl IntoIterator<Item = impl ToString>) -> Column {
        let cells = cells.into_iter().map(|cell| harmless::text(&cell.to_string()));
        let cells: Vec<String> = [harmless::text(title)].into_iter().chain(cells).collect();
        Column { width: cells.iter().map(|cell| cell.width()).max().unwrap_or(0), cells, is_numeric: false }
    }

    pub(super) fn numbers(title: &str, cells: impl IntoIterator<Item = impl ToString>) -> Column {
        Column { is_numeric: true, ..Column::text(title, cells) }
    }

    pub(super) fn at_least(self, width: usize) -> Column {
        Column { width: self.width.max(width), ..self }
    }
}

/// The line of titles, and then one for each row.
pub(super) fn lines(columns: &[Column]) -> Vec<String> {
    let mut lines = vec![String::new(); columns.first().map_or(0, |column| column.cells.len())];
    for column in columns {
        for (line, cell) in lines.iter_mut().zip(&column.cells) {
            let cell = clip(cell, column.width);
            let padding = " ".repeat(column.width.saturating_sub(cell.width()));
            line.extend(if column.is_numeric { [&*padding, &cell, GAP] } else { [&*cell, &padding, GAP] });
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

pub(super) fn render(columns: &[Column]) -> String {
    lines(columns).join("\n")
}

/// Shortens long text, and then drops columns from the right, since half a number would mislead.
pub(super) fn fit(columns: &mut Vec<Column>, width: usize) {
    let excess = |columns: &[Column]| {
        let whole: usize = columns.iter().map(|column| column.width + GAP.len()).sum();
        whole.saturating_sub(width.saturating_add(GAP.len()))
    };
    while excess(columns) > 0 {
        let can_drop = columns.len() > 1;
        let text = columns.iter_mut().filter(|column| !column.is_numeric);
        match text.max_by_key(|column| column.width).filter(|widest| widest.width > width / 4) {
            Some(widest) => widest.width -= 1,
            None if can_drop => drop(columns.pop()),
            None => break,
        }
    }
}

/// At most `width` cells of a terminal, with an ellipsis for what is cut.
pub(super) fn clip(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let starts = text.char_indices().map(|(end, _)| &text[..end]);
    starts
        .take_while(|start| start.width() < width)
        .last()
        .map_or_else(String::new, |start| format!("{start}…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns() -> Vec<Column> {
        vec![
            Column::text("NAME", ["日本語のルート", "a"]),
            Column::numbers("N", [1, 22]),
            Column::numbers("M", [333, 4]),
        ]
    }

    #[test]
    fn wide_characters_keep_the_columns_in_line() {
        assert_eq!(
            lines(&columns()),
            ["NAME             N    M", "日本語のルート   1  333", "a               22    4"]
        );
    }

    #[test]
    fn a_table_fits_any_width_without_cutting_a_number() {
        for width in 0..30 {
            let mut columns = columns();
            fit(&mut columns, width);
            let lines = lines(&columns);
            assert!(lines.iter().all(|line| line.width() <= width), "{width}: {lines:?}");
            assert!(matches!(lines[1].matches('3').count(), 0 | 3), "{width}: {lines:?}");
        }
    }
}
