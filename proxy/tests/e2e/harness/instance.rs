use std::fs::File;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal};

use super::{Site, wait_until};

/// A child that is killed when its test ends.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running master. Its workers die with it.
pub struct Instance<'a> {
    site: &'a Site,
    master: Process,
}

impl<'a> Instance<'a> {
    /// Runs `command`, and waits until it says that it is ready.
    pub fn start(site: &'a Site, mut command: Command) -> Instance<'a> {
        let mut master = Process(command.stderr(File::create(site.path("stderr")).unwrap()).spawn().unwrap());
        wait_until("it is ready", || {
            assert!(master.0.try_wait().unwrap().is_none(), "it did not start:\n{}", site.log());
            let logged = std::fs::read_to_string(site.path("error.log")).unwrap_or_else(|_| site.log());
            logged.contains("ready: ")
        });
        Instance { site, master }
    }

    pub fn pid(&self) -> u32 {
        self.master.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    /// The master's children, whatever state they are in.
    pub fn children(&self) -> Vec<u32> {
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| status_field(pid, "PPid:") == Some(self.pid().to_string())).collect()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the master exits", || self.master.0.try_wait().unwrap().is_some());
        self.master.0.wait().unwrap()
    }

    #[track_caller]
    pub fn quit(mut self) {
        self.site.run(&["-s", "quit"]);
        assert!(self.wait().success());
    }

    /// Kills the master, and waits until its workers have gone too.
    pub fn crash(mut self) {
        let children = self.children();
        self.signal(Signal::KILL);
        self.wait();
        wait_until("the workers die", || !children.iter().any(|&pid| is_alive(pid)));
    }
}

impl Drop for Instance<'_> {
    fn drop(&mut self) {
        let log = self.site.log();
        if std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("The log ends:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

/// A worker may have exited by itself meanwhile.
pub fn send(pid: u32, signal: Signal) {
    let _ = rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

/// Whether any thread of it is left. The first is a zombie while the others are still exiting.
pub fn is_alive(pid: u32) -> bool {
    let is_zombie = status_field(pid, "State:").is_none_or(|state| state.starts_with(['Z', 'X']));
    !is_zombie || status_field(pid, "Threads:").is_some_and(|threads| threads != "1")
}

/// Private memory, in bytes.
pub fn memory_of(pid: u32) -> u64 {
    status_field(pid, "RssAnon:").unwrap().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}
