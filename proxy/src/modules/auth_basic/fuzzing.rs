//! What the fuzzer checks of the parsers of htpasswd files and of Basic credentials.

use http::HeaderValue;
use http::header::AUTHORIZATION;
use pingora::http::RequestHeader;
use shmeter_pingora::request::head::basic_login;
use shmeter_pingora::request::login::Login;

use super::user_file::find_entry;
use super::{apr1, hash};

/// Reads `input` as an htpasswd file, and as the value of `Authorization`.
pub(crate) fn check(input: &[u8]) {
    check_user_file(input);
    check_credentials(input);
}

fn check_user_file(file: &[u8]) {
    let entry = find_entry(file, b"ann").expect("reading from memory cannot fail");
    assert!(!entry.hash.contains([':', '\n']));
    assert!(!entry.is_own || memchr::memmem::find(file, b"ann:").is_some());
    // The other formats let the file choose how long a hash takes.
    let is_quick = ["{SHA}", "{SSHA}", apr1::PREFIX].iter().any(|prefix| entry.hash.starts_with(prefix));
    if is_quick {
        assert!(!hash::verify(b"not the password of any seed", &entry.hash));
    }
}

fn check_credentials(input: &[u8]) {
    let Ok(value) = HeaderValue::from_bytes(input) else { return };
    let mut head = RequestHeader::build("GET", b"/", None).expect("the request line is valid");
    head.insert_header(AUTHORIZATION, value).expect("the header is valid");
    let decoded = basic_login(&head).unwrap_or_default();
    if let Some(login) = Login::parse(&decoded) {
        assert!(!login.name.contains(&b':'));
        assert_eq!([login.name, b":", login.password].concat(), decoded);
    }
}
