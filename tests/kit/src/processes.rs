//! Signalling processes by their id, and reading their state from Linux's `/proc`.

use rustix::process::{Pid, Signal, kill_process};

/// Sends `signal` to a process. It is no error if the process has exited meanwhile.
pub fn send_signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id is not zero");
    let _ = kill_process(pid, signal);
}

/// Returns whether any thread of a process is still running, and so may still hold its files and locks.
pub fn is_alive(pid: u32) -> bool {
    // `Z` is a zombie, and `X` is dead.
    let main_thread_runs = status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']));
    // The main thread already shows as a zombie while the other threads are still exiting.
    main_thread_runs || status_field(pid, "Threads").is_some_and(|count| count != "1")
}

/// Returns whether a process has been stopped by a signal such as `SIGSTOP`.
pub fn is_stopped(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| state.starts_with('T'))
}

/// Returns the ids of the children of `parent`, including those that are stopped or zombies.
pub fn children_of(parent: u32) -> Vec<u32> {
    let parent = parent.to_string();
    let mut children = Vec::new();
    for entry in std::fs::read_dir("/proc").unwrap().flatten() {
        // Only the entries with a number for a name are processes.
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        if status_field(pid, "PPid").as_ref() == Some(&parent) {
            children.push(pid);
        }
    }
    children
}

/// Returns the private memory of a process, in bytes, and panics if the process has exited.
///
/// Private memory is the resident heap and stacks (`RssAnon`). It leaves out mapped files, such as
/// the zone and the program's own code.
#[track_caller]
pub fn private_memory(pid: u32) -> u64 {
    try_private_memory(pid).expect("the process is running")
}

/// Like [`private_memory`], but returns `None` if the process has exited.
pub fn try_private_memory(pid: u32) -> Option<u64> {
    let field = status_field(pid, "RssAnon")?;
    let kibibytes: u64 = field.trim_end_matches(" kB").parse().expect("RssAnon is a number of kB");
    Some(kibibytes * 1024)
}

/// Returns the value of the line `NAME: value` in `/proc/PID/status`, or `None` if the process or
/// the line is missing.
fn status_field(pid: u32, name: &str) -> Option<String> {
    let Ok(status) = std::fs::read_to_string(format!("/proc/{pid}/status")) else {
        return None;
    };
    let prefix = format!("{name}:");
    let value = status.lines().find_map(|line| line.strip_prefix(&prefix))?;
    Some(value.trim().to_owned())
}
