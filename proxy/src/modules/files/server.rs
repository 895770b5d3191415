//! What serving files needs to know about a location. `settings.rs` reads it from the conf, and `serve.rs` uses
//! it to answer requests.

use std::sync::Arc;

use shmeter_pingora::syntax::{Result, Word};
use shmeter_pingora::vars::Template;

use super::autoindex::Autoindex;
use super::conditions::IfModifiedSince;
use super::root::Root;
use super::symlinks::DisableSymlinks;
use crate::http::ContentTypes;

/// The handler of a location that has a `root` or an `alias`.
#[derive(Clone)]
pub(super) struct FileServer {
    pub(super) root: Arc<Root>,
    pub(super) settings: FileOptions,
}

/// How the files under a root are served.
#[derive(Clone)]
pub(super) struct FileOptions {
    pub(super) types: ContentTypes,
    /// The names that `index` gives, in order. `None` stands for `index.html`.
    pub(super) index: Option<Arc<[Template]>>,
    pub(super) autoindex: Autoindex,
    pub(super) disable_symlinks: Option<DisableSymlinks>,
    pub(super) gzip_static: GzipStatic,
    pub(super) has_etag: bool,
    pub(super) if_modified_since: IfModifiedSince,
    /// `None` means no limit.
    pub(super) max_ranges: Option<u32>,
    pub(super) logs_not_found: bool,
}

impl Default for FileOptions {
    fn default() -> FileOptions {
        FileOptions {
            types: ContentTypes::default(),
            index: None,
            autoindex: Autoindex::default(),
            disable_symlinks: None,
            gzip_static: GzipStatic::Off,
            has_etag: true,
            if_modified_since: IfModifiedSince::default(),
            max_ranges: None,
            logs_not_found: true,
        }
    }
}

/// The value of `gzip_static`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GzipStatic {
    Off,
    On,
    /// The compressed file is served even to a client that does not accept gzip.
    Always,
}

impl GzipStatic {
    pub(super) fn parse(word: &Word) -> Result<GzipStatic> {
        match word.text() {
            "off" => Ok(GzipStatic::Off),
            "on" => Ok(GzipStatic::On),
            "always" => Ok(GzipStatic::Always),
            _ => Err(word.expected("\"on\", \"off\" or \"always\"")),
        }
    }
}
