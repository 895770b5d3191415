//! What the fuzzer checks of the pipeline's own parsers, and of the text that it puts in a head.

use memchr::memmem;
use percent_encoding::percent_decode;
use shmeter_pingora::request::target::{Target, normalize};

use super::gzip_rules::accepts_gzip;
use super::header::header_value;
use super::safe_path::is_safe_path;
use super::uri::build_target;

/// Reads `input` as a client's target, as a rewritten path and query, and as the value of a header.
pub(crate) fn check(input: &[u8]) {
    check_clients_target(input);
    check_built_target(input);
    assert!(!header_value(input).as_bytes().iter().any(|byte| b"\r\n\0".contains(byte)));
    if accepts_gzip(input) {
        assert!(memmem::find(&input.to_ascii_lowercase(), b"gzip").is_some());
    }
}

/// A normalized path has only one spelling, so no other spelling can miss a location that guards the path.
fn check_clients_target(target: &[u8]) {
    // The network layer has refused a target with a NUL before its path is normalized.
    if target.contains(&0) {
        return;
    }
    let Some(path) = normalize(Target::parse(target).path) else { return };
    assert!(path.starts_with(b"/") && is_safe_path(&path));
    assert!(memmem::find(&path, b"//").is_none());
    assert!(!path.split(|&byte| byte == b'/').any(|segment| segment == b"."));
}

/// A built target cannot break a request line, and gives back the path from which it was built.
fn check_built_target(input: &[u8]) {
    let (path, query) = input.split_at(input.len() / 2);
    let Ok(target) = build_target(path, Some(query)) else { return };
    assert!(!target.iter().any(|&byte| byte.is_ascii_control() || byte == b' ' || byte == b'#'));
    let encoded_path = target.split(|&byte| byte == b'?').next().unwrap_or_default();
    assert_eq!(percent_decode(encoded_path).collect::<Vec<_>>(), path);
}
