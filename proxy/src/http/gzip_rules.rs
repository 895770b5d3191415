//! Deciding whether a client may be sent a response in gzip. `gzip` and `gzip_static` both follow these rules.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CACHE_CONTROL, DATE, ETAG, EXPIRES, LAST_MODIFIED, USER_AGENT, VARY, VIA,
};
use http::{HeaderMap, Version};
use memchr::memmem;
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};
use shmeter_pingora::syntax::Regex;

use super::header::{list_items, parse_date};

/// The settings of a block that say which clients get gzip. Each location has them as a location setting.
#[derive(Clone, Default)]
pub(crate) struct GzipRules {
    /// `gzip_vary`.
    pub(crate) adds_vary: bool,
    /// `gzip_http_version 1.0`.
    pub(crate) allows_http10: bool,
    /// `gzip_proxied`. The empty list is `off`.
    pub(crate) proxied: Arc<[ProxiedCase]>,
    /// `gzip_disable`.
    pub(crate) disabled_agents: Arc<[AgentPattern]>,
}

/// A case in which a request that has come through a proxy gets gzip. These are the values of `gzip_proxied`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProxiedCase {
    Any,
    Auth,
    Expired,
    NoCache,
    NoStore,
    Private,
    NoLastModified,
    NoEtag,
}

/// A value of `gzip_disable`.
pub(crate) enum AgentPattern {
    /// Internet Explorer 4 to 6, without the service pack that mended its gzip.
    Msie6,
    Regex(Regex),
}

impl GzipRules {
    /// Returns whether the response with the headers `response` may be sent in gzip.
    pub(crate) fn allow(&self, request: &RequestHeader, response: &HeaderMap) -> bool {
        let headers = &request.headers;
        if !headers.get_all(ACCEPT_ENCODING).iter().any(|value| accepts_gzip(value.as_bytes())) {
            return false;
        }
        if request.version == Version::HTTP_10 && !self.allows_http10 {
            return false;
        }
        if headers.contains_key(VIA) && !self.allow_proxied(headers, response) {
            return false;
        }
        let Some(agent) = headers.get(USER_AGENT) else { return true };
        !self.disabled_agents.iter().any(|pattern| pattern.matches(agent.as_bytes()))
    }

    /// Applies `gzip_vary` to a response that some clients would get in gzip.
    pub(crate) fn add_vary(&self, head: &mut ResponseHeader) -> Result<()> {
        if !self.adds_vary {
            return Ok(());
        }
        let mut listed =
            head.headers.get_all(VARY).into_iter().flat_map(|value| list_items(value.as_bytes()));
        let is_listed = listed.any(|name| name.eq_ignore_ascii_case(b"accept-encoding"));
        drop(listed);
        if !is_listed {
            head.append_header("Vary", "Accept-Encoding")?;
        }
        Ok(())
    }

    /// Applies `gzip_proxied`. As in nginx, `Expires` decides alone if the response has it, and failing that
    /// `Cache-Control` does.
    fn allow_proxied(&self, request: &HeaderMap, response: &HeaderMap) -> bool {
        let has = |case| self.proxied.contains(&case);
        if self.proxied.is_empty() {
            return false;
        }
        if has(ProxiedCase::Any) || (has(ProxiedCase::Auth) && request.contains_key(AUTHORIZATION)) {
            return true;
        }
        if response.contains_key(EXPIRES) {
            return has(ProxiedCase::Expired) && has_expired(response).unwrap_or(false);
        }
        if response.contains_key(CACHE_CONTROL) {
            return (has(ProxiedCase::NoCache) && has_cache_directive(response, "no-cache"))
                || (has(ProxiedCase::NoStore) && has_cache_directive(response, "no-store"))
                || (has(ProxiedCase::Private) && has_cache_directive(response, "private"));
        }
        let has_unwanted_date = has(ProxiedCase::NoLastModified) && response.contains_key(LAST_MODIFIED);
        let has_unwanted_etag = has(ProxiedCase::NoEtag) && response.contains_key(ETAG);
        !has_unwanted_date && !has_unwanted_etag
    }
}

impl AgentPattern {
    fn matches(&self, agent: &[u8]) -> bool {
        match self {
            // An uncompressed response suits every client, so a match that is too costly counts as a match.
            AgentPattern::Regex(regex) => regex.is_match(agent).unwrap_or(true),
            AgentPattern::Msie6 => {
                let has = |text: &str| memmem::find(agent, text.as_bytes()).is_some();
                let is_old = has("MSIE 4.") || has("MSIE 5.") || (has("MSIE 6.") && !has("SV1"));
                is_old && !has("Opera")
            }
        }
    }
}

/// Returns whether an `Accept-Encoding` names gzip with a weight above zero. As in nginx, `*` is not enough.
pub(crate) fn accepts_gzip(accept_encoding: &[u8]) -> bool {
    for item in list_items(accept_encoding) {
        let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        if parts.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"gzip")) {
            return parts.next().is_none_or(is_positive_weight);
        }
    }
    false
}

fn is_positive_weight(parameter: &[u8]) -> bool {
    let [b'q' | b'Q', b'=', number @ ..] = parameter else { return parameter.is_empty() };
    let weight = std::str::from_utf8(number).ok().and_then(|number| number.parse::<f32>().ok());
    weight.is_some_and(|weight| weight > 0.0 && weight <= 1.0)
}

/// Returns whether `Expires` is before the response's `Date`, or `None` if either is malformed.
fn has_expired(response: &HeaderMap) -> Option<bool> {
    let expires = parse_date(response.get(EXPIRES)?)?;
    let now = match response.get(DATE) {
        Some(date) => parse_date(date)?,
        None => SystemTime::now(),
    };
    Some(expires < now)
}

fn has_cache_directive(response: &HeaderMap, name: &str) -> bool {
    let mut items =
        response.get_all(CACHE_CONTROL).into_iter().flat_map(|value| list_items(value.as_bytes()));
    items.any(|item| item.eq_ignore_ascii_case(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_must_be_named_with_a_weight_above_zero() {
        for value in ["gzip", "br, GZIP", "gzip ; q=0.001, br", "gzip;Q=1.0"] {
            assert!(accepts_gzip(value.as_bytes()), "{value}");
        }
        for value in
            ["", "*", "x-gzip", "gzipped", "gzip;q=0", "gzip;q=0.000", "gzip;q=2", "gzip;q=", "gzip;a"]
        {
            assert!(!accepts_gzip(value.as_bytes()), "{value}");
        }
    }

    #[test]
    fn a_mangled_header_is_accepted_only_if_it_still_names_gzip() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut value = b"br;q=1.0, gzip ;q=0.5, *".to_vec();
            for _ in 0..random.usize(1..4) {
                let index = random.usize(..value.len());
                value[index] = random.u8(..);
            }
            value.truncate(random.usize(..=value.len()));
            assert!(!accepts_gzip(&value) || memmem::find(&value.to_ascii_lowercase(), b"gzip").is_some());
        }
    }
}
