//! The built-in metrics about shmeter's own processes and connections, compared with what the kernel says.

use std::time::{SystemTime, UNIX_EPOCH};

use shmeter_test_kit::{Client, Signal, send_signal, wait_for, wait_until};

use super::wait_for_faults;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// Returns the value of `shmeter_NAME` for `role`, or 0 if there is no such series.
fn figure(sandbox: &Sandbox, name: &str, role: &str) -> f64 {
    sandbox.scrape().sum(&format!("shmeter_{name}{{role=\"{role}\"}}"))
}

fn open_descriptors(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

fn resident_bytes(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

fn unix_time() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[test]
fn each_roles_figures_are_those_of_its_processes() {
    let sandbox = Sandbox::new();
    let before_start = unix_time();
    let conf = TestConf { top: "worker_rlimit_nofile 200;", metrics: "builtin off;", ..DEFAULT_CONF };
    let _instance = sandbox.start(conf);
    let writers = sandbox.worker_pids("writer");
    let mut clients: Vec<Client> = (0..30).map(|_| sandbox.client()).collect();
    for client in &mut clients {
        client.get("/");
        client.get("/");
    }
    sandbox.wait_for_sum("shmeter_connections_accepted_total", 30);

    wait_until("the writers' descriptors and memory show", || {
        let descriptors: usize = writers.iter().copied().map(open_descriptors).sum();
        let resident: f64 = writers.iter().copied().map(resident_bytes).sum();
        let reported_resident = figure(&sandbox, "process_resident_memory_bytes", "writer");
        // Before Linux 6.2, the count of each process's descriptors is two too high.
        let extra_descriptors = figure(&sandbox, "process_open_fds", "writer") - descriptors as f64;
        (0.0..=4.0).contains(&extra_descriptors) && (reported_resident / resident - 1.0).abs() < 0.1
    });
    assert_eq!(figure(&sandbox, "process_max_fds", "writer"), 400.0);
    // One of the two writers has at least half of the clients.
    assert!((15.0 / 200.0..1.0).contains(&figure(&sandbox, "process_fd_usage_ratio", "writer")));

    for (role, count) in [("master", 1.0), ("writer", 2.0), ("reader", 1.0)] {
        assert_eq!(figure(&sandbox, "processes", role), count);
        let start = figure(&sandbox, "process_start_time_seconds", role);
        assert!(before_start - 1.0 < start && start < unix_time() + 1.0, "{role} {start}");
        let private = figure(&sandbox, "process_private_memory_bytes", role);
        assert!(0.0 < private && private < figure(&sandbox, "process_virtual_memory_bytes", role), "{role}");
    }
    sandbox.scrape().assert_promtool_accepts();
}

#[test]
fn a_writer_that_is_near_its_limit_on_descriptors_is_a_fault_until_its_clients_leave() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { writers: 1, top: "worker_rlimit_nofile 200;", ..DEFAULT_CONF });
    let room = 190 - open_descriptors(sandbox.worker_pids("writer")[0]);
    let mut clients: Vec<Client> = (0..room).map(|_| sandbox.client()).collect();
    for client in &mut clients {
        client.get("/");
    }
    wait_for_faults(&sandbox, &["descriptors_running_out"]);
    drop(clients);
    wait_for_faults(&sandbox, &[]);
}

#[test]
fn cpu_time_does_not_fall_when_a_writer_is_replaced() {
    let sandbox = Sandbox::new();
    let conf = TestConf { writers: 1, ..DEFAULT_CONF };
    let _instance = sandbox.start(conf);
    let cpu_seconds = || figure(&sandbox, "process_cpu_seconds_total", "writer");
    let start_time = || figure(&sandbox, "process_start_time_seconds", "writer");
    let mut client = sandbox.client();
    let mut highest = wait_for("the writer has used more CPU time than a start takes", || {
        for _ in 0..100 {
            client.get("/");
        }
        Some(cpu_seconds()).filter(|&seconds| seconds >= 0.1)
    });

    let kill = || send_signal(sandbox.worker_pids("writer")[0], Signal::KILL);
    let reload = || sandbox.reload(conf);
    let upgrade = || drop(sandbox.run(&["-s", "upgrade"]));
    for replace_writer in [&kill as &dyn Fn(), &reload, &upgrade] {
        let old_start = start_time();
        replace_writer();
        wait_until("only the new writer is measured", || {
            let is_replaced = start_time() > old_start && figure(&sandbox, "processes", "writer") == 1.0;
            let seconds = cpu_seconds();
            assert!(seconds >= highest, "{seconds} < {highest}");
            highest = seconds;
            is_replaced
        });
    }
}
