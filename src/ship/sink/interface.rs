//! The trait that a destination for shipped rows implements.

use crate::ship::row::Row;

/// Why a sink did not accept its rows. The message is logged, so it must not contain a secret.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// A destination for finished windows and events. Give one to [`Flush::sink`](crate::Flush::sink).
///
/// Any closure with the signature of [`Sink::write`] is a sink.
pub trait Sink: Send {
    /// Saves `rows`, which all belong to one metric. A row is one series' values for one window, or one
    /// event.
    ///
    /// Once this returns `Ok`, the rows are deleted from the store, so the sink must have saved them durably
    /// by then. After an error they are all offered again. Rows that were accepted may also come again, for
    /// example after a crash, and then have the same [ids](Row::id).
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError>;

    /// Says that the process is shutting down, so the rows that come now will not be offered again. A sink that
    /// has been pausing between its attempts should make one more. By default this does nothing.
    fn begin_shutdown(&mut self) {}
}

impl<F: FnMut(&[Row]) -> Result<(), SinkError> + Send> Sink for F {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        self(rows)
    }
}
