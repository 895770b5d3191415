//! The functions that answer the endpoints of the admin server, which serves `/metrics`, the JSON API, the
//! health checks and the status page.
//!
//! A handler takes the shared state and the query string, and returns a reply or an error. By the time it
//! is called, the server has checked the client's address, credentials and method.
//!
//! Each handler has a `#[utoipa::path]` attribute, which describes its endpoint in OpenAPI. The handler's doc
//! comment becomes the endpoint's summary and description, and the doc comments in its `...Params` struct
//! describe its parameters. Those comments are therefore written for the API's users.

pub(super) mod health;
pub(super) mod history;
pub(super) mod overview;
pub(super) mod quotas;
pub(super) mod rows;
pub(super) mod scrape;
pub(super) mod series;
pub(super) mod status;
pub(super) mod tenants;
pub(super) mod usage;
