//! `absolute_redirect`, `server_name_in_redirect` and `port_in_redirect`: putting a scheme, a host and a port
//! in front of the path to which the proxy redirects a client.

use std::net::IpAddr;

use http::header::LOCATION;
use pingora::http::ResponseHeader;
use shmeter_pingora::request::head;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, values};
use shmeter_pingora::vars::{Scope, Text, append_display};

use crate::http::header::header_value;
use crate::http::{BodyFilter, LoadContext, Location, Module, ResponseFilter, has_own_location};

#[derive(Clone)]
pub(super) struct AbsoluteRedirect {
    /// `None` if the conf does not say. Unlike in nginx, a redirect then stays relative, unless the conf asks
    /// for the server's name in it.
    is_on: Option<bool>,
    uses_server_name: bool,
    includes_port: bool,
}

impl Default for AbsoluteRedirect {
    fn default() -> AbsoluteRedirect {
        AbsoluteRedirect { is_on: None, uses_server_name: false, includes_port: true }
    }
}

impl Module for AbsoluteRedirect {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("absolute_redirect", Context::INHERITED),
        DirectiveSpec::new("port_in_redirect", Context::INHERITED),
        DirectiveSpec::new("server_name_in_redirect", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("absolute_redirect", &mut self.is_on, |word| values::switch(word).map(Some))?;
        block.merge_value("port_in_redirect", &mut self.includes_port, values::switch)?;
        block.merge_value("server_name_in_redirect", &mut self.uses_server_name, values::switch)
    }

    fn install(&self, location: &mut Location) {
        if self.is_on.unwrap_or(self.uses_server_name) {
            location.add_filter(self.clone());
        }
    }
}

impl ResponseFilter for AbsoluteRedirect {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if has_own_location(head)
            && let Some(path) = head.headers.get(LOCATION)
            && path.as_bytes().starts_with(b"/")
        {
            let mut url = self.origin(&scope);
            url.extend_from_slice(path.as_bytes());
            head.insert_header("Location", header_value(&url))?;
        }
        Ok(None)
    }
}

impl AbsoluteRedirect {
    /// Returns the `SCHEME://HOST[:PORT]` under which the client has reached the proxy.
    fn origin(&self, scope: &Scope<'_>) -> Text {
        let is_tls = scope.session.digest().is_some_and(|digest| digest.ssl_digest.is_some());
        let (scheme, default_port) = if is_tls { ("https://", 443) } else { ("http://", 80) };
        let local_address = scope.session.server_addr().and_then(|address| address.as_inet());

        let mut origin = Text::from_slice(scheme.as_bytes());
        let host = if self.uses_server_name {
            scope.info.server_name().as_bytes()
        } else {
            head::host(scope.request()).unwrap_or_default()
        };
        origin.extend(host.iter().map(u8::to_ascii_lowercase));
        if host.is_empty() {
            match local_address.map(|address| address.ip().to_canonical()) {
                Some(IpAddr::V4(address)) => append_display(address, &mut origin),
                Some(IpAddr::V6(address)) => append_display(format_args!("[{address}]"), &mut origin),
                None => origin.extend_from_slice(b"localhost"),
            }
        }

        if let Some(address) = local_address
            && self.includes_port
            && address.port() != default_port
        {
            append_display(format_args!(":{}", address.port()), &mut origin);
        }
        origin
    }
}
