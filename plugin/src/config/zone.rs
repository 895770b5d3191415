//! The `shm_zone` directive, and opening the zone. The zone is the memory-mapped file that holds the metrics.
//!
//! A `ConfigSnapshot` records the conf's files. The path of the main one decides the zone's default path, and
//! a relative `path=` is relative to that file's folder.

use std::path::PathBuf;

use shmeter::shm::{self, OpenOptions, Origin, View, Zone};

use crate::syntax::{Block, ConfigSnapshot, Context, DirectiveSpec, Result, Span, values};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("shm_zone", &[Context::Top])];

const DEFAULT_SIZE: u64 = 32 << 20;

/// Where the zone is, and how large it is.
#[derive(Clone, Debug)]
pub struct ZoneConf {
    /// The absolute path of the file.
    pub path: PathBuf,
    /// The size of the file in bytes.
    pub size: u64,
    /// Where the conf gives the path, for errors to point at. It is `None` if the path is the default.
    pub path_span: Option<Span>,
    /// Where the `shm_zone` directive is, or the start of the conf if there is none.
    pub span: Span,
    /// Whether the conf gives the size.
    has_size: bool,
    /// Whether the zone's writers belong to another program, such as nginx with the Lua module. shmeter then runs
    /// only readers, and leaves that program's metrics and the zone's size as they are.
    pub has_outside_writers: bool,
}

impl ZoneConf {
    /// Reads `shm_zone [size=SIZE] [path=FILE]` from the top level of a conf.
    pub fn read(top: Block<'_>, snapshot: &ConfigSnapshot) -> Result<ZoneConf> {
        let mut zone = ZoneConf {
            path: default_runtime_path(snapshot, "zone"),
            size: DEFAULT_SIZE,
            path_span: None,
            span: Span::default(),
            has_size: false,
            has_outside_writers: false,
        };
        let Some(directive) = top.single("shm_zone")? else {
            return Ok(zone);
        };
        zone.span = directive.name.span();
        for option in directive.args_between(1, 2)? {
            if let Some(size) = option.parameter("size")
                && !zone.has_size
            {
                zone.has_size = true;
                zone.size = values::size(&size)?;
                // `Zone::slots` is called only for its error. It works out the zone's layout, and so rejects
                // a size that is too small or too large.
                Zone::slots(zone.size).map_err(|error| option.error(error))?;
            } else if let Some(path) = option.parameter("path")
                && zone.path_span.is_none()
            {
                zone.path = values::file_path(&path, snapshot)?;
                zone.path_span = Some(option.span());
            } else {
                return Err(
                    option.error(format!("{option} is unexpected; give size=SIZE and path=FILE, once each"))
                );
            }
        }
        Ok(zone)
    }

    /// Opens the zone for a master process. This fails if another master has the zone open.
    pub fn open_as_master(&self) -> Result<Zone, shm::Error> {
        // While the zone is open with `instance(true)`, another open with that option fails, as with a pid
        // file.
        if !self.has_outside_writers {
            return self.open_with(OpenOptions::new(self.size).instance(true));
        }
        let zone =
            self.open_with(OpenOptions::new(self.size_beside_writers()).instance(true).adopt_size(true))?;
        let actual_size = zone.usage().size;
        if self.has_size && actual_size != self.size {
            log::warn!(
                "the zone {} is in use, and so keeps its size of {actual_size} bytes",
                self.path.display()
            );
        }
        Ok(zone)
    }

    /// Returns the size at which to open a zone that another program writes to. Unless the conf gives a size, a
    /// zone that exists keeps the size that the other program has chosen, even while that program is stopped.
    fn size_beside_writers(&self) -> u64 {
        match View::open(&self.path) {
            Ok(existing) if !self.has_size => existing.usage().size,
            _ => self.size,
        }
    }

    /// Opens the zone for a process that may share it with others, as the old and the new process do during
    /// Pingora's graceful upgrade.
    pub(crate) fn open_shared(&self) -> Result<Zone, shm::Error> {
        self.open_with(OpenOptions::new(self.size))
    }

    /// Opens the zone, and logs what became of the values that the file held.
    fn open_with(&self, options: OpenOptions) -> Result<Zone, shm::Error> {
        let (zone, origin) = options.open(&self.path)?;
        let path = self.path.display();
        match origin {
            Origin::Created => log::info!("created the zone {path}"),
            Origin::Resized { from, .. } => {
                log::info!("resized the zone {path} from {from} to {} bytes, with its values", self.size);
            }
            Origin::Replaced { damage, set_aside, .. } => {
                let set_aside = set_aside.display();
                log::error!(
                    "the zone {path} was damaged: {damage}; it is set aside as {set_aside}, and a new one started"
                );
            }
            _ => log::info!("going on with the zone {path}"),
        }
        Ok(zone)
    }
}

/// Returns the default path of the zone or the pid file: a file in `/dev/shm` that is named after the conf's
/// path and ends in `extension`.
pub fn default_runtime_path(snapshot: &ConfigSnapshot, extension: &str) -> PathBuf {
    // A restart or an upgrade finds its zone by this name, so the hash must be the same in every release. The
    // output of rapidhash's `v3` is fixed.
    let hash = rapidhash::v3::rapidhash_v3(snapshot.path().as_os_str().as_encoded_bytes());
    format!("/dev/shm/shmeter-{hash:016x}.{extension}").into()
}
