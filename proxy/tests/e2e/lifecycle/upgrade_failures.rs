//! Upgrades that fail. The old program must go on without a lost request, and `-s upgrade` must say why.
//!
//! An upgrade runs the new program twice: for a *trial*, as a child of the master, and then for the
//! *handoff*, in place of the master. The environment variable `SHMETER_UPGRADE` says which.

use std::fs;
use std::process::Stdio;

use shmeter_test_kit::{KillOnDrop, Signal, is_alive, send_signal, wait_until};

use super::installed_program::{BUILT_PROGRAM, install, install_script, runs_program, start_installed};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const COUNTING_CONF: TestConf = TestConf { metrics: "counter all_total { }", ..DEFAULT_CONF };
const LAST_RELOAD_SUCCESSFUL: &str = "shmeter_config_last_reload_successful";

#[track_caller]
fn assert_upgrade_fails(sandbox: &Sandbox, cause: &str) {
    let message = sandbox.run_failing(&["-s", "upgrade"]);
    assert_contains(&message, "the upgrade failed, and the old program goes on");
    assert_contains(&message, cause);
    sandbox.wait_for_log(cause);
    assert_eq!(sandbox.scrape().get(LAST_RELOAD_SUCCESSFUL), 0.0);
}

#[test]
fn a_program_or_a_conf_that_fails_is_named_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let instance = start_installed(&sandbox, COUNTING_CONF);
    let writers = sandbox.worker_pids("writer");
    let load = sandbox.start_load(2, |_| "/".into());

    for (conf, cause) in [
        (TestConf { metrics: "countre all_total { }", ..COUNTING_CONF }, "unknown directive \"countre\""),
        (TestConf { zone: "4m", ..COUNTING_CONF }, "shm_zone size takes a restart"),
        // The sandbox's upstream server already listens on this port.
        (TestConf { server: "listen @:18081;", ..COUNTING_CONF }, "Address already in use"),
    ] {
        sandbox.configure(conf);
        assert_upgrade_fails(&sandbox, cause);
    }

    sandbox.configure(COUNTING_CONF);
    for (script, cause) in [
        ("echo libssl is missing >&2; exit 127", "(exit status: 127), and said: libssl is missing"),
        ("exit 0", "(exit status: 0)"),
        ("ulimit -c 0; kill -SEGV $$", "SIGSEGV"),
        (r#""$real" "$@"; exit"#, "must run it with `exec`"),
        (r#"echo "{\"pid\":$$,\"protocols\":[999]}" >&0; exec sleep 600"#, "no upgrade protocol in common"),
        (r#"touch -d yesterday shmeter; exec "$real" "$@""#, "changed again during the upgrade"),
    ] {
        install_script(&sandbox, script);
        assert_upgrade_fails(&sandbox, cause);
    }
    fs::remove_file(sandbox.path("shmeter")).unwrap();
    assert_upgrade_fails(&sandbox, "No such file");
    sandbox.write("shmeter", "not executable");
    assert_upgrade_fails(&sandbox, "Permission denied");
    assert_eq!(sandbox.worker_pids("writer"), writers);
    assert_eq!(instance.children().len(), 3);

    install_script(&sandbox, r#"exec "$real" "$@""#);
    sandbox.run(&["-s", "upgrade"]);
    let totals = load.finish();
    assert_eq!(totals.failed, 0);
    assert_eq!(sandbox.wait_for_sum("all_total", totals.succeeded).get(LAST_RELOAD_SUCCESSFUL), 1.0);
}

#[test]
fn a_program_that_hangs_is_killed_and_workers_are_replaced_meanwhile() {
    let sandbox = Sandbox::new();
    let _instance = start_installed(&sandbox, TestConf { writers: 1, ..DEFAULT_CONF });
    install_script(&sandbox, "sleep 600 & echo $! > sleeper.new; mv sleeper.new sleeper; wait");

    std::thread::scope(|scope| {
        scope.spawn(|| assert_upgrade_fails(&sandbox, "has not answered in 10 seconds"));
        wait_until("the new program runs", || sandbox.path("sleeper").exists());
        send_signal(sandbox.worker_pids("writer")[0], Signal::KILL);
        sandbox.wait_for_sum("shmeter_worker_restarts_total", 1);
        assert_eq!(sandbox.get("/").status, 200);
    });
    let sleeper = sandbox.read("sleeper").trim().parse().unwrap();
    wait_until("the program's own child is killed too", || !is_alive(sleeper));
}

#[test]
fn a_conf_that_breaks_after_the_trial_brings_the_old_program_back_with_its_own_conf() {
    let sandbox = Sandbox::new();
    install(&sandbox, BUILT_PROGRAM);
    let instance = start_installed(&sandbox, COUNTING_CONF);
    let writers = sandbox.worker_pids("writer");
    let load = sandbox.start_load(2, |_| "/".into());

    // The trial changes the type of `all_total`. By the time of the rollback, the old program's file is gone.
    sandbox.configure(TestConf { metrics: "gauge all_total { value 1; }", ..COUNTING_CONF });
    install_script(
        &sandbox,
        r#"[ "$SHMETER_UPGRADE" = trial ] || echo 'oops;' >> test.conf; exec "$real" "$@""#,
    );
    assert_upgrade_fails(&sandbox, "unknown directive \"oops\"");
    assert!(!runs_program(instance.pid(), BUILT_PROGRAM));
    assert_eq!(fs::read_to_string(format!("/proc/{}/comm", instance.pid())).unwrap(), "shmeter\n");
    assert_eq!(sandbox.worker_pids("writer"), writers);
    let totals = load.finish();
    assert_eq!(totals.failed, 0);
    sandbox.wait_for_sum("all_total", totals.succeeded);

    // The old program supervises its workers again.
    send_signal(writers[0], Signal::KILL);
    sandbox.wait_for_sum("shmeter_worker_restarts_total", 1);
    instance.quit();
}

#[test]
fn a_new_worker_that_dies_brings_the_old_program_back() {
    let sandbox = Sandbox::new();
    let instance = start_installed(&sandbox, TestConf { writers: 8, ..COUNTING_CONF });
    sandbox.get("/");

    // The test races with the upgrade to kill a new worker, and tries again if the upgrade has won.
    let mut old_writers = Vec::new();
    wait_until("an upgrade fails", || {
        old_writers = sandbox.worker_pids("writer");
        let old_children = instance.children();
        let mut command = KillOnDrop::spawn(sandbox.command(&["-s", "upgrade"]).stderr(Stdio::null()));
        while !command.has_exited() {
            // The trial is one new child, so if there are two then they are workers.
            let new_children: Vec<u32> =
                instance.children().into_iter().filter(|pid| !old_children.contains(pid)).collect();
            if let [_, new_worker, ..] = new_children[..] {
                send_signal(new_worker, Signal::KILL);
                break;
            }
        }
        !command.wait().unwrap().success()
    });

    sandbox.wait_for_log("the old program goes on: the ");
    wait_until("only the old workers are left", || instance.children().len() == 9);
    assert_eq!(sandbox.worker_pids("writer"), old_writers);
    assert_eq!(sandbox.reader_get("/-/ready").status, 200);
    sandbox.get("/");
    sandbox.wait_for_sum("all_total", 2);
    sandbox.run(&["-s", "upgrade"]);
    instance.quit();
}
