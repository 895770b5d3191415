//! What the logs can show about a request: its id, each of its attempts, and why an attempt failed.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its ports 1, 2
//! and 3. The mock upstream listens on its port 18081. It acts on the end of a request's path: `/echo`
//! returns the request as the body, `/drop` closes the connection, and `/hang` never answers.

use shmeter_test_kit::wait_for;

use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

/// Waits until the file `name` has `count` lines, and returns the fields of each, which `|` separates.
fn logged_fields(sandbox: &Sandbox, name: &str, count: usize) -> Vec<Vec<String>> {
    wait_for("the requests are logged", || {
        let log = sandbox.read_or_empty(name);
        let lines: Vec<Vec<String>> =
            log.lines().map(|line| line.split('|').map(String::from).collect()).collect();
        (log.ends_with('\n') && lines.len() == count).then_some(lines)
    })
}

#[test]
fn a_request_has_one_id_in_its_headers_and_its_log_and_no_other_request_has_that_id() {
    let sandbox = Sandbox::new();
    let http = "
        log_format ids $request_id;
        access_log access.log ids;
        proxy_set_header X-Id $request_id;
        add_header X-Id $request_id;";
    let _instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    let responses = [client.get("/echo"), client.get("/echo")];

    let lines = logged_fields(&sandbox, "access.log", 2);
    for (response, line) in responses.iter().zip(&lines) {
        let id = &line[0];
        assert!(id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit()), "{id}");
        assert_eq!(response.header("X-Id"), Some(id.as_str()));
        assert_contains(&response.text(), id);
    }
    assert_ne!(lines[0], lines[1]);
}

#[test]
fn both_logs_show_the_client_the_id_the_cause_and_every_try() {
    let sandbox = Sandbox::new();
    let http = "
        upstream dead { server @:1; server @:2; server @:3; }
        set_real_ip_from 127.0.0.0/8;
        log_format trace '$request_id|$upstream_error|$upstream_addrs|$upstream_statuses|$upstream_response_times';
        access_log access.log trace;";
    let server = "location /dead { proxy_pass http://dead; }";
    let _instance = sandbox.start(TestConf { writers: 1, http, server, ..DEFAULT_CONF });
    let request = "GET /dead?token=hush HTTP/1.1\r\nHost: test\r\nX-Real-IP: 192.0.2.7\r\n\r\n";
    for _ in 0..2 {
        assert_eq!(sandbox.client().send(request).receive().status, 502);
    }

    let lines = logged_fields(&sandbox, "access.log", 2);
    let [id, cause, addresses, statuses, times] = &lines[0][..] else { panic!("{lines:?}") };
    let servers = [1, 2, 3].map(|port| sandbox.address(port).to_string());
    assert_eq!(cause, "connection refused");
    assert_eq!(addresses, &servers.join(", "));
    assert_eq!(statuses, "502, 502, 502");
    assert_eq!(times.split(", ").filter(|time| time.parse::<f64>().is_ok()).count(), 3);
    for server in servers {
        sandbox.wait_for_log(&format!(
            "upstream dead at {server}: connection refused, client 192.0.2.7, request id {id}, for GET /dead\n"
        ));
    }

    // The first request has taken all three servers out of use.
    assert_eq!(lines[1][1..], ["no server is up", "dead", "502", "0.000000"]);
    let id = &lines[1][0];
    sandbox.wait_for_log(&format!("has no server that is up, client 192.0.2.7, request id {id}, for GET"));
}

#[test]
fn the_cause_says_how_the_last_try_failed() {
    let sandbox = Sandbox::new();
    let http = "
        upstream half { server @:1; server @:18081; }
        add_header Trace '$upstream_statuses: $upstream_error.' always;";
    let server = "
        location /half { proxy_pass http://half; }
        location /hang { proxy_pass http://app; proxy_read_timeout 100ms; }";
    let _instance = sandbox.start(TestConf { writers: 1, http, server, ..DEFAULT_CONF });
    for (target, trace) in [
        ("/drop", "502: connection closed before the end of the response."),
        ("/hang", "504: timed out while reading the response."),
        ("/half", "502, 200: ."),
        ("/status/503", "503: ."),
    ] {
        assert_eq!(sandbox.get(target).header("Trace"), Some(trace), "{target}");
    }
}

#[test]
fn the_tries_are_listed_as_nginx_lists_them() {
    let sandbox = Sandbox::new();
    // nginx has the lists under the singular names. Each proxy gets a file of its own, by its port.
    sandbox.write("18090.conf", "log_format tries '$upstream_addr|$upstream_status';");
    sandbox.write("18080.conf", "log_format tries '$upstream_addrs|$upstream_statuses';");
    let http = "
        include PORT.conf;
        upstream half { server @:1; server @:18091; }
        upstream dead { server @:1; server @:2; }
        server {
            listen @:PORT;
            access_log PORT.log tries;
            location /half { proxy_pass http://half; }
            location /dead { proxy_pass http://dead; }
            location /local { return 204; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for (index, target) in ["/half", "/dead", "/dead", "/local"].into_iter().enumerate() {
        proxies.send(format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes());
        let count = index + 1;
        assert_eq!(logged_fields(&sandbox, "18080.log", count), logged_fields(&sandbox, "18090.log", count));
    }
}

#[test]
fn a_map_or_a_capture_shadows_a_newer_built_in_variable_but_not_an_original_one() {
    let sandbox = Sandbox::new();
    let http = "map $arg_id $request_id { default mine; }";
    let server = "location ~ ^/(?<upstream_error>\\w+)/own$ { return 200 '$request_id $upstream_error'; }";
    let _instance = sandbox.start(TestConf { http, server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/captured/own").text(), "mine captured");

    sandbox.configure(TestConf { http: "map $arg_id $upstream_addr { }", ..DEFAULT_CONF });
    assert_contains(&sandbox.run_failing(&["-t"]), "already defined");
}
