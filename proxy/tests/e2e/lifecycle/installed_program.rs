//! A copy of the program in a test's own folder, which the test can replace as a package manager would.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use shmeter_test_kit::stdout_of;

use crate::harness::{Instance, Sandbox, TestConf};

/// The program that Cargo has built.
pub const BUILT_PROGRAM: &str = env!("CARGO_BIN_EXE_shmeter");

/// Installs a copy of `source` as the sandbox's file `shmeter`, by renaming it over the previous file.
pub fn install(sandbox: &Sandbox, source: impl AsRef<Path>) {
    // Another process makes the copy. If this process wrote it, a child that another test is just starting
    // could inherit the open file, and running it would fail with "Text file busy".
    stdout_of(Command::new("install").arg(source.as_ref()).arg(sandbox.path("shmeter.new")));
    fs::rename(sandbox.path("shmeter.new"), sandbox.path("shmeter")).unwrap();
}

/// Installs a shell script in place of the program. The script runs in the sandbox's folder, and has the path
/// of the real program in `$real`.
pub fn install_script(sandbox: &Sandbox, script: &str) {
    fs::write(sandbox.path("script"), format!("#!/bin/sh\nreal='{BUILT_PROGRAM}'\n{script}\n")).unwrap();
    install(sandbox, sandbox.path("script"));
}

/// Starts an instance from the sandbox's file `shmeter`. If there is no such file yet, it is created as a
/// symbolic link to the built program.
pub fn start_installed<'a>(sandbox: &'a Sandbox, conf: TestConf) -> Instance<'a> {
    let program = sandbox.path("shmeter");
    if !program.exists() {
        std::os::unix::fs::symlink(BUILT_PROGRAM, &program).unwrap();
    }
    sandbox.configure(conf);
    let mut command = Command::new(program);
    command.args(["-c", "test.conf"]).current_dir(sandbox.folder()).env_remove("NOTIFY_SOCKET");
    Instance::start(sandbox, command)
}

/// Returns whether the process `pid` is running the program in the file at `path`.
pub fn runs_program(pid: u32, path: impl AsRef<Path>) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    identity(fs::metadata(format!("/proc/{pid}/exe")).unwrap()) == identity(fs::metadata(path).unwrap())
}
