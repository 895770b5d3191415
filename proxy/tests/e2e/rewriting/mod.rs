//! `rewrite`, `if`, `set`, `return`, `error_page`, named and internal locations, and regular expressions.

mod counting;
mod error_pages;
mod limits;
mod redirects;
mod regexes;
mod scripts;

use std::net::SocketAddr;

use shmeter_test_kit::Client;

use crate::harness::SideBySide;

/// Sends `METHOD TARGET` to `address`, and describes the response as one line.
///
/// The line has the status, the headers that these tests look at, and the first line of the body. A default
/// page is left out, because its wording is each proxy's own. The port is left out for the same reason.
fn describe(address: SocketAddr, method_and_target: &str) -> String {
    let request = format!("{method_and_target} HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 0\r\n\r\n");
    let response = Client::new(address).send(request).receive();
    let mut description = response.status.to_string();
    for name in ["location", "x-mark"] {
        if let Some(value) = response.header(name) {
            description += &format!(" {name}={value}");
        }
    }
    let body = response.text();
    let is_default_page = body.starts_with("<html>") || body.starts_with(&response.status.to_string());
    if let Some(line) = body.lines().next().filter(|_| !is_default_page) {
        description += &format!(" {}", line.trim_end());
    }
    description.replace(&format!(":{}", address.port()), ":PORT")
}

/// Asserts that both proxies give the expected response in each case. A case is a line of the form
/// `[METHOD] TARGET => DESCRIPTION`.
#[track_caller]
fn assert_both_answer(proxies: &SideBySide, cases: &str) {
    let mut failures = String::new();
    for case in cases.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (request, expected) = case.split_once(" => ").unwrap();
        let request = if request.starts_with('/') { format!("GET {request}") } else { request.to_owned() };
        for (name, address) in proxies.names_and_addresses() {
            let actual = describe(address, &request);
            if actual != expected {
                failures += &format!("{name} answered {request} with {actual:?}, not {expected:?}\n");
            }
        }
    }
    assert!(failures.is_empty(), "{failures}");
}
