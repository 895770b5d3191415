//! What a request asks for, and who asks.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use pingora::http::RequestHeader;
use pingora::protocols::http::ServerSession;

/// A request's target as it was sent, less the scheme and host that an absolute one has.
pub(crate) struct Target<'a> {
    pub(crate) whole: &'a [u8],
    pub(crate) path: &'a [u8],
    pub(crate) query: Option<&'a [u8]>,
}

impl<'a> Target<'a> {
    pub(crate) fn of(request: &'a RequestHeader) -> Self {
        let (authority, whole) = split_authority(request.raw_path());
        let end = memchr::memchr2(b'?', b'#', whole).unwrap_or(whole.len());
        let query =
            whole[end..].strip_prefix(b"?").and_then(|query| query.split(|&byte| byte == b'#').next());
        let or_root = |text: &'a [u8]| if text.is_empty() { b"/" } else { text };
        // Only an absolute target may leave its path out.
        let path = if authority.is_some() { or_root(&whole[..end]) } else { &whole[..end] };
        Target { whole: or_root(whole), path, query }
    }
}

fn split_authority(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(rest) = target[scheme..].strip_prefix(b"://") else { return (None, target) };
    let (authority, rest) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    (Some(authority), rest)
}

/// The host that a request names, without its port or final dot. `None` if it is malformed.
pub(crate) fn host(request: &RequestHeader) -> Option<&[u8]> {
    let authority = (split_authority(request.raw_path()).0)
        .or_else(|| request.uri.host().map(str::as_bytes))
        .or_else(|| request.headers.get(http::header::HOST).map(|host| host.as_bytes()))
        .unwrap_or_default();
    let end = match authority.first() {
        Some(b'[') => memchr::memchr(b']', authority)? + 1,
        _ => memchr::memchr(b':', authority).unwrap_or(authority.len()),
    };
    let host = &authority[..end];
    let malformed = authority.iter().any(|&byte| byte <= b' ' || byte == b'/')
        || authority.windows(2).any(|pair| pair == b"..");
    (!malformed).then(|| host.strip_suffix(b".").unwrap_or(host))
}

pub(crate) fn client(session: &ServerSession) -> Option<IpAddr> {
    Some(session.client_addr()?.as_inet()?.ip().to_canonical())
}

/// What follows `scheme` in the `Authorization` header.
pub(crate) fn credentials<'a>(request: &'a RequestHeader, scheme: &str) -> Option<&'a [u8]> {
    let (own, rest) =
        request.headers.get(http::header::AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    rest.strip_prefix(b" ").filter(|_| own.eq_ignore_ascii_case(scheme.as_bytes())).map(<[u8]>::trim_ascii)
}

/// The `NAME:PASSWORD` of basic authentication.
pub(crate) fn login(request: &RequestHeader) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(credentials(request, "Basic")?).ok()
}

/// A path as locations see it: decoded, with doubled slashes merged and dot segments resolved.
///
/// `None` if it climbs above the root, or has a broken escape or a NUL.
pub(crate) fn normalize(path: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !path.starts_with(b"/") {
        return None;
    }
    if !path.contains(&b'%') && !path.windows(2).any(|pair| matches!(pair, b"//" | b"/.")) {
        return Some(path.into());
    }
    let is_escape =
        |at: usize| path.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    let decoded = Cow::from(percent_encoding::percent_decode(path));
    if !memchr::memchr_iter(b'%', path).all(is_escape) || decoded.contains(&0) {
        return None;
    }
    let (mut normal, mut is_folder) = (Vec::with_capacity(decoded.len()), false);
    for segment in decoded.split(|&byte| byte == b'/') {
        is_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            normal.truncate(memchr::memrchr(b'/', &normal)?);
        } else if !is_folder {
            normal.push(b'/');
            normal.extend_from_slice(segment);
        }
    }
    normal.extend(is_folder.then_some(b'/'));
    Some(normal.into())
}

#[cfg(test)]
mod tests {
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
        for (path, normal) in cases {
            assert_eq!(super::normalize(path.as_bytes()).as_deref(), normal.map(str::as_bytes), "{path}");
        }
    }
}
