//! Opens connections to Redis servers, and asks sentinels which server is the primary.
//!
//! This module keeps no connection and retries nothing. `router.rs` does both.

use std::time::Duration;

use redis::{FromRedisValue, RedisError};

use super::connection::Connection;
use super::errors::to_store_error;
use super::tls::{TlsClient, TlsFiles};
use super::url::{Login, Node, RedisUrl};
use crate::error::store::StoreError;
use crate::store::result::Result;

/// Everything that is needed to connect to the servers of one Redis URL.
#[derive(Clone)]
pub(super) struct Connector {
    /// The order of `url.nodes` changes over time, so that a sentinel which has failed is tried last.
    pub(super) url: RedisUrl,
    /// `None` if the URL does not ask for TLS.
    tls: Option<TlsClient>,
    /// The time limit for connecting, and for each read and write on a connection.
    timeout: Duration,
}

impl Connector {
    /// Checks the URL's TLS files, whose contents are `tls_files`. Makes no connection.
    pub(super) fn new(url: RedisUrl, tls_files: &TlsFiles, timeout: Duration) -> Result<Connector> {
        let mut tls = None;
        if let Some(options) = &url.tls {
            tls = Some(TlsClient::new(options, tls_files, &url.nodes)?);
        }
        Ok(Connector { url, tls, timeout })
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
        let reply =
            connection.query(redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(primary_name))?;
        let address = Option::<(String, u16)>::from_redis_value(reply.extract_error()?)?;
        Ok(address.map(|(host, port)| Node { host, port }))
    }

    fn connect_with_login(&self, node: &Node, login: &Login) -> Result<Connection, RedisError> {
        let mut connection = Connection::open(node, self.tls.as_ref(), self.timeout)?;
        connection.log_in(login)?;
        Ok(connection)
    }
}
