//! The confs, dashboard, alerts and manual that ship with the program.

mod confs;
mod links;
mod monitoring;
mod reference;

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::*;

/// A path from the repository's root.
fn repo_path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(name)
}

fn read_repo_file(name: impl AsRef<Path>) -> String {
    let path = repo_path(name);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// A text file of the repository.
struct RepoFile {
    /// The file's path from the repository's root.
    name: String,
    text: String,
}

impl RepoFile {
    fn read(name: &str) -> RepoFile {
        RepoFile { name: name.into(), text: read_repo_file(name) }
    }
}

/// Reads the files that match a glob pattern, which starts at the repository's root. Panics if there
/// are none, so that a test cannot pass by checking nothing.
#[track_caller]
fn repo_files(pattern: &str) -> Vec<RepoFile> {
    let root = repo_path("");
    let absolute_pattern = glob::Pattern::escape(root.to_str().unwrap()) + pattern;
    let mut files = Vec::new();
    for found in glob::glob(&absolute_pattern).unwrap() {
        let path = found.unwrap();
        let name = path.strip_prefix(&root).unwrap();
        files.push(RepoFile::read(name.to_str().unwrap()));
    }
    assert!(!files.is_empty(), "nothing matches {pattern}");
    files
}

/// Reads the manual, and the Markdown files in the repository's root, such as the README.
fn markdown_pages() -> Vec<RepoFile> {
    let mut pages = repo_files("*.md");
    pages.extend(repo_files("docs/**/*.md"));
    pages
}

/// The first group of each match.
fn first_captures<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// Runs the demo at the sandbox's address. Its series expire at once, so that some are reclaimed.
fn start_demo(sandbox: &Sandbox) -> Instance<'_> {
    let conf = read_repo_file("conf/shmeter.conf")
        .replace("127.0.0.1:8080", &format!("@:{PROXY_PORT}"))
        .replace("127.0.0.1:9145", &format!("@:{METRICS_PORT}"))
        .replace("127.0.0.1", "@")
        .replace("\nshm_zone ", "\npid test.pid; shm_zone path=test.zone ")
        .replace("expire 10m", "expire 1s");
    sandbox.write("test.conf", &conf);
    Instance::start(sandbox, sandbox.command(&[]))
}
