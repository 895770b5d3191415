//! Certificates of the many kinds that real servers have, made with the `openssl` program.
//!
//! Each is written to `STEM.pem` in the sandbox's folder, and its key to `STEM.key`.

use shmeter_test_kit::{required_program, stdout_of};

use crate::harness::Sandbox;

/// The arguments of `openssl req` for a new key that is quick to make.
pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// Runs `openssl` in the sandbox's folder. `@` in `args` stands for the sandbox's address.
pub fn openssl(sandbox: &Sandbox, args: &str) {
    let args = args.replace('@', &sandbox.ip.to_string());
    let debian_package = "openssl";
    let mut command = required_program("openssl", debian_package);
    stdout_of(command.args(args.split_whitespace()).current_dir(sandbox.folder()));
}

/// Runs `openssl req -x509` with `args`. Unless those say otherwise, the certificate is self-signed, says that
/// it is an authority, and has no name but `common_name`.
pub fn create(sandbox: &Sandbox, stem: &str, common_name: &str, args: &str) {
    openssl(
        sandbox,
        &format!("req -x509 -nodes -subj /CN={common_name} -keyout {stem}.key -out {stem}.pem {args}"),
    );
}

/// Creates a certificate of X.509 version 1, which has no extensions. `signing_args` go to `openssl x509`.
pub fn create_version_1(sandbox: &Sandbox, stem: &str, common_name: &str, signing_args: &str) {
    openssl(
        sandbox,
        &format!("req -nodes {P256} -subj /CN={common_name} -keyout {stem}.key -out {stem}.csr"),
    );
    openssl(sandbox, &format!("x509 -req -in {stem}.csr -out {stem}.pem {signing_args}"));
}

/// Creates a self-signed certificate of each kind that nginx takes, for the name `STEM.test`. Returns the stems.
pub fn create_each_kind(sandbox: &Sandbox) -> [&'static str; 7] {
    create_version_1(sandbox, "v1", "v1.test", "-signkey v1.key");
    let kinds = [
        ("cn-only", P256.to_owned()),
        ("alt-name", format!("{P256} -addext subjectAltName=DNS:alt-name.test")),
        ("p521", "-newkey ec -pkeyopt ec_paramgen_curve:P-521".into()),
        ("rsa", "-newkey rsa:2048".into()),
        ("rsa-pss", "-newkey rsa-pss -pkeyopt rsa_keygen_bits:2048".into()),
        ("ed25519", "-newkey ed25519".into()),
    ];
    for (stem, args) in &kinds {
        create(sandbox, stem, &format!("{stem}.test"), args);
    }
    ["v1", "cn-only", "alt-name", "p521", "rsa", "rsa-pss", "ed25519"]
}

/// Creates `root`, which signs `middle`, which signs `chain` for `chain.test`. `chain.pem` ends with `middle`.
pub fn create_chain(sandbox: &Sandbox) {
    create(sandbox, "root", "root", P256);
    create(sandbox, "middle", "middle", &format!("{P256} -CA root.pem -CAkey root.key"));
    create(sandbox, "chain", "chain.test", &format!("{P256} -CA middle.pem -CAkey middle.key"));
    concatenate(sandbox, "chain.pem", &["chain.pem", "middle.pem"]);
}

/// Writes the text of the files `parts`, one after the other, to the file `name`.
pub fn concatenate(sandbox: &Sandbox, name: &str, parts: &[&str]) {
    let text: String = parts.iter().map(|part| sandbox.read(part)).collect();
    sandbox.write(name, &text);
}
