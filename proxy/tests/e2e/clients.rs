//! Who a client is, what it may see, and what is logged of it.

use base64::prelude::{BASE64_STANDARD, Engine};

use shmeter_test_kit::*;

use crate::harness::*;

const GUARDED: [(&str, &str); 15] = [
    ("GET", "/metrics"),
    ("HEAD", "/metrics"),
    ("GET", "/"),
    ("GET", "/-/healthy/../../metrics"),
    ("GET", "/api/v1/status"),
    ("GET", "/api/v1/overview"),
    ("GET", "/api/v1/labels?metric=none"),
    ("DELETE", "/api/v1/series?name=none"),
    ("GET", "/api/v1/query?name=none"),
    ("GET", "/api/v1/events?name=none"),
    ("GET", "/api/v1/openapi.json"),
    ("GET", "/api/v1/tenants"),
    ("GET", "/api/v1/usage"),
    ("GET", "/api/v1/usage/someone"),
    ("DELETE", "/api/v1/usage/someone"),
];

fn status(sandbox: &Sandbox, (method, target): (&str, &str), authorization: &str) -> u16 {
    let headers = [("Authorization", authorization.as_bytes())];
    let headers = if authorization.is_empty() { &[][..] } else { &headers };
    Client::new(sandbox.address(METRICS_PORT)).request(method, target, headers, b"").status
}

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn assert_health_is_open(sandbox: &Sandbox) {
    assert_eq!(sandbox.ask("GET", "/-/healthy").status, 200);
    wait_until("it says that it is ready", || sandbox.ask("GET", "/-/ready").status == 200);
}

#[test]
fn every_route_but_health_refuses_a_denied_address_even_with_the_token() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "s3cret\n");
    let _instance = sandbox.start(TestConf {
        metrics: "admin on; allow 192.0.2.1; deny all; auth_token_file token;",
        ..DEFAULT_CONF
    });
    GUARDED
        .into_iter()
        .for_each(|route| assert_eq!(status(&sandbox, route, "Bearer s3cret"), 403, "{route:?}"));
    assert_health_is_open(&sandbox);
}

#[test]
fn every_route_but_health_refuses_wrong_credentials_and_a_reload_reads_them_again() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "#old\ns3cret\n");
    sandbox.write("users", &format!("ann:{}\n", bcrypt::hash("pa:ss", 4).unwrap()));
    let _instance = sandbox.start(TestConf {
        metrics: "admin on; auth_token_file token; auth_basic_user_file users;",
        ..DEFAULT_CONF
    });
    for route in GUARDED {
        for right in ["Bearer s3cret", "bearer s3cret", &basic("ann:pa:ss")] {
            assert!(!matches!(status(&sandbox, route, right), 401 | 403), "{route:?} with {right}");
        }
        let logins = ["ann:pa", "bob:pa:ss", "ann", ":", "s3cret"].map(basic);
        for wrong in ["", "Bearer", "Bearer #old", "Bearer s3cre", "Bearer s3crets", "s3cret", "Basic !"]
            .into_iter()
            .chain(logins.iter().map(|login| &**login))
        {
            assert_eq!(status(&sandbox, route, wrong), 401, "{route:?} with {wrong}");
        }
    }
    assert_health_is_open(&sandbox);

    sandbox.write("token", "n3w\n");
    sandbox.write("users", &format!("ann:{}\n", bcrypt::hash("other", 4).unwrap()));
    sandbox.run(&["-s", "reload"]);
    wait_until("the old credentials are refused, and the new taken", || {
        let all = ["Bearer s3cret", &basic("ann:pa:ss"), "Bearer n3w", &basic("ann:other")];
        all.map(|each| status(&sandbox, GUARDED[0], each)) == [401, 401, 200, 200]
    });
    assert!(!sandbox.log().contains("s3cret") && !sandbox.log().contains("n3w"));
}

#[test]
fn the_api_has_a_token_of_its_own_and_the_commands_find_it_over_tls() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("own", "metrics.test");
    sandbox.write("token", "scraper");
    sandbox.write("api", "biller");
    let metrics =
        "auth_token_file token; api_token_file api; ssl_certificate own.pem; ssl_certificate_key own.key;
        counter hits_total { flush 1m; }";
    let text = TestConf { metrics, ..DEFAULT_CONF }.text();
    sandbox.write("test.conf", &text.replace(&format!("{METRICS_PORT};"), &format!("{METRICS_PORT} ssl;")));
    let _instance = Instance::start(&sandbox, sandbox.command(&[]));
    let status = |path: &str, token: &str| {
        let url = format!("https://metrics.test:{METRICS_PORT}{path}");
        stdout_of(&mut sandbox.curl(&["--oauth2-bearer", token, "-o", "reply", "-w", "%{http_code}", &url]))
    };
    assert_eq!([status("/metrics", "scraper"), status("/metrics", "biller")], ["200", "401"]);
    assert_eq!([status("/api/v1/status", "scraper"), status("/api/v1/status", "biller")], ["401", "200"]);
    let reply = std::fs::read_to_string(sandbox.path("reply")).unwrap();
    assert!(!reply.contains("scraper") && !reply.contains("biller"), "{reply}");
    sandbox.run(&["query", "hits_total"]);
}

#[test]
fn a_token_given_as_a_password_reads_the_page_and_the_api_and_nothing_more() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "scraper");
    sandbox.write("api", "bil:ler");
    let _instance = sandbox
        .start(TestConf { metrics: "admin on; auth_token_file token; api_token_file api;", ..DEFAULT_CONF });
    let challenge = |target| sandbox.ask("GET", target).header("www-authenticate").unwrap().to_owned();
    assert_eq!(
        ["/", "/api/v1/status"].map(challenge),
        ["Basic realm=\"shmeter\"", "Bearer realm=\"shmeter\""]
    );
    for route @ (method, target) in GUARDED {
        let is_open = method == "GET" && target != "/metrics";
        for login in [":bil:ler", "anyone:bil:ler"] {
            assert_eq!(status(&sandbox, route, &basic(login)) != 401, is_open, "{route:?} with {login}");
        }
        for wrong in [":scraper", "bil:ler", "bil:ler:", ":", ""] {
            assert_eq!(status(&sandbox, route, &basic(wrong)), 401, "{route:?} with {wrong}");
        }
    }
}

#[test]
fn only_a_trusted_peer_may_name_the_client() {
    let sandbox = Sandbox::new();
    let server = "real_ip_header X-Forwarded-For;
        location /stranger { set_real_ip_from 192.0.2.0/24; return 200 $remote_addr; }
        location /last { set_real_ip_from 127.0.0.0/8; return 200 $remote_addr; }
        set_real_ip_from 127.0.0.0/8; set_real_ip_from 10.0.0.0/8;
        location /chain { real_ip_recursive on; return 200 $remote_addr; }
        location /private { allow 10.1.1.1; deny all; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let ask = |path: &str, chain: &str| {
        sandbox.client().request("GET", path, &[("X-Forwarded-For", chain.as_bytes())], b"")
    };
    let chain = "198.51.100.1, 203.0.113.7, 10.1.1.1";
    assert_eq!([ask("/last", chain).text(), ask("/chain", chain).text()], ["10.1.1.1", "203.0.113.7"]);
    assert!(ask("/stranger", chain).text().starts_with("127."));
    assert!(ask("/last", "nonsense").text().starts_with("127."));
    assert_eq!([ask("/private", chain).status, ask("/private", "10.1.1.1, 203.0.113.7").status], [200, 403]);
}

#[test]
fn the_access_log_has_a_line_for_each_request_that_no_client_can_break_out_of() {
    let sandbox = Sandbox::new();
    let http = r#"log_format json escape=json '{"agent":"$http_user_agent","uri":"$uri",' '"status":$status}';
        access_log all.log; access_log json.log json if=$arg_log;"#;
    let instance = sandbox.start(TestConf {
        http,
        server: "location /quiet { access_log off; return 204; }",
        ..DEFAULT_CONF
    });
    let lines = |name: &str, count: usize| {
        let read = || std::fs::read_to_string(sandbox.path(name)).unwrap_or_default();
        wait_until("the lines are there", || read().lines().count() == count);
        read()
    };
    sandbox.get("/quiet");
    sandbox.get("/first");
    sandbox.client().request("GET", "/a%0Ab?log=1", &[("User-Agent", b"say \"hi\" \\ \xff")], b"");
    assert_contains(
        &lines("all.log", 2),
        r#" +0000] "GET /a%0Ab?log=1 HTTP/1.1" 200 2 "-" "say \x22hi\x22 \x5C \xFF""#,
    );
    let line: serde_json::Value = serde_json::from_str(&lines("json.log", 1)).unwrap();
    assert_eq!(line, serde_json::json!({"agent": "say \"hi\" \\ \u{fffd}", "uri": "/a\nb", "status": 200}));

    std::fs::rename(sandbox.path("all.log"), sandbox.path("old.log")).unwrap();
    instance.signal(Signal::USR1);
    wait_until("it writes to a new file", || {
        sandbox.get("/later");
        std::fs::read_to_string(sandbox.path("all.log")).is_ok_and(|text| text.contains("/later"))
    });
}
