//! The `store` block: where flushed metrics and usage are kept, and where finished time windows are shipped.
//!
//! The `ConfigSnapshot` records each file and host name that the master reads for a conf, so that a worker
//! can build the same conf without asking the system again.

use std::path::Path;
use std::time::Duration;

use shmeter::Flush;
use shmeter::store::{self, Store, StoreError};

use super::sink::SinkConf;
use crate::syntax::{Block, ConfigSnapshot, Context, DirectiveSpec, Result, Word, values};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("store", &[Context::Top]),
    DirectiveSpec::new("url", &[Context::Store]),
    DirectiveSpec::new("namespace", &[Context::Store]),
    DirectiveSpec::new("instance", &[Context::Store]),
    DirectiveSpec::new("interval", &[Context::Store]),
    DirectiveSpec::new("grace", &[Context::Store]),
    DirectiveSpec::new("recover_after", &[Context::Store]),
    DirectiveSpec::new("keep", &[Context::Store]),
    DirectiveSpec::new("sink", &[Context::Store]),
];

/// The `url` of the store that lives in the reader's memory.
const MEMORY_URL: &str = "memory";
const DEFAULT_NAMESPACE: &str = "shmeter";
/// The limit on the length of `namespace` and of `instance`.
const MAX_NAME_BYTES: usize = 256;

/// The settings of the store. Each optional setting is passed to the method of [`Flush`] that has its name,
/// and takes that method's default if it is `None`.
pub struct StoreConf {
    /// The URL may hold a password, so it must not be shown or logged.
    url: String,
    /// The settings for Redis, with the contents of the files that the URL names. `None` for the memory store.
    #[cfg(feature = "redis")]
    redis: Option<store::RedisOptions>,
    /// The prefix of this deployment's keys in Redis.
    pub namespace: String,
    /// This host's name among the hosts that share the store.
    instance: Option<String>,
    /// How often changes are flushed.
    pub(crate) interval: Option<Duration>,
    /// How long a window waits after its end before it ships, so that other hosts can flush their part of it.
    grace: Option<Duration>,
    /// How long one shipment may stay unfinished before the host that began it is presumed dead, and its data
    /// is shipped again.
    recover_after: Option<Duration>,
    /// How long windows and events stay in the store if there is no sink.
    keep: Option<Duration>,
    sink: Option<SinkConf>,
}

impl StoreConf {
    /// Reads the `store` block. A file sink must not be any of `files_in_use`, which are the conf file, the
    /// zone, the pid file and the logs.
    pub(super) fn read(
        block: Block<'_>,
        files_in_use: &[&Path],
        snapshot: &mut ConfigSnapshot,
    ) -> Result<StoreConf> {
        let url = block.argument("url")?;
        let sink = block.single("sink")?;
        let namespace =
            block.value("namespace", parse_namespace)?.unwrap_or_else(|| DEFAULT_NAMESPACE.into());
        let conf = StoreConf {
            url: url.map_or(MEMORY_URL, Word::text).into(),
            #[cfg(feature = "redis")]
            redis: read_redis_options(url, &namespace, snapshot)?,
            namespace,
            instance: block.value("instance", parse_name)?,
            interval: block.value("interval", values::positive_time)?,
            grace: block.value("grace", values::time)?,
            recover_after: block.value("recover_after", values::positive_time)?,
            keep: block.value("keep", values::positive_time)?,
            sink: sink.map(|sink| SinkConf::read(sink, files_in_use, snapshot)).transpose()?,
        };
        // Opening the store checks the URL and its files, without connecting.
        if let Some(url) = url {
            conf.open().map_err(|error| url.error(error))?;
        }
        Ok(conf)
    }

    /// Returns whether the store is in the reader's memory, and not in Redis.
    pub fn is_in_memory(&self) -> bool {
        self.url == MEMORY_URL
    }

    /// Returns `file` or `http`, or `None` if the conf has no sink.
    pub fn sink_kind(&self) -> Option<&'static str> {
        self.sink.as_ref().map(SinkConf::kind)
    }

    fn open(&self) -> Result<Box<dyn Store>, StoreError> {
        #[cfg(feature = "redis")]
        if let Some(options) = &self.redis {
            return Ok(Box::new(options.open()?));
        }
        store::open(&self.url, &self.namespace)
    }

    /// Opens the store, and returns a flush to it with these settings.
    pub(super) fn build_flush(&self) -> Result<Flush, StoreError> {
        let mut flush = Flush::new(self.open()?);
        if let Some(instance) = &self.instance {
            flush = flush.instance(instance);
        }
        if let Some(interval) = self.interval {
            flush = flush.interval(interval);
        }
        if let Some(grace) = self.grace {
            flush = flush.grace(grace);
        }
        if let Some(age) = self.recover_after {
            flush = flush.recover_after(age);
        }
        if let Some(age) = self.keep {
            flush = flush.keep(age);
        }
        if let Some(sink) = &self.sink {
            flush = sink.add_to(flush);
        }
        Ok(flush)
    }
}

/// Returns the settings for the Redis that `url` names, or `None` if the store is in memory.
///
/// The URL's certificates and key are read through the snapshot. So the master reads them, and a worker needs
/// no permission to.
#[cfg(feature = "redis")]
fn read_redis_options(
    url: Option<&Word>,
    namespace: &str,
    snapshot: &mut ConfigSnapshot,
) -> Result<Option<store::RedisOptions>> {
    // A failed flush is repeated later anyway, and a query should not wait long for a Redis that is down.
    const RETRY_FOR: Duration = Duration::from_millis(500);

    let Some(url) = url.filter(|url| url.text() != MEMORY_URL) else {
        return Ok(None);
    };
    let read_file = |path: &Path| {
        let beside_conf = snapshot.absolute_path(&path.to_string_lossy());
        let text = match snapshot.read_file(&beside_conf) {
            // The first release looked in the working directory, and confs may rely on that.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => snapshot.read_file(path),
            result => result,
        };
        text.map(String::into_bytes)
    };
    let options = store::RedisOptions::new(url.text()).namespace(namespace).patience(RETRY_FOR);
    options.read_files_with(read_file).map(Some).map_err(|error| url.error(error))
}

fn parse_namespace(word: &Word) -> Result<String> {
    // Redis Cluster reads braces in a key as a hash tag, which chooses the key's node. The store puts its own
    // hash tags in its keys.
    if word.text().contains(['{', '}']) {
        return Err(word.error("a namespace must not hold braces"));
    }
    parse_name(word)
}

/// Parses a namespace or the name of an instance.
pub(super) fn parse_name(word: &Word) -> Result<String> {
    if !(1..=MAX_NAME_BYTES).contains(&word.text().len()) {
        return Err(word.expected(&format!("a name of 1 to the limit of {MAX_NAME_BYTES} bytes")));
    }
    Ok(word.text().into())
}
