//! When the certificates that shmeter presents expire, for a built-in gauge.

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::x509::X509Ref;

const SECONDS_PER_DAY: i64 = 86_400;

/// The end of one certificate's validity.
#[derive(Clone)]
pub(crate) struct Expiry {
    /// The certificate's file, as the conf names it.
    pub(crate) file: String,
    /// The certificate's common name, or else its first DNS name.
    pub(crate) subject: String,
    pub(crate) unix_seconds: i64,
}

impl Expiry {
    pub(super) fn of(certificate: &X509Ref, file: &str) -> Result<Expiry, ErrorStack> {
        let since_epoch = Asn1Time::from_unix(0)?.diff(certificate.not_after())?;
        Ok(Expiry {
            file: file.to_owned(),
            subject: common_name(certificate).or_else(|| first_dns_name(certificate)).unwrap_or_default(),
            unix_seconds: i64::from(since_epoch.days) * SECONDS_PER_DAY + i64::from(since_epoch.secs),
        })
    }
}

fn common_name(certificate: &X509Ref) -> Option<String> {
    let entry = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next()?;
    entry.data().to_string().ok()
}

fn first_dns_name(certificate: &X509Ref) -> Option<String> {
    let names = certificate.subject_alt_names()?;
    names.iter().find_map(|name| name.dnsname().map(String::from))
}
