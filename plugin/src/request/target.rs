//! A request's target, which is the path and query in its request line. An *absolute* target is a full URL,
//! as in `GET http://host/path HTTP/1.1`.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_encode};
use pingora::http::RequestHeader;

/// The printable characters that clients send unencoded, and that `http::Uri` refuses in a path or in a query.
const REFUSED_BY_URI: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// The target that the client sent, for a head that could hold it only after [`encode`]. This is kept in the
/// head's extensions.
#[derive(Clone)]
pub struct OriginalTarget(pub Box<[u8]>);

/// Returns the target of `request` as the client sent it, with the scheme and host of an absolute target.
#[inline]
pub fn as_sent(request: &RequestHeader) -> &[u8] {
    match request.extensions.get() {
        Some(OriginalTarget(target)) => target,
        None => request.raw_path(),
    }
}

/// Returns whether `target` has a printable character that `http::Uri` may refuse.
#[inline]
pub fn may_need_encoding(target: &[u8]) -> bool {
    target.iter().any(|byte| matches!(byte, b'"' | b'<' | b'>' | b'`'))
}

/// Percent-encodes the printable characters that `http::Uri` may refuse, and every byte outside ASCII. The
/// result means the same to a server.
pub fn encode(target: &[u8]) -> Vec<u8> {
    percent_encode(target, REFUSED_BY_URI).to_string().into_bytes()
}

/// A request's target as the client sent it, without the scheme and host of an absolute target.
pub struct Target<'a> {
    /// The path and the query together, with any `#fragment` that follows them.
    pub whole: &'a [u8],
    /// The path, still percent-encoded.
    pub path: &'a [u8],
    /// The text after the `?`, if there is a `?`.
    pub query: Option<&'a [u8]>,
}

impl<'a> Target<'a> {
    /// Splits the target of `request`.
    #[inline]
    pub fn of(request: &'a RequestHeader) -> Self {
        Target::parse(as_sent(request))
    }

    /// Splits a target such as `/path?query` or `http://host/path?query`.
    pub fn parse(target: &'a [u8]) -> Self {
        let (authority, whole) = split_authority(target);
        let Target { mut path, query, .. } = Target::without_authority(whole);
        // Only an absolute target may leave out its path.
        if path.is_empty() && authority.is_some() {
            path = b"/";
        }
        // A target such as `http://host` stands for `/`.
        let whole = if whole.is_empty() && authority.is_some() { b"/" } else { whole };
        Target { whole, path, query }
    }

    /// Splits a target that is known to start with its path.
    #[inline]
    pub(crate) fn without_authority(whole: &'a [u8]) -> Self {
        let path_end = memchr::memchr2(b'?', b'#', whole).unwrap_or(whole.len());
        let (path, after_path) = whole.split_at(path_end);
        let query = after_path.strip_prefix(b"?").map(without_fragment);
        Target { whole, path, query }
    }
}

/// Returns the part of `text` before any `#`.
pub fn without_fragment(text: &[u8]) -> &[u8] {
    let end = memchr::memchr(b'#', text).unwrap_or(text.len());
    &text[..end]
}

/// Splits an absolute target into its `HOST:PORT` and what follows. Any other target has no such part.
pub(super) fn split_authority(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme_length = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(after_scheme) = target[scheme_length..].strip_prefix(b"://") else {
        return (None, target);
    };
    let authority_end = memchr::memchr2(b'/', b'?', after_scheme).unwrap_or(after_scheme.len());
    let (authority, rest) = after_scheme.split_at(authority_end);
    (Some(authority), rest)
}

/// What becomes of repeated slashes in a client's path, which `merge_slashes` chooses.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Slashes {
    /// `/a//b` is the same path as `/a/b`.
    #[default]
    Merged,
    /// `/a//b` has an empty segment, which a following `..` removes like any other.
    Kept,
}

/// Returns a path as locations and `$uri` see it: percent-decoded, with repeated slashes merged, and with `.`
/// and `..` resolved.
///
/// Returns `None` if the path does not start with `/`, climbs above the root, has a broken escape, or encodes
/// a NUL.
pub fn normalize(path: &[u8]) -> Option<Cow<'_, [u8]>> {
    normalize_with(path, Slashes::Merged)
}

/// Like [`normalize`], with a choice of what becomes of repeated slashes.
pub(crate) fn normalize_with(path: &[u8], slashes: Slashes) -> Option<Cow<'_, [u8]>> {
    if !path.starts_with(b"/") {
        return None;
    }
    let is_already_normal =
        !path.contains(&b'%') && !path.windows(2).any(|pair| matches!(pair, b"//" | b"/."));
    if is_already_normal {
        return Some(path.into());
    }

    let decoded = decode(path)?;
    let mut normal = Vec::with_capacity(decoded.len());
    let mut ends_in_folder = false;
    for segment in decoded.split(|&byte| byte == b'/').skip(1) {
        ends_in_folder =
            matches!(segment, b"." | b"..") || (segment.is_empty() && slashes == Slashes::Merged);
        if segment == b".." {
            // If no segment is left to remove, the path climbs above the root.
            let parent_end = memchr::memrchr(b'/', &normal)?;
            normal.truncate(parent_end);
        } else if !ends_in_folder {
            normal.push(b'/');
            normal.extend_from_slice(segment);
        }
    }
    if ends_in_folder {
        normal.push(b'/');
    }
    Some(normal.into())
}

/// Percent-decodes a path. Returns `None` if a `%` lacks its two hex digits, or if the result has a NUL.
fn decode(path: &[u8]) -> Option<Cow<'_, [u8]>> {
    for percent in memchr::memchr_iter(b'%', path) {
        let digits = path.get(percent + 1..percent + 3)?;
        if !digits.iter().all(u8::is_ascii_hexdigit) {
            return None;
        }
    }
    let decoded = Cow::from(percent_encoding::percent_decode(path));
    if decoded.contains(&0) { None } else { Some(decoded) }
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn paths_are_normalized_as_by_nginx() {
        let cases = [
            ("/", Some("/")),
            ("/a//b/./c/../d", Some("/a/b/d")),
            ("/a/b/..", Some("/a/")),
            ("/a/%2e%2e/b%20c%2F", Some("/b c/")),
            ("/.well-known/...", Some("/.well-known/...")),
            ("/%252e", Some("/%2e")),
            ("/a/../..", None),
            ("/%zz", None),
            ("/%4", None),
            ("/%00", None),
            ("*", None),
        ];
        for (path, expected) in cases {
            assert_eq!(normalize(path.as_bytes()).as_deref(), expected.map(str::as_bytes), "{path}");
        }
    }
}
