//! Posting to a URL that a user has configured. The HTTP sink and the push of metrics both do that.
//!
//! | Module | Job |
//! |---|---|
//! | [`endpoint`] | The URL, its headers and other settings, and making one request |
//! | [`tls`] | Which servers to trust, and the client's own certificate |
//! | [`failure`] | Why a request failed, and what the receiver's reply says about it |
//! | [`secrets`] | The login in the URL, and keeping secrets out of a reply that is logged |

pub(crate) mod endpoint;
pub(crate) mod failure;
pub(crate) mod secrets;
pub(crate) mod tls;
