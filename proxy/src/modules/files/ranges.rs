//! Parsing a request's `Range` header, by nginx's rules.

use std::ops::Range;

use crate::http::header::list_items;

/// What each range is assumed to add to a multipart response, in headers and a boundary.
const BYTES_PER_PART: u64 = 256;

/// How much longer than the whole file a multipart response may be, unless `max_ranges` sets a limit.
const ALLOWED_EXCESS: u64 = 4096;

/// What a `Range` header asks for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Selection {
    /// The header is to be ignored, and the whole file sent.
    Whole,
    /// One or more ranges, none of them empty, and all inside the file.
    Parts(Vec<Range<u64>>),
    /// The header is malformed, or asks only for bytes past the end of the file.
    Unsatisfiable,
}

/// Interprets `header` for a file of `size` bytes.
///
/// A client cannot use ranges to get much more than the file's size. If it asks for more, or for more ranges
/// than `max_ranges`, it gets the whole file.
pub(super) fn select(header: &[u8], size: u64, max_ranges: Option<u32>) -> Selection {
    let list = match header.split_at_checked("bytes=".len()) {
        Some((unit, list)) if unit.eq_ignore_ascii_case(b"bytes=") && !list.is_empty() => list,
        _ => return Selection::Whole,
    };
    let mut ranges = Vec::new();
    let mut total: u64 = 0;
    for item in list_items(list) {
        let Some(range) = parse_range(item, size) else { return Selection::Unsatisfiable };
        if !range.is_empty() {
            total = total.saturating_add(range.end - range.start);
            ranges.push(range);
        } else if range.start == 0 {
            // A range from the start is empty only if the file is, and the client can have that whole.
            return Selection::Whole;
        }
        if max_ranges.is_some_and(|max| ranges.len() > max as usize) {
            return Selection::Whole;
        }
    }
    if ranges.is_empty() {
        return Selection::Unsatisfiable;
    }
    let with_headers = total.saturating_add(BYTES_PER_PART * ranges.len() as u64);
    let has_too_many_parts = max_ranges.is_none() && with_headers > size.saturating_add(ALLOWED_EXCESS);
    if total > size || has_too_many_parts {
        return Selection::Whole;
    }
    Selection::Parts(ranges)
}

/// Parses `FIRST-LAST`, `FIRST-` or `-LENGTH`, and cuts the range off at `size`. The range may be empty.
fn parse_range(item: &[u8], size: u64) -> Option<Range<u64>> {
    let (first, last) = std::str::from_utf8(item).ok()?.split_once('-')?;
    if first.is_empty() {
        return Some(size.saturating_sub(parse_offset(last)?)..size);
    }
    let start = parse_offset(first.trim_ascii_end())?;
    if last.is_empty() {
        return Some(start..size);
    }
    let end = parse_offset(last.trim_ascii_start())? + 1;
    Some(start..end.min(size))
}

/// Parses digits whose value fits in a file offset, which is 63 bits.
fn parse_offset(digits: &str) -> Option<u64> {
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    u64::try_from(digits.parse::<i64>().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_small_ranges_get_the_whole_file_unless_the_conf_allows_them() {
        let header = format!("bytes={}", ["1-1"; 100].join(","));
        assert_eq!(select(header.as_bytes(), 1000, None), Selection::Whole);
        assert_eq!(select(header.as_bytes(), 1000, Some(99)), Selection::Whole);
        assert_eq!(select(header.as_bytes(), 1000, Some(100)), Selection::Parts(vec![1..2; 100]));
    }

    #[test]
    fn mangled_headers_select_only_bytes_of_the_file_and_no_more_than_its_size() {
        let pieces = ["-", "-", ",", " ", "0", "7", "99", "9223372036854775807", "+", "é", "0-", "1-5,"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut satisfied = 0;
        for _ in 0..50_000 {
            let list: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let size = [0, 1, 100, i64::MAX as u64][random.usize(..4)];
            let Selection::Parts(ranges) = select(format!("bytes={list}").as_bytes(), size, None) else {
                continue;
            };
            satisfied += 1;
            assert!(ranges.iter().all(|range| range.start < range.end && range.end <= size), "{list}");
            assert!(ranges.iter().map(|range| range.end - range.start).sum::<u64>() <= size, "{list}");
        }
        assert!(satisfied > 100);
    }
}
