//! The crate's general error type, [`Error`].
//!
//! The errors of a store are in [`store`]. They are defined here, and not beside the stores, because
//! [`Error`] wraps them, and some modules that use `Error` must not depend on any store.

pub(crate) mod store;

use std::io;

use self::store::StoreError;
use crate::util::watchdog::ThreadFault;

/// Why a metric could not be declared, found, read or shipped.
///
/// Writing to a metric never returns an error. A write that fails is counted in
/// `shmeter_metric_errors_total` instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The zone (the shared file that holds the metrics) could not be opened or read.
    #[error(transparent)]
    Zone(#[from] shmeter_shm::Error),

    /// An I/O operation failed, such as writing a scrape to its destination.
    #[error(transparent)]
    Io(#[from] io::Error),

    /// A declaration breaks a rule or clashes with another, or a request makes no sense for the metric.
    #[error("metric {metric:?}: {cause}")]
    #[non_exhaustive]
    Invalid {
        /// The metric's name.
        metric: String,
        /// What is wrong, in words.
        cause: String,
    },

    /// The zone is too small or too full for another metric.
    #[error("the zone has no room to declare the metric {metric:?}; raise its size")]
    #[non_exhaustive]
    NoRoom {
        /// The name of the metric that was being declared.
        metric: String,
    },

    /// No metric has the given name.
    #[error("there is no metric {metric:?}")]
    #[non_exhaustive]
    UnknownMetric {
        /// The name that was asked for.
        metric: String,
    },

    /// The metric exists, but has no label of the given name.
    #[error("the metric {metric:?} has no label {label:?}")]
    #[non_exhaustive]
    UnknownLabel {
        /// The metric's name.
        metric: String,
        /// The label name that was asked for.
        label: String,
    },

    /// A call to the store failed.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// The usage ledger could not measure the stocks of a resource, which is a subdivision of a tenant, such
    /// as a project.
    #[error("cannot measure the resource {resource:?} of the tenant {tenant:?}: {cause}")]
    #[non_exhaustive]
    Unmeasured {
        /// The tenant that owns the resource.
        tenant: String,
        /// The resource's name.
        resource: String,
        /// Why the measurement failed, in words.
        cause: String,
    },

    /// The settings of a sink (the destination that rows are shipped to) cannot be used.
    #[error("the sink is invalid: {cause}")]
    #[non_exhaustive]
    InvalidSink {
        /// What is wrong, in words.
        cause: String,
    },

    /// The flush stopped while its in-memory store still had rows (a series' values for one window) that
    /// the sink had not accepted.
    #[error("the memory store's last rows are lost: {cause}")]
    #[non_exhaustive]
    Unshipped {
        /// Why the rows could not be shipped, in words.
        cause: String,
    },

    /// A background thread of a [`Reclaim`](crate::Reclaim) loop has panicked or hung.
    #[error(transparent)]
    Thread(#[from] ThreadFault),
}
