//! What variables hold.

use crate::harness::*;

/// The labels of the one series of `seen_total`, once `request` has written it.
fn seen(variables: &str, parts: TestConf, request: impl FnOnce(&Sandbox)) -> Vec<String> {
    let labels: String =
        variables.split(' ').enumerate().map(|(index, name)| format!("label l{index} {name};")).collect();
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { metrics: &format!("counter seen_total {{ {labels} }}"), ..parts });
    request(&sandbox);
    let scrape = sandbox.expect("seen_total", 1);
    let series = scrape.with_prefix("seen_total")[0].0.replace(&sandbox.ip.to_string(), "@");
    series.split('"').skip(1).step_by(2).map(String::from).collect()
}

#[test]
fn request_variables() {
    let variables = "$host $server_name $route $scheme $server_protocol $request_method $uri $request_uri $args \
        $arg_b $arg_z $cookie_id $http_x_list $trace_id $body_bytes_received $version $1 $server_port";
    let server = "server_name Shop.Example *.example; location ~ ^/v(?<version>\\d+)/ { return 200; }";
    let values = seen(variables, TestConf { server, ..DEFAULT_CONF }, |sandbox| {
        let headers: [(&str, &[u8]); 5] = [
            ("Host", b"WWW.Example.:81"),
            ("Cookie", b"xid=1; id=7"),
            ("X-List", b"a"),
            ("X-List", b"b"),
            ("traceparent", b"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"),
        ];
        sandbox.client().request("POST", "/x/../v2//a%20b?ab=1&B=%32", &headers, b"12345");
    });
    let expected = [
        "www.example",
        "shop.example",
        "^/v(?<version>\\\\d+)/",
        "http",
        "HTTP/1.1",
        "POST",
        "/v2/a b",
        "/x/../v2//a%20b?ab=1&B=%32",
        "ab=1&B=%32",
        "%32",
        "",
        "7",
        "a, b",
        "0123456789abcdef0123456789abcdef",
        "5",
        "2",
        "2",
        "18080",
    ];
    assert_eq!(values, expected);
}

#[test]
fn response_and_upstream_variables_describe_the_last_try() {
    let variables = "$status $status_class $body_bytes_sent $sent_http_x_added $sent_http_x_cost \
        $upstream_http_x_cost $upstream_name $upstream_addr $upstream_status $upstream_tries $grpc_status";
    let parts = TestConf {
        http: "upstream pair { server @:1; server @:18081; }",
        server: "location /p { proxy_pass http://pair; proxy_hide_header X-Cost; add_header X-Added $upstream_http_x_cost; }",
        ..DEFAULT_CONF
    };
    let values = seen(variables, parts, |sandbox| {
        sandbox.client().request(
            "GET",
            "/p/status/201",
            &[("Reply-X-Cost", b"9"), ("Reply-Grpc-Status", b"14")],
            b"",
        );
    });
    assert_eq!(values, ["201", "2xx", "2", "9", "", "9", "pair", "@:18081", "201", "2", "14"]);
}

#[test]
fn without_an_upstream_its_variables_are_empty() {
    let variables =
        "$upstream_tries $upstream_name $upstream_addr $upstream_status $upstream_response_time $route";
    let values = seen(
        variables,
        TestConf { server: "location = /own { route mine; return 204; }", ..DEFAULT_CONF },
        |sandbox| {
            sandbox.get("/own");
        },
    );
    assert_eq!(values, ["0", "", "", "", "", "mine"]);
}

#[test]
fn times_are_in_order_and_add_up_to_the_microsecond() {
    let variables =
        "$upstream_connect_time $upstream_header_time $upstream_response_time $request_time $proxy_time";
    let values = seen(variables, DEFAULT_CONF, |sandbox| drop(sandbox.get("/slow/30")));
    assert!(values.iter().all(|value| value.split_once('.').unwrap().1.len() == 6), "{values:?}");
    let micros: Vec<u64> = values.iter().map(|value| value.replace('.', "").parse().unwrap()).collect();
    assert!(micros[..4].is_sorted() && micros[1] - micros[0] >= 30_000, "{values:?}");
    assert!(micros[3].abs_diff(micros[2] + micros[4]) <= 1, "{values:?}");
}

#[test]
fn byte_counts_are_those_on_the_wire() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: "location /own { return 200 hello; }", ..DEFAULT_CONF });
    let (mut client, mut sent, mut received) = (sandbox.client(), 0, 0);
    for path in ["/echo", "/own"] {
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: 70000\r\n\r\n{}",
            "x".repeat(70_000)
        );
        sent += request.len() as u32;
        received += client.send(request).receive().size as u32;
    }
    sandbox.expect("shmeter_http_request_bytes_total", sent);
    sandbox.expect("shmeter_http_response_bytes_total", received);
}

#[test]
fn maps_choose_as_in_nginx() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        http: r#"map $tier $shout { default "$tier!"; }
            map $arg_k $tier { default other; "" none; Gold gold; \default literal; ~^v(?<n>\d+)$ "v$n/$1"; ~*^x any-x; }
            map $host $zone { hostnames; default -; *.a.test star; .test dot; mail.* mail; }"#,
        server: "location /map { return 200 \"$shout $zone\"; }",
        ..DEFAULT_CONF
    });
    let cases = [
        ("", "test", "none! dot"),
        ("gOLD", "x.a.test", "gold! star"),
        ("default", "mail.org", "literal! mail"),
        ("v12", "mail.test", "v12/12! dot"),
        ("V12", "elsewhere", "other! -"),
        ("Xy", "b.test", "any-x! dot"),
    ];
    for (key, host, expected) in cases {
        assert_eq!(
            sandbox
                .client()
                .request("GET", &format!("/map?k={key}"), &[("Host", host.as_bytes())], b"")
                .text(),
            expected
        );
    }
}

#[test]
fn conditions_compare_text_and_numbers() {
    let tests = ["", "= 10", "!= 10", "~ ^1", "!~ ^1", "< 10", "<= 10", "> 9.5", ">= $arg_w"];
    let blocks: String = (tests.iter().enumerate())
        .map(|(index, test)| {
            format!("counter held_total {{ label test {index}; label v $arg_v; when $arg_v {test}; }}")
        })
        .collect();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { metrics: &blocks, ..DEFAULT_CONF });
    let values = ["", "0", "10", "1x", "9"];
    let mut client = sandbox.client();
    for value in values {
        client.get(&format!("/?v={value}&w=9"));
    }
    client.get("/?v=last");
    let scrape = sandbox.expect("shmeter_http_requests_total", 6);
    let passing = |test: usize| {
        let passes = |value: &&str| {
            scrape.samples.contains_key(&format!("held_total{{test=\"{test}\",v=\"{value}\"}}"))
        };
        values.into_iter().filter(passes).collect::<Vec<_>>().join(",")
    };
    let expected = ["10,1x,9", "10", ",0,1x,9", "10,1x", ",0,9", "0,9", "0,10,9", "10", "10,9"];
    assert_eq!((0..tests.len()).map(passing).collect::<Vec<_>>(), expected);
}
