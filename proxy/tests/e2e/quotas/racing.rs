//! One host admits exactly a quota's limit, whatever happens to its processes meanwhile.

use std::thread;

use shmeter_test_kit::{Redis, Signal, is_alive, send_signal, wait_until};

use super::{calls_quota, race, used, wait_for_billed, wait_for_used};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, avoid_midnight};

fn four_writers(top: &str) -> TestConf<'_> {
    TestConf { writers: 4, top, http: "enforce_quota calls;", ..DEFAULT_CONF }
}

fn kill_workers(sandbox: &Sandbox, role: &str) {
    for pid in sandbox.worker_pids(role) {
        send_signal(pid, Signal::KILL);
        wait_until("the worker has died", || !is_alive(pid));
    }
}

#[test]
fn of_900_racing_requests_exactly_500_are_admitted_and_billed_across_a_reload_a_restart_and_a_killed_reader()
{
    avoid_midnight();
    let redis = Redis::start("");
    let sandbox = Sandbox::new();
    let top = calls_quota(&redis, "edge", 500);
    let instance = sandbox.start(four_writers(&top));
    assert_eq!(race(&sandbox, "undisturbed", 900), 500);
    wait_for_billed(&sandbox, "undisturbed", 500);
    sandbox.wait_for_sum("shmeter_quota_rejections_total{quota=\"calls\"}", 400);

    let mut admitted = thread::scope(|scope| {
        scope.spawn(|| sandbox.run(&["-s", "reload"]));
        race(&sandbox, "acme", 200)
    });
    instance.quit();
    let instance = sandbox.start_configured();
    admitted += race(&sandbox, "acme", 200);
    kill_workers(&sandbox, "reader");
    admitted += race(&sandbox, "acme", 500);
    assert_eq!(admitted, 500);
    wait_for_billed(&sandbox, "acme", 500);

    // A host that has lost its zone has loaded the total by the time that it is ready.
    instance.quit();
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    let _instance = sandbox.start_configured();
    assert_eq!(sandbox.get("/?tenant=acme").status, 429);
}

#[test]
fn a_tenant_gets_back_what_the_open_requests_of_a_killed_writer_had_taken() {
    avoid_midnight();
    let redis = Redis::start("");
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { writers: 1, ..four_writers(&calls_quota(&redis, "edge", 5)) });
    assert_eq!(race(&sandbox, "acme", 2), 2);
    let _open: Vec<_> = (0..3).map(|_| sandbox.client().start_get("/hang?tenant=acme")).collect();
    wait_for_used(&sandbox, "acme", 5);
    assert_eq!(sandbox.get("/?tenant=acme").status, 429);

    kill_workers(&sandbox, "writer");
    wait_for_used(&sandbox, "acme", 2);
    assert_eq!(race(&sandbox, "acme", 10), 3);
    wait_for_billed(&sandbox, "acme", 5);
}

#[test]
fn the_memory_store_keeps_the_totals_through_a_reload_that_adds_a_quota_and_forgets_them_at_a_restart() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let usage = |quota: &str| format!("usage {{ tenant $arg_tenant; flow requests; {quota} }}");
    let instance = sandbox.start(TestConf { top: &usage(""), ..DEFAULT_CONF });
    assert_eq!(race(&sandbox, "acme", 6), 6);
    wait_for_billed(&sandbox, "acme", 6);

    let with_quota = usage("quota calls { flow requests; limit 10; period day; }");
    sandbox.reload(TestConf { writers: 2, ..four_writers(&with_quota) });
    // The old writers, which know of no quota, may still accept a connection until they exit.
    wait_until("the old workers have exited", || instance.children().len() == 3);
    assert_eq!(race(&sandbox, "acme", 20), 4);

    instance.quit();
    let _instance = sandbox.start_configured();
    assert_eq!(used(&sandbox, "acme"), 0);
    assert_eq!(race(&sandbox, "acme", 20), 10);
}
