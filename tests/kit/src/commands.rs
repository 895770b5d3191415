//! Running other programs from a test.

use std::ops::{Deref, DerefMut};
use std::process::{Child, Command};

/// A child process that is killed when this value is dropped, so that a failed test leaves nothing
/// running. It dereferences to the [`Child`].
pub struct KillOnDrop(Child);

impl KillOnDrop {
    /// Starts `command`, and panics if it cannot be started.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> KillOnDrop {
        match command.spawn() {
            Ok(child) => KillOnDrop(child),
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    /// Returns whether the process has exited, without waiting for it to.
    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Deref for KillOnDrop {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for KillOnDrop {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // Errors are ignored, since a second panic while a test is failing would abort the program.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns a command for `program`. If the program is missing, the test fails with a message that
/// names the Debian package to install: a test never passes by skipping.
#[track_caller]
pub fn required_program(program: &str, debian_package: &str) -> Command {
    let is_installed = Command::new(program).arg("--version").output().is_ok();
    assert!(is_installed, "this test needs {program}: run scripts/test, or apt-get install {debian_package}");
    Command::new(program)
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must exit with status 1, and returns its standard error.
#[track_caller]
pub fn stderr_of_failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    stderr
}
