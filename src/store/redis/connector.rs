//! Opens connections to Redis servers, and asks sentinels which server is the primary.
//!
//! This module keeps no connection and retries nothing. `router.rs` does both.

use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    Client, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError, TlsCertificates,
};

use super::errors::to_store_error;
use super::url::{Login, Node, RedisUrl};
use crate::error::store::StoreError;
use crate::store::result::Result;

/// Everything that is needed to connect to the servers of one Redis URL.
#[derive(Clone)]
pub(super) struct Connector {
    /// The order of `url.nodes` changes over time, so that a node which has failed is tried last. In a
    /// cluster, the router also adds the nodes that it discovers.
    pub(super) url: RedisUrl,
    /// The contents of the URL's CA file.
    ca_certificates: Option<Vec<u8>>,
    /// The time limit for connecting, and for each read and write on a connection.
    timeout: Duration,
}

impl Connector {
    /// Reads the URL's CA file, if it names one. Makes no connection.
    pub(super) fn new(url: RedisUrl, timeout: Duration) -> Result<Connector> {
        if url.tls {
            // The redis crate uses the process-wide crypto provider of rustls. Installing one fails, which is
            // harmless, if the process has one already. rustls deprecates its ring provider for lacking
            // post-quantum algorithms.
            #[allow(deprecated, reason = "Pingora uses ring too, and two providers would clash")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let mut ca_certificates = None;
        if let Some(path) = &url.ca_file {
            let contents = std::fs::read(path)
                .map_err(|error| StoreError::Invalid(format!("cannot read the Redis URL's ca: {error}")))?;
            ca_certificates = Some(contents);
        }
        Ok(Connector { url, ca_certificates, timeout })
    }

    /// Connects and logs in to a server that holds data.
    pub(super) fn connect(&self, node: &Node) -> Result<Connection> {
        self.connect_with_login(node, &self.url.login)
            .map_err(|error| to_store_error(&error, node, &self.url))
    }

    /// Asks each sentinel in turn for the address of the primary, until one answers.
    ///
    /// A sentinel that fails moves to the end of the list. If they all fail, the last error is returned.
    pub(super) fn find_primary(&mut self, primary_name: &str, sentinel_login: &Login) -> Result<Node> {
        let mut last_error = StoreError::Unavailable("there is no sentinel".into());
        for _ in 0..self.url.nodes.len() {
            let sentinel = &self.url.nodes[0];
            last_error = match self.ask_sentinel(sentinel, primary_name, sentinel_login) {
                Ok(Some(primary)) => return Ok(primary),
                Ok(None) => StoreError::Rejected(format!(
                    "the sentinel at {sentinel} knows no primary called {primary_name:?}"
                )),
                Err(error) => to_store_error(&error, sentinel, &self.url),
            };
            self.move_first_node_to_end();
        }
        Err(last_error)
    }

    /// Makes the URL's next node the first to be tried.
    pub(super) fn move_first_node_to_end(&mut self) {
        self.url.nodes.rotate_left(1);
    }

    /// Asks one sentinel for the primary. Returns `None` if the sentinel knows no primary of that name.
    fn ask_sentinel(
        &self,
        sentinel: &Node,
        primary_name: &str,
        login: &Login,
    ) -> Result<Option<Node>, RedisError> {
        let mut connection = self.connect_with_login(sentinel, login)?;
        let address: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(primary_name).query(&mut connection)?;
        Ok(address.map(|(host, port)| Node { host, port }))
    }

    fn connect_with_login(&self, node: &Node, login: &Login) -> Result<Connection, RedisError> {
        let Node { host, port } = node.clone();
        let address = if self.url.tls {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        } else {
            ConnectionAddr::Tcp(host, port)
        };

        // The store has no use for the `CLIENT SETINFO` commands that the redis crate would send by default.
        let mut settings = RedisConnectionInfo::default().set_db(login.database).set_skip_set_lib_name();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let connection_info = address
            .into_connection_info()?
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));

        let client = match &self.ca_certificates {
            Some(certificates) => {
                let tls = TlsCertificates { client_tls: None, root_cert: Some(certificates.clone()) };
                Client::build_with_tls(connection_info, tls)?
            }
            None => Client::open(connection_info)?,
        };
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }
}
