//! Opening connections, and asking sentinels where the primary is.

use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    Client, Connection, ConnectionAddr, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    TlsCertificates,
};

use super::url::{Login, Node, Topology, Url};
use crate::store::{Result, StoreError};

#[derive(Clone)]
pub(super) struct Dialer {
    pub(super) url: Url,
    /// The contents of the URL's `ca`.
    ca: Option<Vec<u8>>,
    /// For connecting, and for each read and write.
    timeout: Duration,
}

impl Dialer {
    pub(super) fn new(url: Url, timeout: Duration) -> Result<Dialer> {
        let read = |path| {
            std::fs::read(path)
                .map_err(|error| StoreError::Invalid(format!("cannot read the Redis URL's ca: {error}")))
        };
        if url.tls {
            // The redis crate uses the process's provider. This fails, harmlessly, if there is one.
            #[allow(deprecated, reason = "Pingora uses ring too, and two providers would clash")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        Ok(Dialer { ca: url.ca.as_ref().map(read).transpose()?, url, timeout })
    }

    pub(super) fn connect(&self, node: &Node) -> Result<Connection> {
        self.connect_as(node, &self.url.login).map_err(|error| self.explain(node, &error))
    }

    fn connect_as(&self, node: &Node, login: &Login) -> Result<Connection, RedisError> {
        let Node { host, port } = node.clone();
        let address = match self.url.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut settings = RedisConnectionInfo::default().set_db(login.database).set_skip_set_lib_name();
        settings = login.user.iter().fold(settings, RedisConnectionInfo::set_username);
        settings = login.password.iter().fold(settings, RedisConnectionInfo::set_password);
        let info = address
            .into_connection_info()?
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match self.ca.clone() {
            Some(ca) => {
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(ca) })?
            }
            None => Client::open(info)?,
        };
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }

    /// Asks each sentinel in turn where the primary called `name` is. One that fails goes last.
    pub(super) fn find_primary(&mut self, name: &str, login: &Login) -> Result<Node> {
        let mut failure = StoreError::Unavailable("there is no sentinel".into());
        for _ in 0..self.url.nodes.len() {
            let sentinel = &self.url.nodes[0];
            let ask = |mut connection: Connection| {
                redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).query(&mut connection)
            };
            failure = match self.connect_as(sentinel, login).and_then(ask) {
                Ok(Some((host, port))) => return Ok(Node { host, port }),
                Ok(None) => StoreError::Rejected(format!(
                    "the sentinel at {sentinel} knows no primary called {name:?}"
                )),
                Err(error) => self.explain(sentinel, &error),
            };
            self.url.nodes.rotate_left(1);
        }
        Err(failure)
    }

    /// Names the cause of `error`, and says whether waiting may cure it.
    pub(super) fn explain(&self, node: &Node, error: &RedisError) -> StoreError {
        let code = error.code().unwrap_or_default();
        let mut cause = match (code, error.detail()) {
            _ if error.is_timeout() => "it did not answer in time".into(),
            _ if error.kind() == ErrorKind::AuthenticationFailed => {
                "the user name or password is wrong".into()
            }
            ("NOAUTH", _) => "it needs a password".into(),
            ("OOM", _) => "it is full, having reached its maxmemory".into(),
            ("", _) | (_, None) => error.to_string(),
            (_, Some(detail)) => format!("{code} {detail}"),
        };
        // A server that does not know a command quotes its arguments back.
        let sentinel = if let Topology::Sentinel(_, login) = &self.url.topology { Some(login) } else { None };
        for password in
            sentinel.into_iter().chain([&self.url.login]).filter_map(|login| login.password.as_ref())
        {
            cause = cause.replace(password, "***");
        }
        let passes = [
            "ASK",
            "BUSY",
            "CLUSTERDOWN",
            "LOADING",
            "MASTERDOWN",
            "MOVED",
            "NOREPLICAS",
            "READONLY",
            "TRYAGAIN",
        ];
        let message = format!("Redis at {node}: {cause}");
        if error.is_io_error() || passes.contains(&code) {
            StoreError::Unavailable(message)
        } else {
            StoreError::Rejected(message)
        }
    }
}
