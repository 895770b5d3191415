//! The `proxy_ssl_*` directives, which apply to an `https://` or `grpcs://` URL.

use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, values};
use shmeter_pingora::vars::Stage;

use super::family::FamilyBlock;
use crate::http::LoadContext;
use crate::net::tls::{Passwords, RevocationLists, parse_depth, read_certificates, reason_of};
use crate::upstream::{TlsOptions, TrustedRoots};

pub(super) fn merge(
    tls: &mut TlsOptions,
    block: FamilyBlock<'_>,
    context: &mut LoadContext<'_, '_>,
) -> Result<()> {
    block.merge_value("proxy_ssl_name", &mut tls.server_name, |word| {
        context.variables.compile(word, Stage::Start).map(Some)
    })?;
    block.merge_value("proxy_ssl_verify", &mut tls.verify, values::switch)?;
    block.merge_value("proxy_ssl_verify_depth", &mut tls.verify_depth, |word| parse_depth(word).map(Some))?;
    block.merge_value("proxy_ssl_session_reuse", &mut tls.reuses_sessions, values::switch)?;
    block.merge_value("proxy_ssl_trusted_certificate", &mut tls.trusted_roots, |word| {
        read_trusted_roots(word, context.snapshot).map(Some)
    })?;
    block.merge_value("proxy_ssl_server_name", &mut tls.sends_name, values::switch)?;
    block.merge_value("proxy_ssl_crl", &mut tls.revoked, |file| {
        RevocationLists::read(file, context.snapshot).map(Some)
    })?;
    block.merge_value("proxy_ssl_certificate", &mut tls.certificate_file, parse_file_name)?;
    block.merge_value("proxy_ssl_certificate_key", &mut tls.key_file, parse_file_name)?;
    block.merge_value("proxy_ssl_password_file", &mut tls.passwords, |file| {
        Passwords::read(file, context.snapshot)
    })?;

    let (block, family) = block.into_parts();
    let mut negotiation = tls.negotiation.clone().unwrap_or_default();
    if negotiation.merge(block, &format!("{family}_ssl"))? {
        tls.negotiation = Some(negotiation);
    }
    Ok(())
}

/// As in nginx, an empty name cancels the inherited one.
fn parse_file_name(word: &Word) -> Result<Option<Word>> {
    if word.has_variable() {
        return Err(word.error("certificates are read when the conf loads, so a name cannot have variables"));
    }
    Ok((!word.text().is_empty()).then(|| word.clone()))
}

fn read_trusted_roots(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<TrustedRoots> {
    let certificates = read_certificates(file, snapshot)?;
    TrustedRoots::new(certificates)
        .map_err(|errors| file.error(format!("cannot use {file}: {}", reason_of(&errors))))
}
