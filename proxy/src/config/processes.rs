//! The top-level directives about processes: how many workers run, how they shut down, and where they log
//! errors.
//!
//! There are two kinds of worker. Writers proxy requests and write metrics. Readers serve scrapes, and
//! reclaim and flush.
//!
//! A zone has a fixed number of *slots*, which depends on its size. Each process that uses the zone takes a
//! slot for its own bookkeeping, and so does each of the process's threads that uses the zone. The slots
//! therefore limit how many workers a conf may have.

use std::time::Duration;

use shmeter::shm::Zone;
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Context, DirectiveSpec, Result, Word, values};

use super::error_log::ErrorLogConf;
use super::runtime_files::RuntimeFiles;
use super::worker_settings::WorkerSettings;

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("worker_processes", &[Context::Top]),
    DirectiveSpec::new("worker_threads", &[Context::Top]),
    DirectiveSpec::new("reader_processes", &[Context::Top]),
    DirectiveSpec::new("shutdown_delay", &[Context::Top]),
    DirectiveSpec::new("shutdown_timeout", &[Context::Top]),
    DirectiveSpec::new("worker_shutdown_timeout", &[Context::Top]),
    DirectiveSpec::new("daemon", &[Context::Top]),
    DirectiveSpec::new("error_log", &[Context::Top]),
];

/// The limit on the threads of all writers together, and also on each of `worker_processes`, `worker_threads`
/// and `reader_processes`.
const MAX_THREADS: u32 = 1024;
/// How many slots are set aside for one reader: one for the process, and six for its threads.
const SLOTS_PER_READER: u32 = 7;
const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Clone, Debug)]
pub(crate) struct ProcessesConf {
    pub(crate) writers: u32,
    pub(crate) threads_per_writer: u32,
    pub(crate) readers: u32,
    /// How long to keep accepting connections after a request to quit, so that a load balancer can notice
    /// first.
    pub(crate) shutdown_delay: Duration,
    /// How long open requests have to finish, at a shutdown or a reload.
    pub(crate) shutdown_timeout: Duration,
    pub(crate) error_log: ErrorLogConf,
    /// Whether the master runs in the background.
    pub(crate) is_daemon: bool,
    pub(crate) worker: WorkerSettings,
}

impl ProcessesConf {
    pub(super) fn read(
        top: Block<'_>,
        files: &RuntimeFiles,
        snapshot: &mut ConfigSnapshot,
    ) -> Result<ProcessesConf> {
        let threads_per_writer = top.value("worker_threads", parse_count)?.unwrap_or(1);
        let readers = top.value("reader_processes", parse_count)?.unwrap_or(1);
        let max_writers_by_threads = MAX_THREADS / threads_per_writer;
        let max_writers_by_slots = writers_that_fit_zone(files.zone.size, threads_per_writer, readers);
        let writers = match top.argument("worker_processes")? {
            _ if files.zone.has_outside_writers => 0,
            Some(word) if word.text() != "auto" => parse_count(word)?,
            // `auto`, which is the default, means a writer for each CPU, as far as the limits allow.
            _ => (snapshot.cpus() as u32).min(max_writers_by_threads).min(max_writers_by_slots).max(1),
        };

        // Each of the three counts is valid by itself, and only their combination can exceed a limit. So the
        // error points at whichever of the three directives comes last in the conf.
        if let Some(last_count) =
            top.all_of(["worker_processes", "worker_threads", "reader_processes"]).last()
        {
            if writers > max_writers_by_threads {
                let total = writers * threads_per_writer;
                return Err(last_count
                    .error(format!("{total} worker threads in all are over the limit of {MAX_THREADS}")));
            }
            if writers > max_writers_by_slots {
                return Err(last_count
                    .error("the zone has too few slots for this many workers; raise the shm_zone size"));
            }
        }

        Ok(ProcessesConf {
            writers,
            threads_per_writer,
            readers,
            shutdown_delay: top.value("shutdown_delay", values::time)?.unwrap_or_default(),
            shutdown_timeout: read_shutdown_timeout(top)?,
            error_log: ErrorLogConf::read(top, snapshot)?,
            is_daemon: top.value("daemon", values::switch)?.unwrap_or(false),
            worker: WorkerSettings::read(top, snapshot)?,
        })
    }
}

/// Reads `shutdown_timeout`, or else nginx's name for it. There, 0 stands for the default.
fn read_shutdown_timeout(top: Block<'_>) -> Result<Duration> {
    let nginx_timeout = top.value("worker_shutdown_timeout", values::time)?.filter(|time| !time.is_zero());
    let timeout = top.value("shutdown_timeout", values::time)?.or(nginx_timeout);
    Ok(timeout.unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT))
}

fn parse_count(word: &Word) -> Result<u32> {
    values::integer(word, 1..=MAX_THREADS)
}

/// Returns the most writers for which a zone of `zone_size` bytes has enough slots.
fn writers_that_fit_zone(zone_size: u64, threads_per_writer: u32, readers: u32) -> u32 {
    // During a reload the old workers and the new both hold slots, so one conf may use only half. A size that
    // no zone can have gives no slots.
    let slots = Zone::slots(zone_size).unwrap_or(0) as u32 / 2;
    // One more reader's worth of slots is set aside, for the master and for any other process that opens the
    // zone.
    let slots_for_writers = slots.saturating_sub(SLOTS_PER_READER * (readers + 1));
    // A writer takes a slot for each thread, and one for the process.
    slots_for_writers / (threads_per_writer + 1)
}
