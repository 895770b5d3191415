//! Workers that die, stop or hang.

use std::process::Command;

use crate::harness::*;

const EXPIRING: &str = "reclaim_interval 50ms; counter ids_total { label id $arg_id; expire 100ms; }";

fn churn(site: &Site) -> Load {
    Load::start(site.address(PROXY), 8, |number| format!("/?id={number}"))
}

/// Waits until some more series have been reclaimed.
fn reclaim_goes_on(site: &Site) {
    let reclaimed = || site.dump().sum("shmeter_series_reclaimed_total");
    let before = reclaimed();
    wait_until("more are reclaimed", || reclaimed() > before);
}

#[test]
fn a_killed_writer_or_reader_is_replaced_while_the_others_go_on() {
    let site = Site::new();
    let instance = site.start(Parts { metrics: EXPIRING, ..PLAIN });
    let load = churn(&site);
    for role in ["writer", "reader"] {
        load.goes_on();
        let before = site.workers(role);
        send(before[0], Signal::KILL);
        wait_until("it dies", || !is_alive(before[0]));
        site.expect(&format!("shmeter_worker_restarts_total{{role=\"{role}\"}}"), 1);
        wait_until("it is replaced", || {
            site.workers(role).len() == before.len() && site.workers(role) != before
        });
        assert_has(&site.log(), &format!("the {role} {} ended: signal: 9", before[0]));
        reclaim_goes_on(&site);
    }
    let (answered, failed) = load.finish();
    instance.quit();
    let counted = site.dump().sum("shmeter_http_requests_total") as u32;
    assert!(failed <= 8 && counted.abs_diff(answered) <= 8, "{counted} of {answered}, and {failed} failed");
    assert_has(&site.run(&["verify"]), " 0 bytes leaked");
}

#[test]
fn a_stopped_writer_holds_no_one_up_and_loses_nothing() {
    let site = Site::new();
    let instance = site.start(Parts { metrics: EXPIRING, ..PLAIN });
    let (load, writers) = (churn(&site), site.workers("writer"));
    let mut probes = 0;
    for &writer in writers.iter().cycle().take(10) {
        load.goes_on();
        send(writer, Signal::STOP);
        // A signal takes a moment to land, and the writer may take a connection meanwhile.
        wait_until("it stops", || {
            std::fs::read_to_string(format!("/proc/{writer}/stat")).unwrap().contains(") T ")
        });
        probes += (0..20).filter(|_| site.get("/?id=probe").status == 200).count() as u32;
        site.scrape();
        send(writer, Signal::CONT);
    }
    let (answered, failed) = load.finish();
    assert_eq!((probes, failed, site.workers("writer")), (200, 0, writers));
    instance.quit();
    assert_eq!(site.dump().sum("shmeter_http_requests_total"), f64::from(answered + probes));
    assert_has(&site.run(&["verify"]), " 0 bytes leaked");
}

#[test]
fn a_stopped_reader_is_replaced_and_its_successor_answers() {
    let site = Site::new();
    let _instance = site.start(Parts { metrics: EXPIRING, ..PLAIN });
    let (load, reader) = (churn(&site), site.workers("reader")[0]);
    send(reader, Signal::STOP);
    load.goes_on();
    assert_eq!(site.scrape().sum("shmeter_worker_restarts_total"), 1.0);
    assert_has(&site.log(), &format!("the reader {reader} hangs"));
    reclaim_goes_on(&site);
    let (answered, failed) = load.finish();
    site.expect("shmeter_http_requests_total", answered + failed);
}

#[test]
fn any_of_several_readers_takes_over_the_reclaim() {
    let site = Site::new();
    let instance = site.start(Parts { top: "reader_processes 3;", metrics: EXPIRING, ..PLAIN });
    let (_load, readers) = (churn(&site), site.workers("reader"));
    // With the master stopped there are no replacements, so it must be the reader that is left.
    instance.signal(Signal::STOP);
    for &reader in &readers[..2] {
        send(reader, Signal::KILL);
        wait_until("it dies", || !is_alive(reader));
        reclaim_goes_on(&site);
        site.scrape();
    }
    instance.signal(Signal::CONT);
    site.expect("shmeter_worker_restarts_total", 2);
}

#[test]
fn a_killed_writers_connections_leave_the_gauges() {
    let site = Site::new();
    let _instance = site.start(Parts { metrics: "gauge open { in_flight; label pid $pid; }", ..PLAIN });
    let (writers, mut clients) = (site.workers("writer"), Vec::new());
    for (stopped, count) in [(writers[1], 50), (writers[0], 7)] {
        send(stopped, Signal::STOP);
        wait_until("it stops", || {
            std::fs::read_to_string(format!("/proc/{stopped}/stat")).unwrap().contains(") T ")
        });
        clients.extend((0..count).map(|_| site.client().begin("/hang")));
        site.expect("open", clients.len() as u32);
        send(stopped, Signal::CONT);
    }
    send(writers[0], Signal::KILL);
    for gauge in ["open", "shmeter_http_requests_in_flight", "shmeter_http_connections"] {
        site.expect(gauge, 7);
    }
}

#[test]
fn no_writer_cleans_up_when_two_hundred_thousand_series_expire() {
    let site = Site::new();
    let blocks: String = (0..100)
        .map(|index| format!("counter ids_total {{ label id $arg_id-{index}; when $arg_id; }}"))
        .collect();
    let metrics =
        format!("counter ids_total {{ label id -; when $arg_never; expire 1ms; max_series off; }} {blocks}");
    let instance = site.start(Parts { zone: "32m", metrics: &metrics, ..PLAIN });
    // The master is stopped too, as it would replace the reader.
    let idle = [instance.pid(), site.workers("reader")[0]];
    idle.into_iter().for_each(|pid| send(pid, Signal::STOP));
    let mut client = site.client();
    (1..=2000).for_each(|id| drop(client.get(&format!("/?id={id}"))));

    let load = Load::start(site.address(PROXY), 4, |_| "/".into());
    (0..5).for_each(|_| load.goes_on());
    assert_eq!(site.dump().all("ids_total").len(), 200_000);
    idle.into_iter().rev().for_each(|pid| send(pid, Signal::CONT));
    wait_until("the reader reclaims them", || {
        site.scrape().sum("shmeter_series_reclaimed_total") == 200_000.0
    });
    assert_eq!(load.finish().1, 0);
}

#[test]
fn workers_exit_with_their_master_even_when_stopped() {
    let site = Site::new();
    let instance = site.start(PLAIN);
    send(site.workers("writer")[0], Signal::STOP);
    assert_eq!(instance.children().len(), 3);
    instance.crash();
}

#[test]
fn a_worker_that_keeps_dying_comes_back_ever_later() {
    let site = Site::new();
    let instance = site.start(Parts { writers: 1, ..PLAIN });
    let (reader, mut dead) = (site.workers("reader")[0], Vec::new());
    let began = Instant::now();
    while dead.len() < 6 {
        for writer in instance.children().into_iter().filter(|&pid| pid != reader) {
            send(writer, Signal::KILL);
            dead.extend((!dead.contains(&writer)).then_some(writer));
        }
    }
    assert!(began.elapsed() >= Duration::from_millis(700), "there was no back-off");
    wait_until("it is not ready", || site.ask("GET", "/-/ready").status == 503);
    assert_eq!(site.get("/").status, 200);
}

#[test]
fn a_worker_that_is_signalled_drains_and_is_replaced() {
    let site = Site::new();
    let _instance = site.start(Parts { writers: 1, ..PLAIN });
    let (mut open, writer) = (site.client().begin("/gate"), site.workers("writer")[0]);
    site.expect("shmeter_http_requests_in_flight", 1);
    send(writer, Signal::TERM);
    site.expect("shmeter_worker_restarts_total", 1);
    site.get("/open");
    assert_eq!(open.receive().status, 200);
    wait_until("it leaves", || !is_alive(writer));
}

#[test]
fn replacing_the_program_or_breaking_the_conf_on_disk_disturbs_nothing() {
    let site = Site::new();
    site.configure(PLAIN);
    // A copy made by this process could still be open in a child that another test is starting.
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_shmeter"))
            .arg(site.path("shmeter"))
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(site.path("shmeter"));
    command.arg("-c").arg(site.path("test.conf"));
    let _instance = Instance::start(&site, command);
    site.write("new", "not a program");
    std::fs::rename(site.path("new"), site.path("shmeter")).unwrap();
    site.run(&["-s", "reload"]);

    site.write("test.conf", "half-edited {");
    let writers = site.workers("writer");
    writers.iter().for_each(|&writer| send(writer, Signal::KILL));
    site.expect("shmeter_worker_restarts_total", 2);
    assert_eq!(site.get("/").status, 200);
}
