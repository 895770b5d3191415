//! Access logs that are compressed, or whose paths have variables.

use std::fs;

use shmeter_test_kit::wait_until;

use super::*;
use crate::harness::*;

#[test]
fn a_compressed_log_from_several_writers_is_one_valid_file() {
    let sandbox = Sandbox::new();
    let http = "log_format short $uri; access_log log.gz short gzip=5;";
    let instance = sandbox.start(TestConf { http, writers: 2, ..DEFAULT_CONF });
    for _ in 0..20 {
        sandbox.get("/path");
    }
    instance.quit();
    assert_eq!(gunzip(&fs::read(sandbox.path("log.gz")).unwrap()), "/path\n".repeat(20));
}

#[test]
fn variables_choose_a_logs_file_but_cannot_leave_its_folder() {
    let sandbox = Sandbox::new();
    for folder in ["logs", "sites", "sites/known"] {
        fs::create_dir(sandbox.path(folder)).unwrap();
    }
    let http = "log_format short $uri; open_log_file_cache max=2;";
    let server = "location /name { access_log logs/$arg_name short; return 200; }
        location /site { root sites/$host; access_log logs/$host short; return 200; }";
    let _instance = sandbox.start(TestConf { http, server, writers: 1, ..DEFAULT_CONF });

    for name in ["../escaped", "a", "b", "c", "a"] {
        sandbox.get(&format!("/name?name={name}"));
    }
    for host in ["unknown", "known"] {
        sandbox.client().get_with_headers("/site", &[("Host", host.as_bytes())]);
    }
    let expected = ["/name\n/name\n", "/name\n", "/name\n", "/site\n"];
    wait_until("the lines are logged", || {
        ["a", "b", "c", "known"].map(|name| sandbox.read_or_empty(&format!("logs/{name}"))) == expected
    });
    sandbox.wait_for_sum("shmeter_log_lines_dropped_total", 2);
    assert!(!sandbox.path("escaped").exists());
    assert!(!sandbox.path("logs/unknown").exists());
}
