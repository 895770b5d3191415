//! What the proxy does to responses on their way to the client: compression, headers, trailers, charsets and
//! pacing. Most tests send the same requests to nginx and to shmeter.

mod bodies;
mod compression;
mod headers;
mod logs;
mod status_page;

use std::io::Read;

use flate2::read::MultiGzDecoder;
use shmeter_test_kit::{Client, Headers, Response};

use crate::harness::{Sandbox, SideBySide};

const ACCEPT_GZIP: (&str, &[u8]) = ("Accept-Encoding", b"gzip");

/// Starts nginx and shmeter with one server, whose root is the sandbox's folder.
fn start_both<'a>(sandbox: &'a Sandbox, http: &str, server: &str) -> SideBySide<'a> {
    SideBySide::start(sandbox, &format!("{http} server {{ listen @:PORT; root .; {server} }}"))
}

fn gunzip(compressed: &[u8]) -> String {
    let mut text = String::new();
    MultiGzDecoder::new(compressed).read_to_string(&mut text).unwrap();
    text
}

/// Returns all the values of the header `name`, in order.
fn header_values<'a>(response: &'a Response, name: &str) -> Vec<&'a str> {
    let found = response.headers.iter().filter(|(candidate, _)| candidate.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.as_str()).collect()
}

/// Sends `request`, which is a method and a target, to both proxies. Checks that they agree on the status, on
/// the headers in `names`, and on the decoded body of a success. Returns shmeter's response.
#[track_caller]
fn compare(both: &SideBySide, request: &str, headers: Headers, names: &str) -> Response {
    let (method, target) = request.split_once(' ').unwrap();
    let describe = |response: &Response| {
        let values: Vec<_> = names.split(' ').map(|name| (name, header_values(response, name))).collect();
        let body = match (response.status, response.header("content-encoding")) {
            (200, Some("gzip")) if method != "HEAD" => gunzip(&response.body),
            (200 | 206, _) => response.body.escape_ascii().to_string(),
            _ => String::new(),
        };
        format!("{} {values:?} {body}", response.status)
    };
    let send = |(_, address)| Client::new(address).request(method, target, headers, b"");
    let [nginx, shmeter] = both.names_and_addresses().map(send);
    let sent: Vec<_> =
        headers.iter().map(|(name, value)| format!("{name}: {}", value.escape_ascii())).collect();
    assert_eq!(describe(&shmeter), describe(&nginx), "shmeter and nginx, for {request} {sent:?}");
    shmeter
}
