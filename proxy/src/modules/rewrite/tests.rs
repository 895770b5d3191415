//! Tests of the encoding of redirects.

use super::escape::{decode_redirect, keep_on_site};

#[test]
fn a_redirect_is_decoded_up_to_its_query() {
    let cases = [
        ("http%3A%2F%2Fa.test%2F%3Fb%3Dc", "http://a.test/?b%3Dc"),
        ("/a%20b%25%0D%0A%23%C3%A9", "/a%20b%25%0D%0A%23%C3%A9"),
        ("/%41?%41", "/A?%41"),
        ("/%zz%4", "/%zz%4"),
    ];
    for (url, expected) in cases {
        assert_eq!(decode_redirect(url.as_bytes()), expected.as_bytes());
    }
}

#[test]
fn a_path_that_a_browser_would_read_as_a_host_is_encoded() {
    for (url, expected) in [("//a", "/%2Fa"), ("/\\a", "/%5Ca"), ("/\t/a", "/%09/a"), ("/a//", "/a//")] {
        let mut url = url.as_bytes().to_vec();
        keep_on_site(&mut url);
        assert_eq!(url, expected.as_bytes());
    }
}
