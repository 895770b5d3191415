//! Keys and certificates for Redis and its clients, which a test makes for itself with `openssl`.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::commands::{required_program, stdout_of};

/// The arguments with which `openssl req` makes a new key that has no passphrase.
const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// A temporary folder in which each certificate is `NAME.pem`, and its key is `NAME.key`.
pub struct Certificates {
    folder: TempDir,
}

impl Default for Certificates {
    fn default() -> Certificates {
        Certificates::new()
    }
}

impl Certificates {
    /// Creates an empty folder.
    pub fn new() -> Certificates {
        Certificates { folder: tempfile::tempdir().unwrap() }
    }

    /// Returns the path of a file in the folder.
    pub fn path(&self, file_name: &str) -> PathBuf {
        self.folder.path().join(file_name)
    }

    /// Makes a self-signed certificate, which can also act as an authority. `options` are further arguments for
    /// `openssl req`.
    pub fn self_signed(&self, name: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        ));
    }

    /// Makes a certificate that `issuer` signs. `alt_names` is a list such as `DNS:localhost,IP:127.0.0.1`.
    pub fn signed(&self, name: &str, issuer: &str, alt_names: &str) {
        let extensions = format!("-addext subjectAltName={alt_names} -addext basicConstraints=CA:FALSE");
        self.self_signed(name, &format!("-CA {issuer}.pem -CAkey {issuer}.key {extensions}"));
    }

    /// Makes a certificate that `issuer` signs, with no extensions. Before OpenSSL 3.2, that gives X.509 version 1.
    pub fn signed_without_extensions(&self, name: &str, issuer: &str) {
        self.openssl(&format!("req {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.csr"));
        self.openssl(&format!(
            "x509 -req -in {name}.csr -CA {issuer}.pem -CAkey {issuer}.key -out {name}.pem"
        ));
    }

    /// Returns lines for `redis.conf` with which a server presents the certificate `name`, and asks each client for
    /// one that the authority `client_issuer` has signed.
    pub fn redis_settings(&self, name: &str, client_issuer: &str) -> String {
        let folder = self.folder.path().display();
        format!(
            "tls-cert-file {folder}/{name}.pem\n\
             tls-key-file {folder}/{name}.key\n\
             tls-ca-cert-file {folder}/{client_issuer}.pem\n"
        )
    }

    fn openssl(&self, arguments: &str) {
        let debian_package = "openssl";
        let mut openssl = required_program("openssl", debian_package);
        stdout_of(openssl.current_dir(self.folder.path()).args(arguments.split_whitespace()));
    }
}
