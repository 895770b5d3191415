//! Parses the URL of a single Redis server, a primary behind sentinels, or a cluster.
//!
//! ```text
//! redis[s][+sentinel|+cluster]://[[USER:]PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/PATH][?OPTIONS]
//! ```
//!
//! `PATH` is `DATABASE`, or with sentinels `NAME[/DATABASE]`. A general URL parser does not accept a list of
//! hosts, so this module splits the text itself.
//!
//! No error quotes any part of the URL, because a typing mistake can put the password anywhere in it. For the
//! same reason, the types that hold a password do not implement `Debug`.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;

/// A parsed URL.
#[derive(Clone)]
pub(super) struct RedisUrl {
    pub(super) topology: Topology,
    /// The one server, the sentinels, or some of the cluster's nodes. This list is never empty.
    pub(super) nodes: Vec<Node>,
    /// How to log in to the servers that hold the data.
    pub(super) login: Login,
    /// `None` if the scheme does not ask for TLS.
    pub(super) tls: Option<TlsOptions>,
}

/// The options of a `rediss` URL.
#[derive(Clone, Default)]
pub(super) struct TlsOptions {
    /// A file of certificates to trust in place of the system's.
    pub(super) ca_file: Option<PathBuf>,
    /// A file with the certificate chain that this host presents to the servers.
    pub(super) cert_file: Option<PathBuf>,
    /// A file with that certificate's private key. With `None`, the key is in `cert_file`.
    pub(super) key_file: Option<PathBuf>,
    /// The name to expect in the servers' certificates.
    pub(super) server_name: Option<ServerName<'static>>,
}

/// How the Redis servers are organised.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Topology {
    Standalone,
    /// Sentinels say which server is the primary at the moment.
    Sentinel {
        /// The name under which the sentinels know the primary.
        primary_name: String,
        /// How to log in to the sentinels themselves.
        login: Login,
    },
    Cluster,
}

/// The credentials for a connection, and the number of the database to select.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) database: i64,
}

/// The address of one server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    /// A host name or an IP address. An IPv6 address has no brackets here.
    pub(super) host: String,
    pub(super) port: u16,
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Node { host, port } = self;
        let is_ipv6 = host.contains(':');
        if is_ipv6 { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// What is wrong with a URL. Each message is shown after "the Redis URL is invalid: ".
#[derive(Debug, thiserror::Error)]
pub(super) enum UrlError {
    #[error("it must start with redis://, redis+sentinel:// or redis+cluster://, or rediss for TLS")]
    UnknownScheme,
    #[error("a host in it is not a name or an address")]
    InvalidHost,
    #[error("a port in it is not from 1 to 65535")]
    InvalidPort,
    #[error("several hosts need redis+sentinel:// or redis+cluster://")]
    TooManyHosts,
    #[error("the primary's name must follow the sentinels, as /NAME")]
    MissingPrimaryName,
    #[error("the database must be a number")]
    InvalidDatabase,
    #[error("a cluster has only database 0")]
    DatabaseInCluster,
    #[error(
        "its options can be ca, cert, key and server_name with rediss, \
         and sentinel_user and sentinel_password with sentinel"
    )]
    UnknownOption,
    #[error("its key needs a cert")]
    KeyWithoutCert,
    #[error("its server_name is not a name or an address")]
    InvalidServerName,
    #[error("an escape in it is not UTF-8")]
    InvalidEscape,
}

impl RedisUrl {
    pub(super) fn parse(text: &str) -> Result<RedisUrl, UrlError> {
        let (scheme, rest) = text.split_once("://").ok_or(UrlError::UnknownScheme)?;
        let scheme = Scheme::parse(scheme)?;
        // Splitting at the last `@` before anything else lets a password contain `/`, `?` or `@` unescaped.
        // An `@` in the path or the options must therefore be written as `%40`.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        let (rest, query) = split_optional_suffix(rest, '?');
        let (hosts, path) = split_optional_suffix(rest, '/');

        let mut nodes = Vec::new();
        for host in hosts.split(',') {
            nodes.push(parse_node(host, scheme.default_port())?);
        }
        let options = QueryOptions::parse(query, scheme)?;

        let mut database = path;
        let topology = match scheme.kind {
            SchemeKind::Standalone if nodes.len() > 1 => return Err(UrlError::TooManyHosts),
            SchemeKind::Standalone => Topology::Standalone,
            SchemeKind::Cluster if !matches!(database, "" | "0") => return Err(UrlError::DatabaseInCluster),
            SchemeKind::Cluster => Topology::Cluster,
            SchemeKind::Sentinel => {
                let (name, after_name) = split_optional_suffix(path, '/');
                database = after_name;
                let primary_name = percent_decode(name)?.ok_or(UrlError::MissingPrimaryName)?;
                Topology::Sentinel { primary_name, login: options.sentinel_login }
            }
        };

        let database = parse_database(database)?;
        let login = Login { user: percent_decode(user)?, password: percent_decode(password)?, database };
        Ok(RedisUrl { topology, nodes, login, tls: scheme.tls.then_some(options.tls) })
    }

    /// Returns every password in the URL, so that they can be kept out of error messages.
    pub(super) fn passwords(&self) -> Vec<&str> {
        let mut passwords = Vec::new();
        if let Topology::Sentinel { login, .. } = &self.topology
            && let Some(password) = &login.password
        {
            passwords.push(password.as_str());
        }
        if let Some(password) = &self.login.password {
            passwords.push(password.as_str());
        }
        passwords
    }
}

/// What the text before `://` says.
#[derive(Clone, Copy)]
struct Scheme {
    tls: bool,
    kind: SchemeKind,
}

/// Which [`Topology`] a scheme asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SchemeKind {
    Standalone,
    Sentinel,
    Cluster,
}

impl Scheme {
    fn parse(text: &str) -> Result<Scheme, UrlError> {
        let (protocol, suffix) = split_optional_suffix(text, '+');
        let tls = match protocol {
            "redis" => false,
            "rediss" => true,
            _ => return Err(UrlError::UnknownScheme),
        };
        let kind = match suffix {
            "" => SchemeKind::Standalone,
            "sentinel" => SchemeKind::Sentinel,
            "cluster" => SchemeKind::Cluster,
            _ => return Err(UrlError::UnknownScheme),
        };
        Ok(Scheme { tls, kind })
    }

    fn default_port(self) -> u16 {
        match self.kind {
            SchemeKind::Sentinel => DEFAULT_SENTINEL_PORT,
            SchemeKind::Standalone | SchemeKind::Cluster => DEFAULT_PORT,
        }
    }
}

/// What the text after `?` says.
#[derive(Default)]
struct QueryOptions {
    tls: TlsOptions,
    sentinel_login: Login,
}

impl QueryOptions {
    /// Parses `name=value&...`. An option that does not apply to the scheme is an error, like an unknown one.
    fn parse(query: &str, scheme: Scheme) -> Result<QueryOptions, UrlError> {
        let has_sentinels = scheme.kind == SchemeKind::Sentinel;
        let mut options = QueryOptions::default();
        for option in query.split_terminator('&') {
            let (name, value) = split_optional_suffix(option, '=');
            match name {
                "ca" if scheme.tls => options.tls.ca_file = percent_decode(value)?.map(PathBuf::from),
                "cert" if scheme.tls => options.tls.cert_file = percent_decode(value)?.map(PathBuf::from),
                "key" if scheme.tls => options.tls.key_file = percent_decode(value)?.map(PathBuf::from),
                "server_name" if scheme.tls => {
                    let name = percent_decode(value)?.map(ServerName::try_from).transpose();
                    options.tls.server_name = name.map_err(|_| UrlError::InvalidServerName)?;
                }
                "sentinel_user" if has_sentinels => options.sentinel_login.user = percent_decode(value)?,
                "sentinel_password" if has_sentinels => {
                    options.sentinel_login.password = percent_decode(value)?;
                }
                _ => return Err(UrlError::UnknownOption),
            }
        }
        if options.tls.key_file.is_some() && options.tls.cert_file.is_none() {
            return Err(UrlError::KeyWithoutCert);
        }
        Ok(options)
    }
}

/// Splits `text` at the first `separator`. Without a separator, the second half is empty.
fn split_optional_suffix(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

/// Decodes `%XX` escapes. Empty text means that the value was left out, and gives `None`.
fn percent_decode(text: &str) -> Result<Option<String>, UrlError> {
    if text.is_empty() {
        return Ok(None);
    }
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| UrlError::InvalidEscape)?;
    Ok(Some(decoded.into_owned()))
}

fn parse_database(text: &str) -> Result<i64, UrlError> {
    if text.is_empty() {
        return Ok(0);
    }
    let database: u32 = text.parse().map_err(|_| UrlError::InvalidDatabase)?;
    Ok(database.into())
}

/// Parses `HOST` or `HOST:PORT`.
fn parse_node(text: &str, default_port: u16) -> Result<Node, UrlError> {
    // In an IPv6 address with no port, such as `[::1]`, the last colon does not start a port.
    match text.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => {
            Ok(Node { host: parse_host(host)?, port: parse_port(port)? })
        }
        _ => Ok(Node { host: parse_host(text)?, port: default_port }),
    }
}

/// Parses a host name, an IPv4 address, or an IPv6 address in brackets.
fn parse_host(text: &str) -> Result<String, UrlError> {
    if let Some(after_bracket) = text.strip_prefix('[')
        && let Some(address) = after_bracket.strip_suffix(']')
        && address.parse::<Ipv6Addr>().is_ok()
    {
        return Ok(address.into());
    }
    let has_only_name_bytes = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if text.is_empty() || !has_only_name_bytes {
        return Err(UrlError::InvalidHost);
    }
    Ok(text.into())
}

fn parse_port(text: &str) -> Result<u16, UrlError> {
    match text.parse() {
        Ok(port) if port > 0 => Ok(port),
        _ => Err(UrlError::InvalidPort),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_url_is_parsed() {
        let text = "rediss+sentinel://ann:p@ss/w%3Fd@a,[::1]:7/main%20one/3?ca=/ca.pem&sentinel_password=s";
        let url = RedisUrl::parse(text).unwrap();

        let nodes: Vec<String> = url.nodes.iter().map(Node::to_string).collect();
        assert_eq!(nodes, ["a:26379", "[::1]:7"]);
        // `Login` and `Topology` have no `Debug`, which `assert_eq!` would need.
        let login = Login { user: Some("ann".into()), password: Some("p@ss/w?d".into()), database: 3 };
        assert!(url.login == login);
        let sentinel_login = Login { password: Some("s".into()), ..Login::default() };
        assert!(
            url.topology == Topology::Sentinel { primary_name: "main one".into(), login: sentinel_login }
        );
        assert_eq!(url.tls.unwrap().ca_file, Some("/ca.pem".into()));
    }

    #[test]
    fn credentials_without_a_colon_are_a_password() {
        let url = RedisUrl::parse("redis://secret@a/").unwrap();
        assert_eq!(url.login.password.as_deref(), Some("secret"));
    }

    #[test]
    fn an_invalid_url_gets_an_error_that_names_the_mistake() {
        let cases = [
            ("http://a", "must start with"),
            ("redis://", "a host"),
            ("redis://ann:secret", "a port"),
            ("redis://a,b", "several hosts"),
            ("redis://a/x", "database"),
            ("redis://a?ca=x", "options"),
            ("rediss://a?key=x", "needs a cert"),
            ("rediss://a?server_name=a%20b", "server_name is not"),
            ("redis+sentinel://a", "/NAME"),
            ("redis+cluster://a/1", "database 0"),
        ];
        for (url, expected_cause) in cases {
            let Err(error) = RedisUrl::parse(url) else {
                panic!("{url} was accepted");
            };
            assert!(error.to_string().contains(expected_cause), "{url}: {error}");
        }
    }
}
