//! The top-level directives, which are about processes and their files.

use std::path::PathBuf;
use std::time::Duration;

use log::LevelFilter;
use shmeter::shm::{self, OpenOptions, Origin, Zone};

use super::block::Block;
use super::error::Result;
use super::inputs::Inputs;
use super::lexer::Word;
use super::values;

const MAX_THREADS: u32 = 1024;
/// The zone's slots that a reader takes: one for itself, and one for each of its threads.
const READER_SLOTS: u32 = 7;

/// What a reload cannot change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Paths {
    pub(crate) pid: PathBuf,
    pub(crate) zone: PathBuf,
    pub(crate) zone_size: u64,
}

impl Paths {
    pub(super) fn read(top: Block<'_>, inputs: &Inputs) -> Result<Paths> {
        // A restart finds its zone by this name, so the hash is a versioned one that never changes.
        let hash = rapidhash::v3::rapidhash_v3(inputs.path.as_os_str().as_encoded_bytes());
        let default = |kind: &str| PathBuf::from(format!("/dev/shm/shmeter-{hash:016x}.{kind}"));
        let pid = top.value("pid", |word| file(word, inputs))?.unwrap_or_else(|| default("pid"));
        let (mut zone, mut zone_size) = (None, None);
        let words = top.one("shm_zone")?.map(|directive| directive.args_between(1, 2)).transpose()?;
        for word in words.unwrap_or_default() {
            match (word.parameter("size"), word.parameter("path")) {
                (Some(size), _) if zone_size.is_none() => {
                    let size = values::size(&size)?;
                    Zone::slots(size).map_err(|error| word.fault(error))?;
                    zone_size = Some(size);
                }
                (_, Some(path)) if zone.is_none() => zone = Some(file(&path, inputs)?),
                _ => {
                    return Err(
                        word.fault(format!("{word} is unexpected; give size=SIZE and path=FILE, once each"))
                    );
                }
            }
            if zone.as_ref() == Some(&pid) {
                return Err(word.fault("the zone and the pid file must be different files"));
            }
        }
        Ok(Paths {
            pid,
            zone: zone.unwrap_or_else(|| default("zone")),
            zone_size: zone_size.unwrap_or(32 << 20),
        })
    }

    /// Opens the zone, and logs what became of its values. Only one process at a time can be its instance.
    pub(crate) fn open_zone(&self, is_instance: bool) -> Result<Zone, shm::Error> {
        let (zone, origin) = OpenOptions::new(self.zone_size).instance(is_instance).open(&self.zone)?;
        let (path, size) = (self.zone.display(), self.zone_size);
        match origin {
            Origin::Created => log::info!("created the zone {path}"),
            Origin::Resized { from, .. } => {
                log::info!("resized the zone {path} from {from} to {size} bytes, with its values")
            }
            Origin::Replaced { damage, set_aside, .. } => {
                log::error!(
                    "the zone {path} was damaged: {damage}; it is set aside as {}, and a new one started",
                    set_aside.display()
                );
            }
            _ => log::info!("going on with the zone {path}"),
        }
        Ok(zone)
    }
}

pub(super) fn file(word: &Word, inputs: &Inputs) -> Result<PathBuf> {
    if word.text.is_empty() || word.text.ends_with('/') {
        return Err(word.is_not("the path of a file"));
    }
    Ok(inputs.locate(&word.text))
}

#[derive(Clone, Debug)]
pub(crate) struct Processes {
    pub(crate) writers: u32,
    pub(crate) readers: u32,
    /// For each writer.
    pub(crate) threads: u32,
    pub(crate) shutdown_delay: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) log: ErrorLog,
}

impl Processes {
    pub(super) fn read(top: Block<'_>, paths: &Paths, inputs: &Inputs) -> Result<Processes> {
        let count = |word: &Word| values::whole(word, 1..=MAX_THREADS);
        let threads = top.value("worker_threads", count)?.unwrap_or(1);
        let readers = top.value("reader_processes", count)?.unwrap_or(1);
        // During a reload, the old workers and the new all need slots in the zone.
        let slots = (Zone::slots(paths.zone_size).unwrap_or(0) as u32 / 2)
            .saturating_sub(READER_SLOTS * (readers + 1));
        let (by_slots, by_limit) = (slots / (threads + 1), MAX_THREADS / threads);
        let writers = match top.word("worker_processes")?.filter(|word| &*word.text != "auto") {
            Some(word) => count(word)?,
            None => (inputs.cpus as u32).min(by_slots).min(by_limit).max(1),
        };
        if let Some(last) = top.any_of(["worker_processes", "worker_threads", "reader_processes"]).last() {
            if writers > by_limit {
                let total = writers * threads;
                return Err(
                    last.fault(format!("{total} worker threads in all are over the limit of {MAX_THREADS}"))
                );
            } else if writers > by_slots {
                return Err(
                    last.fault("the zone has too few slots for this many workers; raise the shm_zone size")
                );
            }
        }
        Ok(Processes {
            writers,
            readers,
            threads,
            shutdown_delay: top.value("shutdown_delay", values::time)?.unwrap_or_default(),
            shutdown_timeout: top.value("shutdown_timeout", values::time)?.unwrap_or(Duration::from_secs(25)),
            log: ErrorLog::read(top, paths, inputs)?,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ErrorLog {
    /// `None` is standard error.
    pub(crate) file: Option<PathBuf>,
    pub(crate) level: LevelFilter,
}

impl ErrorLog {
    fn read(top: Block<'_>, paths: &Paths, inputs: &Inputs) -> Result<ErrorLog> {
        let mut log = ErrorLog { file: None, level: LevelFilter::Info };
        let Some(directive) = top.one("error_log")? else { return Ok(log) };
        let (target, level) = directive.first_and_rest(2)?;
        if &*target.text != "stderr" {
            log.file = Some(file(target, inputs)?);
        }
        if log.file.as_ref().is_some_and(|file| [&paths.pid, &paths.zone, &inputs.path].contains(&file)) {
            return Err(target.fault("the log must be another file than the conf, the zone and the pid file"));
        }
        if let [level] = level {
            log.level = match &*level.text {
                "debug" => LevelFilter::Debug,
                "info" | "notice" => LevelFilter::Info,
                "warn" => LevelFilter::Warn,
                "error" | "crit" | "alert" | "emerg" => LevelFilter::Error,
                _ => {
                    return Err(
                        level.is_not("a level: debug, info, notice, warn, error, crit, alert or emerg")
                    );
                }
            };
        }
        Ok(log)
    }
}
