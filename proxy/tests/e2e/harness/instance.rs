use std::fs::File;
use std::process::{Command, ExitStatus};

use shmeter_test_kit::*;

use super::Sandbox;

/// A running master. Its workers die with it.
pub struct Instance<'a> {
    sandbox: &'a Sandbox,
    master: KillOnDrop,
}

impl<'a> Instance<'a> {
    /// Runs `command`, and waits until it says that it is ready.
    pub fn start(sandbox: &'a Sandbox, mut command: Command) -> Instance<'a> {
        let mut master = KillOnDrop::spawn(command.stderr(File::create(sandbox.path("stderr")).unwrap()));
        wait_until("it is ready", || {
            assert!(master.try_wait().unwrap().is_none(), "it did not start:\n{}", sandbox.log());
            let logged = std::fs::read_to_string(sandbox.path("error.log")).unwrap_or_else(|_| sandbox.log());
            logged.contains("ready: ")
        });
        Instance { sandbox, master }
    }

    pub fn pid(&self) -> u32 {
        self.master.id()
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    /// The master's children, whatever state they are in.
    pub fn children(&self) -> Vec<u32> {
        children_of(self.pid())
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the master exits", || self.master.try_wait().unwrap().is_some());
        self.master.wait().unwrap()
    }

    #[track_caller]
    pub fn quit(mut self) {
        self.sandbox.run(&["-s", "quit"]);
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
        let log = self.sandbox.log();
        if std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("The log ends:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
