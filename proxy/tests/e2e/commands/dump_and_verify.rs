//! `shmeter dump` and `shmeter verify`, the two commands that read the zone file directly.

use crate::harness::{DEFAULT_CONF, Sandbox, assert_contains};

#[test]
fn dump_reads_the_zone_at_any_time_and_verify_only_once_the_instance_has_stopped() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    // Before the first start, there is neither a zone nor a pid file. `-s quit` needs the pid file, and must
    // report a missing file as the other two commands do.
    for args in [&["dump"][..], &["verify"], &["-s", "quit"]] {
        assert_contains(&sandbox.run_failing(args), "No such file");
    }

    let instance = sandbox.start(DEFAULT_CONF);
    sandbox.get("/");
    // A request leaves this gauge only after all of its other metrics have been written.
    sandbox.wait_for_sum("shmeter_http_requests_total", 1);
    sandbox.wait_for_in_flight(0);
    let scrape = sandbox.scrape();
    let dump = sandbox.dump();
    // The prefix selects the request durations and request bytes, which do not change between the two reads.
    assert_eq!(dump.with_prefix("shmeter_http_request_"), scrape.with_prefix("shmeter_http_request_"));
    assert_contains(&sandbox.run_failing(&["verify"]), "in use");
    instance.quit();

    let zone_before = std::fs::read(sandbox.path("test.zone")).unwrap();
    assert_eq!(sandbox.dump().sum("shmeter_http_requests_total"), 1.0);
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
    let zone_after = std::fs::read(sandbox.path("test.zone")).unwrap();
    assert!(zone_after == zone_before, "the commands changed the zone");
    assert!(!sandbox.path("test.pid").exists());
}
