//! Checks that every conf which a user might copy is valid: the example confs, the confs in the
//! packages, and each ```` ```nginx ```` block in the manual.

use std::collections::BTreeSet;

use shmeter_proxy::Conf;

use super::{first_captures, markdown_pages, read_repo_file, repo_files, repo_path};
use crate::harness::*;

/// The manual often shows a fragment of a conf without the blocks around it. These are the surroundings
/// that a fragment may need, with `%` where the fragment goes.
const SURROUNDINGS: [&str; 9] = [
    "%",
    "% http { }",
    "metrics { % } http { }",
    "metrics { counter example_total { % } } http { }",
    "store { % } http { }",
    "usage { % } http { }",
    "http { % }",
    "http { upstream example { % } }",
    "http { server { % } }",
];

/// Creates the certificates, token files and user files that `conf` names, because `-t` reads them.
fn create_named_files(sandbox: &Sandbox, conf: &str) {
    for name in first_captures(r"([\w-]+)\.pem;", conf) {
        // `ca.pem` is the sandbox's certificate authority, which is created with the first certificate
        // that it signs. So for `ca`, this creates a certificate with the arbitrary name `signed`. Any host
        // name will do, because `-t` makes no connections.
        let certificate = if name == "ca" { "signed" } else { name };
        sandbox.create_certificate(certificate, "shop.example");
    }
    for name in first_captures(r"([\w-]+\.token);", conf) {
        // Any text will do as a token, so each file holds its own name.
        sandbox.write(name, name);
    }
    for name in first_captures(r"([\w-]+\.jwks);", conf) {
        sandbox.write(name, r#"{"keys":[{"kty":"oct","k":"dGhpcnR5LXR3byBieXRlcyBvZiByYW5kb20gZGF0YSE"}]}"#);
    }
    for name in first_captures(r"([\w-]+\.htpasswd);", conf) {
        // 4 is bcrypt's lowest cost, and so the fastest.
        let hash = bcrypt::hash("secret", 4).unwrap();
        sandbox.write(name, &format!("alice:{hash}"));
    }
}

/// Runs `shmeter -t` on `conf`, and returns the error message if the conf is refused.
fn refusal(sandbox: &Sandbox, conf: &str) -> Option<String> {
    // `-t` refuses a port that the user may not listen on, and the tests need not run as root.
    let conf = &conf.replace("listen 80;", "listen 8080;").replace("listen 443", "listen 8443");
    // `-t` also refuses a file in a missing folder, and only the Debian package creates these two.
    let conf = &conf.replace("/run/shmeter/", "").replace("/var/log/shmeter/", "");
    // `Sandbox::write` is not used, because it would replace any `@` in the conf with an address.
    std::fs::write(sandbox.path("test.conf"), conf).unwrap();
    let mut check = sandbox.command(&["-t"]);

    // Every `${env:NAME}` is set to an address, which is a valid argument in each place where these confs
    // use one. Each variable gets its own port, in case two of them are `listen` addresses.
    let variables = BTreeSet::from_iter(first_captures(r"\$\{env:(\w+)\}", conf));
    for (variable, port) in variables.into_iter().zip(UPSTREAM_PORT..) {
        check.env(variable, sandbox.address(port).to_string());
    }

    let output = check.output().unwrap();
    if output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Panics unless `fragment` is a valid conf in at least one of the [`SURROUNDINGS`].
fn assert_fits_in_some_block(sandbox: &Sandbox, page: &str, fragment: &str) {
    create_named_files(sandbox, fragment);
    let mut refusals = String::new();
    for surroundings in SURROUNDINGS {
        match refusal(sandbox, &surroundings.replace('%', fragment)) {
            Some(message) => refusals.push_str(&message),
            None => return,
        }
    }
    panic!("this example in {page} is not valid in any block:\n{fragment}\n{refusals}");
}

#[test]
fn every_conf_file_passes_the_check() {
    let sandbox = Sandbox::new();
    let mut confs = repo_files("conf/*.conf");
    confs.extend(repo_files("packaging/**/*.conf"));
    for conf in confs {
        create_named_files(&sandbox, &conf.text);
        assert_eq!(refusal(&sandbox, &conf.text), None, "{}", conf.name);
    }
}

#[test]
fn the_conf_in_the_kubernetes_manifest_passes_the_check() {
    let manifest = read_repo_file("packaging/kubernetes.yml");
    let conf = first_captures(r"(?s)shmeter\.conf: \|\n(.*?)\n---", &manifest)[0];
    assert_eq!(refusal(&Sandbox::new(), conf), None);
}

/// These confs are loaded through the library, because `shmeter -t` does not know the variables that
/// the example programs add.
#[test]
fn the_conf_of_each_example_program_loads_with_that_programs_variables() {
    for conf in repo_files("*/examples/*.conf") {
        let program = read_repo_file(conf.name.replace(".conf", ".rs"));
        let variables = first_captures(r#"set_variable\("(\w+)""#, &program);
        if let Err(error) = Conf::load_with_variables(repo_path(&conf.name), variables) {
            panic!("{error}");
        }
    }
}

#[test]
fn every_conf_in_the_manual_passes_the_check_in_the_block_that_it_belongs_to() {
    let sandbox = Sandbox::new();
    let mut checked = 0;
    for page in markdown_pages() {
        for fragment in first_captures(r"(?s)```nginx\n(.*?)```", &page.text) {
            assert_fits_in_some_block(&sandbox, &page.name, fragment);
            checked += 1;
        }
    }
    // This guards against a pattern that has stopped matching the manual's blocks.
    assert!(checked > 10, "only {checked} examples were found");
}
