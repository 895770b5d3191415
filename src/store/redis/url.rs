//! Reading a Redis URL. No error here quotes any of it, as a mistake can put the password anywhere.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

/// A server's address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub(super) host: String,
    pub(super) port: u16,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Node { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) database: i64,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Topology {
    Standalone,
    /// The name of the primary, and how to log in to the sentinels.
    Sentinel(String, Login),
    Cluster,
}

#[derive(Clone)]
pub(super) struct Url {
    pub(super) topology: Topology,
    /// At least one.
    pub(super) nodes: Vec<Node>,
    pub(super) login: Login,
    pub(super) tls: bool,
    /// The certificates to trust in place of the system's.
    pub(super) ca: Option<PathBuf>,
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Url, &'static str> {
        const SCHEMES: &str =
            "it must start with redis://, redis+sentinel:// or redis+cluster://, or rediss for TLS";
        let (scheme, rest) = text.split_once("://").ok_or(SCHEMES)?;
        let (protocol, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        if !matches!(protocol, "redis" | "rediss") || !matches!(kind, "" | "sentinel" | "cluster") {
            return Err(SCHEMES);
        }
        // Splitting here first lets a password hold `/`, `?` or `@` unescaped.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let default_port = if kind == "sentinel" { 26379 } else { 6379 };
        let nodes: Vec<Node> =
            hosts.split(',').map(|host| node(host, default_port)).collect::<Result<_, _>>()?;

        let (mut ca, mut sentinel) = (None, Login::default());
        for (name, value) in
            query.split_terminator('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        {
            match name {
                "ca" if protocol == "rediss" => ca = decode(value)?.map(PathBuf::from),
                "sentinel_user" if kind == "sentinel" => sentinel.user = decode(value)?,
                "sentinel_password" if kind == "sentinel" => sentinel.password = decode(value)?,
                _ => {
                    return Err(
                        "its options can be ca with rediss, and sentinel_user and sentinel_password with sentinel",
                    );
                }
            }
        }
        let (topology, database) = match kind {
            "sentinel" => {
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                let name = decode(name)?.ok_or("the primary's name must follow the sentinels, as /NAME")?;
                (Topology::Sentinel(name, sentinel), database)
            }
            "cluster" if !matches!(path, "" | "0") => return Err("a cluster has only database 0"),
            "cluster" => (Topology::Cluster, path),
            _ if nodes.len() > 1 => return Err("several hosts need redis+sentinel:// or redis+cluster://"),
            _ => (Topology::Standalone, path),
        };
        let database = if database.is_empty() { Ok(0) } else { database.parse::<u32>() };
        let database = database.map_err(|_| "the database must be a number")?.into();
        let login = Login { user: decode(user)?, password: decode(password)?, database };
        Ok(Url { topology, nodes, login, tls: protocol == "rediss", ca })
    }
}

/// `None` for empty text.
fn decode(text: &str) -> Result<Option<String>, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "an escape in it is not UTF-8")?;
    Ok(Some(decoded.into_owned()).filter(|text| !text.is_empty()))
}

fn node(text: &str, default_port: u16) -> Result<Node, &'static str> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok().filter(|&port| port > 0)),
        _ => (text, Some(default_port)),
    };
    let is_name =
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let ipv6 = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .filter(|host| host.parse::<std::net::Ipv6Addr>().is_ok());
    let host = ipv6.or(is_name.then_some(host)).ok_or("a host in it is not a name or an address")?;
    Ok(Node { host: host.into(), port: port.ok_or("a port in it is not from 1 to 65535")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        let url = Url::parse(
            "rediss+sentinel://ann:p@ss/w%3Fd@a,[::1]:7/main%20one/3?ca=/ca.pem&sentinel_password=s",
        )
        .unwrap();
        assert_eq!(url.nodes.iter().map(Node::to_string).collect::<Vec<_>>(), ["a:26379", "[::1]:7"]);
        assert!(
            url.login == Login { user: Some("ann".into()), password: Some("p@ss/w?d".into()), database: 3 }
        );
        assert!(
            url.topology
                == Topology::Sentinel(
                    "main one".into(),
                    Login { password: Some("s".into()), ..Login::default() }
                )
        );
        assert_eq!((url.tls, url.ca), (true, Some("/ca.pem".into())));
        assert_eq!(Url::parse("redis://secret@a/").unwrap().login.password.as_deref(), Some("secret"));
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("http://a", "must start with"),
            ("redis://", "a host"),
            ("redis://ann:secret", "a port"),
            ("redis://a,b", "several hosts"),
            ("redis://a/x", "database"),
            ("redis://a?ca=x", "options"),
            ("redis+sentinel://a", "/NAME"),
            ("redis+cluster://a/1", "database 0"),
        ];
        for (url, cause) in cases {
            assert!(Url::parse(url).err().unwrap().contains(cause), "{url}");
        }
    }
}
