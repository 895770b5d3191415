//! The OpenAPI 3.1 description of the admin server, which `utoipa` generates from the code.
//!
//! Each handler describes its own route, and the structs in `api_types` describe the bodies. `components`
//! has the parts that several routes share, and `document` puts everything together and serves it.

pub(super) mod components;
pub(super) mod document;
