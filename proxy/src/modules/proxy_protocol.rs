//! The `$proxy_protocol_*` variables, which show what a load balancer has said about the client's connection.
//!
//! Version 2 of the PROXY protocol can carry extra fields, which it calls TLVs (type, length and value).

use ppp::v2::TypeLengthValues;
use shmeter_pingora::syntax::{Block, DirectiveSpec, Result};
use shmeter_pingora::vars::Stage::Start;
use shmeter_pingora::vars::{Scope, Text, VariableSpec, append_display};

use crate::http::{LoadContext, Location, Module};
use crate::net::ProxyHeader;

/// The type of the field about the client's TLS. Its value is a byte of flags, the 4-byte result of verifying
/// the client's certificate, and then fields of its own.
const TLS_FIELD: u8 = 0x20;
const TLS_FIXED_BYTES: usize = 5;

#[derive(Clone, Default)]
pub(super) struct ProxyProtocolVariables;

impl Module for ProxyProtocolVariables {
    const DIRECTIVES: &[DirectiveSpec] = &[];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("proxy_protocol_addr", Start, client_address),
        VariableSpec::text("proxy_protocol_port", Start, client_port),
        VariableSpec::text("proxy_protocol_server_addr", Start, server_address),
        VariableSpec::text("proxy_protocol_server_port", Start, server_port),
        VariableSpec::text("proxy_protocol_tlv_alpn", Start, field::<0x01>),
        VariableSpec::text("proxy_protocol_tlv_authority", Start, field::<0x02>),
        VariableSpec::text("proxy_protocol_tlv_unique_id", Start, field::<0x05>),
        VariableSpec::text("proxy_protocol_tlv_netns", Start, field::<0x30>),
        VariableSpec::text("proxy_protocol_tlv_ssl", Start, field::<TLS_FIELD>),
        VariableSpec::text("proxy_protocol_tlv_ssl_verify", Start, tls_verify_result),
        VariableSpec::text("proxy_protocol_tlv_ssl_version", Start, tls_field::<0x21>),
        VariableSpec::text("proxy_protocol_tlv_ssl_cn", Start, tls_field::<0x22>),
        VariableSpec::text("proxy_protocol_tlv_ssl_cipher", Start, tls_field::<0x23>),
        VariableSpec::text("proxy_protocol_tlv_ssl_sig_alg", Start, tls_field::<0x24>),
        VariableSpec::text("proxy_protocol_tlv_ssl_key_alg", Start, tls_field::<0x25>),
    ];

    fn merge(&mut self, _block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        Ok(())
    }

    fn install(&self, _location: &mut Location) {}
}

fn client_address(scope: &Scope<'_>, output: &mut Text) {
    if let Some(header) = ProxyHeader::of(scope.session) {
        append_display(header.client.ip(), output);
    }
}

fn client_port(scope: &Scope<'_>, output: &mut Text) {
    if let Some(header) = ProxyHeader::of(scope.session) {
        append_display(header.client.port(), output);
    }
}

fn server_address(scope: &Scope<'_>, output: &mut Text) {
    if let Some(header) = ProxyHeader::of(scope.session) {
        append_display(header.server.ip(), output);
    }
}

fn server_port(scope: &Scope<'_>, output: &mut Text) {
    if let Some(header) = ProxyHeader::of(scope.session) {
        append_display(header.server.port(), output);
    }
}

fn field<const TYPE: u8>(scope: &Scope<'_>, output: &mut Text) {
    output.extend(field_of_connection(scope, TYPE).unwrap_or_default());
}

fn tls_field<const TYPE: u8>(scope: &Scope<'_>, output: &mut Text) {
    let tls = field_of_connection(scope, TLS_FIELD).unwrap_or_default();
    let inner_fields = tls.get(TLS_FIXED_BYTES..).unwrap_or_default();
    output.extend(find_field(inner_fields, TYPE).unwrap_or_default());
}

fn tls_verify_result(scope: &Scope<'_>, output: &mut Text) {
    let tls = field_of_connection(scope, TLS_FIELD).unwrap_or_default();
    if let Some(result) = tls.get(1..).and_then(|rest| rest.first_chunk()) {
        append_display(u32::from_be_bytes(*result), output);
    }
}

fn field_of_connection(scope: &Scope<'_>, wanted_type: u8) -> Option<Vec<u8>> {
    find_field(&ProxyHeader::of(scope.session)?.fields, wanted_type)
}

/// Returns the value of the first field of `wanted_type`. The search ends at a malformed field.
fn find_field(encoded: &[u8], wanted_type: u8) -> Option<Vec<u8>> {
    let mut fields = TypeLengthValues::from(encoded).map_while(|field| field.ok());
    fields.find(|field| field.kind == wanted_type).map(|field| field.value.into_owned())
}
