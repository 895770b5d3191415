//! The confs, dashboard, alerts and manual that ship with the program.

mod confs;
mod monitoring;
mod reference;

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::*;

/// A path from the repository's root.
fn path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(name)
}

fn read(name: impl AsRef<Path>) -> String {
    let path = path(name);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The first group of each match.
fn groups<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// Runs the demo at the site's address. Its series expire at once, so that some are reclaimed.
fn start_demo(site: &Site) -> Instance<'_> {
    let conf = read("conf/shmeter.conf")
        .replace("127.0.0.1:8080", &format!("@:{PROXY}"))
        .replace("127.0.0.1:9145", &format!("@:{METRICS}"))
        .replace("127.0.0.1", "@")
        .replace("\nshm_zone ", "\npid test.pid; shm_zone path=test.zone ")
        .replace("expire 10m", "expire 1s");
    site.write("test.conf", &conf);
    Instance::start(site, site.command(&[]))
}
