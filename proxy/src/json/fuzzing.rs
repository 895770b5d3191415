//! What must hold for any body at all. The property tests and the fuzzer both call these checks, which panic
//! if they fail.

use std::ops::Range;

use serde_json::Value as Json;

use super::paths::PathTree;
use super::scanner::Scanner;
use super::value::{Kind, Value, Visitor};

/// The paths that the checks look for.
pub(super) const PATHS: [&str; 8] = ["a", "b", "a.a", "a.b", "a.0", "a.1.b", "0.a", "b.b.b"];

/// All that a scanner has reported.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Report {
    /// Each value's path, kind and text.
    pub(super) values: Vec<(&'static str, Kind, Option<Vec<u8>>)>,
    pub(super) events: Vec<Range<u64>>,
    pub(super) abandoned_documents: usize,
}

impl Visitor for Report {
    type Field = &'static str;

    fn visit(&mut self, path: &'static str, value: &Value<'_>) {
        self.values.push((path, value.kind, value.text().map(Vec::from)));
    }

    fn abandon_document(&mut self) {
        self.abandoned_documents += 1;
    }

    fn end_event(&mut self, span: Range<u64>) {
        self.events.push(span);
    }
}

/// Scans a body that arrives as `chunks`.
pub(super) fn scan<'a>(chunks: impl IntoIterator<Item = &'a [u8]>, is_line_based: bool) -> Report {
    let paths = PathTree::from_patterns(&PATHS.map(|path| (path, path)));
    let mut scanner = Scanner::new(is_line_based);
    let mut report = Report::default();
    for chunk in chunks {
        scanner.scan(chunk, &paths, &mut report);
    }
    scanner.finish(&mut report);
    report
}

/// Checks that chunks of `chunk_length` give what the whole body gives, and that a valid document gives the
/// values which `serde_json` finds in it.
pub(crate) fn check(body: &[u8], chunk_length: usize) {
    for is_line_based in [false, true] {
        assert_eq!(scan(body.chunks(chunk_length), is_line_based), scan([body], is_line_based));
    }

    let Ok(document @ (Json::Object(_) | Json::Array(_))) = serde_json::from_slice(body) else { return };
    let report = scan([body], false);
    assert_eq!(report.abandoned_documents, 0);
    for path in PATHS {
        // Of two members with one key, `serde_json` keeps only the later. The scanner reports what is inside both.
        let Some(expected) = document.pointer(&format!("/{}", path.replace('.', "/"))) else { continue };
        let last = report.values.iter().rfind(|(found_at, ..)| *found_at == path);
        match last.unwrap_or_else(|| panic!("nothing was found at {path}")) {
            (_, Kind::String, Some(text)) => {
                assert_eq!(expected.as_str().map(str::as_bytes), Some(&text[..]))
            }
            (_, _, Some(json)) => assert_eq!(*expected, serde_json::from_slice::<Json>(json).unwrap()),
            (_, _, None) => assert!(body.len() > super::value::MAX_TEXT_BYTES),
        }
    }
}
