//! The JSON bodies of the admin server's API.
//!
//! These structs are the one definition of the API's responses. The server serializes them, the `shmeter`
//! commands deserialize them, and the OpenAPI description is generated from them. Two things follow:
//!
//! - Their doc comments are published in the description, so they are written for the API's users.
//! - The order of a struct's fields is the order of the keys in the JSON. Reordering the fields changes
//!   the bytes of a response.

pub(crate) mod common;
pub(crate) mod labels;
pub(crate) mod overview;
pub(crate) mod rows;
pub(crate) mod status;
pub(crate) mod usage;
