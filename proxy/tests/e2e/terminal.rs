//! The commands that show an instance in a terminal.

use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;

use shmeter_test_kit::*;

use crate::harness::*;

/// Clears the screen, sets the title, and has DEL, a C1 control, bidi controls and a line separator.
const HOSTILE: &str = "a\x1b[2J\x1b]0;b\x07\x7f\u{9b}31m\u{202e}\u{2067}\u{200f}\u{2028}z";
const TAMED: &str = r"a\u{1b}[2J\u{1b}]0;b\u{7}\u{7f}\u{9b}31m\u{202e}\u{2067}\u{200f}\u{2028}z";
const ROUTES: &str = "location /shop/ { route shop; proxy_pass http://app; }
    location /admin/ { route admin; proxy_pass http://app; }";

/// `shmeter top` in a tmux server of its own, between two readings of the terminal's settings.
struct Terminal {
    /// A server that is on its way out still has its socket, so no two share one.
    folder: TempDir,
}

impl Terminal {
    fn open(sandbox: &Sandbox) -> Terminal {
        let script = r#"echo earlier output; settings=$(stty -g)
            sh -c 'echo $$ > top.pid; exec "$0" -c test.conf top --interval 200ms' "$0"
            status=$?; [ "$settings" = "$(stty -g)" ] && echo "exit $status, settings restored"; read line"#;
        let terminal = Terminal { folder: tempfile::tempdir().unwrap() };
        let session = ["new-session", "-d", "-x", "160", "-y", "20"];
        stdout_of(terminal.tmux().current_dir(sandbox.path("")).args(session).args([
            "sh",
            "-c",
            script,
            env!("CARGO_BIN_EXE_shmeter"),
        ]));
        terminal.shows("q quit");
        terminal
    }

    fn tmux(&self) -> Command {
        let mut tmux = required_program("tmux", "tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.folder.path().join("socket")).env_remove("TMUX");
        tmux
    }

    fn ask(&self, args: &[&str]) -> String {
        stdout_of(self.tmux().args(args))
    }

    #[track_caller]
    fn until(&self, what: &str, mut holds: impl FnMut(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_until(what, || {
            screen = self.ask(&["capture-pane", "-p"]);
            holds(&screen)
        });
        screen
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.until(&format!("the screen shows {text:?}"), |screen| screen.contains(text))
    }

    fn modes(&self) -> String {
        self.ask(&["display", "-p", "alternate #{alternate_on}, cursor #{cursor_flag}, wrap #{wrap_flag}"])
    }

    #[track_caller]
    fn assert_restored(&self) {
        assert_eq!(self.shows("exit ").trim_end(), "earlier output\nexit 0, settings restored");
        assert_eq!(self.modes(), "alternate 0, cursor 1, wrap 1\n");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let (true, Ok(screen)) =
            (std::thread::panicking(), self.tmux().args(["capture-pane", "-p"]).output())
        {
            eprintln!("The screen:\n{}", String::from_utf8_lossy(&screen.stdout));
        }
        let _ = self.tmux().arg("kill-server").output();
    }
}

/// What is under `title`, in the row that starts with `name`. Neither may follow a cell with a space.
fn cell<'a>(tables: &'a str, name: &str, title: &str) -> Option<&'a str> {
    tables.split("\n\n").find_map(|table| {
        let column = table.lines().next()?.split_whitespace().position(|own| own == title)?;
        let row = table.lines().find(|line| line.split_whitespace().next() == Some(name))?;
        row.split_whitespace().nth(column)
    })
}

fn number(tables: &str, name: &str, title: &str) -> Option<f64> {
    cell(tables, name, title)?.trim_end_matches("ms").parse().ok()
}

#[track_caller]
fn assert_harmless(output: &str) {
    assert!(!output.contains(|c: char| !c.is_ascii_graphic() && HOSTILE.contains(c)), "{output:?}");
}

#[test]
fn status_shows_the_fill_the_largest_metric_and_the_label_behind_it() {
    let sandbox = Sandbox::new();
    let metrics = "counter hits_total { label method $request_method; label user $arg_u; max_series 40; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    (0..50).for_each(|user| drop(client.get(&format!("/?u={user}"))));
    sandbox.expect("hits_total", 50);
    let mut shown = String::new();
    wait_until("the refused writes are shown", || {
        shown = sandbox.run(&["status"]);
        shown.contains("  10 series_limit\n")
    });
    let [first, second] = sandbox.workers("writer")[..] else { panic!("{shown}") };
    assert_contains(&shown, &format!("writers   2 (pid {first}, {second})\n"));
    assert_contains(&shown, &format!(" of 8.00 MiB, at {}\n", sandbox.path("test.zone").display()));
    assert_contains(&shown, "store     memory, up");
    assert_contains(&shown, "ERRORS\nhits_total ");

    let labels = sandbox.run(&["status", "hits_total", "--top", "2"]);
    assert_eq!(
        [number(&labels, "user", "VALUES"), number(&labels, "method", "VALUES")],
        [Some(40.0), Some(1.0)]
    );
    assert!(labels.ends_with("40  \"GET\"\n") && labels.lines().count() == 6, "{labels}");
    assert_eq!(
        sandbox.run(&["status", "hits_total", "--top", "40", "--json"]),
        sandbox.ask("GET", "/api/v1/labels?metric=hits_total&top=40").text()
    );
    let status: Value = serde_json::from_str(&sandbox.run(&["status", "--json"])).unwrap();
    assert_eq!(status["zone"]["size_bytes"], 8 << 20);
    assert_contains(&sandbox.refusal(&["status", "misses_total"]), "misses_total");
    assert_contains(&sandbox.refusal(&["status", "shmeter_zone_size_bytes"]), "worked out by each scrape");
}

#[test]
fn status_tells_of_a_store_that_is_down_and_a_reload_that_failed() {
    let sandbox = Sandbox::new();
    let parts = TestConf {
        top: "store { url redis://@:1; }",
        metrics: "counter hits_total { flush 1s; }",
        ..DEFAULT_CONF
    };
    let _instance = sandbox.start(parts);
    sandbox.get("/");
    sandbox.configure(TestConf { server: "mistake;", ..parts });
    sandbox.refusal(&["-s", "reload"]);
    wait_until("both are shown", || {
        let shown = sandbox.run(&["status"]);
        ["reload    FAILED", "store     redis, DOWN", "\nerror     "].iter().all(|part| shown.contains(part))
    });
}

#[test]
fn the_commands_take_the_conf_of_an_embedded_or_supervised_proxy() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "sesame\n");
    let metrics = "api_token_file token; counter hits_total { flush 1m; }";
    let _instance =
        sandbox.start(TestConf { top: "usage { tenant $host; flow requests; }", metrics, ..DEFAULT_CONF });
    let embedded = format!(
        "metrics {{ listen @:{METRICS_PORT}; api_token_file token; counter hits_total {{ label plan $plan; }} }}
        usage {{ tenant $plan; flow requests; }}"
    );
    for rest in ["", "http { server { listen 8080; } }", "store { url ${env:SHMETER_NOT_SET}; }"] {
        sandbox.write("test.conf", &format!("{embedded} {rest}"));
        assert_contains(&sandbox.run(&["status"]), "hits_total");
        assert_contains(&sandbox.run(&["top", "-i", "100ms"]), "No requests yet.");
        assert_contains(&sandbox.run(&["query", "hits_total"]), "no rows");
        assert_contains(&sandbox.run(&["usage"]), "no tenants");
    }
    sandbox.write("test.conf", &format!("}} {embedded}"));
    assert_contains(&sandbox.refusal(&["status"]), "closes no block");
}

#[test]
fn escapes_in_labels_routes_and_tenants_are_harmless() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        top: "usage { tenant $uri; resource $uri; flow requests; }",
        metrics: "counter hits_total { label path $uri; flush 1m; } event hit { field path $uri; }",
        server: &format!("route '{HOSTILE}';"),
        ..DEFAULT_CONF
    });
    let path = format!("/{HOSTILE}");
    sandbox.get(&format!("/{}", utf8_percent_encode(HOSTILE, NON_ALPHANUMERIC)));
    let commands: [(&[&str], &str); 5] = [
        (&["status", "hits_total"], "/labels/0/top/0/value"),
        (&["query", "hits_total"], "/rows/0/labels/path"),
        (&["query", "hit", "--events"], "/events/0/fields/path"),
        (&["usage"], "/tenants/0/tenant"),
        (&["usage", &path], "/breakdown/0/resource"),
    ];
    for (args, pointer) in commands {
        wait_until(&format!("{args:?} shows it"), || sandbox.run(args).contains(TAMED));
        assert_harmless(&sandbox.run(args));
        let json = sandbox.run(&[args, &["--json"]].concat());
        assert_harmless(&json);
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap().pointer(pointer), Some(&json!(path)));
    }
    let table = sandbox.run(&["top", "-i", "100ms"]);
    assert_contains(&table, TAMED);
    assert_harmless(&table);
    Terminal::open(&sandbox).shows(TAMED);
}

#[test]
fn escapes_in_errors_are_harmless() {
    let (real, sandbox) = (Sandbox::new(), Sandbox::new());
    let _real = real.start(DEFAULT_CONF);
    let mut status = real.ask("GET", "/api/v1/status").json();
    status["store"]["error"] = HOSTILE.into();
    // The proxy stands in for a reader whose every error is hostile.
    let reply =
        |code: u16, body: Value| format!("return {code} '{}';", body.to_string().replace('\\', r"\\"));
    let server = format!(
        "location /api/ {{ {} }} location = /api/v1/status {{ {} }} location = /api/v1/overview {{ {} }}",
        reply(503, json!({ "error": HOSTILE })),
        reply(200, status),
        reply(200, real.ask("GET", "/api/v1/overview").json()),
    );
    let _instance = sandbox.start(TestConf { server: &server, ..DEFAULT_CONF });
    sandbox.write("test.conf", &format!("metrics {{ listen @:{PROXY_PORT}; }}"));
    let mut outputs = vec![sandbox.run(&["status"])];
    assert_harmless(&sandbox.run(&["status", "--json"]));
    let terminal = Terminal::open(&sandbox);

    sandbox.configure(TestConf { server: &server.replace("/v1/", "/v0/"), ..DEFAULT_CONF });
    sandbox.run(&["-s", "reload"]);
    sandbox.write("test.conf", &format!("metrics {{ listen @:{PROXY_PORT}; }}"));
    terminal.shows(&format!("Trying again: {TAMED}"));
    let commands: [&[&str]; 5] =
        [&["status", "a"], &["top"], &["query", "a"], &["usage"], &["usage", "--json"]];
    outputs.extend(commands.map(|args| sandbox.refusal(args)));
    for output in outputs {
        assert_contains(&output, TAMED);
        assert_harmless(&output);
    }
}

#[test]
fn top_prints_one_table_when_there_is_no_terminal() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: ROUTES, ..DEFAULT_CONF });
    sandbox.get("/admin/status/404");
    sandbox.expect("shmeter_http_requests_total", 1);
    let _load = Load::start(sandbox.address(PROXY_PORT), 2, |n| {
        ["/shop/slow/30", "/status/503"][n as usize % 2].into()
    });
    let mut table = String::new();
    wait_until("both are busy", || {
        table = sandbox.run(&["top", "--interval", "500ms", "--sort", "errors"]);
        ["shop", "/"]
            .iter()
            .all(|route| number(&table, route, "P50").is_some() || cell(&table, route, "P50") == Some("<5ms"))
    });
    assert_contains(&table, "IN/S\n/ ");
    assert_eq!([cell(&table, "/", "5XX"), cell(&table, "shop", "5XX")], [Some("100%"), Some("0%")]);
    assert!(number(&table, "shop", "P50") >= Some(30.0), "{table}");
    assert!(number(&table, "shop", "REQ/S").is_some_and(|rate| (1.0..100.0).contains(&rate)), "{table}");
    assert_eq!(
        ["REQ/S", "P99", "TOTAL"].map(|title| cell(&table, "admin", title)),
        ["0", "-", "1"].map(Some)
    );
    assert_eq!(cell(&table, "app", "UP"), Some("1/1"));
    assert_harmless(&table);
}

#[test]
fn top_says_why_it_has_nothing_to_show() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    assert_contains(&sandbox.refusal(&["top"]), "is it running?");
    let _instance = sandbox.start(TestConf { metrics: "builtin off;", ..DEFAULT_CONF });
    assert_contains(&sandbox.run(&["top"]), "\"builtin off\"");
    Terminal::open(&sandbox).shows("\"builtin off\"");
}

#[test]
fn top_follows_the_traffic_in_a_window_of_any_size() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: ROUTES, ..DEFAULT_CONF });
    let terminal = Terminal::open(&sandbox);
    terminal.shows("No requests yet.");
    sandbox.get("/admin/");
    let load = Load::start(sandbox.address(PROXY_PORT), 1, |_| "/shop/slow/10".into());
    let busy = terminal.until("it shows a rate", |screen| number(screen, "shop", "REQ/S") > Some(0.0));
    terminal
        .until("the total grows", |screen| number(screen, "shop", "TOTAL") > number(&busy, "shop", "TOTAL"));
    terminal.shows("IN/S\nshop ");
    terminal.ask(&["send-keys", "Up"]);
    terminal.ask(&["send-keys", "n"]);
    terminal.shows("IN/S\nadmin ");

    for (width, height, end) in [("1", "1", "…"), ("30", "6", "q quit"), ("100", "30", "UPSTREAM")] {
        terminal.ask(&["resize-window", "-x", width, "-y", height]);
        terminal.shows(end);
    }
    let answered = load.finish().succeeded;
    terminal.until("it is at rest", |screen| {
        [number(screen, "shop", "REQ/S"), number(screen, "shop", "TOTAL")]
            == [Some(0.0), Some(answered.into())]
    });
}

#[test]
fn top_outlasts_an_instance_that_comes_back_with_a_new_zone() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(DEFAULT_CONF);
    (0..5).for_each(|_| drop(sandbox.get("/")));
    let terminal = Terminal::open(&sandbox);
    terminal.until("it shows the requests", |screen| number(screen, "/", "TOTAL") == Some(5.0));
    instance.quit();
    assert_eq!(cell(&terminal.shows("Trying again"), "/", "REQ/S"), Some("-"));
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    let _instance = sandbox.start(DEFAULT_CONF);
    sandbox.get("/");
    let screen = terminal.until("it shows the new zone", |screen| {
        [number(screen, "/", "REQ/S"), number(screen, "/", "TOTAL")] == [Some(0.0), Some(1.0)]
    });
    assert_contains(&screen, "q quit");
}

#[test]
fn top_restores_the_terminal_however_it_is_ended() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let end = |end: &dyn Fn(&Terminal)| {
        let terminal = Terminal::open(&sandbox);
        assert_eq!(terminal.modes(), "alternate 1, cursor 0, wrap 0\n");
        end(&terminal);
        terminal.assert_restored();
    };
    for key in ["q", "Escape", "C-c"] {
        end(&|terminal| drop(terminal.ask(&["send-keys", key])));
    }
    let pid = || std::fs::read_to_string(sandbox.path("top.pid")).unwrap().trim().parse().unwrap();
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP] {
        end(&|_| send_signal(pid(), signal));
    }
    drop(Terminal::open(&sandbox));
    wait_until("it leaves with its terminal", || !is_alive(pid()));
}
