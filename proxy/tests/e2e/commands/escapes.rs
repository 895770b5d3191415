//! The commands print text that the proxy's clients chose, such as label values. These tests check
//! that control characters in that text are escaped, so that they cannot act on the user's terminal.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use shmeter_test_kit::wait_until;

use super::terminal::Terminal;
use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf, assert_contains};

/// Text that would clear the screen and set the window's title. It also has a DEL, a C1 control
/// character, three controls of text direction, and a line separator.
const HOSTILE: &str = "a\x1b[2J\x1b]0;b\x07\x7f\u{9b}31m\u{202e}\u{2067}\u{200f}\u{2028}z";

/// [`HOSTILE`] as the commands must print it.
const ESCAPED: &str = r"a\u{1b}[2J\u{1b}]0;b\u{7}\u{7f}\u{9b}31m\u{202e}\u{2067}\u{200f}\u{2028}z";

/// Asserts that `output` has none of the control characters of [`HOSTILE`].
#[track_caller]
pub fn assert_no_raw_controls(output: &str) {
    let is_hostile_control = |character: char| !character.is_ascii_graphic() && HOSTILE.contains(character);
    assert!(!output.contains(is_hostile_control), "{output:?}");
}

#[test]
fn control_characters_in_labels_routes_and_tenants_are_escaped() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        top: "usage { tenant $uri; resource $uri; flow requests; }",
        metrics: "counter hits_total { label path $uri; flush 1m; } event hit { field path $uri; }",
        server: &format!("route '{HOSTILE}';"),
        ..DEFAULT_CONF
    });
    let path = format!("/{HOSTILE}");
    sandbox.get(&format!("/{}", utf8_percent_encode(HOSTILE, NON_ALPHANUMERIC)));

    // Each command, and where the path appears in its JSON output.
    let commands_and_pointers: [(&[&str], &str); 5] = [
        (&["status", "hits_total"], "/labels/0/top/0/value"),
        (&["query", "hits_total"], "/rows/0/labels/path"),
        (&["query", "hit", "--events"], "/events/0/fields/path"),
        (&["usage"], "/tenants/0/tenant"),
        (&["usage", &path], "/breakdown/0/resource"),
    ];
    for (args, pointer) in commands_and_pointers {
        wait_until(&format!("{args:?} shows the path"), || sandbox.run(args).contains(ESCAPED));
        assert_no_raw_controls(&sandbox.run(args));

        // JSON has escapes of its own, so a parser must get the original text back.
        let json_output = sandbox.run(&[args, &["--json"]].concat());
        assert_no_raw_controls(&json_output);
        let parsed: Value = serde_json::from_str(&json_output).unwrap();
        assert_eq!(parsed.pointer(pointer), Some(&json!(path)));
    }

    let table = sandbox.run(&["top", "-i", "100ms"]);
    assert_contains(&table, ESCAPED);
    assert_no_raw_controls(&table);
    Terminal::run_top(&sandbox).wait_for_text(ESCAPED);
}

/// Returns a `return` directive that answers with `body`.
fn return_json(status: u16, body: &Value) -> String {
    // The conf's parser turns `\\` into `\`, so each backslash of the JSON is doubled.
    let body = body.to_string().replace('\\', r"\\");
    format!("return {status} '{body}';")
}

/// Makes the commands send their API requests to the proxy. They find the reader's address in `test.conf`, so
/// this function replaces that file with one that gives the proxy's port. The running instance is not
/// reloaded.
fn point_commands_at_the_proxy(sandbox: &Sandbox) {
    sandbox.write("test.conf", &format!("metrics {{ listen @:{PROXY_PORT}; }}"));
}

#[test]
fn control_characters_in_the_readers_errors_are_escaped() {
    // A real reader cannot be made to send such errors, so a proxy plays the reader with fixed
    // answers. The successful answers are copied from a real instance.
    let real_sandbox = Sandbox::new();
    let _real_instance = real_sandbox.start(DEFAULT_CONF);
    let mut status = real_sandbox.api("status");
    status["store"]["error"] = HOSTILE.into();
    let fake_api = format!(
        "location /api/ {{ {} }}
        location = /api/v1/status {{ {} }}
        location = /api/v1/overview {{ {} }}",
        return_json(503, &json!({ "error": HOSTILE })),
        return_json(200, &status),
        return_json(200, &real_sandbox.api("overview")),
    );
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: &fake_api, ..DEFAULT_CONF });
    point_commands_at_the_proxy(&sandbox);

    let mut outputs = vec![sandbox.run(&["status"])];
    assert_no_raw_controls(&sandbox.run(&["status", "--json"]));
    let terminal = Terminal::run_top(&sandbox);

    // The reload moves the two successful answers to `/api/v0/`, so every API request now gets the 503.
    // It also rewrites `test.conf`, so the commands must be pointed at the proxy again.
    sandbox.reload(TestConf { server: &fake_api.replace("/v1/", "/v0/"), ..DEFAULT_CONF });
    point_commands_at_the_proxy(&sandbox);
    terminal.wait_for_text(&format!("Trying again: {ESCAPED}"));
    for args in [&["status", "a"][..], &["top"], &["query", "a"], &["usage"], &["usage", "--json"]] {
        outputs.push(sandbox.run_failing(args));
    }

    for output in outputs {
        assert_contains(&output, ESCAPED);
        assert_no_raw_controls(&output);
    }
}
