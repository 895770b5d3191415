//! What `shmeter -t` says about the paths of the logs, the pid file and the zone.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use rustix::event::{PollFd, PollFlags, Timespec};
use shmeter_test_kit::stderr_of_failure;

use super::{create_named_pipe, open_named_pipe};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

fn file_names(sandbox: &Sandbox) -> BTreeSet<OsString> {
    sandbox.folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

#[test]
fn the_check_refuses_each_path_that_a_start_cannot_open() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("folder")).unwrap();
    sandbox.write("text", "not a pid, and not a zone");
    symlink("missing/a.log", sandbox.path("dangling")).unwrap();
    symlink("text", sandbox.path("link")).unwrap();
    let _socket = UnixListener::bind(sandbox.path("socket")).unwrap();
    let good_conf = TestConf { top: "error_log e.log;", http: "access_log a.log;", ..DEFAULT_CONF }.text();

    let bad_for_all = ["missing/file", "folder", "text/file", "dangling", "socket"];
    let bad_for_own_files = [&bad_for_all[..], &["link", "text"]].concat();
    for (good_path, bad_paths) in [
        ("a.log", &bad_for_all[..]),
        ("e.log", &bad_for_all),
        ("test.pid", &bad_for_own_files),
        ("test.zone", &bad_for_own_files),
    ] {
        let line = 1 + good_conf.lines().position(|line| line.contains(good_path)).unwrap();
        for bad_path in bad_paths {
            sandbox.write("test.conf", &good_conf.replace(good_path, bad_path));
            let error = sandbox.run_failing(&["-t"]);
            assert_contains(&error, &format!("test.conf:{line}: "));
            assert_contains(&error, sandbox.path(bad_path).to_str().unwrap());
            // A start fails too.
            sandbox.run_failing(&[]);
        }
    }
}

#[test]
fn the_check_creates_nothing_and_does_not_end_the_input_of_a_named_pipe() {
    let sandbox = Sandbox::new();
    create_named_pipe(&sandbox, "read.pipe");
    create_named_pipe(&sandbox, "unread.pipe");
    let pipe = open_named_pipe(&sandbox, "read.pipe");
    sandbox.configure(TestConf {
        top: "error_log error.log; error_log syslog:server=@:1;",
        http: "access_log access.log; access_log read.pipe; access_log unread.pipe;",
        ..DEFAULT_CONF
    });
    let files_before = file_names(&sandbox);

    assert_contains(&sandbox.run(&["-t"]), "the conf is ok");

    assert_eq!(file_names(&sandbox), files_before);
    // A pipe polls as hung up once a writer has opened and closed it.
    let mut descriptors = [PollFd::new(&pipe, PollFlags::IN)];
    assert_eq!(rustix::event::poll(&mut descriptors, Some(&Timespec::default())), Ok(0));
}

#[test]
fn the_check_leaves_a_running_instance_alone() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { http: "access_log access.log;", ..DEFAULT_CONF });
    sandbox.run(&["-t"]);
    instance.quit();
}

#[test]
fn a_variable_in_a_logs_path_is_noticed_even_beside_a_value_from_the_environment() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf { http: "access_log ${env:PREFIX}$uri combined buffer=1k;", ..DEFAULT_CONF });
    assert_contains(&stderr_of_failure(sandbox.command(&["-t"]).env("PREFIX", "a")), "has variables");

    // A `$` that comes from the environment is an ordinary character.
    sandbox.configure(TestConf { http: "access_log ${env:PREFIX}.log combined buffer=1k;", ..DEFAULT_CONF });
    assert!(sandbox.command(&["-t"]).env("PREFIX", "a$b").output().unwrap().status.success());
}

#[test]
fn a_users_metric_may_have_the_name_of_the_counter_of_dropped_lines_and_the_check_warns_of_that() {
    let sandbox = Sandbox::new();
    let metrics = "counter shmeter_log_lines_dropped_total { }";
    let _instance = sandbox.start(TestConf { metrics, http: "access_log /dev/full;", ..DEFAULT_CONF });
    sandbox.get("/");
    sandbox.wait_for_log("has dropped 1 line");
    sandbox.wait_for_sum("shmeter_log_lines_dropped_total", 1);

    let output = sandbox.command(&["-t"]).output().unwrap();
    assert!(output.status.success());
    assert_contains(&String::from_utf8_lossy(&output.stderr), "shmeter: warning: ");
}
