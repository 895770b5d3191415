//! The `upstream` blocks of a conf, and the implicit upstreams that a `proxy_pass` creates by naming an
//! address.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use shmeter_pingora::syntax::{
    Block, ConfigSnapshot, Context, Directive, Result, Word, address, did_you_mean, values,
};
use shmeter_pingora::vars::Stage;

use crate::http::LoadContext;
use crate::net::Address;
use crate::upstream::{
    BalancingMethod, ConnectOptions, HashConf, HealthCheck, HealthCheckConf, LoadBalancer, MAX_PEERS,
    PeerPolicy, ReuseLimits, ServerConf, UpstreamConf, UpstreamService,
};

/// The limit on a server's weight. The ring of a consistent hash takes 160 points for each unit of weight, so
/// the limit keeps a mistyped weight from using up memory.
const MAX_WEIGHT: u32 = 1000;
/// The limit on `keepalive`, which is a number of idle connections for each thread.
const MAX_KEEPALIVE: u32 = 1_000_000;
const DEFAULT_SERVER_PORT: u16 = 80;
const DEFAULT_HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The upstreams that have been found so far while a conf is loaded.
#[derive(Default)]
pub(super) struct UpstreamTable {
    upstreams: Vec<Upstream>,
    /// Each upstream's index in `upstreams`.
    index: HashMap<UpstreamKey, usize>,
    directory: Arc<UpstreamDirectory>,
    /// The `upstream` labels of the URLs that have variables.
    dynamic_labels: Vec<Arc<str>>,
}

/// Where a request looks up the host of a URL that has variables. This is filled once the whole conf is read.
#[derive(Default)]
pub(super) struct UpstreamDirectory(OnceLock<HashMap<UpstreamKey, Arc<LoadBalancer>>>);

impl UpstreamDirectory {
    /// Returns the `upstream` block called `host`, or else the implicit upstream for `host`.
    pub(super) fn find(&self, host: &str, default_port: u16) -> Option<&Arc<LoadBalancer>> {
        let balancers = self.0.get()?;
        let mut key = UpstreamKey { lowercase_name: fold_case(host), default_port: None };
        balancers.get(&key).or_else(|| {
            key.default_port = Some(default_port);
            balancers.get(&key)
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct UpstreamKey {
    lowercase_name: String,
    /// `None` for an `upstream` block. An implicit upstream's key has the default port of its scheme, because
    /// `http://app` and `https://app` are different servers.
    default_port: Option<u16>,
}

/// An upstream while the conf is being loaded. A location that proxies to it may still set its health check.
pub(super) struct Upstream {
    pub(super) balancer: Arc<LoadBalancer>,
    pub(super) health_check: Option<HealthCheckConf>,
    /// How the health check connects. These are the options of the location that has the `health_check`, or
    /// else of the first location that proxies to this upstream.
    pub(super) health_check_connect: Option<ConnectOptions>,
}

impl UpstreamTable {
    /// Reads the `upstream` blocks of the `http` block.
    pub(super) fn read(http: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<UpstreamTable> {
        let mut table = UpstreamTable::default();
        for directive in http.all("upstream") {
            let [name] = directive.block_args()?;
            let key = UpstreamKey { lowercase_name: name.text().to_ascii_lowercase(), default_port: None };
            if table.index.contains_key(&key) {
                return Err(name.error(format!("the upstream {name} is given twice")));
            }
            let block = http.enter(directive, Context::Upstream)?;
            let conf = read_upstream(name, block, context)?;
            let health_check = block.single("health_check")?.map(read_health_check).transpose()?;
            table.add(key, conf).health_check = health_check;
        }
        Ok(table)
    }

    /// Returns the upstream for `host`, which is the host part of `url`. The upstream is the `upstream` block
    /// of that name, or else an implicit upstream whose only server is the host. A host name is resolved
    /// through `snapshot`, which holds the files and addresses from which the conf is built.
    pub(super) fn find_or_add(
        &mut self,
        url: &Word,
        host: &str,
        default_port: u16,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<&mut Upstream> {
        let key = |default_port| UpstreamKey { lowercase_name: fold_case(host), default_port };
        if let Some(&index) = self.index.get(&key(None)).or_else(|| self.index.get(&key(Some(default_port))))
        {
            return Ok(&mut self.upstreams[index]);
        }
        let server = resolve_server(url, host, default_port, snapshot).map_err(|diagnostic| {
            // A bare word is more likely to be a misspelt upstream than a host.
            let is_bare_word = !host.contains([':', '.']);
            if !is_bare_word {
                return diagnostic.for_undefined(host, &["upstream"]);
            }
            let hint =
                did_you_mean(host, self.upstreams.iter().map(|upstream| &*upstream.balancer.conf.name));
            url.error(format!("{url} names neither an upstream nor a known host{hint}"))
                .for_undefined(host, &["upstream"])
        })?;
        let conf = UpstreamConf::new(host.into(), vec![server]);
        Ok(self.add(key(Some(default_port)), conf))
    }

    fn add(&mut self, key: UpstreamKey, conf: UpstreamConf) -> &mut Upstream {
        let index = self.upstreams.len();
        self.index.insert(key, index);
        let balancer = Arc::new(LoadBalancer::new(conf));
        self.upstreams.push(Upstream { balancer, health_check: None, health_check_connect: None });
        &mut self.upstreams[index]
    }

    pub(super) fn directory(&self) -> Arc<UpstreamDirectory> {
        self.directory.clone()
    }

    /// Records that a URL with variables has the `upstream` label `label`, whose series must outlive a reload.
    pub(super) fn add_dynamic_label(&mut self, label: &str) -> Arc<str> {
        let label: Arc<str> = label.into();
        self.dynamic_labels.push(label.clone());
        label
    }

    /// Turns the finished table into the service that runs the upstreams.
    pub(super) fn into_service(self) -> UpstreamService {
        let with_balancer =
            |(key, index): (UpstreamKey, usize)| (key, self.upstreams[index].balancer.clone());
        self.directory.0.get_or_init(|| self.index.into_iter().map(with_balancer).collect());
        let mut service = UpstreamService::new();
        service.dynamic_labels = self.dynamic_labels;
        for Upstream { balancer, health_check, health_check_connect } in self.upstreams {
            if let Some(conf) = health_check {
                // If no location proxies to the upstream, the check uses HTTP/1.1 without TLS.
                let connect = health_check_connect.unwrap_or_default();
                service.health_checks.push(HealthCheck { balancer: balancer.clone(), conf, connect });
            }
            service.balancers.push(balancer);
        }
        service
    }
}

/// Returns a host in lower case. The path of a Unix socket stays as it is.
fn fold_case(host: &str) -> String {
    if host.starts_with("unix:") { host.into() } else { host.to_ascii_lowercase() }
}

fn read_upstream(name: &Word, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<UpstreamConf> {
    let mut servers = Vec::new();
    for directive in block.all("server") {
        servers.push(read_server(directive, context.snapshot)?);
    }
    if servers.iter().all(|server| server.policy.is_backup) {
        let diagnostic = name.error(format!("the upstream {name} has no \"server\", backups aside"));
        return Err(diagnostic.for_lack_of(&["server"]));
    }
    if servers.len() > MAX_PEERS {
        return Err(name.error(format!("the upstream {name} has more than the limit of {MAX_PEERS} servers")));
    }
    Ok(UpstreamConf {
        name: name.text().into(),
        servers,
        method: read_method(block, context)?,
        reuse_limits: read_reuse_limits(block)?,
        keepalive: block.value("keepalive", |word| values::integer(word, 1..=MAX_KEEPALIVE))?,
    })
}

/// Reads the directive that chooses the balancing method. As in nginx, the last one wins.
fn read_method(block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<BalancingMethod> {
    let mut method = BalancingMethod::RoundRobin;
    for directive in block.all_of(["hash", "ip_hash", "least_conn", "random"]) {
        method = match directive.name.text() {
            "hash" => BalancingMethod::Hash(read_hash(directive, context)?),
            "ip_hash" => directive.args::<0>().map(|_| BalancingMethod::IpHash)?,
            "least_conn" => directive.args::<0>().map(|_| BalancingMethod::LeastConn)?,
            _ => read_random(directive)?,
        };
    }
    Ok(method)
}

/// Reads `random [two [least_conn]]`.
fn read_random(directive: &Directive) -> Result<BalancingMethod> {
    let words = directive.args_between(0, 2)?;
    for (word, expected) in words.iter().zip(["two", "least_conn"]) {
        if word.text() != expected {
            return Err(word.expected(&format!("\"{expected}\"")));
        }
    }
    Ok(if words.is_empty() { BalancingMethod::Random } else { BalancingMethod::BetterOfTwo })
}

fn read_reuse_limits(block: Block<'_>) -> Result<ReuseLimits> {
    let mut limits = ReuseLimits::default();
    block.merge_value("keepalive_requests", &mut limits.max_requests, |word| {
        values::integer(word, 0..=u32::MAX).map(u64::from)
    })?;
    limits.max_age = block.value("keepalive_time", values::time)?;
    block.merge_value("keepalive_timeout", &mut limits.idle_timeout, values::time)?;
    Ok(limits)
}

/// Reads `server ADDRESS [PARAMETER]...`.
fn read_server(directive: &Directive, snapshot: &mut ConfigSnapshot) -> Result<ServerConf> {
    let (address, options) = directive.first_arg_and_rest(Directive::ANY_NUMBER)?;
    let mut server = resolve_server(address, address.text(), DEFAULT_SERVER_PORT, snapshot)?;
    let policy = &mut server.policy;
    for option in options {
        if let Some(weight) = option.parameter("weight") {
            policy.weight = values::integer(&weight, 1..=MAX_WEIGHT)?;
        } else if let Some(count) = option.parameter("max_fails") {
            policy.max_fails = values::integer(&count, 0..=u32::MAX)?;
        } else if let Some(count) = option.parameter("max_conns") {
            // As in nginx, 0 turns the limit off.
            let limit = values::integer(&count, 0..=u32::MAX)?;
            policy.max_conns = if limit == 0 { u32::MAX } else { limit };
        } else if let Some(time) = option.parameter("fail_timeout") {
            policy.fail_timeout = values::time(&time)?;
        } else {
            match option.text() {
                "backup" => policy.is_backup = true,
                "down" => policy.is_down = true,
                // In nginx this asks for the name to be resolved again while the proxy runs, which shmeter
                // always does.
                "resolve" => {}
                _ => return Err(option.unsupported_parameter()),
            }
        }
    }
    Ok(server)
}

/// Creates a server with the default parameters for `HOST[:PORT]` or `unix:PATH`. Errors point at `word`, of which `text` is
/// a part.
fn resolve_server(
    word: &Word,
    text: &str,
    default_port: u16,
    snapshot: &mut ConfigSnapshot,
) -> Result<ServerConf> {
    if let Some(socket) = Address::read_unix(word, text, snapshot)? {
        return Ok(ServerConf { addresses: vec![socket], host_name: None, policy: PeerPolicy::default() });
    }
    let host_and_port = address::host_and_port(word, text, default_port)?;
    let addresses = address::resolve(word, &host_and_port, snapshot)?.into_iter().map(Address::Ip).collect();
    let is_ip_address = host_and_port.parse::<SocketAddr>().is_ok();
    let host_name = if is_ip_address { None } else { Some(host_and_port) };
    Ok(ServerConf { addresses, host_name, policy: PeerPolicy::default() })
}

/// Reads `hash KEY [consistent]`.
fn read_hash(directive: &Directive, context: &mut LoadContext<'_, '_>) -> Result<HashConf> {
    // The directive takes at most 2 arguments: the key and `consistent`.
    let (key, flags) = directive.first_arg_and_rest(2)?;
    if let Some(flag) = flags.first()
        && flag.text() != "consistent"
    {
        return Err(flag.expected("\"consistent\"; quote a key that has spaces"));
    }
    // The key is needed before there is a response. `Stage::Start` makes it a conf error to use a variable
    // that has no value until later, such as `$status`.
    Ok(HashConf { key: context.variables.compile(key, Stage::Start)?, is_consistent: !flags.is_empty() })
}

/// Reads `health_check [uri=PATH] [interval=TIME]`.
pub(super) fn read_health_check(directive: &Directive) -> Result<HealthCheckConf> {
    let mut check = HealthCheckConf { uri: "/".into(), interval: DEFAULT_HEALTH_CHECK_INTERVAL };
    for option in directive.args_between(0, 2)? {
        if let Some(uri) = option.parameter("uri") {
            let is_path = uri.text().starts_with('/') && uri.text().parse::<http::Uri>().is_ok();
            if !is_path {
                return Err(uri.expected("a path, such as /health"));
            }
            check.uri = uri.text().into();
        } else if let Some(time) = option.parameter("interval") {
            check.interval = values::positive_time(&time)?;
        } else {
            return Err(option.error(format!("{option} is unexpected; give uri=PATH and interval=TIME")));
        }
    }
    Ok(check)
}
