//! The JSON bodies that several endpoints of the API share.
//!
//! The doc comments on these types are published in the OpenAPI description.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of an error response.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorResponse {
    /// What went wrong, worded for a person.
    pub error: String,
}

/// The result of a `DELETE` request.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    /// The number of series or tenants that were removed.
    pub deleted: usize,
}
