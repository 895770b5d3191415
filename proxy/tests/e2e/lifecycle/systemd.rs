//! The notifications that the master sends to systemd, through the socket that `NOTIFY_SOCKET` names.

use std::os::unix::net::UnixDatagram;

use shmeter_test_kit::WAIT_TIMEOUT;

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, assert_contains};

#[test]
fn systemd_is_told_of_readiness_reloads_upgrades_and_shutdown() {
    let sandbox = Sandbox::new();
    let systemd = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    sandbox.configure(DEFAULT_CONF);
    let mut command = sandbox.command(&[]);
    command.env("NOTIFY_SOCKET", sandbox.path("notify"));

    let instance = Instance::start(&sandbox, command);
    sandbox.run(&["-s", "reload"]);
    // An upgrade keeps the main pid, so to systemd it is one more reload.
    sandbox.run(&["-s", "upgrade"]);
    instance.quit();

    let reloading = "RELOADING=1\nMONOTONIC_USEC=";
    for expected in ["READY=1", reloading, "READY=1", reloading, "READY=1", "STOPPING=1"] {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        assert_contains(std::str::from_utf8(&message[..length]).unwrap(), expected);
    }
}
