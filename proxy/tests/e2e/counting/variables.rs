//! The values of the conf's variables, such as `$uri` and `$upstream_status`.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its port 1.
//! The mock upstream listens on its port 18081. It acts on the end of a request's path: `/echo` returns the
//! request as the body, `/status/N` gets status N, and `/slow/N` takes N milliseconds. It sends a request
//! header `Reply-NAME` back as the response header `NAME`.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// Runs `conf`, has `send_request` send one request, and returns the value of each of `variables` at
/// the end of that request.
///
/// The values are read from the labels of a counter. They are therefore escaped as in a scrape, and
/// the sandbox's address is replaced by `@`.
fn values_after_request(
    variables: &[&str],
    conf: TestConf,
    send_request: impl FnOnce(&Sandbox),
) -> Vec<String> {
    let mut labels = String::new();
    for (index, variable) in variables.iter().enumerate() {
        labels += &format!("label l{index} {variable};");
    }
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { metrics: &format!("counter seen_total {{ {labels} }}"), ..conf });
    send_request(&sandbox);

    let scrape = sandbox.wait_for_sum("seen_total", 1);
    let (series, _count) = scrape.with_prefix("seen_total")[0];
    let series = series.replace(&sandbox.ip.to_string(), "@");
    // Split at its quotes, the series alternates between other text and label values.
    series.split('"').skip(1).step_by(2).map(String::from).collect()
}

/// Asserts that each variable in `expected` has the value beside it. See [`values_after_request`].
#[track_caller]
fn assert_variables(expected: &[(&str, &str)], conf: TestConf, send_request: impl FnOnce(&Sandbox)) {
    let variables: Vec<&str> = expected.iter().map(|(variable, _)| *variable).collect();
    let values = values_after_request(&variables, conf, send_request);
    let actual: Vec<(&str, &str)> = variables.into_iter().zip(values.iter().map(String::as_str)).collect();
    assert_eq!(actual, expected);
}

#[test]
fn request_variables_describe_the_request_and_where_it_was_routed() {
    let server = r"
        server_name Shop.Example *.example;
        location ~ ^/v(?<version>\d+)/ { return 200; }";
    let expected = [
        ("$host", "www.example"),
        ("$server_name", "shop.example"),
        // The scrape doubles the backslash.
        ("$route", r"^/v(?<version>\\d+)/"),
        ("$scheme", "http"),
        ("$server_protocol", "HTTP/1.1"),
        ("$request_method", "POST"),
        ("$uri", "/v2/a b"),
        ("$request_uri", "/x/../v2//a%20b?ab=1&B=%32"),
        ("$args", "ab=1&B=%32"),
        ("$arg_b", "%32"),
        ("$arg_z", ""),
        ("$cookie_id", "7"),
        ("$http_x_list", "a, b"),
        ("$trace_id", "0123456789abcdef0123456789abcdef"),
        ("$body_bytes_received", "5"),
        ("$version", "2"),
        ("$1", "2"),
        // This is the harness's `PROXY_PORT`.
        ("$server_port", "18080"),
    ];
    assert_variables(&expected, TestConf { server, ..DEFAULT_CONF }, |sandbox| {
        let headers: [(&str, &[u8]); 5] = [
            ("Host", b"WWW.Example.:81"),
            ("Cookie", b"xid=1; id=7"),
            ("X-List", b"a"),
            ("X-List", b"b"),
            ("traceparent", b"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"),
        ];
        sandbox.client().request("POST", "/x/../v2//a%20b?ab=1&B=%32", &headers, b"12345");
    });
}

#[test]
fn response_and_upstream_variables_describe_the_last_attempt() {
    let conf = TestConf {
        // The first server refuses the connection, so the request is retried on the second.
        http: "upstream pair { server @:1; server @:18081; }",
        server: "
            location /p {
                proxy_pass http://pair;
                proxy_hide_header X-Cost;
                add_header X-Added $upstream_http_x_cost;
            }",
        ..DEFAULT_CONF
    };
    let expected = [
        ("$status", "201"),
        ("$status_class", "2xx"),
        // The mock upstream's body is `ok`.
        ("$body_bytes_sent", "2"),
        ("$sent_http_x_added", "9"),
        ("$sent_http_x_cost", ""),
        ("$upstream_http_x_cost", "9"),
        ("$upstream_name", "pair"),
        ("$upstream_addr", "@:18081"),
        ("$upstream_status", "201"),
        ("$upstream_tries", "2"),
        ("$grpc_status", "14"),
    ];
    assert_variables(&expected, conf, |sandbox| {
        sandbox
            .client()
            .get_with_headers("/p/status/201", &[("Reply-X-Cost", b"9"), ("Reply-Grpc-Status", b"14")]);
    });
}

#[test]
fn upstream_variables_are_empty_when_the_proxy_answers_by_itself() {
    let conf = TestConf { server: "location = /own { route mine; return 204; }", ..DEFAULT_CONF };
    let expected = [
        ("$upstream_tries", "0"),
        ("$upstream_name", ""),
        ("$upstream_addr", ""),
        ("$upstream_status", ""),
        ("$upstream_response_time", ""),
        ("$route", "mine"),
    ];
    assert_variables(&expected, conf, |sandbox| {
        sandbox.get("/own");
    });
}

#[test]
fn times_are_in_order_and_add_up_to_the_microsecond() {
    let variables = [
        "$upstream_connect_time",
        "$upstream_header_time",
        "$upstream_response_time",
        "$request_time",
        "$proxy_time",
    ];
    let values = values_after_request(&variables, DEFAULT_CONF, |sandbox| {
        sandbox.get("/slow/30");
    });

    let mut micros = Vec::new();
    for value in &values {
        let (seconds, fraction) = value.split_once('.').unwrap();
        assert_eq!(fraction.len(), 6, "{values:?}");
        micros.push(format!("{seconds}{fraction}").parse::<u64>().unwrap());
    }
    let [connect, header, response, request, proxy] = micros[..] else { panic!("{values:?}") };
    assert!([connect, header, response, request].is_sorted(), "{values:?}");
    // The upstream waits 30 ms before it sends its head.
    assert!(header - connect >= 30_000, "{values:?}");
    // Each value is rounded separately, so the sum may be off by one.
    assert!(request.abs_diff(response + proxy) <= 1, "{values:?}");
}

#[test]
fn byte_counts_are_those_on_the_wire() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: "location /own { return 200 hello; }", ..DEFAULT_CONF });
    let body = "x".repeat(70_000);
    let mut client = sandbox.client();
    // These totals are from the client's side, so `bytes_sent` counts the requests.
    let mut bytes_sent = 0;
    let mut bytes_received = 0;
    // The first request is proxied. The proxy answers the second itself, and must count its body too.
    for path in ["/echo", "/own"] {
        let request = format!("POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: 70000\r\n\r\n{body}");
        bytes_sent += request.len() as u32;
        bytes_received += client.send(request).receive().size as u32;
    }
    sandbox.wait_for_sum("shmeter_http_request_bytes_total", bytes_sent);
    sandbox.wait_for_sum("shmeter_http_response_bytes_total", bytes_received);
}

#[test]
fn maps_choose_a_value_as_in_nginx() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        // The first map uses a variable that is defined below it. `$zone` stands for a DNS zone, and is
        // unrelated to the shared-memory zone.
        http: r#"
            map $tier $shout { default "$tier!"; }
            map $arg_k $tier {
                default        other;
                ""             none;
                Gold           gold;
                \default       literal;
                ~^v(?<n>\d+)$  "v$n/$1";
                ~*^x           any-x;
            }
            map $host $zone {
                hostnames;
                default   -;
                *.a.test  star;
                .test     dot;
                mail.*    mail;
            }"#,
        server: "location /map { return 200 \"$shout $zone\"; }",
        ..DEFAULT_CONF
    });
    // As in nginx, a plain key ignores letter case, `~` does not, and `\default` is the text "default".
    // Each case is the argument `k`, the `Host` header, and the expected `$shout $zone`.
    let cases = [
        ("", "test", "none! dot"),
        ("gOLD", "x.a.test", "gold! star"),
        ("default", "mail.org", "literal! mail"),
        ("v12", "mail.test", "v12/12! dot"),
        ("V12", "elsewhere", "other! -"),
        ("Xy", "b.test", "any-x! dot"),
    ];
    for (key, host, expected) in cases {
        let response =
            sandbox.client().get_with_headers(&format!("/map?k={key}"), &[("Host", host.as_bytes())]);
        assert_eq!(response.text(), expected);
    }
}
