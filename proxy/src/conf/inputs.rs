//! Everything outside the process that a conf depends on, remembered as it is read.
//!
//! The master hands these to its workers, which build the same conf from them. So a worker that is
//! started later meets neither a half-edited file nor a name that has stopped resolving.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) const MAX_CONF_BYTES: usize = 8 << 20;

/// It holds private keys and tokens, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// The main file. Its folder is canonical, but it may be a link itself, as in a ConfigMap.
    pub(crate) path: PathBuf,
    pub(crate) cpus: usize,
    /// The variables that the program defines.
    pub(super) variables: Vec<String>,
    /// Whether the conf is to be served by a master, and so needs an `http` block.
    pub(super) needs_http: bool,
    files: BTreeMap<PathBuf, String>,
    globs: BTreeMap<String, Vec<PathBuf>>,
    hosts: BTreeMap<String, Vec<SocketAddr>>,
    /// Whether what has not been read yet may be.
    #[serde(skip)]
    pub(super) live: bool,
}

impl Inputs {
    pub(crate) fn live(path: &Path) -> io::Result<Inputs> {
        let path = std::path::absolute(path)?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let path = folder.canonicalize()?.join(name);
        path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        // This heeds the cgroup's CPU quota.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Inputs { path, cpus, live: true, ..Inputs::none() })
    }

    /// A main file with these bytes, and nothing else in the world.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn of_bytes(bytes: &[u8]) -> Inputs {
        let path = PathBuf::from("/conf/test.conf");
        Inputs { files: [(path.clone(), decode(bytes))].into(), path, ..Inputs::none() }
    }

    fn none() -> Inputs {
        let (files, globs, hosts) = Default::default();
        Inputs {
            path: PathBuf::new(),
            cpus: 1,
            variables: Vec::new(),
            needs_http: true,
            files,
            globs,
            hosts,
            live: false,
        }
    }

    /// Relative paths start at the main file's folder.
    pub(crate) fn locate(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    /// A file's text.
    pub(crate) fn file(&mut self, path: &Path) -> io::Result<String> {
        remember(&mut self.files, path.into(), self.live, || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(MAX_CONF_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            match bytes.len() {
                0..=MAX_CONF_BYTES => Ok(decode(&bytes)),
                _ => Err(io::Error::other(over_the_limit())),
            }
        })
    }

    /// The files that `pattern` matches, in order.
    pub(crate) fn glob(&mut self, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let folder = glob::Pattern::escape(&self.locate("").to_string_lossy());
        remember(&mut self.globs, pattern.into(), self.live, || {
            let options =
                glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let matches = glob::glob_with(&Path::new(&folder).join(pattern).to_string_lossy(), options);
            matches.map_err(io::Error::other)?.map(|path| path.map_err(io::Error::other)).collect()
        })
    }

    /// The addresses of `host:port`, of which there is at least one.
    pub(crate) fn resolve(&mut self, address: &str) -> io::Result<Vec<SocketAddr>> {
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        remember(&mut self.hosts, address.into(), self.live, || look_up(address))
    }
}

/// Asks the system for the addresses of `host:port`. They are in order, and there is at least one.
pub(crate) fn look_up(address: &str) -> io::Result<Vec<SocketAddr>> {
    let mut found: Vec<SocketAddr> = address.to_socket_addrs()?.collect();
    found.sort_unstable();
    found.dedup();
    if found.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(found) }
}

pub(crate) fn over_the_limit() -> String {
    format!("the conf is over the limit of {} MiB", MAX_CONF_BYTES >> 20)
}

fn remember<K: Ord, V: Clone>(
    known: &mut BTreeMap<K, V>,
    key: K,
    live: bool,
    read: impl FnOnce() -> io::Result<V>,
) -> io::Result<V> {
    match known.get(&key) {
        Some(value) => Ok(value.clone()),
        None if live => read().map(|value| known.entry(key).or_insert(value).clone()),
        None => Err(io::ErrorKind::NotFound.into()),
    }
}

/// Undoes what editors on Windows do: a byte order mark, UTF-16 and CRLF.
fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
