//! `shmeter top`, the live table of traffic by route, both in a terminal and printed to a pipe.
//!
//! The mock upstream acts on the end of a request's path: `/status/N` gets status N, and `/slow/N` takes N
//! milliseconds. The first argument of `start_load` is the number of concurrent clients.

use shmeter_test_kit::{Signal, is_alive, send_signal, wait_for, wait_until};

use super::escapes::assert_no_raw_controls;
use super::table::{cell, numeric_cell};
use super::terminal::Terminal;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Two named routes, beside the default conf's `/`.
const ROUTES: &str = "
    location /shop/ { route shop; proxy_pass http://app; }
    location /admin/ { route admin; proxy_pass http://app; }";

/// Returns the text that appears only when `route` is the first row: the header ends with `IN/S`.
fn as_first_row(route: &str) -> String {
    format!("IN/S\n{route} ")
}

/// Returns whether `route` has no traffic at present, and has had `total` requests.
fn is_idle_with_total(screen: &str, route: &str, total: u32) -> bool {
    numeric_cell(screen, route, "REQ/S") == Some(0.0)
        && numeric_cell(screen, route, "TOTAL") == Some(total.into())
}

/// Returns whether `route` has a median latency, which it does only if it had requests in the latest interval
/// that `top` measured. A median in the histogram's lowest bucket is shown as `<5ms`.
fn has_median(table: &str, route: &str) -> bool {
    numeric_cell(table, route, "P50").is_some() || cell(table, route, "P50") == Some("<5ms")
}

#[test]
fn top_prints_one_table_when_there_is_no_terminal() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: ROUTES, ..DEFAULT_CONF });
    // `admin` gets one request and falls idle, `shop` is slow, and `/` always fails.
    sandbox.get("/admin/status/404");
    sandbox.wait_for_sum("shmeter_http_requests_total", 1);
    let _load = sandbox.start_load(2, |number| {
        let target = if number % 2 == 0 { "/shop/slow/30" } else { "/status/503" };
        target.to_owned()
    });

    let table = wait_for("both busy routes have a latency", || {
        let table = sandbox.run(&["top", "--interval", "500ms", "--sort", "errors"]);
        (has_median(&table, "shop") && has_median(&table, "/")).then_some(table)
    });
    assert_contains(&table, &as_first_row("/"));
    assert_eq!(cell(&table, "/", "5XX"), Some("100%"));
    assert_eq!(cell(&table, "shop", "5XX"), Some("0%"));

    // Each request to `shop` takes 30 ms, so the two clients together send fewer than 70 a second. The bound
    // of 100 leaves a margin, because `top` measures the rate over only 500 ms.
    assert!(numeric_cell(&table, "shop", "P50") >= Some(30.0), "{table}");
    let shop_rate = numeric_cell(&table, "shop", "REQ/S");
    assert!(shop_rate.is_some_and(|rate| (1.0..100.0).contains(&rate)), "{table}");

    assert_eq!(cell(&table, "admin", "REQ/S"), Some("0"));
    assert_eq!(cell(&table, "admin", "P99"), Some("-"));
    assert_eq!(cell(&table, "admin", "TOTAL"), Some("1"));
    // `app` is the default conf's upstream, whose one server is up.
    assert_eq!(cell(&table, "app", "UP"), Some("1/1"));
    // Output to a pipe has no colours, cursor movements or other control characters.
    assert_no_raw_controls(&table);
}

#[test]
fn top_says_why_it_has_nothing_to_show() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    assert_contains(&sandbox.run_failing(&["top"]), "is it running?");

    let _instance = sandbox.start(TestConf { metrics: "builtin off;", ..DEFAULT_CONF });
    assert_contains(&sandbox.run(&["top"]), "\"builtin off\"");
    Terminal::run_top(&sandbox).wait_for_text("\"builtin off\"");
}

#[test]
fn top_follows_the_traffic_in_a_window_of_any_size() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: ROUTES, ..DEFAULT_CONF });
    let terminal = Terminal::run_top(&sandbox);
    terminal.wait_for_text("No requests yet.");

    sandbox.get("/admin/");
    let load = sandbox.start_load(1, |_| "/shop/slow/10".into());
    let busy_screen = terminal
        .wait_for_screen("shop has a rate", |screen| numeric_cell(screen, "shop", "REQ/S") > Some(0.0));
    let earlier_total = numeric_cell(&busy_screen, "shop", "TOTAL");
    terminal
        .wait_for_screen("the total grows", |screen| numeric_cell(screen, "shop", "TOTAL") > earlier_total);

    // The busiest route comes first, until `n` sorts by name. An arrow key sends a sequence that
    // starts with the Escape character, which must not be taken for the Escape key and quit.
    terminal.wait_for_text(&as_first_row("shop"));
    terminal.press("Up");
    terminal.press("n");
    terminal.wait_for_text(&as_first_row("admin"));

    // The smallest terminal has room only for the `…` that ends a truncated line. The middle one has room for
    // the line of key hints, which begins with "q quit". The largest has room for the table of upstreams too.
    for (columns, rows, expected_text) in [(1, 1, "…"), (30, 6, "q quit"), (100, 30, "UPSTREAM")] {
        terminal.resize(columns, rows);
        terminal.wait_for_text(expected_text);
    }

    let succeeded = load.finish().succeeded;
    terminal.wait_for_screen("shop is idle", |screen| is_idle_with_total(screen, "shop", succeeded));
}

#[test]
fn top_keeps_running_while_the_instance_restarts_with_a_new_zone() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(DEFAULT_CONF);
    for _ in 0..5 {
        sandbox.get("/");
    }
    let terminal = Terminal::run_top(&sandbox);
    terminal
        .wait_for_screen("the requests are shown", |screen| numeric_cell(screen, "/", "TOTAL") == Some(5.0));

    instance.quit();
    let screen = terminal.wait_for_text("Trying again");
    assert_eq!(cell(&screen, "/", "REQ/S"), Some("-"));

    // With a new zone, the total falls from 5 to 1.
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    let _instance = sandbox.start(DEFAULT_CONF);
    sandbox.get("/");
    let screen =
        terminal.wait_for_screen("the new zone is shown", |screen| is_idle_with_total(screen, "/", 1));
    assert_contains(&screen, "q quit");
}

/// Starts `shmeter top`, has `end_top` end it, and asserts that it gave the terminal back as it was. While
/// `top` runs, it uses the alternate screen, hides the cursor and turns off line wrapping.
fn assert_top_restores_the_terminal(sandbox: &Sandbox, end_top: impl Fn(&Terminal)) {
    let terminal = Terminal::run_top(sandbox);
    assert_eq!(terminal.modes(), "alternate 1, cursor 0, wrap 0\n");
    end_top(&terminal);
    terminal.assert_restored();
}

/// Returns the pid of the `shmeter top` that was started last. `Terminal::run_top` writes it to `top.pid`.
fn top_pid(sandbox: &Sandbox) -> u32 {
    sandbox.read("top.pid").trim().parse().unwrap()
}

#[test]
fn top_restores_the_terminal_however_it_is_ended() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    for key in ["q", "Escape", "C-c"] {
        assert_top_restores_the_terminal(&sandbox, |terminal| terminal.press(key));
    }
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP] {
        assert_top_restores_the_terminal(&sandbox, |_| send_signal(top_pid(&sandbox), signal));
    }

    let terminal = Terminal::run_top(&sandbox);
    drop(terminal);
    wait_until("top exits with its terminal", || !is_alive(top_pid(&sandbox)));
}
