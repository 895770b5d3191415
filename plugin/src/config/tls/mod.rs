//! The `ssl_certificate` and `ssl_certificate_key` directives, which give a listener its certificate.
//!
//! An `Identity` is a certificate chain with its private key. `enabled.rs` loads one. Without this crate's
//! `tls` feature, `disabled.rs` takes its place, and refuses a conf that has those directives.
//!
//! Only the reader of `Embedded` uses an `Identity`. `shmeter-proxy` loads the same files with OpenSSL.

mod directives;
#[cfg(not(feature = "tls"))]
mod disabled;
#[cfg(feature = "tls")]
mod enabled;

pub use self::directives::IdentityFiles;
#[cfg(not(feature = "tls"))]
pub use self::disabled::{Identity, read_identity};
#[cfg(feature = "tls")]
pub use self::enabled::{CertificateResolver, Identity, crypto_provider, read_identity};
