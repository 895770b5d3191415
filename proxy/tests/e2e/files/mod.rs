//! Static files. Most tests send the same requests to nginx and to shmeter, which serve the same folder.

mod caching;
mod confinement;
mod finding;
mod streaming;

use std::fs;

use shmeter_test_kit::{Client, Headers, Response};

use crate::harness::{Sandbox, SideBySide};

/// Creates files in the sandbox. Each holds its own name.
fn create_files(sandbox: &Sandbox, names: &[&str]) {
    for name in names {
        let path = sandbox.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
}

/// Starts nginx and shmeter with one server, whose root is the sandbox's `www`.
fn start_both<'a>(sandbox: &'a Sandbox, server: &str) -> SideBySide<'a> {
    let http = format!("server {{ listen @:PORT; root www; absolute_redirect off; {server} }}");
    SideBySide::start(sandbox, &http)
}

/// Sends a request to both proxies, checks that they answer alike, and returns shmeter's response.
#[track_caller]
fn compare(both: &SideBySide, method: &str, target: &str, headers: Headers) -> Response {
    let [nginx, shmeter] = both
        .names_and_addresses()
        .map(|(_, address)| Client::new(address).request(method, target, headers, b""));
    let sent: Vec<_> =
        headers.iter().map(|(name, value)| format!("{name}: {}", value.escape_ascii())).collect();
    assert_eq!(describe(&shmeter), describe(&nginx), "shmeter and nginx, for {method} {target} {sent:?}");
    shmeter
}

/// Compares the answers to a `GET` for each of `targets`, which are separated by white space.
#[track_caller]
fn compare_gets(both: &SideBySide, targets: &str) {
    for target in targets.split_whitespace() {
        compare(both, "GET", target, &[]);
    }
}

/// Returns what the proxies must agree on. They have error pages and multipart boundaries of their own.
fn describe(response: &Response) -> String {
    let mut names = vec!["location", "content-range", "x-report"];
    let mut body = String::new();
    if matches!(response.status, 200 | 206 | 304) {
        names.extend(["content-type", "content-length", "etag", "last-modified", "accept-ranges"]);
        body = response.text();
    }
    let headers: Vec<_> = names.iter().map(|name| (name, response.header(name))).collect();
    let description = format!("{} {headers:?} {body}", response.status);
    match response.header("content-type").and_then(|value| value.split_once("boundary=")) {
        Some((_, boundary)) => description.replace(boundary, "BOUNDARY"),
        None => description,
    }
}
