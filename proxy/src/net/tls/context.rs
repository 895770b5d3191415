//! The OpenSSL settings that connections from clients and connections to upstream servers have in common.

use openssl::error::ErrorStack;
use openssl::ssl::{SslContextBuilder, SslMethod, SslMode, SslOptions, SslVersion};

/// Starts a context, which is OpenSSL's set of settings for new connections. It speaks TLS 1.2 and later.
pub(crate) fn context_builder(method: SslMethod) -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = SslContextBuilder::new(method)?;
    // The system's `openssl.cnf` may have set a higher minimum, which is kept.
    if builder.min_proto_version() != Some(SslVersion::TLS1_3) {
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    }
    // `ALL` is OpenSSL's set of harmless workarounds for other implementations' bugs. Many peers close a
    // connection without TLS's `close_notify` alert, and as in nginx that is an ordinary end. HTTP's own
    // framing still shows whether a body of known length is whole.
    builder.set_options(SslOptions::ALL | SslOptions::NO_COMPRESSION | SslOptions::IGNORE_UNEXPECTED_EOF);
    // An idle connection gives its two buffers of 16 KiB back. A certificate's chain is sent as the conf has
    // it, with nothing added from the trusted certificates.
    builder.set_mode(SslMode::RELEASE_BUFFERS | SslMode::NO_AUTO_CHAIN);
    // Without this, each record would take two system calls: one for its header, and one for the rest.
    builder.set_read_ahead(true);
    Ok(builder)
}

/// Returns the first cause of an error in OpenSSL's own words, without its codes and source files.
pub(crate) fn reason_of(errors: &ErrorStack) -> &'static str {
    errors.errors().iter().find_map(|error| error.reason()).unwrap_or("unknown error in OpenSSL")
}
