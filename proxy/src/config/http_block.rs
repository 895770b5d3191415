//! Reading the `http` block and its `server` blocks.
//!
//! A *module* is one feature of the `http` block, such as proxying or access logs, and reads its own
//! directives. A `ConfigSnapshot` records the files and resolved host names that a conf was built from, so
//! that every worker can build the same conf.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::syntax::{
    Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Span, Word, values,
};
use shmeter_pingora::vars::{Matcher, VariableRegistry};

use super::listen::{PortTableBuilder, read_listens};
use super::locations::{read_kind_and_pattern, read_locations};
use super::settings::BlockSettings;
use crate::http::{
    CheckClientCertificate, DynModule, LoadContext, LocationKind, LocationPattern, Phase, PortTable, Service,
    VirtualServer,
};
use crate::logs::Destination;
use crate::modules;
use crate::net::tls::{Identity, TlsSettings, VerifyClient};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("server", &[Context::Http]),
    DirectiveSpec::new("listen", &[Context::Server]),
    DirectiveSpec::new("server_name", &[Context::Server]),
    DirectiveSpec::new("ssl", &[Context::Server]),
    DirectiveSpec::new("ssl_certificate", &[Context::Http, Context::Server]),
    DirectiveSpec::new("ssl_certificate_key", &[Context::Http, Context::Server]),
    DirectiveSpec::new("http2", &[Context::Http, Context::Server]),
    DirectiveSpec::new("http2_max_concurrent_streams", &[Context::Http, Context::Server]),
    DirectiveSpec::new("client_header_timeout", &[Context::Http, Context::Server]),
];

const DEFAULT_HEADER_TIMEOUT: Duration = Duration::from_secs(60);

/// The compiled `http` block.
pub(crate) struct HttpConf {
    /// The servers, grouped by the address that they listen on.
    pub(crate) ports: PortTable,
    /// The modules' hooks for work that belongs to no request, such as opening log files and running health
    /// checks. The master and the writers call them.
    pub(crate) services: Vec<Box<dyn Service>>,
    /// The certificates of each server that has any.
    pub(super) identities: Vec<Identity>,
    /// The certificates that the proxy presents to upstream servers.
    pub(super) client_identities: Vec<Identity>,
    /// Each address that servers listen on, with the first `listen` that names it.
    pub(super) addresses: Vec<(SocketAddr, Span)>,
    /// Each destination that modules log to, with where the conf first names it.
    pub(super) log_files: Vec<(Destination, Span)>,
}

/// The settings that apply to a connection before any request on it has been routed. A `server` inherits
/// these from `http`.
#[derive(Clone)]
struct ConnectionSettings {
    header_timeout: Duration,
    max_http2_streams: Option<u32>,
    tls: TlsSettings,
}

impl ConnectionSettings {
    fn merge(&mut self, block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<()> {
        block.merge_value("client_header_timeout", &mut self.header_timeout, values::positive_time)?;
        block.merge_value("http2_max_concurrent_streams", &mut self.max_http2_streams, |word| {
            values::integer(word, 1..=u32::MAX).map(Some)
        })?;
        self.tls.merge(block, snapshot)
    }
}

impl HttpConf {
    /// Reads the `http` block, and adds the variables that the block defines to `variables`.
    pub(super) fn read<'conf>(
        http: Block<'conf>,
        variables: &mut VariableRegistry<'conf>,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<HttpConf> {
        define_variables(http.directives(), &modules::all(), variables)?;
        variables.define_maps(http)?;

        let mut context = LoadContext {
            variables,
            snapshot,
            location: LocationPattern::default(),
            log_files: Vec::new(),
            client_identities: Vec::new(),
        };
        let settings = BlockSettings::defaults().merged(http, &mut context)?;
        let mut connection = ConnectionSettings {
            header_timeout: DEFAULT_HEADER_TIMEOUT,
            max_http2_streams: None,
            tls: TlsSettings::new(None),
        };
        connection.merge(http, context.snapshot)?;

        let mut ports = PortTableBuilder::default();
        let mut identities = Vec::new();
        for directive in http.all("server") {
            // `server` takes a block and no arguments.
            let [] = directive.block_args()?;
            let block = http.enter(directive, Context::Server)?;
            let names = read_server_names(block)?;
            let server = Arc::new(read_server(block, &names, &settings, connection.clone(), &mut context)?);
            identities.extend(server.tls.identity.clone());
            for (address, listen) in read_listens(directive, block, context.snapshot)? {
                ports.add(address, listen, &server, &names, context.snapshot)?;
            }
        }
        if context.snapshot.is_live() {
            for warning in context.variables.warnings() {
                log::warn!("{warning}");
            }
        }
        Ok(HttpConf {
            identities,
            client_identities: context.client_identities,
            addresses: ports.addresses(),
            ports: ports.finish()?,
            services: settings.into_services(),
            log_files: context.log_files,
        })
    }
}

/// Defines the variables that `directives`, and those in their blocks, give a value: the groups of regular
/// expressions, and the variables of directives such as `set`.
///
/// This is a pass of its own, because a conf may use such a variable anywhere, even above its directive.
fn define_variables(
    directives: &[Directive],
    modules: &[Box<dyn DynModule>],
    variables: &mut VariableRegistry<'_>,
) -> Result<()> {
    for directive in directives {
        match directive.name.text() {
            "server_name" => {
                for name in &directive.arguments {
                    if let Some(regex) = Matcher::<()>::parse_regex_key(name)? {
                        variables.define_captures(&regex, name)?;
                    }
                }
            }
            "location" => {
                if let (LocationKind::Regex(regex), pattern) = read_kind_and_pattern(directive)? {
                    variables.define_captures(&regex, &pattern)?;
                }
            }
            _ => {
                for module in modules {
                    module.define_variables(directive, variables)?;
                }
            }
        }
        if let ("server" | "location" | "if", Some(body)) = (directive.name.text(), &directive.body) {
            define_variables(body, modules, variables)?;
        }
    }
    Ok(())
}

fn read_server_names(server: Block<'_>) -> Result<Vec<&Word>> {
    let mut names = Vec::new();
    for directive in server.all("server_name") {
        names.extend(directive.args_between(1, Directive::ANY_NUMBER)?);
    }
    Ok(names)
}

/// Compiles a `server` block. `http_settings` and `connection` are what the server inherits.
fn read_server(
    block: Block<'_>,
    names: &[&Word],
    http_settings: &BlockSettings,
    mut connection: ConnectionSettings,
    context: &mut LoadContext<'_, '_>,
) -> Result<VirtualServer> {
    let settings = http_settings.merged(block, context)?;
    connection.merge(block, context.snapshot)?;

    // The fallback handles the requests that match no location. `$route` is the name under which metrics
    // count a request. A location's default route is its pattern, but a server has no pattern.
    let default_route = "";
    let mut fallback = settings.build_location(default_route);
    // If no directive of the server itself answers those requests, they have no route, even if the server has
    // a `route` directive for its locations to inherit.
    if !fallback.has_content_handler() && !fallback.serves_files() {
        fallback.settings.route = "".into();
        fallback.settings.variable_route = None;
    }
    let tls = Arc::new(connection.tls);
    if tls.verify_client() != VerifyClient::Off {
        fallback.add_handler(Phase::PostRead, CheckClientCertificate(tls.clone()));
    }
    // The name `.example.com` stands for `example.com` and its subdomains. The server's own name is its first
    // `server_name`, without that dot.
    let first_name = names.first().map_or("", |name| name.text().trim_start_matches('.'));
    // A nested location's path must start with its parent's pattern. An empty pattern allows any path.
    let parent_pattern = "";
    Ok(VirtualServer {
        name: first_name.to_ascii_lowercase().into(),
        header_timeout: connection.header_timeout,
        max_http2_streams: connection.max_http2_streams,
        tls,
        fallback,
        locations: read_locations(block, &settings, parent_pattern, context)?,
    })
}
