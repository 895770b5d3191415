//! `proxy_redirect`: rewriting the URLs in an upstream's `Location` and `Refresh` headers.

use http::HeaderName;
use http::header::REFRESH;
use shmeter_pingora::syntax::{self, Directive};
use shmeter_pingora::vars::VariableRegistry;

use super::substitution::Substitution;
use super::url::{FixedUrl, Url};
use crate::http::Request;
use crate::upstream::UpstreamConf;

/// One `proxy_redirect`.
pub(super) enum RedirectRule {
    /// Replaces the URL of the location's `proxy_pass` with the location's own prefix.
    Default,
    Replace {
        substitution: Substitution,
        /// Whether the conf's replacement starts with `//`, and so is meant to name a host.
        names_host: bool,
    },
}

impl RedirectRule {
    /// Reads `proxy_redirect default` or `proxy_redirect PATTERN REPLACEMENT`.
    pub(super) fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> syntax::Result<Self> {
        match directive.first_arg_and_rest(2)? {
            (word, []) if word.text() == "default" => Ok(RedirectRule::Default),
            (word, []) => Err(word.expected("\"default\" or \"off\"; a pattern needs a replacement")),
            (_, [replacement, ..]) => Ok(RedirectRule::Replace {
                substitution: Substitution::read(directive, variables)?,
                names_host: replacement.text().starts_with("//"),
            }),
        }
    }
}

/// Returns the new value of the header `name`, which is `Location` or `Refresh`, or `None` if the header is to
/// stay as it is. The first of the `rules` that matches decides.
pub(super) fn rewrite(
    rules: &[RedirectRule],
    pass: &Url,
    request: &mut Request,
    name: &HeaderName,
    value: &[u8],
) -> pingora::Result<Option<Vec<u8>>> {
    let url_start = if name == REFRESH { find_refresh_url(value) } else { Some(0) };
    let Some((before_url, url)) = url_start.map(|start| value.split_at(start)) else { return Ok(None) };
    for rule in rules {
        let (new_url, may_name_host) = match (rule, pass) {
            (RedirectRule::Default, Url::Fixed(pass)) => (client_path(pass, url), false),
            (RedirectRule::Default, Url::Dynamic(_)) => continue,
            (RedirectRule::Replace { substitution, names_host }, _) => {
                (substitution.apply(request, url)?, *names_host)
            }
        };
        if let Some(new_url) = new_url {
            let is_safe = may_name_host || !is_path_that_names_host(&new_url);
            return Ok(is_safe.then(|| [before_url, &new_url].concat()));
        }
    }
    Ok(None)
}

/// Returns where the URL starts in a `Refresh`, which has the form `5; url=URL`.
pub(super) fn find_refresh_url(value: &[u8]) -> Option<usize> {
    let position = value.windows("url=".len()).position(|text| text.eq_ignore_ascii_case(b"url="))?;
    Some(position + "url=".len())
}

/// If `url` points at the upstream by the upstream's own name, which clients cannot reach, returns the path
/// under which clients reach the same resource.
fn client_path(pass: &FixedUrl, url: &[u8]) -> Option<Vec<u8>> {
    let scheme = if pass.connect.tls.is_some() { "https://" } else { "http://" };
    let (client_prefix, upstream_prefix) = match &pass.prefixes {
        Some(prefixes) => (&*prefixes.client, &*prefixes.upstream),
        None => ("/", "/"),
    };
    let after_scheme = url.strip_prefix(scheme.as_bytes())?;
    let upstream_path =
        after_scheme.strip_prefix(UpstreamConf::host_for(&pass.balancer.conf.name).as_bytes())?;
    let after_prefix = upstream_path.strip_prefix(upstream_prefix.as_bytes())?;
    Some([client_prefix.as_bytes(), after_prefix].concat())
}

/// Returns whether a browser takes `url` for another site, as it does `//host` and `/\host`. A client can often
/// choose the path that an upstream redirects to, and must not be able to turn that into such a URL.
fn is_path_that_names_host(url: &[u8]) -> bool {
    // A browser drops the tabs in a URL.
    let mut bytes = url.iter().filter(|&&byte| byte != b'\t');
    matches!((bytes.next(), bytes.next()), (Some(b'/' | b'\\'), Some(b'/' | b'\\')))
}
