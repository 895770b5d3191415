//! Reads from `/proc` the CPU time and memory that a server's threads have used, and pins threads to cores.
//!
//! A server is a tree of processes: a master and its workers. Any thread may end while it is being looked at,
//! so the functions here skip a thread whose files have gone.

use std::fs;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use shmeter_test_kit::try_private_memory;

/// A thread of some process. The first thread of a process has the id of the process.
#[derive(Clone, Copy)]
pub struct Thread {
    id: u32,
}

impl Thread {
    /// Lists the threads of a process and of all its descendants.
    pub fn all_under(root_pid: u32) -> Vec<Thread> {
        let mut threads = Vec::new();
        let mut unvisited_pids = vec![root_pid.to_string()];
        while let Some(pid) = unvisited_pids.pop() {
            let Ok(entries) = fs::read_dir(format!("/proc/{pid}/task")) else { continue };
            for entry in entries.flatten() {
                let thread = Thread { id: entry.file_name().to_str().unwrap().parse().unwrap() };
                let children = thread.read("children").unwrap_or_default();
                unvisited_pids.extend(children.split_whitespace().map(String::from));
                threads.push(thread);
            }
        }
        threads
    }

    /// Returns the time that the thread has spent on a core, in user space and in the kernel.
    ///
    /// The scheduler keeps this figure in nanoseconds. The same figure in the file `stat` moves in ticks of
    /// 10 ms, which is too coarse for a short measurement.
    pub fn cpu_nanoseconds(self) -> Option<u64> {
        let statistics = self.read("schedstat")?;
        let first_field = statistics.split(' ').next()?;
        first_field.parse().ok()
    }

    /// Returns the resident memory of the thread's process, without mapped files such as the zone.
    pub fn private_bytes(self) -> Option<u64> {
        try_private_memory(self.id)
    }

    /// Confines the thread to one core. Threads and processes that it starts later inherit that.
    pub fn pin_to(self, core: usize) {
        // This fails if the thread has ended, and then there is nothing to pin.
        let _ = sched_setaffinity(Pid::from_raw(self.id as i32), &only(core));
    }

    fn read(self, file_name: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{0}/task/{0}/{file_name}", self.id)).ok()
    }
}

/// Keeps the load away from the core on which a proxy is measured.
///
/// While this value lives, the calling thread is pinned to the second of the cores that it may use, and
/// `proxy_core` is the first. Every process that the thread starts inherits the second core, so the caller
/// must pin a proxy to `proxy_core`.
pub struct CoreSplit {
    pub proxy_core: usize,
    original_cores: CpuSet,
}

impl CoreSplit {
    pub fn begin() -> CoreSplit {
        let original_cores = sched_getaffinity(None).unwrap();
        let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| original_cores.is_set(core)).collect();
        let [proxy_core, load_core, ..] = allowed[..] else { panic!("this benchmark needs two cores") };
        sched_setaffinity(None, &only(load_core)).unwrap();
        CoreSplit { proxy_core, original_cores }
    }
}

impl Drop for CoreSplit {
    fn drop(&mut self) {
        sched_setaffinity(None, &self.original_cores).unwrap();
    }
}

fn only(core: usize) -> CpuSet {
    let mut cores = CpuSet::new();
    cores.set(core);
    cores
}
