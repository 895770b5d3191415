//! Tests of both sides of the pid file: the master's (`PidFile`) and that of `shmeter -s` (`RunningMaster`).
//! The master shows that it is alive by keeping a `flock` on the file. Such a lock belongs to an open file
//! and not to a process, so one process can act as both sides.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use super::outcome::{Change, MonotonicTime, Outcome};
use super::owner::PidFile;
use super::running_master::{RunningMaster, SignalError};
use super::{reload_file, socket};

/// Returns a new folder, and the path of a pid file in that folder.
fn pid_file_path() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("shmeter.pid");
    (folder, path)
}

fn own_pid_line() -> String {
    format!("{}\n", std::process::id())
}

#[test]
fn the_file_holds_the_pid_and_both_files_are_removed_on_drop() {
    let (folder, path) = pid_file_path();
    let pid_file = PidFile::create(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), own_pid_line());
    pid_file.publish(Change::Reload, Outcome { began: MonotonicTime::now(), result: Ok(()) });
    // The other two are `shmeter.pid.reload` and `shmeter.pid.sock`, which tell the outcome of the reload.
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);

    drop(pid_file);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_second_master_is_refused() {
    let (_folder, path) = pid_file_path();
    let _first = PidFile::create(&path).unwrap();
    let expected = format!(
        "cannot use the pid file {}: it belongs to a running instance, with pid {}",
        path.display(),
        std::process::id()
    );
    assert_eq!(PidFile::create(&path).unwrap_err().to_string(), expected);
    assert_eq!(fs::read_to_string(&path).unwrap(), own_pid_line());
}

#[test]
fn the_files_of_a_killed_master_are_not_believed_and_are_taken_over() {
    let (_folder, path) = pid_file_path();
    // No process holds a lock on this file, which is how a killed master leaves it.
    fs::write(&path, "2000000000\n").unwrap();
    fs::write(reload_file::path(&path), "{}").unwrap();
    let expected =
        format!("not running, by the pid file {}: the master that wrote it has gone", path.display());
    assert_eq!(RunningMaster::find(&path).unwrap_err().to_string(), expected);

    let _pid_file = PidFile::create(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), own_pid_line());
    assert!(!reload_file::path(&path).exists());
}

#[test]
fn a_file_that_holds_no_pid_is_left_alone() {
    let (_folder, path) = pid_file_path();
    for contents in ["some other file", "0\n", "-1\n"] {
        fs::write(&path, contents).unwrap();
        let message = PidFile::create(&path).unwrap_err().to_string();
        assert!(message.ends_with(": it holds something other than a pid"), "{message}");
        assert_eq!(fs::read_to_string(&path).unwrap(), contents);
    }
}

#[test]
fn a_symbolic_link_is_not_followed() {
    let (folder, path) = pid_file_path();
    let target = folder.path().join("target");
    std::os::unix::fs::symlink(&target, &path).unwrap();
    assert!(PidFile::create(&path).is_err());
    assert!(!target.exists());
}

#[test]
fn a_waiting_command_learns_whether_the_master_ended_with_a_failure() {
    let (_folder, path) = pid_file_path();
    let exit_with = |failure: Option<String>| {
        let pid_file = PidFile::create(&path).unwrap();
        let master = RunningMaster::find(&path).unwrap();
        pid_file.close(failure);
        master.wait_for_exit().map_err(|error| error.to_string())
    };
    assert_eq!(exit_with(None), Ok(()));
    assert_eq!(exit_with(Some("rows are lost".into())), Err("it has ended, but rows are lost".into()));
}

#[test]
fn the_reload_file_keeps_its_format() {
    let (folder, path) = pid_file_path();
    let pid_file = PidFile::create(&path).unwrap();
    // `shmeter -s` may be of another version than the master, so this JSON must not change.
    let json_for = |result| {
        pid_file.publish(Change::Reload, Outcome { began: MonotonicTime(12, 34), result });
        fs::read_to_string(folder.path().join("shmeter.pid.reload")).unwrap()
    };
    assert_eq!(json_for(Ok(())), r#"{"began":[12,34],"result":{"Ok":null}}"#);
    assert_eq!(json_for(Err("bad conf".into())), r#"{"began":[12,34],"result":{"Err":"bad conf"}}"#);
}

#[test]
fn only_a_reload_that_began_after_the_request_answers_it() {
    let (_folder, path) = pid_file_path();
    let pid_file = PidFile::create(&path).unwrap();
    let master = RunningMaster::find(&path).unwrap();
    // Without the socket, the command reads the outcome from the file, as it does for an older master.
    socket::remove(&path);
    // Times are seconds and nanoseconds. The reload is requested at `MonotonicTime(10, 500)`, and the zero
    // timeout makes the wait give up if the published outcome does not answer that request.
    let answer_after = |began, result| {
        pid_file.publish(Change::Reload, Outcome { began, result });
        master
            .wait_for_outcome(Change::Reload, MonotonicTime(10, 500), Duration::ZERO)
            .map_err(|error| error.to_string())
    };
    assert_eq!(answer_after(MonotonicTime(9, 900), Ok(())), Err("the master has not answered".into()));
    assert_eq!(answer_after(MonotonicTime(10, 500), Ok(())), Ok(()));
    assert_eq!(
        answer_after(MonotonicTime(11, 0), Err("bad conf".into())),
        Err("the reload failed, and the old conf goes on: bad conf".into())
    );
}

#[test]
fn the_wait_for_a_reload_ends_when_the_master_exits() {
    let (_folder, path) = pid_file_path();
    let pid_file = PidFile::create(&path).unwrap();
    let master = RunningMaster::find(&path).unwrap();
    drop(pid_file);
    let result = master.wait_for_outcome(Change::Reload, MonotonicTime::now(), Duration::from_secs(60));
    assert!(matches!(result, Err(SignalError::ExitedDuring(Change::Reload))), "{result:?}");
}

#[test]
fn the_socket_works_in_a_folder_whose_path_is_too_long_for_a_socket_address() {
    let (folder, _) = pid_file_path();
    let deep_folder = folder.path().join("x".repeat(200));
    fs::create_dir(&deep_folder).unwrap();
    let path = deep_folder.join("shmeter.pid");
    let _pid_file = PidFile::create(&path).unwrap();
    socket::connect(&path, rustix::process::getpid()).unwrap();
}

#[test]
fn a_socket_that_another_process_listens_on_is_not_believed() {
    let (_folder, path) = pid_file_path();
    let _pid_file = PidFile::create(&path).unwrap();
    let other_process = rustix::process::Pid::from_raw(2_000_000_000).unwrap();
    assert!(socket::connect(&path, other_process).is_err());
}
