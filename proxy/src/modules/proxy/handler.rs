//! The content handler of a location that proxies, and the changes that it makes to requests and responses.
//!
//! A request's *target* is the path and query in its request line. A `Scope` is a read-only view of a
//! request, from which variables get their values.

use std::borrow::Cow;

use async_trait::async_trait;
use pingora::Result;
use pingora::http::ResponseHeader;
use shmeter_pingora::vars::Scope;

use super::dynamic_url::DynamicUrl;
use super::response::ResponseRules;
use super::url::Url;
use super::variables::ChosenHost;
use crate::http::{Action, Handler, Request, Response, uri};
use crate::upstream::{self, ForwardOptions, HeadEditor, Route};

#[derive(Clone)]
pub(super) struct ProxyHandler {
    pub(super) url: Url,
    pub(super) options: ForwardOptions,
    pub(super) response: ResponseRules,
}

/// The changes to one request and its responses.
struct Editor<'a> {
    handler: &'a ProxyHandler,
    /// The target that a URL with variables has given, if it has a path or a query.
    own_target: Option<Vec<u8>>,
}

#[async_trait]
impl Handler for ProxyHandler {
    async fn handle(&'static self, request: &mut Request) -> Result<Action> {
        // After an internal redirect, `$proxy_host` must not be that of an earlier location.
        request.info.state_mut().remove::<ChosenHost>();
        let response = match &self.url {
            Url::Fixed(url) => {
                let route = Route { balancer: &url.balancer, connect: &url.connect };
                let editor = Editor { handler: self, own_target: None };
                upstream::forward(request, route, &self.options, &editor).await?
            }
            // This future is boxed, so that its state does not enlarge every request's future.
            Url::Dynamic(url) => Box::pin(self.forward_to_dynamic(url, request)).await?,
        };
        self.response.choose_action(request, response)
    }
}

impl ProxyHandler {
    async fn forward_to_dynamic(
        &'static self,
        url: &'static DynamicUrl,
        request: &mut Request,
    ) -> Result<Response> {
        let choice = url.choose(request).await?;
        let route = Route { balancer: &choice.balancer, connect: choice.connect };
        let editor = Editor { handler: self, own_target: choice.target };
        upstream::forward(request, route, &self.options, &editor).await
    }
}

impl HeadEditor for Editor<'_> {
    fn upstream_target<'a>(&'a self, scope: &Scope<'a>) -> Cow<'a, [u8]> {
        if let Some(target) = &self.own_target {
            return Cow::Borrowed(target);
        }
        let prefixes = match &self.handler.url {
            Url::Fixed(url) => url.prefixes.as_ref(),
            Url::Dynamic(_) => None,
        };
        let target = scope.target();
        // As in nginx, the path that `rewrite ... break` has made is sent whole.
        let Some(prefixes) = prefixes.filter(|_| !scope.info.has_left_location()) else {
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

    fn edit_response(&self, request: &mut Request, head: &mut ResponseHeader) -> Result<()> {
        self.handler.response.edit_head(&self.handler.url, request, head)
    }
}
