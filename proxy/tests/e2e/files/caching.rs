//! Conditional requests and ranges.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use super::{compare, create_files, start_both};
use crate::harness::Sandbox;

const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const EARLIER: &str = "Sun, 06 Nov 1994 08:49:36 GMT";
const LATER: &str = "Sun Nov  6 08:49:38 1994";
const ETAG: &str = "\"2ebc98a1-64\"";

/// Creates `www/file`, which has 100 bytes, the time [`MODIFIED`] and the tag [`ETAG`], and `www/empty`.
fn create_dated_file(sandbox: &Sandbox) {
    create_files(sandbox, &["www/file"]);
    sandbox.write("www/empty", "");
    sandbox.write("www/file", &(0..50).map(|number| format!("{number:02}")).collect::<String>());
    let file = File::open(sandbox.path("www/file")).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(784_111_777)).unwrap();
}

#[test]
fn conditional_requests_are_answered_as_by_nginx() {
    let sandbox = Sandbox::new();
    create_dated_file(&sandbox);
    let both = start_both(
        &sandbox,
        "location /before/ { alias www/; if_modified_since before; }
        location /off/ { alias www/; if_modified_since off; etag off; }
        location /error/ { error_page 404 /file; }",
    );
    let weak = format!("W/{ETAG}");
    let list = format!("\"a\", {ETAG} ,\"b\"");
    for target in ["/file", "/before/file", "/off/file", "/missing", "/error/"] {
        for name in ["If-Modified-Since", "If-Unmodified-Since", "If-Match", "If-None-Match", "If-Range"] {
            for value in [MODIFIED, EARLIER, LATER, ETAG, &weak, &list, "*", "\"other\"", "nonsense"] {
                compare(&both, "GET", target, &[(name, value.as_bytes()), ("Range", b"bytes=1-2")]);
            }
        }
    }
    for date in [MODIFIED, EARLIER] {
        for tag in [ETAG, "\"other\""] {
            compare(
                &both,
                "GET",
                "/file",
                &[("If-Modified-Since", date.as_bytes()), ("If-None-Match", tag.as_bytes())],
            );
        }
    }
    assert_eq!(compare(&both, "HEAD", "/file", &[("If-None-Match", ETAG.as_bytes())]).status, 304);
}

#[test]
fn ranges_are_answered_as_by_nginx() {
    let sandbox = Sandbox::new();
    create_dated_file(&sandbox);
    let both = start_both(
        &sandbox,
        "location /two/ { alias www/; max_ranges 2; }
        location /none/ { alias www/; max_ranges 0; }",
    );
    let many = ["0-"; 1500].join(",");
    let lists = "0-0|10-19|90-|-10|-1000|0-|95-1000|100-|5-4|-0| 1 - 2 |0-1,-2|0-1, 4-5, 8-9|0-1,200-,4-5|0-,0-0|\
        a|1|1-a|1-2 3-|1-2,|--1|+1-2|0-9223372036854775807|0-9223372036854775808|99999999999999999999-|";
    for target in ["/file", "/two/file", "/none/file", "/empty"] {
        for list in lists.split('|').chain([&many[..]]) {
            compare(&both, "GET", target, &[("Range", format!("bytes={list}").as_bytes())]);
        }
        compare(&both, "GET", target, &[("Range", b"lines=1-2")]);
        compare(&both, "HEAD", target, &[("Range", b"BYTES=1-2")]);
    }
    assert_eq!(compare(&both, "GET", "/file", &[("Range", b"bytes=20-23")]).text(), "1011");
}
