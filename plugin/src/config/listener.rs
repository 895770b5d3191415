//! The directives of the `metrics` block that say where the reader listens, and who may use the listener.
//!
//! The reader is the process or service that answers scrapes, the API and the status page.
//!
//! The `ConfigSnapshot` records each file that the master process reads for a conf, and each host name that
//! it resolves. A worker can then build the same conf without reading or resolving them again.

use std::net::{Ipv4Addr, SocketAddr};

use super::access::AccessRules;
use super::credentials::Credentials;
use super::tls::{self, Identity, IdentityFiles};
use crate::syntax::address::{self, overlap};
use crate::syntax::{Block, ConfigSnapshot, Context, Diagnostic, DirectiveSpec, Result, Span, values};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("listen", &[Context::Metrics]),
    DirectiveSpec::new("ssl_certificate", &[Context::Metrics]),
    DirectiveSpec::new("ssl_certificate_key", &[Context::Metrics]),
    DirectiveSpec::new("allow", &[Context::Metrics]),
    DirectiveSpec::new("deny", &[Context::Metrics]),
    DirectiveSpec::new("admin", &[Context::Metrics]),
];

const DEFAULT_PORT: u16 = 9145;

/// The settings of the reader's listener.
pub struct ListenerConf {
    /// Every address to listen on. There is at least one.
    pub addresses: Vec<SocketAddr>,
    /// Each address that a `listen` names, with where that `listen` is.
    pub listens: Vec<(SocketAddr, Span)>,
    /// The addresses whose `listen` has `ssl`.
    pub tls_addresses: Vec<SocketAddr>,
    /// The first certificate and its private key, for the `tls_addresses`, or why rustls cannot use them. That
    /// is no error under `shmeter-proxy`, which loads them with OpenSSL.
    pub identity: Option<Result<Identity, Diagnostic>>,
    /// The tokens and passwords that clients must present.
    pub credentials: Credentials,
    /// The client addresses that are admitted.
    pub access: AccessRules,
    /// Whether the conf has `admin on`, which allows the API's `DELETE` requests.
    pub admin: bool,
}

impl ListenerConf {
    /// Reads the `metrics` block. `proxy_addresses` are the addresses that the proxy's own servers listen on,
    /// each with the `listen` that names it.
    pub fn read(
        block: Block<'_>,
        proxy_addresses: &[(SocketAddr, Span)],
        snapshot: &mut ConfigSnapshot,
    ) -> Result<ListenerConf> {
        let mut conf = ListenerConf {
            addresses: Vec::new(),
            listens: Vec::new(),
            tls_addresses: Vec::new(),
            identity: IdentityFiles::find(block)?.first().map(|files| tls::read_identity(files, snapshot)),
            credentials: Credentials::read(block, snapshot)?,
            access: AccessRules::read(block)?,
            admin: block.value("admin", values::switch)?.unwrap_or(false),
        };
        conf.read_addresses(block, proxy_addresses, snapshot)?;
        if conf.addresses.is_empty() {
            conf.addresses.push(default_address(proxy_addresses)?);
        }
        Ok(conf)
    }

    fn read_addresses(
        &mut self,
        block: Block<'_>,
        proxy_addresses: &[(SocketAddr, Span)],
        snapshot: &mut ConfigSnapshot,
    ) -> Result<()> {
        for directive in block.all("listen") {
            // The directive is `listen ADDRESS [ssl]`, so it takes at most 2 arguments.
            let (word, options) = directive.first_arg_and_rest(2)?;
            let is_tls = match options.first() {
                None => false,
                Some(option) if option.text() != "ssl" => return Err(option.unsupported_parameter()),
                Some(option) if self.identity.is_none() => {
                    let diagnostic = option.error("this needs \"ssl_certificate\" in \"metrics\"");
                    return Err(diagnostic.for_lack_of(&["ssl_certificate"]));
                }
                Some(_) => true,
            };
            for address in address::listen_addresses(word, DEFAULT_PORT, snapshot)? {
                let mut taken = proxy_addresses.iter().map(|(taken, _)| taken).chain(&self.addresses);
                if taken.any(|&taken| overlap(taken, address)) {
                    return Err(word.error(format!("another \"listen\" already takes {address}")));
                }
                self.addresses.push(address);
                self.listens.push((address, word.span()));
                if is_tls {
                    self.tls_addresses.push(address);
                }
            }
        }
        Ok(())
    }
}

/// Returns the address for a conf that gives the reader no `listen`, or an error if the proxy has taken it.
fn default_address(proxy_addresses: &[(SocketAddr, Span)]) -> Result<SocketAddr> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
    match proxy_addresses.iter().find(|&&(taken, _)| overlap(taken, address)) {
        Some((_, listen)) => {
            Err(listen.error(format!("metrics are served on {address}; give \"metrics\" another \"listen\"")))
        }
        None => Ok(address),
    }
}
