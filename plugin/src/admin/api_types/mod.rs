//! The JSON bodies of the admin server's API.
//!
//! These structs are the one definition of the API's responses. The server serializes them, the `shmeter`
//! commands deserialize them, and the OpenAPI description is generated from them. Two things follow:
//!
//! - Their doc comments are published in the description, so they are written for the API's users.
//! - The order of a struct's fields is the order of the keys in the JSON. Reordering the fields changes
//!   the bytes of a response.

pub mod common;
pub mod faults;
pub mod history;
pub mod labels;
pub mod overview;
pub mod quotas;
pub mod rows;
pub mod status;
pub mod usage;
