//! Authentication, access rules, and the variables that are computed from a client's address.
//!
//! In the text of a conf, `@` stands for the test's own loopback address, and `(at)` for a real `@`.

mod basic;
mod geo;
mod guards;
mod jwt;
mod jwt_signing;
mod subrequests;

use base64::prelude::{BASE64_STANDARD, Engine};
use shmeter_test_kit::Client;

use crate::harness::SideBySide;

/// Returns the value of an `Authorization` header for `NAME:PASSWORD`.
fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// Sends `METHOD TARGET` to nginx and to shmeter, and asserts that their responses agree. Returns the status,
/// followed by the value of each `WWW-Authenticate` and `X-Seen` header.
#[track_caller]
fn compare(proxies: &SideBySide, request: &str, headers: &[(&str, &str)]) -> String {
    let (method, target) = request.split_once(' ').unwrap();
    let raw_headers: Vec<_> = headers.iter().map(|&(name, value)| (name, value.as_bytes())).collect();
    let [nginx, shmeter] = proxies.names_and_addresses().map(|(_, address)| {
        let response = Client::new(address).request(method, target, &raw_headers, b"");
        let mut summary = response.status.to_string();
        for name in ["www-authenticate", "x-seen"] {
            // nginx leaves a challenge in a 500, where it has no meaning.
            if let Some(value) = response.header(name).filter(|_| name == "x-seen" || response.status == 401)
            {
                summary = format!("{summary} {value}");
            }
        }
        summary
    });
    assert_eq!(shmeter, nginx, "{request} {headers:?}");
    shmeter
}
