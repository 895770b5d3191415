//! The directives that set the processes up: `user`, the limits, `env`, `daemon`, and `error_log` in a block.
//!
//! Only root can change its user. Run as root, the tests of `user` check that the workers give root up. Run as
//! anyone else, they check that the directive gets a warning and that the instance works all the same.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its port 1.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::geteuid;
use shmeter_test_kit::{Signal, is_alive, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// The id of the user `nobody`, and of that user's group.
const NOBODY: u32 = 65534;

const AS_NOBODY: TestConf =
    TestConf { top: "user nobody;", http: "access_log access.log;", writers: 1, ..DEFAULT_CONF };

fn expected_worker_uid() -> u32 {
    if geteuid().is_root() { NOBODY } else { geteuid().as_raw() }
}

/// Returns the words after `name` in its line of a file of `/proc`.
fn words_in_proc(path: &str, name: &str) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().map(String::from).collect()
}

#[track_caller]
fn assert_workers_are_not_root(sandbox: &Sandbox) {
    for pid in [sandbox.worker_pids("writer"), sandbox.worker_pids("reader")].concat() {
        for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            let status = format!("{}/status", thread.unwrap().path().display());
            // The four ids are the real, the effective, the saved and the file system's.
            assert_eq!(words_in_proc(&status, "Uid:"), vec![expected_worker_uid().to_string(); 4]);
            if geteuid().is_root() {
                assert_eq!(words_in_proc(&status, "Gid:"), vec![NOBODY.to_string(); 4]);
                assert_eq!(words_in_proc(&status, "Groups:"), [NOBODY.to_string()]);
            }
        }
    }
}

fn wait_until_logged(sandbox: &Sandbox, file: &str, path: &str) {
    wait_until(&format!("{file} has {path}"), || {
        sandbox.get(path);
        sandbox.read_or_empty(file).contains(path)
    });
}

#[test]
fn workers_run_as_the_user_through_a_reload_an_upgrade_and_a_restart() {
    let sandbox = Sandbox::new();
    // The workers' user cannot even enter the folder of the zone and the log.
    fs::set_permissions(sandbox.folder(), Permissions::from_mode(0o700)).unwrap();
    let instance = sandbox.start(AS_NOBODY);
    assert_eq!(sandbox.log().contains("super-user privileges"), !geteuid().is_root());
    let zone = fs::metadata(sandbox.path("test.zone")).unwrap();
    assert_eq!((zone.uid(), zone.mode() & 0o777), (expected_worker_uid(), 0o600));
    assert_workers_are_not_root(&sandbox);

    for change in ["reload", "upgrade"] {
        sandbox.run(&["-s", change]);
        wait_until("the old workers have exited", || instance.children().len() == 2);
        assert_workers_are_not_root(&sandbox);
        wait_until_logged(&sandbox, "access.log", &format!("/after-{change}"));
    }
    assert!(!sandbox.log().contains("[error]"), "{}", sandbox.log());
    instance.quit();

    let counted = sandbox.dump().sum("shmeter_http_requests_total");
    assert!(counted >= 2.0);
    sandbox.run(&["verify"]);
    let instance = sandbox.start_configured();
    sandbox.wait_for_sum("shmeter_http_requests_total", counted);

    // A suspended worker cannot notice that its master has gone, so the kernel has to kill it.
    send_signal(sandbox.worker_pids("writer")[0], Signal::STOP);
    instance.crash();
}

#[test]
fn a_rotated_log_is_given_to_the_workers_user_but_a_links_target_is_not() {
    let sandbox = Sandbox::new();
    fs::set_permissions(sandbox.folder(), Permissions::from_mode(0o755)).unwrap();
    sandbox.write("target", "");
    std::os::unix::fs::symlink("target", sandbox.path("link.log")).unwrap();
    let _instance =
        sandbox.start(TestConf { http: "access_log link.log; access_log access.log;", ..AS_NOBODY });

    fs::rename(sandbox.path("access.log"), sandbox.path("rotated.log")).unwrap();
    sandbox.run(&["-s", "reopen"]);
    wait_until_logged(&sandbox, "access.log", "/after-rotation");
    assert_eq!(fs::metadata(sandbox.path("access.log")).unwrap().uid(), expected_worker_uid());
    assert_eq!(fs::metadata(sandbox.path("target")).unwrap().uid(), geteuid().as_raw());
}

#[test]
fn workers_get_the_confs_limits_and_environment() {
    let sandbox = Sandbox::new();
    let top = "worker_rlimit_nofile 500; env TZ; env SHOP_MODE=a=b; worker_shutdown_timeout 5s; daemon off;";
    let _instance = sandbox.start(TestConf { top, writers: 1, ..DEFAULT_CONF });
    let pid = sandbox.worker_pids("writer")[0];
    assert_eq!(words_in_proc(&format!("/proc/{pid}/limits"), "Max open files")[..2], ["500", "500"]);
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap();
    assert!(environment.split(|&byte| byte == 0).any(|variable| variable == b"SHOP_MODE=a=b"));
}

/// Stops an instance that is no child of the test.
struct StopOnDrop<'a>(&'a Sandbox);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&["-s", "stop"]).output();
    }
}

#[test]
fn daemon_on_returns_once_the_instance_is_ready_or_has_failed() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf { top: "daemon on; error_log error.log;", writers: 1, ..DEFAULT_CONF });
    let _stop = StopOnDrop(&sandbox);
    sandbox.run(&[]);
    assert_eq!(sandbox.get("/").status, 200);
    assert_contains(&sandbox.run_failing(&[]), "belongs to a running instance");

    let master: u32 = sandbox.read("test.pid").trim().parse().unwrap();
    sandbox.run(&["-s", "upgrade"]);
    assert!(is_alive(master));
    sandbox.run(&["-s", "quit"]);
}

#[test]
fn a_requests_errors_go_only_to_the_error_logs_of_its_innermost_block() {
    let sandbox = Sandbox::new();
    let http = "server {
        listen @:18082;
        error_log server.log;
        location /inherits { proxy_pass http://@:1; }
        location /own { error_log own.log warn; error_log copy.log; proxy_pass http://@:1; }
    }";
    let server = "location /top { proxy_pass http://@:1; }";
    let _instance = sandbox.start(TestConf { http, server, writers: 1, ..DEFAULT_CONF });
    let mut client = shmeter_test_kit::Client::new(sandbox.address(18082));
    client.get("/own");
    shmeter_test_kit::Client::new(sandbox.address(18082)).get("/inherits");
    sandbox.get("/top");

    let expected =
        [("own.log", "/own"), ("copy.log", "/own"), ("server.log", "/inherits"), ("stderr", "/top")];
    for (file, wanted) in expected {
        wait_until(&format!("{file} has {wanted}"), || sandbox.read(file).contains(wanted));
        for path in ["/own", "/inherits", "/top"] {
            assert_eq!(sandbox.read(file).contains(path), path == wanted, "{path} in {file}");
        }
    }
}
