//! [`RedisOptions`], the builder that opens a [`RedisStore`].

use std::io;
use std::path::Path;
use std::time::Duration;

use super::connector::Connector;
use super::router::RedisRouter;
use super::session::Session;
use super::store::RedisStore;
use super::tls::TlsFiles;
use super::url::RedisUrl;
use crate::error::store::StoreError;
use crate::store::result::Result;

const DEFAULT_NAMESPACE: &str = "shmeter";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// A socket does not accept a timeout of zero.
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
/// The upper limit on `timeout` and on `retry_timeout`. To recognise a resent call, Redis remembers the
/// latest call of each `RedisStore` for an hour (`HANDLE_TTL` in `session.rs`). A call that was still being
/// retried after that could take effect twice.
const MAX_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings with which to open a [`RedisStore`].
///
/// | URL | Connects to |
/// |---|---|
/// | `redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]` | one server |
/// | `redis+sentinel://[USER:PASSWORD@]HOST,HOST/NAME[/DATABASE]` | the sentinels' primary `NAME` |
/// | `redis+cluster://[USER:PASSWORD@]HOST,HOST` | a cluster, through any of these nodes |
///
/// Write `rediss` in place of `redis` to use TLS. A URL may end in `?OPTION&OPTION`, with these options:
///
/// | Option | Meaning |
/// |---|---|
/// | `ca=FILE` | The certificates to trust instead of the system's: the server's own, or its issuer's |
/// | `cert=FILE`, `key=FILE` | The client certificate and its key. Without `key`, `cert` must hold both. |
/// | `server_name=NAME` | The name in the servers' certificates, if it is not one of the URL's hosts |
/// | `sentinel_user=USER`, `sentinel_password=PASSWORD` | The login for the sentinels themselves |
#[derive(Clone)]
pub struct RedisOptions {
    url: String,
    namespace: String,
    timeout: Duration,
    retry_timeout: Duration,
    /// The contents of the files that the URL names, or `None` if they have not been read yet.
    tls_files: Option<TlsFiles>,
}

impl RedisOptions {
    /// Creates the default options for the Redis at `url`. The URL is checked by [`open`](Self::open).
    pub fn new(url: impl Into<String>) -> RedisOptions {
        RedisOptions {
            url: url.into(),
            namespace: DEFAULT_NAMESPACE.into(),
            timeout: DEFAULT_TIMEOUT,
            retry_timeout: DEFAULT_RETRY_TIMEOUT,
            tls_files: None,
        }
    }

    /// Sets the prefix of every key, which must not be empty or contain braces. The default is `shmeter`.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> RedisOptions {
        RedisOptions { namespace: namespace.into(), ..self }
    }

    /// Sets how long one attempt waits for a connection or a reply. The default is 2 seconds, and the value
    /// is kept between 1 millisecond and 10 minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> RedisOptions {
        RedisOptions { timeout: timeout.clamp(MIN_TIMEOUT, MAX_TIMEOUT), ..self }
    }

    /// Sets how long a method of `RedisStore` goes on retrying a request to Redis before it returns an error.
    /// The default is 5 seconds, and the maximum is 10 minutes.
    #[must_use]
    pub fn patience(self, patience: Duration) -> RedisOptions {
        RedisOptions { retry_timeout: patience.min(MAX_TIMEOUT), ..self }
    }

    /// Calls `read_file` now for each file that the URL names, and keeps the contents for [`open`](Self::open).
    ///
    /// Without this, `open` reads the files itself, and a relative path starts at the working directory. Use
    /// this method to find the files elsewhere, or to read a private key before giving up privileges.
    pub fn read_files_with(
        self,
        read_file: impl FnMut(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<RedisOptions> {
        let tls_options = self.parse_url()?.tls.unwrap_or_default();
        let tls_files = TlsFiles::read(&tls_options, read_file)?;
        Ok(RedisOptions { tls_files: Some(tls_files), ..self })
    }

    /// Checks the options, and creates a handle on the store.
    ///
    /// This makes no connection. The store connects at its first call, and again whenever it needs to.
    pub fn open(&self) -> Result<RedisStore> {
        let Some(tls_files) = &self.tls_files else {
            return self.clone().read_files_with(|path| std::fs::read(path))?.open();
        };
        let url = self.parse_url()?;
        // A cluster places a key by its hash tag, the first part of the key that is in braces. Braces in the
        // namespace would become that tag, in place of the `{m:METRIC}` that keeps each metric's keys
        // together.
        if self.namespace.is_empty() || self.namespace.contains(['{', '}']) {
            return Err(StoreError::Invalid(format!(
                "the namespace {:?} must not be empty or hold braces",
                self.namespace
            )));
        }
        let connector = Connector::new(url, tls_files, self.timeout)?;
        let router = RedisRouter::new(connector, self.retry_timeout);
        Ok(RedisStore::new(Session::new(router, self.namespace.clone())))
    }

    fn parse_url(&self) -> Result<RedisUrl> {
        RedisUrl::parse(&self.url)
            .map_err(|cause| StoreError::Invalid(format!("the Redis URL is invalid: {cause}")))
    }
}
