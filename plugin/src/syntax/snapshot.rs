//! A record of everything outside the process that a conf depends on: files, globs and host names.
//!
//! The master loads a conf with a *live* snapshot, which reads from the system and remembers each thing that
//! it reads. The master sends the snapshot to its workers, and each worker builds the same conf from that
//! alone. So a worker that starts later meets neither a half-edited file nor a host name that has stopped
//! resolving.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::error::ConfError;

/// The limit on any one file, and on the conf as a whole once its includes are expanded.
pub(super) const MAX_CONF_BYTES: usize = 8 << 20;

/// The message for a conf that is larger than [`MAX_CONF_BYTES`].
pub(super) fn too_large_message() -> String {
    format!("the conf is over the limit of {} MiB", MAX_CONF_BYTES >> 20)
}

/// The secret from which all workers derive the same keys for TLS session tickets.
#[derive(Clone, Serialize, Deserialize)]
pub struct TicketSecret {
    /// Random bytes.
    pub bytes: [u8; 32],
    /// When the secret was made. The keys change at fixed intervals from then.
    pub created: SystemTime,
}

/// The command-line flags that change how a conf is read. They mean what they mean in nginx.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConfFlags {
    /// `-p`: the absolute path of the folder at which most relative paths start.
    pub prefix: Option<PathBuf>,
    /// `-g`: top-level directives that come before the conf's own.
    pub directives: Option<String>,
    /// `-e`: the absolute path of the error log for a conf that names none.
    pub error_log: Option<PathBuf>,
}

/// The files, glob matches and addresses from which a conf is built.
///
/// The files include private keys and tokens, so this type does not implement `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConfigSnapshot {
    /// The main file. Symlinks in the path of its folder are resolved. The file itself may still be a
    /// symlink, as it is in a Kubernetes ConfigMap.
    path: PathBuf,
    /// How many CPUs the loading process could use. The automatic number of writers is worked out from this.
    cpus: usize,
    #[serde(default)]
    flags: ConfFlags,
    files: BTreeMap<PathBuf, String>,
    globs: BTreeMap<String, Vec<PathBuf>>,
    hosts: BTreeMap<String, Vec<SocketAddr>>,
    ticket_secret: Option<TicketSecret>,
    /// Whether the snapshot may ask the system for what it lacks. A snapshot that a worker receives may not.
    #[serde(skip)]
    is_live: bool,
}

impl ConfigSnapshot {
    /// Creates a live snapshot for the conf whose main file is `path`. No file is read yet.
    pub fn live(path: &Path) -> Result<ConfigSnapshot, ConfError> {
        let main_file = in_canonical_folder(path).map_err(|error| {
            ConfError::without_source(&format!("cannot read {}: {error}", path.display()))
        })?;
        // This count respects the CPU quota of the process's cgroup.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(ConfigSnapshot { cpus, is_live: true, ..ConfigSnapshot::empty(main_file) })
    }

    /// Creates a snapshot that holds `bytes` as `/conf/test.conf` and nothing else, for tests and fuzzers.
    pub fn from_bytes(bytes: &[u8]) -> ConfigSnapshot {
        let mut snapshot = ConfigSnapshot::empty("/conf/test.conf".into());
        snapshot.files.insert(snapshot.path.clone(), decode(bytes));
        snapshot
    }

    fn empty(path: PathBuf) -> ConfigSnapshot {
        ConfigSnapshot {
            path,
            cpus: 1,
            flags: ConfFlags::default(),
            files: BTreeMap::new(),
            globs: BTreeMap::new(),
            hosts: BTreeMap::new(),
            ticket_secret: None,
            is_live: false,
        }
    }

    /// Makes the conf be read with `flags`.
    pub fn with_flags(self, flags: ConfFlags) -> ConfigSnapshot {
        ConfigSnapshot { flags, ..self }
    }

    /// Returns the command-line flags that the conf is read with.
    pub fn flags(&self) -> &ConfFlags {
        &self.flags
    }

    /// Returns whether `text` occurs in `-g`, or in any file that has been read.
    pub fn has_text(&self, text: &str) -> bool {
        self.files.values().chain(&self.flags.directives).any(|source| source.contains(text))
    }

    /// Returns the absolute path of the conf's main file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns how many CPUs the process that took the snapshot could use.
    pub fn cpus(&self) -> usize {
        self.cpus
    }

    /// Returns whether this snapshot reads from the system, as it does in the process that first loads the
    /// conf. The copy that a worker receives does not.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    /// Makes a path from the conf absolute. Relative paths start at the prefix, or else at the main file's
    /// folder.
    pub fn absolute_path(&self, path: &str) -> PathBuf {
        match &self.flags.prefix {
            Some(prefix) => prefix.join(path),
            None => self.path_beside_conf(path),
        }
    }

    /// Makes the path of an included file, a certificate or the like absolute. As in nginx, such a path starts
    /// at the main file's folder even if there is a prefix.
    pub fn path_beside_conf(&self, path: &str) -> PathBuf {
        let folder = self.path.parent().unwrap_or(&self.path);
        folder.join(path)
    }

    /// Returns the recorded secret for TLS session tickets. If there is none, this records the one from `create`.
    pub fn ticket_secret(&mut self, create: impl FnOnce() -> Option<TicketSecret>) -> Option<TicketSecret> {
        if self.ticket_secret.is_none() {
            self.ticket_secret = create();
        }
        self.ticket_secret.clone()
    }

    /// Returns the text of a file.
    pub(crate) fn read_file(&mut self, path: &Path) -> io::Result<String> {
        get_or_record(&mut self.files, path.into(), self.is_live, || read_text(path))
    }

    /// Returns the files that match `pattern`, in alphabetical order.
    pub(super) fn glob(&mut self, pattern: &str) -> io::Result<Vec<PathBuf>> {
        // The empty relative path is the main file's folder.
        let folder = self.path_beside_conf("");
        get_or_record(&mut self.globs, pattern.into(), self.is_live, || list_matches(&folder, pattern))
    }

    /// Returns the addresses of `HOST:PORT`. There is at least one.
    pub(super) fn resolve(&mut self, host_and_port: &str) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = host_and_port.parse() {
            return Ok(vec![address]);
        }
        get_or_record(&mut self.hosts, host_and_port.into(), self.is_live, || resolve_host(host_and_port))
    }
}

/// Asks the system for the addresses of `HOST:PORT`. The addresses are sorted, and there is at least one.
pub fn resolve_host(host_and_port: &str) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<SocketAddr> = host_and_port.to_socket_addrs()?.collect();
    if addresses.is_empty() {
        return Err(io::Error::other("it has no address"));
    }
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

/// Returns the recorded value for `key`. If there is none, a live snapshot calls `read` and records the
/// result.
fn get_or_record<K: Ord, V: Clone>(
    recorded: &mut BTreeMap<K, V>,
    key: K,
    is_live: bool,
    read: impl FnOnce() -> io::Result<V>,
) -> io::Result<V> {
    if let Some(value) = recorded.get(&key) {
        return Ok(value.clone());
    }
    if !is_live {
        return Err(io::ErrorKind::NotFound.into());
    }
    let value = read()?;
    recorded.insert(key, value.clone());
    Ok(value)
}

/// Makes `path` absolute and resolves the links in its folder, but not a link at the file itself.
fn in_canonical_folder(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::IsADirectory.into());
    };
    let path = folder.canonicalize()?.join(name);
    // The snapshot travels to the workers as JSON, which holds only UTF-8.
    if path.to_str().is_none() {
        return Err(io::Error::other("its path is not UTF-8"));
    }
    Ok(path)
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    // Reading one byte past the limit tells a file that is too large from one that just fits.
    File::open(path)?.take(MAX_CONF_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_CONF_BYTES {
        return Err(io::Error::other(too_large_message()));
    }
    Ok(decode(&bytes))
}

fn list_matches(folder: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let escaped_folder = glob::Pattern::escape(&folder.to_string_lossy());
    let pattern = Path::new(&escaped_folder).join(pattern);
    // As in a shell, `*` does not match hidden files, such as an editor's swap files.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options).map_err(io::Error::other)?;
    matches.map(|path| path.map_err(io::Error::other)).collect()
}

/// Decodes a file into text with LF line endings. Besides plain UTF-8, this accepts what editors on Windows
/// may save: UTF-8 or UTF-16 with a byte order mark, and CRLF.
fn decode(bytes: &[u8]) -> String {
    // A byte order mark overrides UTF-8 as the encoding. Invalid bytes become U+FFFD, which the lexer
    // refuses.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
