//! JSON Lines, the format of both built-in sinks: each row is one JSON object on a line of its own.

use std::io::{self, Write};

use crate::ship::row::Row;

/// Writes `rows` to `out`, and then calls `Write::flush` on `out`.
pub(super) fn write_json_lines(rows: &[Row], mut out: impl Write) -> io::Result<()> {
    for row in rows {
        write_json_line(row, &mut out)?;
    }
    out.flush()
}

/// Writes one row, and the newline that ends it.
pub(super) fn write_json_line(row: &Row, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut out, row)?;
    out.write_all(b"\n")
}
