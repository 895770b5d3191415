//! The `ssl_certificate` and `ssl_certificate_key` directives, which give a listener its certificate.
//!
//! Without this crate's `tls` feature, a conf that has those directives is refused.

mod directives;
#[cfg(not(feature = "tls"))]
mod disabled;
#[cfg(feature = "tls")]
mod enabled;

#[cfg(not(feature = "tls"))]
pub use self::disabled::{Identity, read_identity};
#[cfg(feature = "tls")]
pub use self::enabled::{CertificateResolver, Identity, crypto_provider, read_certificates, read_identity};
