//! The result type of calls on the store.

use crate::error::store::StoreError;

/// The result of a call on a [`Store`](super::Store).
pub type Result<T, E = StoreError> = std::result::Result<T, E>;
