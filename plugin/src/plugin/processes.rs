//! The built-in metrics about shmeter's own processes: their CPU time, memory, descriptors and start times.
//!
//! One process reads `/proc` for all of them, so the others spend nothing on this, and a process that hangs is
//! still measured. The figures are added up by *role*, such as `writer`. A pid is no label, because each
//! replacement of a worker would then leave series behind.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use procfs::ProcResult;
use procfs::process::{LimitValue, Process};
use rustix::time::ClockId;
use shmeter::{Counter, Error, Gauge, Metrics, Overridable};

use crate::builtin::{self, BuiltinMetric};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a sample is this many times as long as the sample took. Before Linux 6.2, counting a process's
/// descriptors means listing them, which is slow if it has very many connections.
const PAUSE_FACTOR: u32 = 20;

/// Reads one of the gauges from the totals of a role.
type GaugeValue = fn(&Usage) -> f64;

const GAUGES: [(BuiltinMetric, GaugeValue); 8] = [
    (builtin::PROCESSES, |usage| usage.processes as f64),
    (builtin::PROCESS_RESIDENT_MEMORY, |usage| usage.resident_bytes as f64),
    (builtin::PROCESS_PRIVATE_MEMORY, |usage| usage.private_bytes as f64),
    (builtin::PROCESS_VIRTUAL_MEMORY, |usage| usage.virtual_bytes as f64),
    (builtin::PROCESS_OPEN_FDS, |usage| usage.open_fds as f64),
    (builtin::PROCESS_MAX_FDS, |usage| usage.max_fds as f64),
    (builtin::PROCESS_FD_USAGE, |usage| usage.highest_fd_usage),
    (builtin::PROCESS_START_TIME, |usage| usage.latest_start),
];

/// The metrics about processes, declared in the zone.
#[derive(Clone)]
pub struct ProcessMetrics {
    cpu_seconds: Overridable<Counter>,
    gauges: Vec<(Overridable<Gauge>, GaugeValue)>,
}

impl ProcessMetrics {
    /// Declares the metrics.
    pub fn declare(metrics: &Metrics) -> Result<ProcessMetrics, Error> {
        let mut gauges = Vec::new();
        for (metric, value) in GAUGES {
            gauges.push((metrics.overridable_gauge(metric.spec(metrics))?, value));
        }
        Ok(ProcessMetrics {
            cpu_seconds: metrics.overridable_counter(builtin::PROCESS_CPU.spec(metrics))?,
            gauges,
        })
    }

    /// Writes the figures of `role`. With no `usage`, the role has no process, and its gauges are removed.
    fn publish(&self, role: &str, usage: Option<&Usage>) {
        if let (Some(counter), Some(usage)) = (self.cpu_seconds.get(), usage) {
            counter.add([role], seconds_from_ticks(usage.new_cpu_ticks));
        }
        for (gauge, value) in &self.gauges {
            let Some(gauge) = gauge.get() else { continue };
            match usage {
                Some(usage) => gauge.set([role], value(usage)),
                None => _ = gauge.delete([role]),
            }
        }
    }
}

/// What the processes of one role use.
#[derive(Default)]
struct Usage {
    processes: u64,
    /// The CPU time since the previous sample, in the kernel's clock ticks.
    new_cpu_ticks: u64,
    resident_bytes: u64,
    private_bytes: u64,
    virtual_bytes: u64,
    open_fds: u64,
    max_fds: u64,
    /// Each process has a limit of its own, so the sums would hide one process that is near its limit.
    highest_fd_usage: f64,
    /// The Unix time, in seconds, at which the newest process started.
    latest_start: f64,
}

/// Identifies a process, even if its pid is used again. This is the pid, and the start in ticks since boot.
type ProcessId = (u32, u64);

/// What is remembered of a process from one sample to the next.
#[derive(Clone, Copy)]
struct KnownProcess {
    counted_cpu_ticks: u64,
    /// The Unix time of the start. It is worked out only once, so that adjusting the clock does not change it.
    start: f64,
}

/// Measures processes from time to time.
///
/// The counter of CPU time gets only what each process has used since the previous sample. So the counter does
/// not fall when a process is replaced, though it misses the time between a process's last sample and its exit.
pub struct ProcessSampler {
    /// Every role that a process can have.
    roles: Vec<&'static str>,
    known: HashMap<ProcessId, KnownProcess>,
    /// Whether the CPU time that the next sample finds is in the counter already.
    is_cpu_counted: bool,
    /// The pids of the previous sample.
    pids: Vec<u32>,
    next_due: Instant,
}

impl ProcessSampler {
    /// Creates a sampler for processes that have any of `roles`. `is_taking_over` says that an earlier sampler has
    /// been counting the CPU time of the same processes, as before an upgrade.
    pub fn new(roles: Vec<&'static str>, is_taking_over: bool) -> ProcessSampler {
        ProcessSampler {
            roles,
            known: HashMap::new(),
            is_cpu_counted: is_taking_over,
            pids: Vec::new(),
            next_due: Instant::now(),
        }
    }

    /// Measures `processes`, which are pids with their roles, if a sample is due or the processes have changed.
    pub fn sample_if_due(&mut self, metrics: &ProcessMetrics, processes: &[(u32, &'static str)]) {
        let began = Instant::now();
        let pids = processes.iter().map(|&(pid, _)| pid);
        if began < self.next_due && pids.clone().eq(self.pids.iter().copied()) {
            return;
        }
        self.pids = pids.collect();

        let mut usage_by_role: BTreeMap<&str, Usage> = BTreeMap::new();
        for &(pid, role) in processes {
            // A process that cannot be read has exited, or this process is out of descriptors for a moment.
            let _ = self.add_process(pid, usage_by_role.entry(role).or_default());
        }
        self.known.retain(|(pid, _), _| self.pids.contains(pid));
        self.is_cpu_counted = false;
        for role in &self.roles {
            metrics.publish(role, usage_by_role.get(role).filter(|usage| usage.processes > 0));
        }
        self.next_due = began + (began.elapsed() * PAUSE_FACTOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
    }

    /// Adds what the process `pid` uses to `usage`.
    fn add_process(&mut self, pid: u32, usage: &mut Usage) -> ProcResult<()> {
        let process = Process::new(pid.cast_signed())?;
        let stat = process.stat()?;
        let pages = process.statm()?;

        let cpu_ticks = stat.utime + stat.stime;
        let known = self.known.entry((pid, stat.starttime)).or_insert_with(|| KnownProcess {
            counted_cpu_ticks: if self.is_cpu_counted { cpu_ticks } else { 0 },
            start: unix_time_of(stat.starttime),
        });
        let new_cpu_ticks = cpu_ticks.saturating_sub(known.counted_cpu_ticks);
        known.counted_cpu_ticks += new_cpu_ticks;

        usage.processes += 1;
        usage.new_cpu_ticks += new_cpu_ticks;
        usage.latest_start = usage.latest_start.max(known.start);
        usage.resident_bytes += pages.resident * procfs::page_size();
        usage.private_bytes += pages.resident.saturating_sub(pages.shared) * procfs::page_size();
        usage.virtual_bytes += stat.vsize;

        // The descriptors come last, because the kernel may refuse to list them and still give the rest.
        let open_fds = process.fd_count()? as u64;
        usage.open_fds += open_fds;
        if let LimitValue::Value(max_fds @ 1..) = process.limits()?.max_open_files.soft_limit {
            usage.max_fds += max_fds;
            usage.highest_fd_usage = usage.highest_fd_usage.max(open_fds as f64 / max_fds as f64);
        }
        Ok(())
    }
}

fn seconds_from_ticks(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

/// Converts ticks since boot to a Unix time in seconds, to the nearest hundredth.
///
/// The time of the boot comes from two clocks and not from `/proc/stat`, which systemd's `ProcSubset=pid` hides.
fn unix_time_of(ticks_since_boot: u64) -> f64 {
    let uptime = rustix::time::clock_gettime(ClockId::Boottime);
    let uptime = uptime.tv_sec as f64 + uptime.tv_nsec as f64 / 1e9;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let time = now - uptime + seconds_from_ticks(ticks_since_boot);
    (time * 100.0).round() / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_cpu_seconds() -> f64 {
        let stat = Process::myself().unwrap().stat().unwrap();
        seconds_from_ticks(stat.utime + stat.stime)
    }

    #[test]
    fn cpu_time_is_counted_once_and_outlasts_its_process_and_its_sampler() {
        let folder = tempfile::tempdir().unwrap();
        let zone = Metrics::open(folder.path().join("zone"), 1 << 20).unwrap();
        let metrics = ProcessMetrics::declare(&zone).unwrap();
        let counted = || metrics.cpu_seconds.get().unwrap().get(["writer"]).unwrap();
        let process_count = || metrics.gauges[0].0.get().unwrap().get(["writer"]);
        let this_process = [(std::process::id(), "writer")];
        while own_cpu_seconds() < 0.05 {}

        let mut sampler = ProcessSampler::new(vec!["writer"], false);
        sampler.sample_if_due(&metrics, &this_process);
        sampler.next_due = Instant::now();
        sampler.sample_if_due(&metrics, &this_process);
        ProcessSampler::new(vec!["writer"], true).sample_if_due(&metrics, &this_process);
        let total = counted();
        assert!(total >= 0.05 && total <= own_cpu_seconds() + 1e-9, "{total}");
        assert_eq!(process_count(), Some(1.0));

        sampler.sample_if_due(&metrics, &[]);
        assert_eq!(counted(), total);
        assert_eq!(process_count(), None);
    }
}
