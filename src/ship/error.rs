//! Why rows could not be shipped from the store to the sink.

use super::sink::interface::SinkError;
use crate::store::StoreError;

/// Why a shipment ended early. The rows that it did not deliver stay in the store.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ShipError {
    #[error(transparent)]
    Store(#[from] StoreError),

    /// The sink returned an error, or panicked.
    #[error("{0}")]
    Sink(SinkError),

    /// The reader's flush loop, which also ships, was stopped during the shipment.
    #[error("the reader has stopped")]
    Stopped,
}
