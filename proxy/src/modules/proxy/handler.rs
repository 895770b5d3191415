//! The content handler of a location that proxies, and the changes that it makes to requests and responses.
//!
//! A request's *target* is the path and query in its request line. A `Scope` is a read-only view of a
//! request, from which variables get their values.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use http::header::{LOCATION, REFRESH};
use http::{HeaderName, HeaderValue};
use pingora::Result;
use pingora::http::ResponseHeader;
use shmeter_pingora::vars::Scope;
use smallvec::SmallVec;

use crate::http::header::header_value;
use crate::http::{Action, Handler, Request, mark_own_location, uri};
use crate::upstream::{self, ForwardOptions, HeadEditor};

#[derive(Clone)]
pub(super) struct ProxyHandler {
    pub(super) options: ForwardOptions,
    /// `None` if the URL of `proxy_pass` has no path. The client's target then goes to the upstream as it is.
    pub(super) prefixes: Option<PrefixMapping>,
    /// The response headers that `proxy_hide_header` keeps from the client.
    pub(super) hidden_headers: Arc<[HeaderName]>,
}

/// For `location /app/ { proxy_pass http://backend/v1/; }`, the client's `/app/x` is the upstream's `/v1/x`.
#[derive(Clone)]
pub(super) struct PrefixMapping {
    pub(super) client: Box<str>,
    pub(super) upstream: Box<str>,
}

#[async_trait]
impl Handler for ProxyHandler {
    async fn handle(&'static self, request: &mut Request) -> Result<Action> {
        let response = upstream::forward(request, &self.options, self).await?;
        Ok(Action::Respond(response))
    }
}

impl HeadEditor for ProxyHandler {
    fn upstream_target<'a>(&self, scope: &Scope<'a>) -> Cow<'a, [u8]> {
        let target = scope.target();
        // As in nginx, the path that `rewrite ... break` has made is sent whole.
        let Some(prefixes) = self.prefixes.as_ref().filter(|_| !scope.info.has_left_location()) else {
            // An absolute target such as `http://host?query` has no slash of its own.
            return if target.whole.starts_with(b"/") {
                target.whole.into()
            } else {
                [b"/", target.whole].concat().into()
            };
        };
        // The location matched the normalized path, so that is the path whose prefix can be replaced. Neither
        // `unwrap_or_default` below falls back to its default, because the match shows that the path can be
        // normalized and has the prefix.
        let path = scope.path().unwrap_or_default();
        let after_prefix = path.get(prefixes.client.len()..).unwrap_or_default();
        let mut rewritten = Vec::with_capacity(prefixes.upstream.len() + target.whole.len());
        rewritten.extend_from_slice(prefixes.upstream.as_bytes());
        // As in nginx, the path is encoded only if it had to be decoded.
        if target.path.contains(&b'%') {
            uri::append_path(&mut rewritten, after_prefix);
        } else {
            rewritten.extend_from_slice(after_prefix);
        }
        uri::append_query(&mut rewritten, target.query);
        rewritten.into()
    }

    fn edit_response(&self, head: &mut ResponseHeader) -> Result<()> {
        let mut to_remove = SmallVec::<[HeaderName; 4]>::new();
        let mut to_rewrite = SmallVec::<[HeaderName; 2]>::new();
        for name in head.headers.keys() {
            // `X-Accel-*` headers are meant for an nginx in front of the upstream, and may name private
            // paths.
            if name.as_str().starts_with("x-accel-") || self.hidden_headers.contains(name) {
                to_remove.push(name.clone());
            } else if name == LOCATION || name == REFRESH {
                to_rewrite.push(name.clone());
            }
        }
        for name in &to_rewrite {
            self.rewrite_redirects(head, name)?;
        }
        for name in &to_remove {
            head.remove_header(name);
        }
        Ok(())
    }
}

impl ProxyHandler {
    /// Rewrites the URL in each of the response's headers called `name`, which is `Location` or `Refresh`.
    fn rewrite_redirects(&self, head: &mut ResponseHeader, name: &HeaderName) -> Result<()> {
        let mut values = SmallVec::<[HeaderValue; 1]>::new();
        let mut has_changed = false;
        for value in head.headers.get_all(name) {
            let new_value = self.rewrite_header(name, value.as_bytes());
            has_changed |= new_value.is_some();
            values.push(new_value.unwrap_or_else(|| value.clone()));
        }
        if has_changed {
            if name == LOCATION {
                mark_own_location(head);
            }
            head.remove_header(name);
            let spelling = if name == REFRESH { "Refresh" } else { "Location" };
            for value in values {
                head.append_header(spelling, value)?;
            }
        }
        Ok(())
    }

    /// Returns the new value of a `Location` or a `Refresh`, or `None` if the header is to stay as it is.
    fn rewrite_header(&self, name: &HeaderName, value: &[u8]) -> Option<HeaderValue> {
        // A `Refresh` has the form `5; url=URL`.
        let url_start = if name == REFRESH {
            value.windows("url=".len()).position(|text| text.eq_ignore_ascii_case(b"url="))? + "url=".len()
        } else {
            0
        };
        let (before_url, url) = value.split_at(url_start);
        let path = self.client_path(url)?;
        Some(header_value(&[before_url, &path].concat()))
    }

    /// If `url` points at the upstream by the upstream's own name, which clients cannot reach, returns the
    /// path under which clients reach the same resource. This is nginx's `proxy_redirect default`.
    fn client_path(&self, url: &[u8]) -> Option<Vec<u8>> {
        let scheme = if self.options.connect.tls.is_some() { "https://" } else { "http://" };
        let (client_prefix, upstream_prefix) = match &self.prefixes {
            Some(prefixes) => (&*prefixes.client, &*prefixes.upstream),
            None => ("/", "/"),
        };
        let after_scheme = url.strip_prefix(scheme.as_bytes())?;
        let upstream_path = after_scheme.strip_prefix(self.options.balancer.conf.name.as_bytes())?;
        let after_prefix = upstream_path.strip_prefix(upstream_prefix.as_bytes())?;

        let client_path = [client_prefix.as_bytes(), after_prefix].concat();
        // A browser reads `//host` and `/\host` as another site.
        let names_another_host = client_path.starts_with(b"//") || client_path.starts_with(b"/\\");
        if names_another_host { None } else { Some(client_path) }
    }
}
