//! What a handshake with a client has agreed on and found, for the `$ssl_*` variables and for the check of the
//! client's certificate.

use std::fmt;
use std::sync::Arc;

use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslRef};
use openssl::x509::{X509, X509VerifyResult};

use super::hello::Hello;
use super::settings::TlsSettings;
use super::verification::VerifyClient;

/// OpenSSL's verdicts that mean only that no trusted authority has signed a certificate: it is self-signed (18
/// and 19), its issuer is unknown (20 and 21), or its issuer is not trusted (27).
const UNKNOWN_AUTHORITY: [i32; 5] = [18, 19, 20, 21, 27];

/// The outcome of a handshake that OpenSSL has done with a client.
pub(crate) struct TlsFacts {
    hello: Arc<Hello>,
    /// The cipher's name in OpenSSL's spelling.
    pub(crate) cipher: &'static str,
    pub(crate) group: Option<Nid>,
    /// The application protocol, such as `h2`. Empty if the client has offered none.
    pub(crate) protocol: Box<[u8]>,
    pub(crate) session_id: Box<[u8]>,
    pub(crate) is_resumed: bool,
    pub(crate) client_certificate: Option<X509>,
    /// The verdict on `client_certificate`. It is `OK` if there is no certificate.
    pub(crate) verdict: X509VerifyResult,
}

/// Why a server that checks clients' certificates refuses a request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientRefusal {
    #[error("its handshake was with another server")]
    Misdirected,
    #[error("it has sent no certificate")]
    NoCertificate,
    #[error("its certificate is not valid: {}", .0.error_string())]
    BadCertificate(X509VerifyResult),
}

impl TlsFacts {
    /// Collects the facts of a handshake that has succeeded.
    pub(super) fn collect(ssl: &SslRef) -> Option<TlsFacts> {
        Some(TlsFacts {
            hello: Hello::of(ssl)?.clone(),
            cipher: ssl.current_cipher().map_or("", |cipher| cipher.name()),
            group: shmeter_openssl::negotiated_group(ssl),
            protocol: ssl.selected_alpn_protocol().unwrap_or_default().into(),
            session_id: ssl.session().map(|session| session.id()).unwrap_or_default().into(),
            is_resumed: ssl.session_reused(),
            client_certificate: ssl.peer_certificate(),
            verdict: ssl.verify_result(),
        })
    }

    /// Returns the name that the client has asked for, which is empty if it has named none.
    pub(crate) fn server_name(&self) -> &str {
        &self.hello.server_name
    }

    /// Returns the name of each cipher that the client has offered, or its number if OpenSSL has no name.
    pub(crate) fn offered_ciphers(&self) -> Vec<String> {
        // OpenSSL looks ciphers up only by way of a connection.
        let Ok(ssl) = self.hello.server.context().and_then(|context| Ssl::new(&context)) else {
            return Vec::new();
        };
        let name_of = |id: u16| {
            let lists = ssl.bytes_to_cipher_list(&id.to_be_bytes(), false).ok()?;
            lists.suites.iter().chain(&lists.signalling_suites).next().map(|cipher| cipher.name())
        };
        name_each(&self.hello.ciphers, name_of)
    }

    /// Returns the name of each group that the client has offered, or its number if it is an uncommon one.
    pub(crate) fn offered_groups(&self) -> Vec<String> {
        name_each(&self.hello.groups, |id| match id {
            23 => Some("prime256v1"),
            24 => Some("secp384r1"),
            25 => Some("secp521r1"),
            29 => Some("X25519"),
            30 => Some("X448"),
            256..=260 => {
                Some(["ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"][usize::from(id - 256)])
            }
            _ => None,
        })
    }

    /// Decides whether this connection may carry a request for `server`, which has `ssl_verify_client`.
    pub(crate) fn check_client(&self, server: &Arc<TlsSettings>) -> Result<(), ClientRefusal> {
        if !Arc::ptr_eq(server, &self.hello.server) {
            // A client that names no server shakes hands with the default server, whose verdict counts only
            // if it has the same rules.
            let has_same_rules = server.verification_id == self.hello.server.verification_id;
            let has_foreign_verdict = self.client_certificate.is_some() && !has_same_rules;
            if !self.server_name().is_empty() || has_foreign_verdict {
                return Err(ClientRefusal::Misdirected);
            }
        }
        let mode = server.verify_client();
        let is_excused =
            mode == VerifyClient::OptionalNoCa && UNKNOWN_AUTHORITY.contains(&self.verdict.as_raw());
        if self.verdict != X509VerifyResult::OK && !is_excused {
            return Err(ClientRefusal::BadCertificate(self.verdict));
        }
        if mode == VerifyClient::On && self.client_certificate.is_none() {
            return Err(ClientRefusal::NoCertificate);
        }
        Ok(())
    }
}

impl fmt::Debug for TlsFacts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TlsFacts").field("cipher", &self.cipher).finish_non_exhaustive()
    }
}

/// Names each two-byte number in `list`.
fn name_each(list: &[u8], name_of: impl Fn(u16) -> Option<&'static str>) -> Vec<String> {
    let ids = list.chunks_exact(2).map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
    ids.map(|id| name_of(id).map_or_else(|| format!("{id:#06x}"), String::from)).collect()
}
