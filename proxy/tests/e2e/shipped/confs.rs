//! Every conf that a user might copy.

use shmeter_proxy::Conf;

use super::{first_captures, read_repo_file, repo_path};
use crate::harness::*;

/// Where a fragment may belong, with `%` for it.
const PLACES: [&str; 9] = [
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

/// The files that match, as their paths from the root and their text.
#[track_caller]
fn files(pattern: &str) -> Vec<(String, String)> {
    let root = repo_path("");
    let found = glob::glob(&(glob::Pattern::escape(root.to_str().unwrap()) + pattern)).unwrap();
    let file = |file: std::path::PathBuf| {
        (file.strip_prefix(&root).unwrap().display().to_string(), read_repo_file(file))
    };
    let files: Vec<_> = found.map(Result::unwrap).map(file).collect();
    assert!(!files.is_empty(), "nothing matches {pattern}");
    files
}

/// Makes the certificates and credentials that `conf` names.
fn supply_files(sandbox: &Sandbox, conf: &str) {
    for name in first_captures(r"([\w-]+)\.pem;", conf).into_iter().filter(|&name| name != "ca") {
        sandbox.create_certificate(name, "shop.example");
    }
    if conf.contains("ca.pem;") {
        sandbox.create_certificate("signed", "shop.example");
    }
    for name in first_captures(r"([\w-]+\.token);", conf) {
        sandbox.write(name, name);
    }
    for name in first_captures(r"([\w-]+\.htpasswd);", conf) {
        sandbox.write(name, &format!("alice:{}", bcrypt::hash("secret", 4).unwrap()));
    }
}

/// What `-t` has against `conf`, if anything.
fn objection(sandbox: &Sandbox, conf: &str) -> Option<String> {
    std::fs::write(sandbox.path("test.conf"), conf).unwrap();
    let mut check = sandbox.command(&["-t"]);
    for name in first_captures(r"\$\{env:(\w+)\}", conf) {
        check.env(name, sandbox.address(UPSTREAM_PORT).to_string());
    }
    let output = check.output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn every_conf_file_passes_the_check() {
    let sandbox = Sandbox::new();
    for (name, conf) in [files("conf/*.conf"), files("packaging/**/*.conf")].concat() {
        supply_files(&sandbox, &conf);
        assert_eq!(objection(&sandbox, &conf), None, "{name}");
    }
}

#[test]
fn the_conf_in_the_kubernetes_manifest_passes_the_check() {
    let manifest = read_repo_file("packaging/kubernetes.yml");
    let conf = first_captures(r"(?s)shmeter\.conf: \|\n(.*?)\n---", &manifest)[0];
    assert_eq!(objection(&Sandbox::new(), conf), None);
}

/// `shmeter -t` would not know the variables that these programs add.
#[test]
fn the_conf_of_each_example_program_loads_with_that_programs_variables() {
    for (name, _) in files("proxy/examples/*.conf") {
        let program = read_repo_file(name.replace(".conf", ".rs"));
        let variables = first_captures(r#"set_variable\("(\w+)""#, &program);
        if let Err(error) = Conf::load_with_variables(repo_path(&name), variables) {
            panic!("{error}");
        }
    }
}

#[test]
fn every_conf_in_the_manual_passes_the_check_in_the_block_that_it_belongs_to() {
    let (sandbox, mut checked) = (Sandbox::new(), 0);
    for (name, page) in [files("*.md"), files("docs/**/*.md")].concat() {
        for fragment in first_captures(r"(?s)```nginx\n(.*?)```", &page) {
            supply_files(&sandbox, fragment);
            let objections: Option<String> =
                PLACES.iter().map(|place| objection(&sandbox, &place.replace('%', fragment))).collect();
            if let Some(objections) = objections {
                panic!("this, in {name}, fits in no block:\n{fragment}\n{objections}");
            }
            checked += 1;
        }
    }
    assert!(checked > 10, "only {checked} were found");
}
