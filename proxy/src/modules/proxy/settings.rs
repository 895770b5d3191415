//! The directives and variables of the proxy module, and how its settings are inherited.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use shmeter_pingora::syntax::{
    Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Word, values,
};
use shmeter_pingora::vars::{Scope, Stage, Text, VariableSpec, append_display, append_header_values};

use super::handler::{PrefixMapping, ProxyHandler};
use super::pass::PassUrl;
use super::upstreams::{UpstreamTable, read_health_check};
use crate::http::header::HeaderTemplate;
use crate::http::{LoadContext, Location, Module, Phase, Service};
use crate::net::tls::{read_certificates, reason_of};
use crate::upstream::{
    ConnectOptions, ForwardOptions, Protocol, Timeouts, TlsConnector, TlsOptions, TrustedRoots,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest `proxy_ssl_verify_depth`, which is far beyond any real chain of certificates.
const MAX_VERIFY_DEPTH: u32 = 1000;

/// The settings of the proxy module for one `http`, `server` or `location` block.
#[derive(Clone)]
pub(crate) struct Proxy {
    set_headers: Arc<[HeaderTemplate]>,
    hidden_headers: Arc<[HeaderName]>,
    timeouts: Timeouts,
    /// `proxy_next_upstream_tries`. `None` allows one attempt at each address of the upstream's servers.
    max_tries: Option<u32>,
    protocol: Protocol,
    /// These apply only to an `https://` or `grpcs://` URL.
    tls: TlsOptions,
    /// Every upstream of the conf. All copies of the settings share this table.
    upstreams: Rc<RefCell<UpstreamTable>>,
    /// The handler for this block's own `proxy_pass` or `grpc_pass`. Those two are not inherited.
    handler: Option<ProxyHandler>,
}

impl Default for Proxy {
    fn default() -> Proxy {
        Proxy {
            set_headers: Arc::default(),
            hidden_headers: Arc::default(),
            timeouts: Timeouts { connect: DEFAULT_TIMEOUT, read: DEFAULT_TIMEOUT, send: DEFAULT_TIMEOUT },
            max_tries: None,
            protocol: Protocol::Http11,
            tls: TlsOptions::default(),
            upstreams: Rc::default(),
            handler: None,
        }
    }
}

impl Module for Proxy {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("upstream", &[Context::Http]),
        DirectiveSpec::new("server", &[Context::Upstream]),
        DirectiveSpec::new("hash", &[Context::Upstream]),
        DirectiveSpec::new("keepalive", &[Context::Upstream]),
        DirectiveSpec::new("health_check", &[Context::Upstream, Context::Location]),
        DirectiveSpec::new("proxy_pass", &[Context::Location]),
        DirectiveSpec::new("grpc_pass", &[Context::Location]),
        DirectiveSpec::new("proxy_set_header", Context::INHERITED),
        DirectiveSpec::new("proxy_hide_header", Context::INHERITED),
        DirectiveSpec::new("proxy_connect_timeout", Context::INHERITED),
        DirectiveSpec::new("proxy_read_timeout", Context::INHERITED),
        DirectiveSpec::new("proxy_send_timeout", Context::INHERITED),
        DirectiveSpec::new("proxy_next_upstream_tries", Context::INHERITED),
        DirectiveSpec::new("proxy_http_version", Context::INHERITED),
        DirectiveSpec::new("proxy_ssl_name", Context::INHERITED),
        DirectiveSpec::new("proxy_ssl_verify", Context::INHERITED),
        DirectiveSpec::new("proxy_ssl_verify_depth", Context::INHERITED),
        DirectiveSpec::new("proxy_ssl_session_reuse", Context::INHERITED),
        DirectiveSpec::new("proxy_ssl_trusted_certificate", Context::INHERITED),
    ];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("proxy_host", Stage::Start, proxy_host),
        VariableSpec::text("proxy_add_x_forwarded_for", Stage::Start, proxy_add_x_forwarded_for),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.upstreams.replace(UpstreamTable::read(block, context)?);
        }
        self.merge_inherited(block, context)?;
        self.handler = self.read_pass(block, context)?;
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        let Some(handler) = &self.handler else { return };
        // If the location also has `return`, that answers every request, so the proxy's handler is left out.
        if location.has_content_handler() {
            return;
        }
        location.settings.upstream_name = Some(handler.options.balancer.conf.name.clone());
        // As in nginx, a request for `/app` is redirected to `/app/` if the location `/app/` proxies.
        location.redirects_to_slash = true;
        location.add_handler(Phase::Content, handler.clone());
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        // This is called after the whole `http` block has been read, so no location needs the table any more.
        Some(Box::new(self.upstreams.take().into_service()))
    }
}

impl Proxy {
    fn merge_inherited(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_list("proxy_set_header", &mut self.set_headers, |directive| {
            let [name, value] = directive.args()?;
            HeaderTemplate::compile(name, value, context.variables, Stage::Start)
        })?;
        block.merge_list("proxy_hide_header", &mut self.hidden_headers, parse_hidden_header)?;

        block.merge_value("proxy_connect_timeout", &mut self.timeouts.connect, values::positive_time)?;
        block.merge_value("proxy_read_timeout", &mut self.timeouts.read, values::positive_time)?;
        block.merge_value("proxy_send_timeout", &mut self.timeouts.send, values::positive_time)?;
        block.merge_value("proxy_next_upstream_tries", &mut self.max_tries, parse_max_tries)?;
        block.merge_value("proxy_http_version", &mut self.protocol, parse_protocol)?;

        block.merge_value("proxy_ssl_name", &mut self.tls.server_name, |word| {
            context.variables.compile(word, Stage::Start).map(Some)
        })?;
        block.merge_value("proxy_ssl_verify", &mut self.tls.verify, values::switch)?;
        block.merge_value("proxy_ssl_verify_depth", &mut self.tls.verify_depth, |word| {
            values::integer(word, 0..=MAX_VERIFY_DEPTH).map(|depth| Some(depth.cast_signed()))
        })?;
        block.merge_value("proxy_ssl_session_reuse", &mut self.tls.reuses_sessions, values::switch)?;
        block.merge_value("proxy_ssl_trusted_certificate", &mut self.tls.trusted_roots, |word| {
            read_trusted_roots(word, context.snapshot).map(Some)
        })
    }

    /// Builds the handler for the block's `proxy_pass` or `grpc_pass`, and reads the `health_check` that may
    /// go with that.
    fn read_pass(&self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<Option<ProxyHandler>> {
        let health_check = block.single("health_check")?;
        let Some(url) = PassUrl::read(block, &context.location)? else {
            return match health_check {
                Some(directive) => {
                    let diagnostic = directive.error("this location passes to no upstream to check");
                    Err(diagnostic.for_lack_of(&["proxy_pass", "grpc_pass"]))
                }
                None => Ok(None),
            };
        };
        let tls = url.is_tls.then(|| TlsConnector::new(self.tls.clone())).transpose();
        let connect = ConnectOptions {
            protocol: if url.is_grpc { Protocol::Http2 } else { self.protocol },
            tls: tls
                .map_err(|errors| url.word.error(format!("cannot set up TLS: {}", reason_of(&errors))))?,
        };

        let mut upstreams = self.upstreams.borrow_mut();
        let upstream = upstreams.find_or_add(url.word, url.host, url.default_port(), context.snapshot)?;
        if let Some(directive) = health_check {
            let previous = upstream.health_check.replace(read_health_check(directive)?);
            if previous.is_some() {
                return Err(directive.error("this upstream already has a \"health_check\""));
            }
        }
        // A health check uses the protocol and TLS settings of the location that has the `health_check`. If
        // no location has it, the check uses those of the first location that proxies to the upstream.
        if health_check.is_some() || upstream.health_check_connect.is_none() {
            upstream.health_check_connect = Some(connect.clone());
        }

        let options = ForwardOptions {
            balancer: upstream.balancer.clone(),
            connect,
            timeouts: self.timeouts,
            max_tries: self.max_tries,
            set_headers: self.set_headers.clone(),
        };
        let has_path = !url.path.is_empty();
        let prefixes = has_path
            .then(|| PrefixMapping { client: context.location.text.clone(), upstream: url.path.into() });
        Ok(Some(ProxyHandler { options, prefixes, hidden_headers: self.hidden_headers.clone() }))
    }
}

fn parse_hidden_header(directive: &Directive) -> Result<HeaderName> {
    let [name] = directive.args()?;
    values::header_name(name)
}

/// Parses `proxy_next_upstream_tries`. As in nginx, 0 turns the limit off. It gives `None`, with which a
/// request may try each address of the upstream's servers once.
fn parse_max_tries(word: &Word) -> Result<Option<u32>> {
    let tries = values::integer(word, 0..=u32::MAX)?;
    Ok(if tries == 0 { None } else { Some(tries) })
}

fn parse_protocol(word: &Word) -> Result<Protocol> {
    match word.text() {
        "1.0" => Ok(Protocol::Http10),
        "1.1" => Ok(Protocol::Http11),
        "2" => Ok(Protocol::Http2),
        _ => Err(word.expected("1.0, 1.1 or 2")),
    }
}

fn read_trusted_roots(file: &Word, snapshot: &mut ConfigSnapshot) -> Result<TrustedRoots> {
    let certificates = read_certificates(file, snapshot)?;
    TrustedRoots::new(certificates)
        .map_err(|errors| file.error(format!("cannot use {file}: {}", reason_of(&errors))))
}

/// `$proxy_host` is the upstream's name, as `proxy_pass` gives it.
fn proxy_host(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.upstream().as_bytes());
}

/// `$proxy_add_x_forwarded_for` is the request's `X-Forwarded-For`, with `$remote_addr` added to the end.
fn proxy_add_x_forwarded_for(scope: &Scope<'_>, output: &mut Text) {
    let start = output.len();
    append_header_values(scope.request().headers.get_all("x-forwarded-for"), output);
    if output.len() > start {
        output.extend_from_slice(b", ");
    }
    if let Some(client) = scope.client() {
        append_display(client, output);
    }
}
