//! Where rows go.

pub(super) mod file;
#[cfg(feature = "http")]
pub(super) mod http;

use std::io::{self, Write};

use super::Row;

/// Why a sink did not take its rows. It is logged, so it must hold no secret.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// Where finished windows and events go. A closure with the signature of [`Sink::write`] is one.
pub trait Sink: Send {
    /// Stores rows, which are all of one metric. They are deleted from the store once this returns
    /// `Ok`, so they must be safe by then. After an error they all come again, as may any others.
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError>;
}

impl<F: FnMut(&[Row]) -> Result<(), SinkError> + Send> Sink for F {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        self(rows)
    }
}

fn write_lines(rows: &[Row], mut out: impl Write) -> io::Result<()> {
    for row in rows {
        serde_json::to_writer(&mut out, row)?;
        out.write_all(b"\n")?;
    }
    out.flush()
}
