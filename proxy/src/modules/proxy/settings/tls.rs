//! The `proxy_ssl_*` directives, which apply to an `https://` or `grpcs://` URL.

use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, values};
use shmeter_pingora::vars::Stage;

use super::family::FamilyBlock;
use crate::http::LoadContext;
use crate::net::tls::{read_certificates, reason_of};
use crate::upstream::{TlsOptions, TrustedRoots};

/// The largest `proxy_ssl_verify_depth`, which is far beyond any real chain of certificates.
const MAX_VERIFY_DEPTH: u32 = 1000;

pub(super) fn merge(
    tls: &mut TlsOptions,
    block: FamilyBlock<'_>,
    context: &mut LoadContext<'_, '_>,
) -> Result<()> {
    block.merge_value("proxy_ssl_name", &mut tls.server_name, |word| {
        context.variables.compile(word, Stage::Start).map(Some)
    })?;
    block.merge_value("proxy_ssl_verify", &mut tls.verify, values::switch)?;
    block.merge_value("proxy_ssl_verify_depth", &mut tls.verify_depth, |word| {
        values::integer(word, 0..=MAX_VERIFY_DEPTH).map(|depth| Some(depth.cast_signed()))
    })?;
    block.merge_value("proxy_ssl_session_reuse", &mut tls.reuses_sessions, values::switch)?;
    block.merge_value("proxy_ssl_trusted_certificate", &mut tls.trusted_roots, |word| {
        read_trusted_roots(word, context.snapshot).map(Some)
    })
}

fn read_trusted_roots(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<TrustedRoots> {
    let certificates = read_certificates(file, snapshot)?;
    TrustedRoots::new(certificates)
        .map_err(|errors| file.error(format!("cannot use {file}: {}", reason_of(&errors))))
}
