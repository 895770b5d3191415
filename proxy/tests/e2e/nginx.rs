//! One conf under both nginx and shmeter, and the confs that stand in for nginx's Lua exporters.
//!
//! docs/nginx.md lists the same differences as the table here.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use shmeter_test_kit::*;

use crate::harness::*;

const NGINX: u16 = 18090;
const UPSTREAMS: [(&str, u16); 2] = [("one", 18091), ("two", 18092)];

/// The inside of the `http` block. Only `PORT` differs between the two.
const HTTP: &str = r#"
    upstream one { server @:18091; }
    upstream two { server @:18092; }

    map $host $zone {
        hostnames;
        default         none;
        shop.test       exact;
        *.shop.test     below;
        .both.test      both;
        mail.*          mail;
        ~^u-(\w+)\.     user-$1;
    }
    map $http_x_plan $plan {
        default              other;
        ""                   unset;
        gold                 first;
        \default             escaped;
        ~^Silver(?<n>\d+)$   silver-$n;
        ~*^silver            any-silver;
    }
    map $plan:$arg_v $lane { default $plan; first:2 fast; }

    proxy_set_header X-Server $server_name;
    proxy_set_header X-Host $host;
    proxy_set_header X-Uri $uri;
    proxy_set_header X-Sent $request_uri;
    proxy_set_header X-Query $is_args|$args|$arg_v;
    proxy_set_header X-Maps $zone|$lane;

    server {
        listen @:PORT;
        server_name shop.test www.shop.test;

        location / { proxy_pass http://one; }
        location = /exact { proxy_pass http://two/was-exact; }
        location /api/ { proxy_pass http://two/v1/; }
        location /api/raw/ { proxy_pass http://two; }
        location /strip/ { proxy_pass http://two/; }
        location /glue { proxy_pass http://two/to/; }
        location /query/ { proxy_pass http://two/find?in=; }
        location /direct/ { proxy_pass http://@:18092; }
        location ^~ /static/ { proxy_pass http://two/files/; }
        location ~ \.php$ { proxy_pass http://two; }
        location ~* \.(?:png|jpg)$ { proxy_pass http://two; proxy_set_header X-Image yes; }
        location ~ ^/users/(?<id>\d+)/(\w+) { proxy_pass http://two; proxy_set_header X-Groups $id|$2; }
        location ~ ^/one/.$ { proxy_pass http://two; }
        location ~ ^/word/\w+$ { proxy_pass http://two; }
        location /nest/ {
            proxy_pass http://one/outer/;
            location /nest/in/ { proxy_pass http://two/inner/; }
            location ~ \.php$ { proxy_pass http://one; proxy_set_header X-Nested yes; }
        }
        location /set/ {
            proxy_pass http://one;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Secret "";
            proxy_set_header X-Seen $request_method|$scheme|$proxy_host|$cookie_id|$http_x_in;
        }
        location /closed/ { deny all; proxy_pass http://one; }
        location /denied { deny all; return 204; }
        location /gone { return 410; }
        location /moved { return 302 /new$is_args$args; }
        location /away { return 301 https://$host$request_uri; }
    }
    server { listen @:PORT default_server; server_name fallback; location / { proxy_pass http://two; } }
    server { listen @:PORT; server_name *.shop.test; location / { proxy_pass http://one; } }
    server { listen @:PORT; server_name *.eu.shop.test; location / { proxy_pass http://two; } }
    server { listen @:PORT; server_name .both.test; location / { proxy_pass http://one; } }
    server { listen @:PORT; server_name mail.*; location / { proxy_pass http://one; } }
    server {
        listen @:PORT;
        server_name ~^u-(?<user>\w+)\.;
        location / { proxy_pass http://one; proxy_set_header X-User $user|$zone; }
    }
"#;

/// Starts an upstream that replies with its name, the method and the target, and then the headers.
fn start_upstream(name: &'static str, address: SocketAddr) {
    let answer = move |mut stream: TcpStream| -> io::Result<()> {
        let mut lines = Vec::new();
        for line in BufReader::new(&stream).split(b'\n') {
            match line?.trim_ascii_end() {
                [] => break,
                line => lines.push(line.escape_ascii().to_string()),
            }
        }
        let Some((first, headers)) = lines.split_first_mut() else { return Ok(()) };
        *first = format!("{name} {}", first.rsplit_once(' ').unwrap().0);
        headers.sort();
        // nginx asks to close each connection, and shmeter does not.
        lines.retain(|line| line != "Connection: close");
        let body = lines.join("\n");
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    };
    let listener = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || answer(stream));
        }
    });
}

/// Runs [`HTTP`] under both.
fn start_both(sandbox: &Sandbox) -> (KillOnDrop, Instance<'_>) {
    for (name, port) in UPSTREAMS {
        start_upstream(name, sandbox.address(port));
    }
    let http = |port: u16| HTTP.replace("PORT", &port.to_string());
    let temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|of| format!("{of}_temp_path temp;"));
    // With no master, there is one process to kill, and it keeps the test's user.
    let top = "daemon off; master_process off; pid nginx.pid; events { }";
    sandbox
        .write("nginx.conf", &format!("{top} http {{ access_log off; {} {} }}", temp.concat(), http(NGINX)));
    let mut command = required_program("/usr/sbin/nginx", "nginx");
    command.arg("-p").arg(sandbox.path("")).args(["-c", "nginx.conf", "-e", "nginx.log"]);
    let mut nginx = KillOnDrop::spawn(&mut command);
    wait_until("nginx listens", || {
        let log = || std::fs::read_to_string(sandbox.path("nginx.log")).unwrap_or_default();
        assert!(nginx.try_wait().unwrap().is_none(), "nginx did not start:\n{}", log());
        TcpStream::connect(sandbox.address(NGINX)).is_ok()
    });
    let top = "pid test.pid; shm_zone size=8m path=test.zone; worker_processes 1;";
    sandbox.write(
        "test.conf",
        &format!("{top} metrics {{ listen @:{METRICS_PORT}; }} http {{ {} }}", http(PROXY_PORT)),
    );
    (nginx, Instance::start(sandbox, sandbox.command(&[])))
}

/// What nginx, and then shmeter, make of a request: the upstream's lines, or a status and its `Location`.
fn outcomes(sandbox: &Sandbox, request: &[u8]) -> [Vec<String>; 2] {
    [NGINX, PROXY_PORT].map(|port| {
        let response = Client::new(sandbox.address(port)).send(request).receive();
        match (response.status, response.header("location")) {
            (200, _) => response.text().lines().map(String::from).collect(),
            (status, Some(location)) => vec![format!("{status} {location}")],
            (status, None) => vec![status.to_string()],
        }
    })
}

fn head(lines: &str) -> Vec<u8> {
    format!("{lines}\r\n\r\n").into()
}

fn line(first: &str) -> Vec<u8> {
    head(&format!("{first}\r\nHost: shop.test"))
}

fn get(target: &str) -> Vec<u8> {
    line(&format!("GET {target} HTTP/1.1"))
}

fn with(target: &str, headers: &str) -> Vec<u8> {
    head(&format!("GET {target} HTTP/1.1\r\nHost: shop.test\r\n{headers}"))
}

fn at(host: &str) -> Vec<u8> {
    head(&format!("GET / HTTP/1.1\r\nHost: {host}"))
}

/// Targets, after the upstream that they reach or the status that they get.
const TARGETS: [(&str, &str); 13] = [
    ("one", "/ /exact/ /Exact /exact/. /exact/x/.. /API/x /api/../x /api/%2e%2e/x /api/.%2E/x //shop.test/x"),
    ("one", "/x? /x?v /x?V=1 /x?vv=1&v=2&v=3 /x?v=%20+%zz /x?v=/../a//b /x?%00 /x?a.php /\u{e9}"),
    ("one", "/a.PHP /a.php/ /users/x/posts /one/%c3%a9 /word/%c3%a9 /nest/x /nest/in/a.php /set/"),
    ("one", "http://shop.test http://shop.test?v=1 https://shop.test/x http://shop.test//a/../b"),
    ("two", "/exact /exact?v=1 /%65xact //exact /./exact /x/../exact /api/..%2fexact http://shop.test/api/x"),
    (
        "two",
        "/api/ /api//x//y /api/raw//x/../y /api/raw/../x /api%2Fx /api/a%2Fb /api/a%2f%2fb /api/x? /api/x??",
    ),
    ("two", "/api/a%20b /api/a+b /api/%25 /api/%252e%252e/x /api/a%3Fb /api/a%23b /api/%7e%41 /api/%c3%a9"),
    ("two", "/api/%ff /api/a;b=c /api/..;/x /api/... /api/.x /api/a%5cb /api/a%22 /api/[a] /direct/x"),
    ("two", "/strip/ /strip//x /glue /glue/x /gluex /query/a /query/a?v=1 /static/a.php /static/../a.php"),
    ("two", "/a.php /a.ph%70 /a.PNG /api/a.jpg /users/12/posts /one/%ff /word/abc /nest/in/x /nest/a.png"),
    ("400", "/.. /../x /a/../.. /%2e%2e/x /a/..%2f.. /% /%4 /%zz /%00 x * ?v=1"),
    ("400", "http:///x http://u@shop.test/x http://shop.test:x/x http://shop..test/"),
    ("403", "/closed/x /x/..//%63losed/x /closed%2Fx"),
];

/// The same for the values of `Host`.
const HOSTS: [(&str, &str); 5] = [
    ("one", "SHOP.Test shop.test:8080 shop.test. shop.test.:80 shop.test: www.shop.test a.b.shop.test"),
    (
        "one",
        "eu.shop.test both.test a.both.test mail.test mail.a.b mail.shop.test u-Ann.test u-ann.shop.test",
    ),
    ("two", "a.eu.shop.test A.EU.shop.test.:1 ashop.test mail mail. other.test a_b [::1] [::1]:80 10.0.0.1"),
    ("400", "shop.test.. shop..test . :80"),
    ("400", "a/b shop.test:/"),
];

#[test]
fn requests_fare_as_under_nginx() {
    let sandbox = Sandbox::new();
    let _both = start_both(&sandbox);
    let mut cases = vec![
        ("410", get("/gone")),
        ("301 https://shop.test/away/%2e/x?y", get("/away/%2e/x?y")),
        ("one", with("/", "X-Plan: gold")),
        ("one", with("/?v=2", "X-Plan: GOLD")),
        ("one", with("/", "X-Plan: default")),
        ("one", with("/", "X-Plan: Silver7")),
        ("one", with("/", "X-Plan: SILVER7")),
        ("one", with("/", "X-Plan:")),
        ("one", with("/", "X_Plan: gold")),
        ("one", with("/", "X.Plan: gold")),
        ("one", with("/", "x-host: forged")),
        ("one", with("/", "Connection: X-Host")),
        ("one", with("/", "Keep-Alive: 1\r\nTE: trailers\r\nUpgrade: x")),
        ("one", with("/set/", "X-Secret: s\r\nX-Forwarded-For: a\r\nX-In: b")),
        ("one", with("/set/", "X-Forwarded-For: a\r\nX-Forwarded-For: b")),
        ("one", with("/set/", "Cookie: xid=1; ID=2; id=3")),
        ("one", with("/set/", "Cookie: a=1\r\nCookie: id=2")),
        ("one", line("DELETE /set/ HTTP/1.1")),
        ("one", line("PURGE / HTTP/1.1")),
        ("one", line("GET / HTTP/1.0")),
        ("one", line("\r\nGET / HTTP/1.1")),
        ("one", b"GET / HTTP/1.1\nHost: shop.test\n\n".to_vec()),
        ("one", head("GET http://shop.test/ HTTP/1.0")),
        ("two", head("GET / HTTP/1.0")),
        ("400", head("GET / HTTP/1.1")),
        ("400", at("")),
        ("400", at("a b")),
        ("400", with("/", "Host: other.test")),
        ("400", with("/", "X-In : a")),
        ("400", with("/", "Content-Length: x")),
        ("400", line("OPTIONS * HTTP/1.1")),
        ("413", with("/", "Content-Length: 2000000")),
    ];
    for (start, targets) in TARGETS {
        cases.extend(targets.split(' ').map(|target| (start, get(target))));
    }
    for (start, hosts) in HOSTS {
        cases.extend(hosts.split(' ').map(|host| (start, at(host))));
    }
    let failures = cases.iter().filter_map(|(start, request)| {
        let [nginx, ours] = outcomes(&sandbox, request);
        (nginx != ours || !nginx[0].starts_with(start)).then(|| {
            format!(
                "{} should give {start}\n  nginx   {nginx:?}\n  shmeter {ours:?}\n",
                request.escape_ascii()
            )
        })
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}

/// Where two outcomes part: their first lines, or if those agree, the headers that only one has.
fn contrast([nginx, ours]: [Vec<String>; 2]) -> [String; 2] {
    [(&nginx, &ours), (&ours, &nginx)].map(|(own, other)| {
        if own[0] != other[0] {
            return own[0].clone();
        }
        own.iter().filter(|line| !other.contains(line)).cloned().collect::<Vec<_>>().join("; ")
    })
}

#[test]
fn the_known_differences_from_nginx_are_as_documented() {
    let sandbox = Sandbox::new();
    let _both = start_both(&sandbox);
    let long = format!("/{}", "a".repeat(9000));
    let long_arrives = format!("one GET {long}");
    // A request, what nginx makes of it, and what shmeter does.
    let mut differences = vec![
        // Redirects stay relative.
        (get("/moved?v=1"), "302 http://shop.test:18090/new?v=1", "302 /new?v=1"),
        (get("/api?v=1"), "301 http://shop.test:18090/api/?v=1", "301 /api/?v=1"),
        (get("/nest/in"), "301 http://shop.test:18090/nest/in/", "301 /nest/in/"),
        // `deny` comes first.
        (get("/denied"), "204", "403"),
        (get("/closed"), "301 http://shop.test:18090/closed/", "403"),
        // `$` does not match before a final line feed.
        (get("/a.png%0a"), "two GET /a.png%0a", "one GET /a.png%0a"),
        // Targets.
        (get("/api/a|b^{c}"), "two GET /v1/a|b^{c}", "two GET /v1/a%7Cb%5E%7Bc%7D"),
        (get("/api/\u{e9}"), r"two GET /v1/\xc3\xa9", "two GET /v1/%C3%A9"),
        (get("/a<b>"), "one GET /a<b>", "400"),
        (get("/a`b"), "one GET /a`b", "400"),
        (get("/x?v=<"), "one GET /x?v=<", "400"),
        (b"GET /\xff HTTP/1.1\r\nHost: shop.test\r\n\r\n".to_vec(), r"one GET /\xff", "400"),
        (get("/a b"), "400", "one GET /a%20b"),
        (get("/a\tb"), "400", "one GET /a%09b"),
        (get("/x?v=1#f"), "one GET /x?v=1#f", "one GET /x?v=1"),
        (get("/api/%7f"), r"X-Uri: /api/\x7f", "X-Uri: /api/%7F"),
        (get(&long), "414", &long_arrives),
        // Hosts.
        (get("http://other.test/x"), "two GET /x", "400"),
        (get("http://shop.test./x"), "one GET /x", "400"),
        (head("GET http://shop.test/ HTTP/1.1"), "400", "one GET /"),
        (head("GET / HTTP/1.0\r\nHost:"), "400", "two GET /"),
        (at("u@shop.test"), "two GET /", "400"),
        (at("[::1"), "two GET /", "400"),
        // Headers.
        (with("/", "Connection: X-In\r\nX-In: a"), "X-In: a", ""),
        (with("/", "Proxy-Authorization: a"), "Proxy-Authorization: a", ""),
        (with("/", "Proxy-Connection: a"), "Proxy-Connection: a", ""),
        (with("/", "Content-Length: 0\r\nContent-Length: 0"), "400", "one GET /"),
        (with("/", "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0"), "400", "one GET /"),
        (with("/", "Transfer-Encoding: gzip"), "501", "400"),
        // Request lines.
        (line("TRACE / HTTP/1.1"), "405", "one TRACE /"),
        (line("get / HTTP/1.1"), "400", "one get /"),
        (line("CONNECT shop.test:80 HTTP/1.1"), "400", "405"),
        (line("GET / HTTP/1.2"), "one GET /", "400"),
        (line("GET / HTTP/2.0"), "505", "400"),
        (line("GET  /  HTTP/1.1"), "one GET /", "400"),
    ];
    // Later versions join repeated headers too.
    if Client::new(sandbox.address(NGINX)).get("/").header("server").unwrap() < "nginx/1.23" {
        let request = with("/set/", "X-In: a\r\nX-In: b");
        differences.push((request, "X-Seen: GET|http|one||a", "X-Seen: GET|http|one||a, b"));
    }
    let failures = differences.iter().filter_map(|&(ref request, nginx, ours)| {
        let seen = contrast(outcomes(&sandbox, request));
        (seen != [nginx, ours])
            .then(|| format!("{} gave {seen:?}, not {:?}\n", request.escape_ascii(), [nginx, ours]))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}

/// Runs an example on the test's address and ports, with its files in the test's folder.
fn start_example<'a>(sandbox: &'a Sandbox, conf: &str, metrics_port: u16) -> Instance<'a> {
    let conf = conf
        .replace("127.0.0.1:8080", &format!("@:{PROXY_PORT}"))
        .replace(&format!("127.0.0.1:{metrics_port}"), &format!("@:{METRICS_PORT}"))
        .replace("127.0.0.1", "@")
        .replace("\nshm_zone ", "\npid test.pid; shm_zone path=test.zone ");
    sandbox.write("test.conf", &conf);
    Instance::start(sandbox, sandbox.command(&[]))
}

/// The bounds of the buckets that start with `start`, in the scrape's order.
fn bounds(scrape: &ParsedScrape, start: &str) -> String {
    let bounds = scrape.text.lines().filter_map(|line| line.strip_prefix(start)?.strip_prefix(",le=\""));
    bounds.map(|rest| rest.split('"').next().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_lua_conf_gives_that_librarys_series() {
    let sandbox = Sandbox::new();
    let _instance = start_example(&sandbox, include_str!("../../../conf/nginx-lua-prometheus.conf"), 9145);
    assert_eq!(["/", "/a", "/missing"].map(|target| sandbox.get(target).status), [200, 200, 404]);
    sandbox.expect("nginx_http_requests_total", 3);
    let scrape = sandbox.expect(r#"nginx_http_request_duration_seconds_count{host="shop.example"}"#, 3);
    assert_eq!(
        scrape.with_prefix("nginx_http_requests_total"),
        [
            (r#"nginx_http_requests_total{host="shop.example",status="200"}"#, 2.0),
            (r#"nginx_http_requests_total{host="shop.example",status="404"}"#, 1.0),
        ]
    );
    assert_eq!(
        bounds(&scrape, r#"nginx_http_request_duration_seconds_bucket{host="shop.example""#),
        "0.005 0.01 0.02 0.03 0.05 0.075 0.1 0.2 0.3 0.4 0.5 0.75 1 1.5 2 3 4 5 10 +Inf"
    );
    for state in ["reading", "waiting", "writing"] {
        scrape.get(&format!("nginx_http_connections{{state=\"{state}\"}}"));
    }
    assert!(!scrape.with_prefix("nginx_metric_errors_total").is_empty());
    assert_eq!(scrape.sum("nginx_metric_errors_total"), 0.0);
    scrape.assert_promtool_accepts();
}

#[test]
fn the_apisix_conf_gives_that_plugins_series() {
    let sandbox = Sandbox::new();
    let _instance = start_example(&sandbox, include_str!("../../../conf/apisix.conf"), 9091);
    let request = with("/orders/7", "apikey: demo-key");
    let response = sandbox.client().send(&request).receive();
    assert_eq!(sandbox.client().send(with("/ping", "apikey: DEMO-KEY")).receive().status, 200);
    let proxied = format!(r#"service="shop",consumer="alice",node="{}""#, sandbox.ip);
    let local = r#"service="",consumer="",node="""#;
    let orders =
        |name: &str, kind: &str| format!(r#"apisix_{name}{{type="{kind}",route="orders",{proxied}}}"#);
    let ping = |name: &str, kind: &str| format!(r#"apisix_{name}{{type="{kind}",route="ping",{local}}}"#);

    sandbox.expect(&orders("bandwidth", "ingress"), request.len() as u32);
    sandbox.expect(&orders("bandwidth", "egress"), response.size as u32);
    sandbox.expect("apisix_http_status", 2);
    // Without an upstream, there is no latency of that type.
    let scrape = sandbox.expect("apisix_http_latency_count", 5);
    for (route, uri, rest) in [("orders", "/orders/*", &*proxied), ("ping", "/ping", local)] {
        let matched = format!(r#"matched_uri="{uri}",matched_host="shop.example""#);
        let series = format!(r#"apisix_http_status{{code="200",route="{route}",{matched},{rest}}}"#);
        assert_eq!(scrape.get(&series), 1.0);
    }
    for kind in ["request", "apisix"] {
        assert_eq!(scrape.get(&ping("http_latency_count", kind)), 1.0);
    }
    let kinds = ["request", "upstream", "apisix"];
    let [whole, upstream, own] = kinds.map(|kind| scrape.get(&orders("http_latency_sum", kind)));
    // No exchange over TCP takes under 10 microseconds, and the parts are within the whole.
    assert!(upstream > 0.01 && upstream + own <= whole + 0.01, "{whole} {upstream} {own}");
    for kind in kinds {
        assert_eq!(
            bounds(&scrape, orders("http_latency_bucket", kind).trim_end_matches('}')),
            "1 2 5 10 20 50 100 200 500 1000 2000 5000 10000 30000 60000 +Inf"
        );
    }
    assert_eq!(scrape.sum("apisix_metric_errors_total"), 0.0);
}
