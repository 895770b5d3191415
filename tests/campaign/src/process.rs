//! Starting a worker's process, signalling it, and waiting until a signal has taken effect.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::worker::{FOLDER_VARIABLE, ID_VARIABLE, SEED_VARIABLE, SLOT_VARIABLE};

/// The driver's handle on a worker, which is killed when this value is dropped.
pub(crate) struct WorkerProcess(Child);

impl WorkerProcess {
    /// Starts a copy of this program that runs only the calling thread's test.
    pub(crate) fn spawn(folder: &Path, slot: usize, id: u64, seed: u64) -> WorkerProcess {
        // The test harness names each thread after the test that it runs.
        let thread = std::thread::current();
        let test_name = thread.name().unwrap();

        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test_name, "--nocapture", "--test-threads=1"]);
        command.env(FOLDER_VARIABLE, folder);
        command.env(SLOT_VARIABLE, slot.to_string());
        command.env(ID_VARIABLE, id.to_string());
        command.env(SEED_VARIABLE, seed.to_string());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        WorkerProcess(command.spawn().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits until a `SIGSTOP` has stopped every thread.
    pub(crate) fn wait_until_stopped(&self) {
        let (_, status) = waitpid(Some(Pid::from_child(&self.0)), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "a worker has ended by itself: {status:?}");
    }

    /// Waits until a `SIGKILL` has ended every thread, and so released the process's file locks.
    pub(crate) fn wait_until_killed(mut self) {
        let status = self.0.wait().unwrap();
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "a worker has ended by itself: {status}");
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        // `try_wait` fails if `wait_until_stopped` has reaped the process, whose id may then be another's.
        if let Ok(None) = self.0.try_wait() {
            // Errors are ignored, since a second panic while a test is failing would abort the program.
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
