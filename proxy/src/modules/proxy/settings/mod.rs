//! The settings of the proxy module, how they are inherited, and the handler that they make for a location.
//!
//! `directives.rs` lists the names, and each topic has a file that reads its directives.

mod connection;
mod directives;
mod family;
mod request;
mod response;
mod retry;
mod tls;

use std::cell::RefCell;
use std::rc::Rc;

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::{Stage, VariableRegistry, VariableSpec};

use self::family::{FamilyBlock, GrpcNames};
use super::dynamic_url::DynamicUrl;
use super::handler::ProxyHandler;
use super::pass::{Pass, PassUrl};
use super::resolver::ResolverSettings;
use super::response::ResponseRules;
use super::upstreams::{UpstreamTable, read_health_check};
use super::url::{FixedUrl, PrefixMapping, Url};
use super::variables::{self, ProxyPort};
use super::{dynamic_url, substitution};
use crate::http::{LoadContext, Location, Module, Phase, Service};
use crate::upstream::{ConnectOptions, ForwardOptions, Protocol, TlsConnector, TlsOptions};

/// The settings of the proxy module for one `http`, `server` or `location` block.
#[derive(Clone, Default)]
pub(crate) struct Proxy {
    for_proxy_pass: FamilySettings,
    for_grpc_pass: FamilySettings,
    grpc_names: GrpcNames,
    resolver: ResolverSettings,
    /// Every upstream of the conf. All copies of the settings share this table.
    upstreams: Rc<RefCell<UpstreamTable>>,
    /// The handler for this block's own `proxy_pass` or `grpc_pass`. Those two are not inherited.
    handler: Option<ProxyHandler>,
}

/// What the `proxy_*` directives say, or what the `grpc_*` directives say.
#[derive(Clone, Default)]
struct FamilySettings {
    forward: ForwardOptions,
    protocol: Protocol,
    /// These apply only to an `https://` or `grpcs://` URL.
    tls: TlsOptions,
    response: ResponseRules,
}

impl Module for Proxy {
    const DIRECTIVES: &[DirectiveSpec] = directives::DIRECTIVES;
    const VARIABLES: &[VariableSpec] = variables::VARIABLES;

    fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        substitution::define_groups(directive, variables)
    }

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.upstreams.replace(UpstreamTable::read(block, context)?);
            self.for_proxy_pass.forward.request.buffering = request::default_buffering(block);
        }
        self.for_proxy_pass.merge(FamilyBlock::for_proxy(block), context)?;
        self.for_grpc_pass.merge(self.grpc_names.enter(block), context)?;
        self.resolver.merge(block, context.snapshot)?;
        self.handler = self.read_pass(block, context)?;
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        let Some(handler) = &self.handler else { return };
        // If the location also has `return`, that answers every request, so the proxy's handler is left out.
        if location.has_content_handler() {
            return;
        }
        match &handler.url {
            Url::Fixed(url) => {
                location.settings.upstream_name = Some(url.balancer.conf.name.clone());
                location.settings.by_type.insert(ProxyPort(url.port));
            }
            Url::Dynamic(url) => location.settings.upstream_name = Some(url.label.clone()),
        }
        // As in nginx, a request for `/app` is redirected to `/app/` if the location `/app/` proxies.
        location.redirects_to_slash = true;
        location.add_handler(Phase::Content, handler.clone());
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        // This is called after the whole `http` block has been read, so no location needs the table any more.
        Some(Box::new(self.upstreams.take().into_service()))
    }
}

impl FamilySettings {
    fn merge(&mut self, block: FamilyBlock<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        request::merge(&mut self.forward.request, block, context)?;
        response::merge(&mut self.response, block, context)?;
        connection::merge(&mut self.forward, block, context)?;
        block.merge_value("proxy_http_version", &mut self.protocol, connection::parse_protocol)?;
        retry::merge(&mut self.forward, block)?;
        tls::merge(&mut self.tls, block, context)
    }

    /// Returns how to connect for `pass`, with or without TLS.
    fn connect_options(
        &self,
        pass: Pass<'_>,
        is_tls: bool,
        context: &mut LoadContext<'_, '_>,
    ) -> Result<ConnectOptions> {
        let tls =
            is_tls.then(|| TlsConnector::new(self.tls.clone(), pass.word, context.snapshot)).transpose()?;
        context.client_identities.extend(tls.as_ref().and_then(|tls| tls.identity.clone()));
        Ok(ConnectOptions { protocol: if pass.is_grpc { Protocol::Http2 } else { self.protocol }, tls })
    }
}

impl Proxy {
    /// Builds the handler for the block's `proxy_pass` or `grpc_pass`.
    fn read_pass(&self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<Option<ProxyHandler>> {
        let Some(pass) = Pass::read(block)? else {
            return match block.single("health_check")? {
                Some(directive) => {
                    let diagnostic = directive.error("this location passes to no upstream to check");
                    Err(diagnostic.for_lack_of(&["proxy_pass", "grpc_pass"]))
                }
                None => Ok(None),
            };
        };
        let settings = if pass.is_grpc { &self.for_grpc_pass } else { &self.for_proxy_pass };
        let url = if pass.word.has_variable() {
            refuse_what_needs_a_fixed_url(block)?;
            Url::Dynamic(Box::new(self.read_dynamic_url(pass, settings, context)?))
        } else {
            Url::Fixed(Box::new(self.read_fixed_url(pass, settings, block, context)?))
        };
        Ok(Some(ProxyHandler { url, options: settings.forward.clone(), response: settings.response.clone() }))
    }

    /// Reads a URL that has no variables, and the `health_check` that may go with it.
    fn read_fixed_url(
        &self,
        pass: Pass<'_>,
        settings: &FamilySettings,
        block: Block<'_>,
        context: &mut LoadContext<'_, '_>,
    ) -> Result<FixedUrl> {
        let url = PassUrl::parse(pass, &context.location, block.context())?;
        let connect = settings.connect_options(pass, url.is_tls, context)?;

        let mut upstreams = self.upstreams.borrow_mut();
        let upstream = upstreams.find_or_add(pass.word, url.host, url.default_port(), context.snapshot)?;
        let health_check = block.single("health_check")?;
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

        let has_path = !url.path.is_empty();
        let prefixes = has_path
            .then(|| PrefixMapping { client: context.location.text.clone(), upstream: url.path.into() });
        Ok(FixedUrl { balancer: upstream.balancer.clone(), connect, port: url.port(), prefixes })
    }

    fn read_dynamic_url(
        &self,
        pass: Pass<'_>,
        settings: &FamilySettings,
        context: &mut LoadContext<'_, '_>,
    ) -> Result<DynamicUrl> {
        let template = context.variables.compile(pass.word, Stage::Start)?;
        let text = pass.word.text();
        let may_be_tls = !text.starts_with("http://") && !text.starts_with("grpc://");
        let mut upstreams = self.upstreams.borrow_mut();
        // A server that the conf gives by its IP address gets an upstream, and so metrics, of its own.
        if let Some(address) = dynamic_url::fixed_address(text) {
            let default_port = if may_be_tls { 443 } else { 80 };
            upstreams.find_or_add(pass.word, address, default_port, context.snapshot)?;
        }
        Ok(DynamicUrl {
            template,
            is_grpc: pass.is_grpc,
            label: upstreams.add_dynamic_label(dynamic_url::label(text)),
            plain: settings.connect_options(pass, false, context)?,
            tls: settings.connect_options(pass, may_be_tls, context)?,
            upstreams: upstreams.directory(),
            resolver: self.resolver.clone(),
        })
    }
}

fn refuse_what_needs_a_fixed_url(block: Block<'_>) -> Result<()> {
    if let Some(directive) = block.single("health_check")? {
        return Err(
            directive.error("this location's upstream has variables; put the check in the \"upstream\"")
        );
    }
    let is_default = |word: &&Word| word.text() == "default";
    let mut only_arguments = block.all("proxy_redirect").filter_map(|directive| directive.args::<1>().ok());
    match only_arguments.find_map(|arguments| arguments.iter().find(is_default)) {
        Some(word) => Err(word.error("\"proxy_redirect default\" needs a \"proxy_pass\" without variables")),
        None => Ok(()),
    }
}
