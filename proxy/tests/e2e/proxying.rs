//! Where requests go, and what they look like when they get there.

use shmeter_test_kit::*;

use crate::harness::*;

#[test]
fn locations_are_chosen_as_by_nginx() {
    let sandbox = Sandbox::new();
    let server = r"location = /exact { return 200 exact; }
        location /a { return 200 a; location ~ \.inner$ { return 200 inner; } location /a/b { return 200 ab; } }
        location ^~ /static/ { return 200 static; }
        location ~ \.(png|inner)$ { return 200 png; }
        location ~* \.jpg$ { return 200 jpg; }
        location /empty { }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let cases = [
        ("/exact", "exact"),
        ("/exact/", "ok"),
        ("/abc", "a"),
        ("/a/b/c", "ab"),
        ("/a/b/c.png", "png"),
        ("/a/b/c.inner", "inner"),
        ("/static/c.png", "static"),
        ("/c.PNG", "ok"),
        ("/c.JPG", "jpg"),
        ("//x/../%61", "a"),
        ("http://test/exact?query", "exact"),
        ("/empty", "404 Not Found\n"),
        ("/../a", "400 Bad Request\n"),
    ];
    for (target, body) in cases {
        assert_eq!(sandbox.get(target).text(), body, "{target}");
    }
}

#[test]
fn servers_are_chosen_by_address_and_name() {
    let sandbox = Sandbox::new();
    let http = r"server { listen @:18080; server_name a.test *.b.test; return 200 $server_name; }
        server { listen @:18080 default_server; server_name fallback; return 200 default; }
        server { listen @:18080; server_name ~^(?<user>\w+)\.c\.test$; return 200 $user; }
        server { listen @:18082; server_name a.test; return 200 elsewhere; }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    let ask = |port, host: &str| {
        Client::new(sandbox.address(port)).request("GET", "/", &[("Host", host.as_bytes())], b"").text()
    };
    let hosts = ["A.test:80", "x.y.b.test", "b.test", "Ann.c.test", "a..test"];
    assert_eq!(
        hosts.map(|host| ask(PROXY_PORT, host)),
        ["a.test", "a.test", "default", "ann", "400 Bad Request\n"]
    );
    assert_eq!(ask(18082, "b.test"), "elsewhere");
    assert_eq!(sandbox.client().send("GET / HTTP/1.1\r\n\r\n").receive().status, 400);
}

#[test]
fn proxy_pass_replaces_the_matched_prefix_only_if_it_has_a_uri() {
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { server: "location /api/ { proxy_pass http://app/v2/; }", ..DEFAULT_CONF });
    let arrives = |target: &str| sandbox.get(target).text().split(' ').nth(1).unwrap().to_owned();
    assert_eq!(arrives("/a//b/../%7e/echo?q=%20"), "/a//b/../%7e/echo?q=%20");
    assert_eq!(arrives("http://test/echo?q"), "/echo?q");
    assert_eq!(arrives("/api//a%20b%3f%0a/./echo?q=%20"), "/v2/a%20b%3F%0A/echo?q=%20");
    let redirect = sandbox.get("/api?q");
    assert_eq!((redirect.status, redirect.header("location")), (301, Some("/api/?q")));
    let moved =
        sandbox.client().request("GET", "/api/status/302", &[("Reply-Location", b"http://app/v2/new")], b"");
    assert_eq!(moved.header("location"), Some("/api/new"));
}

#[test]
fn headers_are_set_inherited_and_dropped() {
    let sandbox = Sandbox::new();
    let server = r#"proxy_set_header X-Outer 1; add_header X-Outer 1;
        location /inner {
            proxy_pass http://app;
            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Secret "";
            proxy_set_header X-Path $uri;
            add_header X-Good $status;
            add_header X-Always $status always;
        }"#;
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let headers: [(&str, &[u8]); 3] =
        [("X-Secret", b"s"), ("X_Under", b"u"), ("X-Forwarded-For", b"10.0.0.1")];
    let outer = sandbox.client().request("GET", "/echo", &headers, b"");
    for line in ["\nHost: app\r", "\nX-Outer: 1\r", "\nX-Secret: s\r"] {
        assert_contains(&outer.text(), line);
    }
    assert!(outer.header("x-outer").is_some() && !outer.text().contains("Under"));

    let inner = sandbox.client().request("GET", "/inner/%0d%0aEvil:%201/echo", &headers, b"");
    for line in
        ["\nHost: test\r", "\nX-Forwarded-For: 10.0.0.1, 127.", "\nX-Path: /inner/%0D%0AEvil: 1/echo\r"]
    {
        assert_contains(&inner.text(), line);
    }
    assert!(!inner.text().contains("X-Outer") && !inner.text().contains("X-Secret"));
    let added = |response: Response| {
        ["x-outer", "x-good", "x-always"].map(|name| response.header(name).unwrap_or("-").to_owned())
    };
    assert_eq!(added(inner), ["-", "200", "200"]);
    assert_eq!(added(sandbox.get("/inner/status/500")), ["-", "-", "500"]);
}

#[test]
fn return_answers_redirects_or_hangs_up() {
    let sandbox = Sandbox::new();
    let server = "location /json { add_header Content-Type application/json; return 200 '{}'; }
        location /moved { return 308 https://$host$request_uri; }
        location /found { return https://example.test/; }
        location /rude { return 444; }
        location /private { deny 127.0.0.0/8; allow all; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    assert_eq!(client.request("HEAD", "/json", &[], b"").header("content-length"), Some("2"));
    assert_eq!(client.get("/json").header("content-type"), Some("application/json"));
    assert_eq!(client.get("/moved?a").header("location"), Some("https://test/moved?a"));
    assert_eq!([client.get("/found").status, client.get("/private").status], [302, 403]);
    assert_eq!(client.start_get("/rude").read_until_closed(), b"");
    sandbox.expect("shmeter_http_requests_total{host=\"\",route=\"/rude\",method=\"GET\",status=\"444\"}", 1);
}

#[test]
fn only_errors_are_retried_once_per_server_and_never_a_post_that_was_sent() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        writers: 1,
        metrics: "counter tries_total { label route $route; label status $status; value $upstream_tries; }",
        http: "upstream half { server @:1; server @:18081; }
            upstream dead { server @:1 max_fails=0; server @:2 max_fails=0; server @:3 max_fails=0; }
            upstream rude { server @:18083 max_fails=0; server @:18084 max_fails=0; }
            server { listen @:18083; listen @:18084; record off; location / { return 444; } location ~ 500 { return 500; } }",
        server: "location /half { proxy_pass http://half; }
            location /dead { proxy_pass http://dead; }
            location /capped { proxy_pass http://dead; proxy_next_upstream_tries 2; }
            location /get { proxy_pass http://rude; }
            location /post { proxy_pass http://rude; }
            location /500 { proxy_pass http://rude; }",
        ..DEFAULT_CONF
    });
    for _ in 0..2 {
        assert!(
            sandbox.client().request("POST", "/half/echo", &[], b"body").text().ends_with("\r\n\r\nbody")
        );
    }
    sandbox.client().request("POST", "/post", &[], b"body");
    for target in ["/dead?token=hush", "/capped", "/get", "/500"] {
        sandbox.get(target);
    }
    let scrape = sandbox.expect("tries_total", 12);
    let tries =
        [("/half", 200), ("/dead", 502), ("/capped", 502), ("/get", 502), ("/post", 502), ("/500", 500)].map(
            |(route, status)| scrape.get(&format!("tries_total{{route=\"{route}\",status=\"{status}\"}}")),
        );
    assert_eq!(tries, [3.0, 3.0, 2.0, 2.0, 1.0, 1.0]);
    let half = |metric: &str, port: u16| {
        format!("shmeter_{metric}{{upstream=\"half\",server=\"{}\"", sandbox.address(port))
    };
    assert_eq!(scrape.get(&format!("{},status=\"error\"}}", half("upstream_requests_total", 1))), 1.0);
    assert_eq!(
        [1, UPSTREAM_PORT].map(|port| scrape.get(&format!("{}}}", half("upstream_server_up", port)))),
        [0.0, 1.0]
    );
    assert_contains(&sandbox.log(), "ConnectRefused, for GET /dead\n");
}

#[test]
fn a_body_past_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: "client_max_body_size 10;", ..DEFAULT_CONF });
    assert_eq!(sandbox.client().request("POST", "/", &[], &[b'x'; 10]).status, 200);
    assert_eq!(sandbox.client().request("POST", "/", &[], &[b'x'; 11]).status, 413);
    assert_eq!(sandbox.client().request("POST", "/", &[], &vec![b'x'; 20 << 20]).status, 413);
    let chunked = "POST /hang HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\nb\r\nxxxxxxxxxxx\r\n0\r\n\r\n";
    assert_eq!(sandbox.client().send(chunked).receive().status, 413);
}

#[test]
fn slow_idle_oversized_and_garbled_clients_are_let_go() {
    let sandbox = Sandbox::new();
    let http = "client_header_timeout 300ms; keepalive_timeout 300ms;";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    assert_eq!(sandbox.client().send("GET / HTTP/1.1\r\n").receive().status, 408);
    assert_eq!(sandbox.client().send("").read_until_closed(), b"");
    let mut idle = sandbox.client();
    idle.get("/");
    assert_eq!(idle.read_until_closed(), b"");
    assert_eq!(
        sandbox.client().send(format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(100_000))).receive().status,
        431
    );
    assert_eq!(sandbox.client().send(b"\x16\x03\x01").receive().status, 400);
    assert_eq!(sandbox.client().send("nonsense\r\n\r\n").receive().status, 400);
}

#[test]
fn pipelined_requests_are_answered_in_order_whenever_they_arrive() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let post = |status: u16| {
        format!("POST /status/{status} HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nhi\r\n")
    };
    let mut client = sandbox.client().start_get("/gate");
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    let all = [201, 202, 203].map(post).concat();
    let (most, rest) = all.split_at(all.len() - 3);
    client.send(most);
    sandbox.get("/open");
    assert_eq!([(); 3].map(|()| client.receive().status), [200, 201, 202]);
    assert_eq!(client.send(rest).send(post(206)).receive().status, 203);
    assert_eq!(client.receive().status, 206);
}

#[test]
fn a_client_that_expects_to_be_invited_is_and_keeps_its_connection() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client();
    client.send("POST /echo HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    assert_eq!(client.receive().status, 100);
    let response = client.send("hi").receive();
    assert!(response.text().ends_with("hi") && !response.text().contains("Expect"));
    assert_eq!(response.header("connection"), Some("keep-alive"));
}

#[test]
fn an_upstreams_framing_and_connection_headers_stay_with_it() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let old = String::from_utf8(sandbox.client().send("GET /chunked HTTP/1.0\r\n\r\n").read_until_closed())
        .unwrap();
    assert!(old.ends_with("\r\n\r\nhello") && !old.contains("chunked"), "{old}");
    let headers: [(&str, &[u8]); 4] = [
        ("Reply-X-Accel-Redirect", b"/internal"),
        ("Reply-Connection", b"x-hop"),
        ("Reply-X-Hop", b"1"),
        ("Reply-Keep-Alive", b"timeout=2"),
    ];
    let response = sandbox.client().request("GET", "/", &headers, b"");
    assert_eq!(["x-hop", "keep-alive", "x-accel-redirect"].map(|name| response.header(name)), [None; 3]);
}

#[test]
fn several_threads_in_a_writer_share_its_sockets() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { writers: 1, top: "worker_threads 3;", ..DEFAULT_CONF });
    let load = Load::start(sandbox.address(PROXY_PORT), 6, |_| "/".into());
    load.wait_for_progress();
    let LoadTotals { succeeded: answered, failed } = load.finish();
    instance.quit();
    assert_eq!((sandbox.dump().sum("shmeter_http_requests_total"), failed), (answered.into(), 0));
}

#[test]
fn a_head_does_not_wait_for_a_body_that_is_late() {
    let sandbox = Sandbox::new();
    let listener = std::net::TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance =
        sandbox.start(TestConf { server: "location /late { proxy_pass http://@:18082; }", ..DEFAULT_CONF });
    let mut client = sandbox.client().start_get("/late");
    let mut upstream = std::io::BufReader::new(listener.accept().unwrap().0);
    read_head(&mut upstream).unwrap();
    std::io::Write::write_all(upstream.get_mut(), b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n").unwrap();
    assert_eq!(client.try_receive_head().unwrap().status, 200);
    std::io::Write::write_all(upstream.get_mut(), b"o").unwrap();
    drop(upstream);
    assert_eq!(client.read_until_closed(), b"o");
}
