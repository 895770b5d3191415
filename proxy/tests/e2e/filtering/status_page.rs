//! `stub_status`.

use shmeter_test_kit::wait_until;

use super::*;
use crate::harness::*;

const STATUS: &str = "location /status { stub_status; add_header X-Writing $connections_writing; }";

#[test]
fn the_page_has_nginxs_format() {
    let sandbox = Sandbox::new();
    let both = start_both(&sandbox, "", STATUS);
    let [nginx, shmeter] = both.names_and_addresses().map(|(_, address)| {
        let response = Client::new(address).get("/status");
        let without_numbers = response.text().replace(|character: char| character.is_ascii_digit(), "");
        (response.header("content-type").map(String::from), without_numbers)
    });
    assert_eq!(shmeter, nginx);
    assert_eq!(compare(&both, "POST /status", &[], "x-writing").status, 405);
}

#[test]
fn the_page_counts_for_all_writers_and_keeps_its_totals_through_a_reload() {
    let sandbox = Sandbox::new();
    let conf = TestConf { http: "record off;", server: STATUS, writers: 2, ..DEFAULT_CONF };
    let _instance = sandbox.start(conf);
    let mut watcher = sandbox.client();
    // The numbers are those of active, accepted and handled connections, of requests, and of each state.
    let read_numbers = |client: &mut Client| -> Vec<u64> {
        client.get("/status").text().split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let before = read_numbers(&mut watcher);

    let mut idle: Vec<Client> = (0..4).map(|_| sandbox.client()).collect();
    for client in &mut idle {
        client.get("/");
    }
    let after = read_numbers(&mut watcher);
    assert_eq!(after[1..4], [before[1] + 4, before[2] + 4, before[3] + 5]);
    idle[0].send("GET / HTTP/1.1\r\n");
    wait_until("each connection is in its state", || {
        let numbers = read_numbers(&mut watcher);
        numbers[0] == 5 && numbers[4..] == [1, 1, 3]
    });
    assert_eq!(watcher.get("/status").header("x-writing"), Some("1"));

    drop((idle, watcher));
    sandbox.reload(conf);
    assert!(read_numbers(&mut sandbox.client())[1] > after[1]);
}
