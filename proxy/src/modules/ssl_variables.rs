//! The variables that describe a client's TLS connection and its certificate, and `$http2`.

use std::fmt::Display;

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::x509::{X509Ref, X509VerifyResult};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use shmeter_openssl::{name_in_legacy_form, name_in_rfc2253_form};
use shmeter_pingora::syntax::{Block, DirectiveSpec, Result};
use shmeter_pingora::vars::Stage::Start;
use shmeter_pingora::vars::{Scope, Text, VariableSpec, append_display};

use crate::http::{LoadContext, Location, Module};
use crate::net::tls::TlsFacts;

/// The bytes that `$ssl_client_escaped_cert` escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Defines a variable whose value is an `Option` of bytes, computed from the facts of the handshake.
macro_rules! of_handshake {
    ($name:literal, |$facts:ident| $value:expr) => {
        VariableSpec::text($name, Start, |scope, output| {
            if let Some($facts) = TlsFacts::of(scope.session) {
                append($value, output);
            }
        })
    };
}

/// Defines a variable whose value is an `Option` of bytes, computed from the client's certificate.
macro_rules! of_certificate {
    ($name:literal, |$certificate:ident| $value:expr) => {
        of_handshake!($name, |facts| facts.client_certificate.as_deref().and_then(|$certificate| $value))
    };
}

#[derive(Clone, Default)]
pub(super) struct SslVariables;

impl Module for SslVariables {
    const DIRECTIVES: &[DirectiveSpec] = &[];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("http2", Start, http2),
        of_handshake!("ssl_alpn_protocol", |facts| Some(&facts.protocol)),
        of_handshake!("ssl_cipher", |facts| Some(facts.cipher)),
        of_handshake!("ssl_ciphers", |facts| Some(facts.offered_ciphers().join(":"))),
        of_handshake!("ssl_curve", |facts| facts.group.and_then(|group| group.short_name().ok())),
        of_handshake!("ssl_curves", |facts| Some(facts.offered_groups().join(":"))),
        // The proxy never accepts early data.
        VariableSpec::text("ssl_early_data", Start, |_scope, _output| {}),
        of_handshake!("ssl_server_name", |facts| Some(facts.server_name())),
        of_handshake!("ssl_session_id", |facts| Some(hex(&facts.session_id))),
        of_handshake!("ssl_session_reused", |facts| Some(if facts.is_resumed { "r" } else { "." })),
        VariableSpec::text("ssl_client_verify", Start, client_verify),
        of_certificate!("ssl_client_cert", |certificate| indented_pem(certificate)),
        of_certificate!("ssl_client_escaped_cert", |certificate| escaped_pem(certificate)),
        of_certificate!("ssl_client_raw_cert", |certificate| certificate.to_pem().ok()),
        of_certificate!("ssl_client_fingerprint", |certificate| fingerprint(certificate)),
        of_certificate!("ssl_client_serial", |certificate| serial(certificate)),
        of_certificate!("ssl_client_i_dn", |certificate| name_in_rfc2253_form(certificate.issuer_name())),
        of_certificate!("ssl_client_s_dn", |certificate| name_in_rfc2253_form(certificate.subject_name())),
        of_certificate!("ssl_client_i_dn_legacy", |certificate| name_in_legacy_form(
            certificate.issuer_name()
        )),
        of_certificate!("ssl_client_s_dn_legacy", |certificate| name_in_legacy_form(
            certificate.subject_name()
        )),
        of_certificate!("ssl_client_v_start", |certificate| displayed(certificate.not_before())),
        of_certificate!("ssl_client_v_end", |certificate| displayed(certificate.not_after())),
        of_certificate!("ssl_client_v_remain", |certificate| days_left(certificate)),
    ];

    fn merge(&mut self, _block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        Ok(())
    }

    fn install(&self, _location: &mut Location) {}
}

fn append(value: Option<impl AsRef<[u8]>>, output: &mut Text) {
    if let Some(value) = value {
        output.extend_from_slice(value.as_ref());
    }
}

fn http2(scope: &Scope<'_>, output: &mut Text) {
    if scope.session.is_http2() {
        let is_encrypted = scope.session.digest().is_some_and(|digest| digest.ssl_digest.is_some());
        output.extend_from_slice(if is_encrypted { b"h2" } else { b"h2c" });
    }
}

fn client_verify(scope: &Scope<'_>, output: &mut Text) {
    let Some(facts) = TlsFacts::of(scope.session) else { return };
    if facts.verdict != X509VerifyResult::OK {
        append_display(format_args!("FAILED:{}", facts.verdict.error_string()), output);
    } else if facts.client_certificate.is_some() {
        output.extend_from_slice(b"SUCCESS");
    } else {
        output.extend_from_slice(b"NONE");
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns `None` if `value` cannot be displayed, as with a malformed time, where `to_string` would panic.
fn displayed(value: impl Display) -> Option<String> {
    let mut text = String::new();
    std::fmt::write(&mut text, format_args!("{value}")).ok()?;
    Some(text)
}

/// Returns the certificate with a tab before each line but the first.
fn indented_pem(certificate: &X509Ref) -> Option<String> {
    let pem = String::from_utf8(certificate.to_pem().ok()?).ok()?;
    Some(pem.trim_end().replace('\n', "\n\t"))
}

fn escaped_pem(certificate: &X509Ref) -> Option<String> {
    Some(percent_encode(&certificate.to_pem().ok()?, ESCAPED).to_string())
}

fn fingerprint(certificate: &X509Ref) -> Option<String> {
    Some(hex(&certificate.digest(MessageDigest::sha1()).ok()?))
}

fn serial(certificate: &X509Ref) -> Option<String> {
    let digits = certificate.serial_number().to_bn().ok()?.to_hex_str().ok()?;
    // nginx writes whole bytes, which OpenSSL does for every number but 0.
    Some(format!("{:0>2}", &**digits))
}

fn days_left(certificate: &X509Ref) -> Option<String> {
    let left = Asn1Time::days_from_now(0).ok()?.diff(certificate.not_after()).ok()?;
    Some(left.days.max(0).to_string())
}
