//! What the fuzzer checks of the mapping from a request to a file, and of ranges and conditions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderValue};
use shmeter_pingora::request::target::{Target, normalize};
use shmeter_pingora::vars::Text;

use super::conditions::{IfModifiedSince, Validators};
use super::ranges::{self, Selection};
use super::root::join;

/// Reads `input` as a target, as a name in `try_files`, and as the value of `Range` and of each `If-` header.
pub(crate) fn check(input: &[u8]) {
    check_stays_in_root(input);
    if let Some(path) = normalize(Target::parse(input).path) {
        check_stays_in_root(&path);
        // An `alias` replaces the location's prefix, which need not end at a slash.
        check_stays_in_root(path.strip_prefix(b"/a").unwrap_or_default());
    }
    check_ranges(input);
    check_conditions(input);
}

fn check_stays_in_root(name: &[u8]) {
    for root in ["/srv/www", "/srv/www/"] {
        let Some(file) = join(Text::from_slice(root.as_bytes()), name) else { continue };
        let path = Path::new(OsStr::from_bytes(&file));
        assert!(path.starts_with("/srv/www"), "{path:?}");
        assert!(path.components().all(|part| part != Component::ParentDir), "{path:?}");
        assert!(!file.contains(&0), "{path:?}");
    }
}

/// Ranges select only bytes of the file, and no more of them than the file has.
fn check_ranges(header: &[u8]) {
    for size in [0, 1, 1000, i64::MAX.unsigned_abs()] {
        let Selection::Parts(ranges) = ranges::select(header, size, None) else { continue };
        assert!(!ranges.is_empty());
        assert!(ranges.iter().all(|range| range.start < range.end && range.end <= size));
        assert!(ranges.iter().map(|range| range.end - range.start).sum::<u64>() <= size);
    }
}

fn check_conditions(input: &[u8]) {
    let Ok(value) = HeaderValue::from_bytes(input) else { return };
    let validators = Validators::new(784_111_777, 16, true);
    let names_the_file = value == "*" || memchr::memmem::find(input, b"\"2ebc98a1-10\"").is_some();
    for name in [IF_MATCH, IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_UNMODIFIED_SINCE, IF_RANGE] {
        let headers = HeaderMap::from_iter([(name.clone(), value.clone())]);
        validators.allows_range(&headers);
        let status = validators.evaluate(&headers, IfModifiedSince::Before);
        if !names_the_file {
            assert!(name != IF_MATCH || status.is_some());
            assert!(name != IF_NONE_MATCH || status.is_none());
        }
    }
}
