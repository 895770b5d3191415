//! Starting and ending a shmeter instance: a master process with its workers.
//!
//! A `Sandbox` is one test's own folder and loopback address, in which the instance runs.

use std::fs::File;
use std::process::{Command, ExitStatus};

use shmeter_test_kit::{KillOnDrop, Signal, children_of, is_alive, send_signal, wait_for, wait_until};

use super::conf::TestConf;
use super::sandbox::Sandbox;

/// How much of the instance's log a failed test prints.
const LOG_LINES_SHOWN: usize = 30;

/// A running instance. Dropping it kills the master, and the workers exit with their master.
///
/// Dropping it also fails the test if the log shows that any of its processes panicked.
pub struct Instance<'a> {
    sandbox: &'a Sandbox,
    master: KillOnDrop,
}

impl Sandbox {
    /// Writes `conf` to `test.conf`, starts an instance, and waits until it is ready.
    pub fn start(&self, conf: TestConf) -> Instance<'_> {
        self.configure(conf);
        self.start_configured()
    }

    /// Like [`Sandbox::start`], for a test that has written `test.conf` itself.
    pub fn start_configured(&self) -> Instance<'_> {
        // With no further arguments, `shmeter` runs the instance in the foreground.
        Instance::start(self, self.command(&[]))
    }
}

impl<'a> Instance<'a> {
    /// Runs `command` as the master, and waits until its log says that it is ready. Its standard error goes
    /// to the sandbox's file `stderr`.
    pub fn start(sandbox: &'a Sandbox, mut command: Command) -> Instance<'a> {
        let stderr = File::create(sandbox.path("stderr")).unwrap();
        let mut master = KillOnDrop::spawn(command.stderr(stderr));
        wait_until("the instance is ready", || {
            assert!(!master.has_exited(), "the instance did not start:\n{}", sandbox.log());
            // A conf with `error_log error.log;` logs to that file instead of standard error.
            let log = std::fs::read_to_string(sandbox.path("error.log")).unwrap_or_else(|_| sandbox.log());
            log.contains("ready: ")
        });
        Instance { sandbox, master }
    }

    /// Returns the master's process id.
    pub fn pid(&self) -> u32 {
        self.master.id()
    }

    /// Sends a signal to the master alone.
    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    /// Returns the pids of all the master's children, including workers that are finishing their last
    /// requests before they exit, and workers that a signal has stopped.
    pub fn children(&self) -> Vec<u32> {
        children_of(self.pid())
    }

    /// Waits until the master has exited.
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the master exits", || self.master.try_wait().unwrap())
    }

    /// Shuts the instance down gracefully with `shmeter -s quit`, and asserts that it exits cleanly.
    #[track_caller]
    pub fn quit(mut self) {
        self.sandbox.run(&["-s", "quit"]);
        assert!(self.wait_for_exit().success());
    }

    /// Kills the master with `SIGKILL`, and waits until its workers have exited too.
    pub fn crash(mut self) {
        let workers = self.children();
        self.signal(Signal::KILL);
        self.wait_for_exit();
        wait_until("the workers exit", || !workers.iter().any(|&pid| is_alive(pid)));
    }
}

impl Drop for Instance<'_> {
    fn drop(&mut self) {
        let log = self.sandbox.log();
        if std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            let first_shown = lines.len().saturating_sub(LOG_LINES_SHOWN);
            eprintln!("The log ends:\n{}", lines[first_shown..].join("\n"));
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
