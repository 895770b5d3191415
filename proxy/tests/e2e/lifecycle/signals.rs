//! Signals and `shmeter -s` in awkward conditions: stray signals, a full disk, and a killed master.

use std::net::TcpListener;

use rustix::process::{Pid, Resource, Rlimit};
use shmeter_test_kit::{KillOnDrop, Signal, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf, assert_contains};

/// The signals that nginx's processes survive, and that ask nothing of shmeter's master.
const STRAY_SIGNALS: [Signal; 6] =
    [Signal::WINCH, Signal::ALARM, Signal::IO, Signal::PIPE, Signal::SYS, Signal::XFSZ];

#[test]
fn no_signal_of_nginx_kills_the_master_or_a_worker_even_as_it_starts() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(DEFAULT_CONF);

    for change in ["reload", "upgrade"] {
        let mut command = KillOnDrop::spawn(&mut sandbox.command(&["-s", change]));
        while !command.has_exited() {
            for signal in STRAY_SIGNALS {
                instance.signal(signal);
            }
            for child in instance.children() {
                for signal in STRAY_SIGNALS.into_iter().chain([Signal::HUP, Signal::USR1, Signal::USR2]) {
                    send_signal(child, signal);
                }
            }
        }
        assert!(command.wait().unwrap().success(), "the {change} failed");
    }
    assert_eq!(sandbox.get("/").status, 200);
    assert_eq!(sandbox.scrape().sum("shmeter_worker_restarts_total"), 0.0);
    instance.quit();
}

#[test]
fn a_reload_gives_its_outcome_when_the_master_can_write_no_file() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(DEFAULT_CONF);
    // As on a full disk, every write of the master's to a file now fails.
    let master = Pid::from_raw(instance.pid().cast_signed());
    rustix::process::prlimit(master, Resource::Fsize, Rlimit { current: Some(0), maximum: None }).unwrap();

    sandbox.reload(TestConf { writers: 1, ..DEFAULT_CONF });
    assert_eq!(sandbox.worker_pids("writer").len(), 1);
    sandbox.configure(TestConf { metrics: "oops;", ..DEFAULT_CONF });
    assert_contains(&sandbox.run_failing(&["-s", "reload"]), "unknown directive \"oops\"");
    assert!(!sandbox.path("test.pid.reload").exists());
}

#[test]
fn an_instance_starts_right_after_its_predecessor_is_killed() {
    let sandbox = Sandbox::new();
    let mut instances = Vec::new();
    // A zone cannot be resized while the dying workers have it open.
    for zone in ["8m", "8m", "4m", "8m"] {
        let instance = sandbox.start(TestConf { zone, ..DEFAULT_CONF });
        assert_eq!(sandbox.get("/").status, 200);
        instance.signal(Signal::KILL);
        instances.push(instance);
    }
}

#[test]
fn a_start_after_a_kill_waits_for_the_port_to_be_released() {
    let sandbox = Sandbox::new();
    sandbox.start(DEFAULT_CONF).crash();
    // This socket stands for that of a worker which is slow to die.
    let socket = TcpListener::bind(sandbox.address(PROXY_PORT)).unwrap();
    std::fs::remove_file(sandbox.path("stderr")).unwrap();

    std::thread::scope(|scope| {
        scope.spawn(|| {
            // The master opens the zone just before it binds its sockets.
            wait_until("the master has opened the zone", || sandbox.log().contains("going on with the zone"));
            drop(socket);
        });
        let _instance = sandbox.start_configured();
        assert_eq!(sandbox.get("/").status, 200);
    });
}
