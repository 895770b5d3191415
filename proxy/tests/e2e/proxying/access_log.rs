//! The `access_log` and `log_format` directives.

use serde_json::{Value, json};
use shmeter_test_kit::{Signal, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Waits until the log file has exactly `count` lines, and returns its text.
#[track_caller]
fn wait_for_lines(sandbox: &Sandbox, file_name: &str, count: usize) -> String {
    wait_until(&format!("{file_name} has {count} lines"), || {
        sandbox.read_or_empty(file_name).lines().count() == count
    });
    sandbox.read(file_name)
}

#[test]
fn the_access_log_has_one_escaped_line_for_each_request_and_can_be_rotated() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf {
        http: r#"
            log_format json escape=json '{"agent":"$http_user_agent","uri":"$uri",' '"status":$status}';
            access_log all.log;
            access_log json.log json if=$arg_log;"#,
        server: "location /quiet { access_log off; return 204; }",
        ..DEFAULT_CONF
    });
    sandbox.get("/quiet");
    sandbox.get("/first");
    // This request tries to break out of its line and its field, with a line feed, quotes, a
    // backslash and a byte that is not UTF-8.
    sandbox.client().get_with_headers("/a%0Ab?log=1", &[("User-Agent", b"say \"hi\" \\ \xff")]);

    // `all.log` has the lines of the last two requests. `json.log` has only the one with `?log=1`.
    assert_contains(
        &wait_for_lines(&sandbox, "all.log", 2),
        r#" +0000] "GET /a%0Ab?log=1 HTTP/1.1" 200 2 "-" "say \x22hi\x22 \x5C \xFF""#,
    );
    let json_line: Value = serde_json::from_str(&wait_for_lines(&sandbox, "json.log", 1)).unwrap();
    assert_eq!(json_line, json!({"agent": "say \"hi\" \\ \u{fffd}", "uri": "/a\nb", "status": 200}));

    // Log rotation renames the file, and then sends SIGUSR1.
    std::fs::rename(sandbox.path("all.log"), sandbox.path("old.log")).unwrap();
    instance.signal(Signal::USR1);
    wait_until("requests are logged to a new file", || {
        sandbox.get("/later");
        sandbox.read_or_empty("all.log").contains("/later")
    });
}
