//! An `auth_jwt_key_file`, whose keys are read again from time to time so that they can change without a reload.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word};
use tokio::sync::Mutex;

use super::keys::{KeySet, KeySetError};

/// The size of the largest file that is read. A set of a thousand RSA keys is smaller.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Why a key file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum KeyFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a regular file of at most 4 MiB")]
    NotASmallFile,
    #[error(transparent)]
    Keys(#[from] KeySetError),
}

pub(super) struct KeyFile {
    pub(super) path: PathBuf,
    /// The keys, and when they were read. All the threads of a writer share them, and one at a time reads.
    latest: Mutex<Option<(Arc<KeySet>, Instant)>>,
}

impl KeyFile {
    /// Reads the directive's argument. The process that first loads the conf also checks the file.
    ///
    /// The text is kept out of the `snapshot`, because it may hold secrets, and workers must see it change.
    pub(super) fn open(word: &Word, snapshot: &ConfigSnapshot) -> Result<KeyFile> {
        if word.has_variable() {
            return Err(
                word.error("the path cannot have variables; give \"auth_jwt_key_file\" once for each file")
            );
        }
        let path = snapshot.path_beside_conf(word.text());
        if snapshot.is_live() {
            let keys = read_keys(&path)
                .map_err(|error| word.error(format!("cannot use the key file {word}: {error}")))?;
            if keys.has_short_secret() {
                log::warn!(
                    "the key file {word} has a secret of under 32 bytes, which anyone who has a token may be able \
                    to guess; replace it with 32 or more random bytes"
                );
            }
        }
        Ok(KeyFile { path, latest: Mutex::new(None) })
    }

    /// Returns the keys as they were at most `max_age` ago.
    pub(super) async fn keys(&self, max_age: Duration) -> Result<Arc<KeySet>, KeyFileError> {
        let mut latest = self.latest.lock().await;
        if let Some((keys, read_at)) = &*latest
            && read_at.elapsed() < max_age
        {
            return Ok(keys.clone());
        }
        // The file is read on another thread, so that a slow disk holds up only the requests that need it.
        let path = self.path.clone();
        let reading = tokio::task::spawn_blocking(move || read_keys(&path));
        let keys = Arc::new(reading.await.map_err(io::Error::from)??);
        *latest = Some((keys.clone(), Instant::now()));
        Ok(keys)
    }
}

fn read_keys(path: &Path) -> Result<KeySet, KeyFileError> {
    // Opening a named pipe would wait for a writer.
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(KeyFileError::NotASmallFile);
    }
    Ok(KeySet::parse(&std::fs::read_to_string(path)?)?)
}
