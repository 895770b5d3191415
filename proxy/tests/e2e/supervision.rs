//! Workers that die, stop or hang.

use std::process::Command;

use shmeter_test_kit::*;

use crate::harness::*;

const EXPIRING: &str = "reclaim_interval 50ms; counter ids_total { label id $arg_id; expire 100ms; }";

fn churn(sandbox: &Sandbox) -> Load {
    Load::start(sandbox.address(PROXY_PORT), 8, |number| format!("/?id={number}"))
}

/// Waits until some more series have been reclaimed.
fn reclaim_goes_on(sandbox: &Sandbox) {
    let reclaimed = || sandbox.dump().sum("shmeter_series_reclaimed_total");
    let before = reclaimed();
    wait_until("more are reclaimed", || reclaimed() > before);
}

#[test]
fn a_killed_writer_or_reader_is_replaced_while_the_others_go_on() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { metrics: EXPIRING, ..DEFAULT_CONF });
    let load = churn(&sandbox);
    for role in ["writer", "reader"] {
        load.wait_for_progress();
        let before = sandbox.workers(role);
        send_signal(before[0], Signal::KILL);
        wait_until("it dies", || !is_alive(before[0]));
        sandbox.expect(&format!("shmeter_worker_restarts_total{{role=\"{role}\"}}"), 1);
        wait_until("it is replaced", || {
            sandbox.workers(role).len() == before.len() && sandbox.workers(role) != before
        });
        assert_contains(&sandbox.log(), &format!("the {role} {} ended: signal: 9", before[0]));
        reclaim_goes_on(&sandbox);
    }
    let LoadTotals { succeeded: answered, failed } = load.finish();
    instance.quit();
    let counted = sandbox.dump().sum("shmeter_http_requests_total") as u32;
    assert!(failed <= 8 && counted.abs_diff(answered) <= 8, "{counted} of {answered}, and {failed} failed");
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
}

#[test]
fn a_stopped_writer_holds_no_one_up_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { metrics: EXPIRING, ..DEFAULT_CONF });
    let (load, writers) = (churn(&sandbox), sandbox.workers("writer"));
    let mut probes = 0;
    for &writer in writers.iter().cycle().take(10) {
        load.wait_for_progress();
        send_signal(writer, Signal::STOP);
        // A signal takes a moment to land, and the writer may take a connection meanwhile.
        wait_until("it stops", || {
            std::fs::read_to_string(format!("/proc/{writer}/stat")).unwrap().contains(") T ")
        });
        probes += (0..20).filter(|_| sandbox.get("/?id=probe").status == 200).count() as u32;
        sandbox.scrape();
        send_signal(writer, Signal::CONT);
    }
    let LoadTotals { succeeded: answered, failed } = load.finish();
    assert_eq!((probes, failed, sandbox.workers("writer")), (200, 0, writers));
    instance.quit();
    assert_eq!(sandbox.dump().sum("shmeter_http_requests_total"), f64::from(answered + probes));
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
}

#[test]
fn a_stopped_reader_is_replaced_and_its_successor_answers() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { metrics: EXPIRING, ..DEFAULT_CONF });
    let (load, reader) = (churn(&sandbox), sandbox.workers("reader")[0]);
    send_signal(reader, Signal::STOP);
    load.wait_for_progress();
    assert_eq!(sandbox.scrape().sum("shmeter_worker_restarts_total"), 1.0);
    assert_contains(&sandbox.log(), &format!("the reader {reader} hangs"));
    reclaim_goes_on(&sandbox);
    let LoadTotals { succeeded: answered, failed } = load.finish();
    sandbox.expect("shmeter_http_requests_total", answered + failed);
}

#[test]
fn any_of_several_readers_takes_over_the_reclaim() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { top: "reader_processes 3;", metrics: EXPIRING, ..DEFAULT_CONF });
    let (_load, readers) = (churn(&sandbox), sandbox.workers("reader"));
    // With the master stopped there are no replacements, so it must be the reader that is left.
    instance.signal(Signal::STOP);
    for &reader in &readers[..2] {
        send_signal(reader, Signal::KILL);
        wait_until("it dies", || !is_alive(reader));
        reclaim_goes_on(&sandbox);
        sandbox.scrape();
    }
    instance.signal(Signal::CONT);
    sandbox.expect("shmeter_worker_restarts_total", 2);
}

#[test]
fn a_killed_writers_connections_leave_the_gauges() {
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { metrics: "gauge open { in_flight; label pid $pid; }", ..DEFAULT_CONF });
    let (writers, mut clients) = (sandbox.workers("writer"), Vec::new());
    for (stopped, count) in [(writers[1], 50), (writers[0], 7)] {
        send_signal(stopped, Signal::STOP);
        wait_until("it stops", || {
            std::fs::read_to_string(format!("/proc/{stopped}/stat")).unwrap().contains(") T ")
        });
        clients.extend((0..count).map(|_| sandbox.client().start_get("/hang")));
        sandbox.expect("open", clients.len() as u32);
        send_signal(stopped, Signal::CONT);
    }
    send_signal(writers[0], Signal::KILL);
    for gauge in ["open", "shmeter_http_requests_in_flight", "shmeter_http_connections"] {
        sandbox.expect(gauge, 7);
    }
}

#[test]
fn no_writer_cleans_up_when_two_hundred_thousand_series_expire() {
    let sandbox = Sandbox::new();
    let blocks: String = (0..100)
        .map(|index| format!("counter ids_total {{ label id $arg_id-{index}; when $arg_id; }}"))
        .collect();
    let metrics =
        format!("counter ids_total {{ label id -; when $arg_never; expire 1ms; max_series off; }} {blocks}");
    let instance = sandbox.start(TestConf { zone: "32m", metrics: &metrics, ..DEFAULT_CONF });
    // The master is stopped too, as it would replace the reader.
    let idle = [instance.pid(), sandbox.workers("reader")[0]];
    idle.into_iter().for_each(|pid| send_signal(pid, Signal::STOP));
    let mut client = sandbox.client();
    (1..=2000).for_each(|id| drop(client.get(&format!("/?id={id}"))));

    let load = Load::start(sandbox.address(PROXY_PORT), 4, |_| "/".into());
    (0..5).for_each(|_| load.wait_for_progress());
    assert_eq!(sandbox.dump().with_prefix("ids_total").len(), 200_000);
    idle.into_iter().rev().for_each(|pid| send_signal(pid, Signal::CONT));
    wait_until("the reader reclaims them", || {
        sandbox.scrape().sum("shmeter_series_reclaimed_total") == 200_000.0
    });
    assert_eq!(load.finish().failed, 0);
}

#[test]
fn workers_exit_with_their_master_even_when_stopped() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(DEFAULT_CONF);
    send_signal(sandbox.workers("writer")[0], Signal::STOP);
    assert_eq!(instance.children().len(), 3);
    instance.crash();
}

#[test]
fn a_worker_that_keeps_dying_comes_back_ever_later() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let (reader, mut dead) = (sandbox.workers("reader")[0], Vec::new());
    let began = Instant::now();
    while dead.len() < 6 {
        for writer in instance.children().into_iter().filter(|&pid| pid != reader) {
            send_signal(writer, Signal::KILL);
            dead.extend((!dead.contains(&writer)).then_some(writer));
        }
    }
    assert!(began.elapsed() >= Duration::from_millis(700), "there was no back-off");
    wait_until("it is not ready", || sandbox.ask("GET", "/-/ready").status == 503);
    assert_eq!(sandbox.get("/").status, 200);
}

#[test]
fn a_worker_that_is_signalled_drains_and_is_replaced() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let (mut open, writer) = (sandbox.client().start_get("/gate"), sandbox.workers("writer")[0]);
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    send_signal(writer, Signal::TERM);
    sandbox.expect("shmeter_worker_restarts_total", 1);
    sandbox.get("/open");
    assert_eq!(open.receive().status, 200);
    wait_until("it leaves", || !is_alive(writer));
}

#[test]
fn replacing_the_program_or_breaking_the_conf_on_disk_disturbs_nothing() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    // A copy made by this process could still be open in a child that another test is starting.
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_shmeter"))
            .arg(sandbox.path("shmeter"))
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(sandbox.path("shmeter"));
    command.arg("-c").arg(sandbox.path("test.conf"));
    let _instance = Instance::start(&sandbox, command);
    sandbox.write("new", "not a program");
    std::fs::rename(sandbox.path("new"), sandbox.path("shmeter")).unwrap();
    sandbox.run(&["-s", "reload"]);

    sandbox.write("test.conf", "half-edited {");
    let writers = sandbox.workers("writer");
    writers.iter().for_each(|&writer| send_signal(writer, Signal::KILL));
    sandbox.expect("shmeter_worker_restarts_total", 2);
    assert_eq!(sandbox.get("/").status, 200);
}
