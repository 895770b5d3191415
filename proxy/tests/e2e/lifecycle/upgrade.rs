//! Upgrading in place. The master executes the program that is now installed, and the old workers *drain*:
//! they finish the requests that they have, and then exit.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream acts on the end of
//! a request's path: `/gate` waits until `/open` is requested.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use shmeter_test_kit::{Client, KillOnDrop, Load, Signal, is_alive, wait_until};

use super::installed_program::{BUILT_PROGRAM, install, install_script, runs_program, start_installed};
use crate::harness::{
    DEFAULT_CONF, Instance, METRICS_PORT, PROXY_PORT, Sandbox, ShippedRows, TestConf, UPSTREAM_PORT,
    assert_contains,
};

/// Counts every request in the zone, and in a store in the reader's memory, which ships only at the shutdown.
const COUNTING_CONF: TestConf = TestConf {
    top: "shutdown_timeout 1h; store { interval 50ms; sink file rows every=1h; }",
    metrics: "counter all_total { flush 366d; }",
    ..DEFAULT_CONF
};

fn shipped_total(sandbox: &Sandbox) -> f64 {
    ShippedRows::from_file(&sandbox.path("rows")).sum("all_total", "value")
}

fn open_file_count(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

#[test]
fn three_upgrades_under_load_with_streams_open_refuse_no_connection_and_lose_no_count() {
    let sandbox = Sandbox::new();
    install(&sandbox, BUILT_PROGRAM);
    let instance = start_installed(&sandbox, COUNTING_CONF);
    let open_files_at_start = open_file_count(instance.pid());
    let requests = sandbox.start_load(4, |_| "/".into());
    let scrapes = Load::start(sandbox.address(METRICS_PORT), 2, |_| "/metrics".into());

    // Each program is left with an open request, so the workers of three programs drain at once.
    let mut waiting_clients = Vec::new();
    for _ in 0..3 {
        waiting_clients.push(sandbox.client().start_get("/gate"));
        requests.wait_for_progress();
        install(&sandbox, BUILT_PROGRAM);
        assert!(!runs_program(instance.pid(), sandbox.path("shmeter")));

        sandbox.run(&["-s", "upgrade"]);
        let processes = [vec![instance.pid()], sandbox.worker_pids("writer"), sandbox.worker_pids("reader")];
        for pid in processes.concat() {
            assert!(runs_program(pid, sandbox.path("shmeter")));
        }
    }
    assert!(sandbox.api("status")["draining"].as_array().unwrap().len() >= 3);
    assert_eq!(sandbox.read("test.pid"), format!("{}\n", instance.pid()));

    sandbox.get("/open");
    for mut client in waiting_clients {
        assert_eq!(client.receive().status, 200);
    }
    let totals = requests.finish();
    assert_eq!(totals.failed, 0);
    assert_eq!(scrapes.finish().failed, 0);
    // The four other requests are the three for `/gate` and the one for `/open`.
    let scrape = sandbox.wait_for_sum("all_total", totals.succeeded + 4);
    assert_eq!(scrape.sum("shmeter_worker_restarts_total"), 0.0);
    wait_until("the old workers have exited", || instance.children().len() == 3);
    wait_until("the master has closed their files", || {
        open_file_count(instance.pid()) <= open_files_at_start
    });

    instance.quit();
    assert_eq!(shipped_total(&sandbox), f64::from(totals.succeeded + 4));
    for name in ["test.pid", "test.pid.sock"] {
        assert!(!sandbox.path(name).exists(), "{name} is left behind");
    }
}

#[test]
fn sigusr2_follows_a_changed_link_found_through_the_search_path_and_takes_up_the_conf() {
    let sandbox = Sandbox::new();
    let link = sandbox.path("bin/shmeter");
    fs::create_dir(sandbox.path("bin")).unwrap();
    std::os::unix::fs::symlink(BUILT_PROGRAM, &link).unwrap();
    sandbox.configure(DEFAULT_CONF);
    let mut command = Command::new("shmeter");
    command.arg("-c").arg(sandbox.path("test.conf")).env_clear().env("PATH", sandbox.path("bin"));
    let instance = Instance::start(&sandbox, command);

    install(&sandbox, BUILT_PROGRAM);
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(sandbox.path("shmeter"), &link).unwrap();
    // A reload keeps the running program, and does not make the master forget where it is installed.
    sandbox.run(&["-s", "reload"]);
    assert!(runs_program(sandbox.worker_pids("writer")[0], BUILT_PROGRAM));

    sandbox.configure(TestConf { http: "server { listen @:18082; return 200 new; }", ..DEFAULT_CONF });
    instance.signal(Signal::USR2);
    sandbox.wait_for_log("upgraded to version");
    assert!(runs_program(instance.pid(), &link));
    assert_eq!(Client::new(sandbox.address(18082)).get("/").text(), "new");

    // The new program reloads, and still keeps a second instance out of the zone.
    sandbox.reload(DEFAULT_CONF);
    assert!(TcpStream::connect(sandbox.address(18082)).is_err());
    let second = Sandbox::new();
    let shared_zone = sandbox.path("test.zone");
    second.write("test.conf", &DEFAULT_CONF.text().replace("test.zone", shared_zone.to_str().unwrap()));
    assert_contains(&second.run_failing(&[]), &format!("pid {}", instance.pid()));
    instance.crash();
}

#[test]
fn a_shutdown_after_an_upgrade_waits_for_the_old_programs_requests_and_ships_them() {
    let sandbox = Sandbox::new();
    let mut instance = start_installed(&sandbox, COUNTING_CONF);
    let mut waiting_client = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);
    sandbox.run(&["-s", "upgrade"]);

    instance.signal(Signal::QUIT);
    wait_until("the listener closes", || TcpStream::connect(sandbox.address(PROXY_PORT)).is_err());
    assert_contains(&sandbox.run_failing(&["-s", "upgrade"]), "shutting down");
    Client::new(sandbox.address(UPSTREAM_PORT)).get("/open");
    assert_eq!(waiting_client.receive().status, 200);
    assert!(instance.wait_for_exit().success());
    assert_eq!(shipped_total(&sandbox), 1.0);
}

#[test]
fn an_old_worker_is_still_stopped_at_its_deadline_after_another_upgrade() {
    let sandbox = Sandbox::new();
    let _instance = start_installed(&sandbox, TestConf { top: "shutdown_timeout 2s;", ..DEFAULT_CONF });
    let first_writers = sandbox.worker_pids("writer");
    let mut hanging_client = sandbox.client().start_get("/hang");
    sandbox.wait_for_in_flight(1);

    sandbox.run(&["-s", "upgrade"]);
    sandbox.run(&["-s", "upgrade"]);
    assert_eq!(hanging_client.read_until_closed(), b"");
    wait_until("the first writers exit", || !first_writers.iter().any(|&pid| is_alive(pid)));
}

#[test]
fn signals_at_each_step_of_an_upgrade_wait_for_it_to_end() {
    let sandbox = Sandbox::new();
    let instance = start_installed(&sandbox, DEFAULT_CONF);
    // The script runs twice: as a child of the master for the trial, and then as the master. At that moment
    // the master has no signal handlers.
    install_script(
        &sandbox,
        r#"if [ "$SHMETER_UPGRADE" = trial ]; then kill -HUP "$PPID"; else kill -USR1 $$; kill -ALRM $$; fi
           exec "$real" "$@""#,
    );
    sandbox.run(&["-s", "upgrade"]);
    sandbox.wait_for_log("reloaded");
    let log = sandbox.log();
    assert!(log.find("upgraded").unwrap() < log.find("reloaded").unwrap(), "{log}");
    instance.quit();
}

#[test]
fn a_quit_at_each_step_of_an_upgrade_shuts_down_cleanly_and_loses_no_count() {
    let quit_in_trial = r#"kill -QUIT "$PPID"; exec sleep 600"#;
    let quit_at_handoff = r#"[ "$SHMETER_UPGRADE" = trial ] || kill -TERM $$; exec "$real" "$@""#;
    for script in [quit_in_trial, quit_at_handoff] {
        let sandbox = Sandbox::new();
        let mut instance = start_installed(&sandbox, COUNTING_CONF);
        sandbox.get("/");
        install_script(&sandbox, script);

        instance.signal(Signal::USR2);
        assert!(instance.wait_for_exit().success());
        assert_contains(&sandbox.log(), "the upgrade failed");
        assert_eq!(shipped_total(&sandbox), 1.0);
    }
}

#[test]
fn a_master_that_is_too_old_to_upgrade_is_sent_no_signal() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    // Like an old master, `sleep` would die of `SIGUSR2`. Such a master has a locked pid file, and no socket
    // beside that file.
    let mut old_master = KillOnDrop::spawn(Command::new("sleep").arg("600"));
    sandbox.write("test.pid", &format!("{}\n", old_master.id()));
    let pid_file = fs::File::open(sandbox.path("test.pid")).unwrap();
    rustix::fs::flock(&pid_file, rustix::fs::FlockOperation::LockExclusive).unwrap();

    let message = sandbox.run_failing(&["-s", "upgrade"]);
    assert_contains(&message, "too old to upgrade in place");
    assert_contains(&message, "takes a restart");
    assert!(!old_master.has_exited());
}
