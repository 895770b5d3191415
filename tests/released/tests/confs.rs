//! Checks that the example confs of the released version (commit 0f8a08c) still load in the current code,
//! since users have copied them.
//!
//! `confs/` has a frozen copy of each, under the path that it had in that commit. Never edit the copies.

use std::path::{Path, PathBuf};
use std::process::Command;

use shmeter_proxy::Conf;

fn frozen_conf(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("confs").join(name)
}

#[test]
fn the_confs_for_the_proxy_load() {
    for name in [
        "conf/apisix.conf",
        "conf/fleet.conf",
        "conf/nginx-lua-prometheus.conf",
        "conf/shmeter.conf",
        "conf/usage.conf",
        "packaging/debian/shmeter.conf",
    ] {
        if let Err(error) = Conf::load(frozen_conf(name)) {
            panic!("{name} does not load: {error}");
        }
    }
}

#[test]
fn the_confs_of_the_example_programs_load_with_the_variable_that_those_programs_set() {
    for name in ["proxy/examples/embed.conf", "proxy/examples/supervised.conf"] {
        // `$plan` is not built in. Each of the two example programs defines it.
        if let Err(error) = Conf::load_with_variables(frozen_conf(name), ["plan"]) {
            panic!("{name} does not load: {error}");
        }
    }
}

/// This conf reads `${env:UPSTREAM}`. Changing the environment of a process that has threads is unsafe, so
/// the test runs itself again in a child process that has the variable. Loading connects to nothing.
#[test]
fn the_conf_of_the_container_loads_with_its_environment_variable() {
    const UPSTREAM: &str = "127.0.0.1:8081";

    let is_child = std::env::var("UPSTREAM").as_deref() == Ok(UPSTREAM);
    if is_child {
        if let Err(error) = Conf::load(frozen_conf("packaging/container.conf")) {
            panic!("packaging/container.conf does not load: {error}");
        }
        return;
    }

    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "the_conf_of_the_container_loads_with_its_environment_variable"])
        .env("UPSTREAM", UPSTREAM)
        .output()
        .unwrap();
    // The child would also exit successfully if the name above matched no test.
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed;"), "{report}");
}
