//! Decides whether to trust the certificate of a Redis server.
//!
//! The checks are those of rustls, with two additions that usual Redis deployments need:
//!
//! - A server may present the very certificate that is trusted, as it does with a self-signed one. rustls
//!   alone refuses that, because `openssl req -x509` marks its certificates as authorities.
//! - A certificate may name any host name in the URL. Cluster nodes and sentinels refer to other servers by
//!   IP address, which a certificate seldom has.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The certificate checks for all the servers of one URL.
#[derive(Debug)]
pub(super) struct ServerVerifier {
    /// The certificates of the URL's `ca` file, or else the system's.
    trusted: Vec<CertificateDer<'static>>,
    /// The same certificates, in the form in which rustls looks for an issuer.
    roots: RootCertStore,
    url_host_names: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    pub(super) fn new(
        trusted: Vec<CertificateDer<'static>>,
        url_host_names: Vec<ServerName<'static>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> ServerVerifier {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        ServerVerifier { trusted, roots, url_host_names, algorithms }
    }

    /// Checks that the certificate names `expected`, or one of the URL's hosts.
    fn check_name(
        &self,
        certificate: &ParsedCertificate<'_>,
        expected: &ServerName<'_>,
    ) -> Result<(), Error> {
        let names_url_host =
            self.url_host_names.iter().any(|name| verify_server_name(certificate, name).is_ok());
        if names_url_host { Ok(()) } else { verify_server_name(certificate, expected) }
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        let is_trusted_itself = self.trusted.iter().any(|trusted| trusted.as_ref() == end_entity.as_ref());

        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            intermediates,
            now,
            algorithms,
        ) {
            // A certificate that is trusted itself needs no issuer. rustls checks a certificate's dates before
            // anything else, so any other error shows that the dates are good.
            Err(error) if is_trusted_itself && !is_about_dates(&error) => {}
            result => result?,
        }
        match self.check_name(&certificate, server_name) {
            // Such a certificate, if it lists no names, stands for whichever server holds its key.
            Err(error) if is_trusted_itself && lists_no_names(&error) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Returns whether `error` says that a certificate has expired or is not valid yet.
fn is_about_dates(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(
            CertificateError::Expired
                | CertificateError::ExpiredContext { .. }
                | CertificateError::NotValidYet
                | CertificateError::NotValidYetContext { .. }
        )
    )
}

/// Returns whether `error` says that a certificate has no subject alternative names.
fn lists_no_names(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) => {
            presented.is_empty()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::pki_types::pem::PemObject;
    use shmeter_test_kit::Certificates;

    use super::*;

    #[test]
    fn a_self_signed_certificate_is_trusted_only_between_its_dates() {
        let certificates = Certificates::new();
        certificates.self_signed("redis", "-days 2 -addext subjectAltName=DNS:redis");
        let certificate = CertificateDer::from_pem_file(certificates.path("redis.pem")).unwrap();
        #[allow(deprecated, reason = "this is the provider that the store uses")]
        let algorithms = rustls::crypto::ring::default_provider().signature_verification_algorithms;
        let verifier = ServerVerifier::new(vec![certificate.clone()], Vec::new(), algorithms);

        let is_trusted_after_days = |days: i64| {
            let seconds = UnixTime::now().as_secs().saturating_add_signed(days * 86_400);
            let time = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
            verifier.verify_server_cert(&certificate, &[], &"redis".try_into().unwrap(), &[], time).is_ok()
        };
        assert_eq!([-1, 1, 3].map(is_trusted_after_days), [false, true, false]);
    }
}
