//! What all the proxies in one run of the benchmark share: a TLS certificate, and the choice of shmeter
//! program.

use std::path::PathBuf;

use shmeter_test_kit::{required_program, stdout_of};
use tempfile::TempDir;

/// The files that proxies are started from.
pub struct Testbed {
    /// The shmeter program under test.
    pub shmeter: PathBuf,
    /// Holds the certificate and its key.
    folder: TempDir,
}

impl Testbed {
    /// Makes a self-signed certificate. Its key is ECDSA, which makes handshakes far cheaper than RSA does.
    pub fn new(shmeter: PathBuf) -> Testbed {
        let testbed = Testbed { shmeter, folder: tempfile::tempdir().unwrap() };
        // The arguments name the program, and the Debian package to suggest if the program is missing.
        let mut openssl = required_program("openssl", "openssl");
        openssl.args(["req", "-x509", "-nodes", "-days", "1", "-subj", "/CN=localhost"]);
        openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        openssl.args(["-out", &testbed.certificate(), "-keyout", &testbed.private_key()]);
        stdout_of(&mut openssl);
        testbed
    }

    /// Returns the path of the certificate.
    pub fn certificate(&self) -> String {
        format!("{}/localhost.pem", self.folder.path().display())
    }

    /// Returns the path of the key. HAProxy finds it by adding `.key` to the path of the certificate.
    pub fn private_key(&self) -> String {
        format!("{}.key", self.certificate())
    }
}
