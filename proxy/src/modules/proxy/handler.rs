//! The content handler of a location that proxies, and the changes that it makes to requests and responses.
//!
//! A request's *target* is the path and query in its request line. A `Scope` is a read-only view of a
//! request, from which variables get their values.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use http::header::LOCATION;
use http::{HeaderName, HeaderValue};
use pingora::Result;
use pingora::http::ResponseHeader;
use shmeter_pingora::request::target;
use shmeter_pingora::vars::Scope;
use smallvec::SmallVec;

use crate::http::header::header_value;
use crate::http::{Action, Handler, Request, uri};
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
        let Some(prefixes) = &self.prefixes else {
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
        let path = target::normalize(target.path).unwrap_or_default();
        let after_prefix = path.get(prefixes.client.len()..).unwrap_or_default();
        let mut rewritten = Vec::with_capacity(prefixes.upstream.len() + target.whole.len());
        rewritten.extend_from_slice(prefixes.upstream.as_bytes());
        uri::append_path(&mut rewritten, after_prefix);
        uri::append_query(&mut rewritten, target.query);
        rewritten.into()
    }

    fn edit_response(&self, head: &mut ResponseHeader) -> Result<()> {
        let mut to_remove = SmallVec::<[HeaderName; 4]>::new();
        let mut new_location = None;
        for (name, value) in &head.headers {
            // `X-Accel-*` headers are meant for an nginx in front of the upstream, and may name private
            // paths.
            if name.as_str().starts_with("x-accel-") || self.hidden_headers.contains(name) {
                to_remove.push(name.clone());
            } else if name == LOCATION {
                new_location = self.rewrite_redirect(value.as_bytes());
            }
        }
        if let Some(location) = new_location {
            head.insert_header(LOCATION, location)?;
        }
        for name in &to_remove {
            head.remove_header(name);
        }
        Ok(())
    }
}

impl ProxyHandler {
    /// If `url` points at the upstream by the upstream's own name, which clients cannot reach, returns the
    /// path under which clients reach the same resource. This is nginx's `proxy_redirect default`.
    fn rewrite_redirect(&self, url: &[u8]) -> Option<HeaderValue> {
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
        if names_another_host { None } else { Some(header_value(&client_path)) }
    }
}
