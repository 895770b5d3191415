//! Compares shmeter with nginx. Both run the same `http` block and get the same requests, and must treat them
//! alike, apart from a list of known differences. `docs/reference/nginx-differences.md` has the same list.
//!
//! The *outcome* of a request is either the request as it reached an upstream server (`one` or
//! `two`), or the status with which the proxy answered it. An outcome is a list of lines. For a request that
//! reached an upstream, the first is `UPSTREAM METHOD TARGET`, and the rest are its headers. Otherwise the
//! only line is the status, followed by the `Location` if there is one.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. An `@` in a request is sent
//! as it is.

use crate::harness::{Outcomes, Sandbox, SideBySide};

/// The inside of the `http` block. `PORT` stands for each proxy's own port, which for nginx is 18090.
/// `SideBySide` runs the upstream servers on ports 18091 and 18092. The `proxy_set_header` lines pass
/// variables on to the upstreams, so that their values are compared too. `$zone`, `$plan` and `$lane` are
/// arbitrary names for the results of the maps, and `$zone` has nothing to do with shmeter's zone.
const HTTP_BLOCK: &str = r#"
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
    map $http_x_name $named {
        hostnames;
        example.com   exact;
        *.example.com below;
        ~^UPPER$      upper;
        ~^(\w+)\.re$  $1;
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
    proxy_set_header X-Maps $zone|$lane|$named;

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
        location ~ /regex {
            return 202;
            location /regex/prefix { return 201; }
            location ~ inner$ { return 203; }
        }
        location /gone { return 410; }
        location /moved { return 302 /new$is_args$args; }
        location /away { return 301 https://$host$request_uri; }
    }
    server { listen @:PORT default_server; server_name fallback; location / { proxy_pass http://two; } }
    server { listen @:PORT; server_name *.shop.test; location / { proxy_pass http://one; } }
    server { listen @:PORT; server_name *.eu.shop.test; location / { proxy_pass http://two; } }
    server { listen @:PORT; server_name .both.test; location / { proxy_pass http://one; } }
    server { listen @:PORT; server_name caps ~^(?<caps>[A-Z]+)\.CAPS$; return 301 http://$caps/; }
    server { listen @:PORT; server_name mail.*; location / { proxy_pass http://one; } }
    server {
        listen @:PORT;
        server_name ~^u-(?<user>\w+)\.;
        location / { proxy_pass http://one; proxy_set_header X-User $user|$zone; }
    }
"#;

/// Returns a request of `lines`, followed by the blank line that ends its head.
fn raw_request(lines: &str) -> Vec<u8> {
    format!("{lines}\r\n\r\n").into_bytes()
}

/// Returns a request to `shop.test` with this first line.
fn with_request_line(request_line: &str) -> Vec<u8> {
    raw_request(&format!("{request_line}\r\nHost: shop.test"))
}

fn get(target: &str) -> Vec<u8> {
    with_request_line(&format!("GET {target} HTTP/1.1"))
}

fn get_with_headers(target: &str, header_lines: &str) -> Vec<u8> {
    raw_request(&format!("GET {target} HTTP/1.1\r\nHost: shop.test\r\n{header_lines}"))
}

fn get_with_host(host: &str) -> Vec<u8> {
    raw_request(&format!("GET / HTTP/1.1\r\nHost: {host}"))
}

/// Each row has the upstream or the status that is expected, and then targets separated by spaces.
const TARGETS: [(&str, &str); 27] = [
    // Paths that nearly match a location that passes to `two`, but do not.
    ("one", "/ /exact/ /Exact /exact/. /exact/x/.. /API/x"),
    ("one", "/api/../x /api/%2e%2e/x /api/.%2E/x //shop.test/x"),
    // Query strings, and a path that is not ASCII.
    ("one", "/x? /x?v /x?V=1 /x?vv=1&v=2&v=3 /x?v=%20+%zz /x?v=/../a//b /x?%00 /x?a.php /\u{e9}"),
    // Regular expressions that must not match, and nested locations.
    ("one", "/a.PHP /a.php/ /users/x/posts /one/%c3%a9 /word/%c3%a9 /nest/x /nest/in/a.php /set/"),
    // Targets that are whole URLs.
    ("one", "http://shop.test http://shop.test?v=1 https://shop.test/x http://shop.test//a/../b"),
    ("one", "http://shop.test./x http://SHOP.test/x http://shop.test:80/x"),
    ("two", "http://shop.test/api/x http://other.test/x"),
    // Paths that normalize to `/exact`.
    ("two", "/exact /exact?v=1 /%65xact //exact /./exact /x/../exact /api/..%2fexact"),
    // Paths whose prefix `proxy_pass` replaces, which are decoded and then encoded again.
    ("two", "/api/ /api//x//y /api/raw//x/../y /api/raw/../x /api%2Fx"),
    ("two", "/api/a%2Fb /api/a%2f%2fb /api/x? /api/x??"),
    ("two", "/api/a%20b /api/a+b /api/%25 /api/%252e%252e/x /api/a%3Fb /api/a%23b /api/%7e%41 /api/%c3%a9"),
    ("two", "/api/%ff /api/a;b=c /api/..;/x /api/... /api/.x /api/a%5cb /api/a%22 /api/[a]"),
    // The other forms of `proxy_pass`.
    ("two", "/direct/x /strip/ /strip//x /glue /glue/x /gluex /query/a /query/a?v=1"),
    // Paths that test whether a regular expression or a prefix location wins.
    ("two", "/static/a.php /static/../a.php"),
    ("two", "/a.php /a.ph%70 /a.PNG /api/a.jpg /users/12/posts /one/%ff /word/abc /nest/in/x /nest/a.png"),
    // Characters that clients send unencoded. `proxy_pass` with a URI encodes them only if it has to decode.
    ("one", r#"/?filter={"id":1} /?v=<a>&w=`|^\[] /a<b> /a`b /a"b" http://shop.test/<?v=""#),
    ("two", "/api/a|b^{c} /api/\u{e9} /api/<\"`\\>?v=\" /api/%41<\"`\\>|^{}\u{e9}"),
    // A regular expression inside another.
    ("202", "/regex"),
    ("203", "/regex/inner"),
    // Control characters.
    ("400", "/\x02 /?\x02 /a\tb /\x7f /a\0b /a\rb"),
    ("400", "/<\x02"),
    // Paths that climb above the root, are badly encoded, or are not paths.
    ("400", "/.. /../x /a/../.. /%2e%2e/x /a/..%2f.."),
    ("400", "/% /%4 /%zz /%00"),
    ("400", "x * ?v=1"),
    // URLs with an invalid host.
    ("400", "http:///x http://u@shop.test/x"),
    ("400", "http://shop.test:x/x http://shop..test/"),
    // Ways to spell a path that is denied.
    ("403", "/closed/x /x/..//%63losed/x /closed%2Fx"),
];

/// Like [`TARGETS`], but for values of the `Host` header.
const HOSTS: [(&str, &str); 6] = [
    ("one", "SHOP.Test shop.test:8080 shop.test. shop.test.:80 shop.test: www.shop.test a.b.shop.test"),
    ("one", "eu.shop.test both.test a.both.test mail.test mail.a.b mail.shop.test"),
    ("one", "u-Ann.test u-ann.shop.test"),
    ("two", "a.eu.shop.test A.EU.shop.test.:1 ashop.test mail mail. other.test a_b [::1] [::1]:80 10.0.0.1"),
    ("301 http://ann/", "ann.caps ANN.CAPS Ann.Caps.:80"),
    ("400", "shop.test.. shop..test . :80 a/b shop.test:/"),
];

/// Like [`TARGETS`], but for headers that are sent twice.
const REPEATED_HEADERS: [(&str, &str); 3] = [
    ("400", "Authorization:a Transfer-Encoding:chunked Content-Length:0 Content-Range:a Expect:a"),
    ("400", "If-Match:a If-None-Match:a If-Modified-Since:a If-Unmodified-Since:a If-Range:a"),
    ("one", "Accept:a Content-Type:a Range:a Referer:a User-Agent:a"),
];

/// Returns requests that both proxies must treat alike, each paired with the text that its outcome must
/// start with. Without that text, a mistyped request that both proxies refuse would pass the test.
fn requests_treated_alike() -> Vec<(&'static str, Vec<u8>)> {
    let mut cases = vec![
        // `return`.
        ("410", get("/gone")),
        ("301 https://shop.test/away/%2e/x?y", get("/away/%2e/x?y")),
        // `map`.
        ("one", get_with_headers("/", "X-Plan: gold")),
        ("one", get_with_headers("/?v=2", "X-Plan: GOLD")),
        ("one", get_with_headers("/", "X-Plan: default")),
        ("one", get_with_headers("/", "X-Plan: Silver7")),
        ("one", get_with_headers("/", "X-Plan: SILVER7")),
        ("one", get_with_headers("/", "X-Plan:")),
        ("one", get_with_headers("/", "X-Name: example.com.")),
        ("one", get_with_headers("/", "X-Name: A.Example.com.")),
        ("one", get_with_headers("/", "X-Name: example.com..")),
        ("one", get_with_headers("/", "X-Name: name.re.")),
        ("one", get_with_headers("/", "X-Name: UPPER")),
        ("one", get_with_headers("/", "X-Name: upper")),
        // Headers that are dropped or replaced.
        ("one", get_with_headers("/", "X~Plan: gold")),
        ("one", get_with_headers("/", "X_Plan: gold")),
        ("one", get_with_headers("/", "X.Plan: gold")),
        ("one", get_with_headers("/", "x-host: forged")),
        ("one", get_with_headers("/", "Connection: X-Host")),
        ("one", get_with_headers("/", "Keep-Alive: 1\r\nTE: trailers\r\nUpgrade: x")),
        // Variables that are taken from headers.
        ("one", get_with_headers("/set/", "X-Secret: s\r\nX-Forwarded-For: a\r\nX-In: b")),
        ("one", get_with_headers("/set/", "X-Forwarded-For: a\r\nX-Forwarded-For: b")),
        ("one", get_with_headers("/set/", "Cookie: xid=1; ID=2; id=3")),
        ("one", get_with_headers("/set/", "Cookie: a=1\r\nCookie: id=2")),
        // Other methods and versions, and loose syntax.
        ("one", with_request_line("DELETE /set/ HTTP/1.1")),
        ("one", with_request_line("PURGE / HTTP/1.1")),
        ("one", with_request_line("GET / HTTP/1.0")),
        ("one", with_request_line("\r\nGET / HTTP/1.1")),
        ("one", b"GET / HTTP/1.1\nHost: shop.test\n\n".to_vec()),
        ("one", raw_request("GET http://shop.test/ HTTP/1.0")),
        ("two", raw_request("GET / HTTP/1.0")),
        // Heads that Pingora cannot parse. `Expect` makes shmeter stream the request.
        ("one", b"GET /\xff?v=\xfe HTTP/1.1\r\nHost: shop.test\r\n\r\n".to_vec()),
        ("two", b"GET /api/\xff<?v=\xfe HTTP/1.1\r\nHost: shop.test\r\n\r\n".to_vec()),
        ("one", get_with_headers(r#"/?v={"id":1}"#, "Expect: 1")),
        ("one", get_with_headers("/", &["X-In: a"; 300].join("\r\n"))),
        // Invalid requests.
        ("400", get("/a b")),
        ("400", b"SSH-2.0-client\r\n".to_vec()),
        ("400", raw_request("GET / HTTP/1.0\r\nHost:")),
        ("400", raw_request("GET / HTTP/1.0\r\nHost: .")),
        ("400", get_with_headers("/", "X-In: a\0b")),
        ("400", get_with_headers("/", "X-In: a\r\n folded")),
        ("400", get_with_headers("/", "Content-Length: 0, 0")),
        ("400", get_with_headers("/", "Content-Length: +0")),
        ("400", get_with_headers("/", "Transfer-Encoding: chunked\r\nContent-Length: 5")),
        ("400", raw_request("POST / HTTP/1.0\r\nTransfer-Encoding: chunked")),
        ("501", get_with_headers("/", "Transfer-Encoding: gzip")),
        ("501", get_with_headers("/", "Transfer-Encoding: gzip, chunked")),
        ("400", raw_request("GET / HTTP/1.1")),
        ("400", get_with_host("")),
        ("400", get_with_host("a b")),
        ("400", get_with_headers("/", "Host: other.test")),
        ("400", get_with_headers("/", "X-In : a")),
        ("400", get_with_headers("/", "Content-Length: x")),
        ("400", with_request_line("OPTIONS * HTTP/1.1")),
        // The body would be over the default `client_max_body_size`, which is 1 MiB.
        ("413", get_with_headers("/", "Content-Length: 2000000")),
    ];
    for (expected, headers) in REPEATED_HEADERS {
        let twice = |header| get_with_headers("/", &format!("{header}\r\n{header}"));
        cases.extend(headers.split(' ').map(|header| (expected, twice(header))));
    }
    for (expected, targets) in TARGETS {
        cases.extend(targets.split(' ').map(|target| (expected, get(target))));
    }
    for (expected, hosts) in HOSTS {
        cases.extend(hosts.split(' ').map(|host| (expected, get_with_host(host))));
    }
    cases
}

#[test]
fn requests_have_the_same_outcome_as_under_nginx() {
    let sandbox = Sandbox::new();
    let proxies = SideBySide::start(&sandbox, HTTP_BLOCK);
    let mut failures = String::new();
    for (expected, request) in requests_treated_alike() {
        let Outcomes { nginx, shmeter } = proxies.send(&request);
        if nginx != shmeter || !nginx[0].starts_with(expected) {
            let request = request.escape_ascii();
            failures +=
                &format!("{request} should give {expected}\n  nginx   {nginx:?}\n  shmeter {shmeter:?}\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

/// A request that the proxies treat differently, and the [`distinguishing_part`] of each outcome.
struct Difference {
    request: Vec<u8>,
    nginx: String,
    shmeter: String,
}

fn difference(request: Vec<u8>, nginx: &str, shmeter: &str) -> Difference {
    Difference { request, nginx: nginx.to_owned(), shmeter: shmeter.to_owned() }
}

/// Returns what sets `outcome` apart from `other`: its first line if that differs, and otherwise the
/// headers that only `outcome` has.
fn distinguishing_part(outcome: &[String], other: &[String]) -> String {
    if outcome[0] != other[0] {
        return outcome[0].clone();
    }
    let extra_headers: Vec<&str> =
        outcome.iter().filter(|line| !other.contains(line)).map(String::as_str).collect();
    extra_headers.join("; ")
}

/// Returns the differences that do not depend on nginx's version. Each has nginx's outcome first.
fn known_differences() -> Vec<Difference> {
    // This is longer than the 8 KiB that nginx allows a request line by default.
    let long_target = format!("/{}", "a".repeat(9000));
    vec![
        // shmeter leaves a redirect relative, where nginx adds the host and port.
        difference(get("/moved?v=1"), "302 http://shop.test:18090/new?v=1", "302 /new?v=1"),
        difference(get("/api?v=1"), "301 http://shop.test:18090/api/?v=1", "301 /api/?v=1"),
        difference(get("/nest/in"), "301 http://shop.test:18090/nest/in/", "301 /nest/in/"),
        // shmeter applies `deny` before `return`, and before it redirects to add a slash.
        difference(get("/denied"), "204", "403"),
        difference(get("/closed"), "301 http://shop.test:18090/closed/", "403"),
        // In shmeter's regular expressions, `$` does not match before a final line feed.
        difference(get("/a.png%0a"), "two GET /a.png%0a", "one GET /a.png%0a"),
        // Unusual characters in the target.
        difference(get("/x?v=1#f"), "one GET /x?v=1#f", "one GET /x?v=1"),
        difference(get("/api/%7f"), r"X-Uri: /api/\x7f", "X-Uri: /api/%7F"),
        difference(get(&long_target), "414", &format!("one GET {long_target}")),
        // A missing or invalid host, or two that disagree.
        difference(get("http://www.shop.test/set/"), "Host: shop.test", "Host: www.shop.test"),
        difference(raw_request("GET http://shop.test/ HTTP/1.1"), "400", "one GET /"),
        difference(get_with_host("u@shop.test"), "two GET /", "400"),
        difference(get_with_host("[::1"), "two GET /", "400"),
        // Hop-by-hop headers. An empty outcome means that shmeter passed on no
        // header that nginx did not.
        difference(get_with_headers("/", "Connection: X-In\r\nX-In: a"), "X-In: a", ""),
        difference(get_with_headers("/", "Proxy-Authorization: a"), "Proxy-Authorization: a", ""),
        difference(get_with_headers("/", "Proxy-Connection: a"), "Proxy-Connection: a", ""),
        // Malformed headers.
        difference(get_with_headers("/", "Connection: a b"), "one GET /", "400"),
        difference(get_with_headers("/", "X(: a"), "one GET /", "400"),
        difference(get_with_headers("/", "X-In: \x02"), "one GET /", "400"),
        // nginx accepts a prefix location inside a regular expression, but never chooses it.
        difference(get("/regex/prefix"), "202", "201"),
        // Unusual methods and versions.
        difference(with_request_line("TRACE / HTTP/1.1"), "405", "one TRACE /"),
        difference(with_request_line("get / HTTP/1.1"), "400", "one get /"),
        difference(with_request_line("CONNECT shop.test:80 HTTP/1.1"), "400", "405"),
        difference(with_request_line("GET / HTTP/1.2"), "one GET /", "400"),
        difference(with_request_line("GET / HTTP/2.0"), "505", "400"),
        difference(with_request_line("GET  /  HTTP/1.1"), "one GET /", "400"),
    ]
}

#[test]
fn the_known_differences_from_nginx_are_as_documented() {
    let sandbox = Sandbox::new();
    let proxies = SideBySide::start(&sandbox, HTTP_BLOCK);
    let mut differences = known_differences();
    // shmeter joins the values of a repeated header in a variable. nginx does so only from version 1.23.
    if proxies.nginx_version().as_str() < "nginx/1.23" {
        let request = get_with_headers("/set/", "X-In: a\r\nX-In: b");
        differences.push(difference(request, "X-Seen: GET|http|one||a", "X-Seen: GET|http|one||a, b"));
    }

    let mut failures = String::new();
    for difference in differences {
        let Outcomes { nginx, shmeter } = proxies.send(&difference.request);
        let expected = [difference.nginx, difference.shmeter];
        let actual = [distinguishing_part(&nginx, &shmeter), distinguishing_part(&shmeter, &nginx)];
        if actual != expected {
            failures += &format!("{} gave {actual:?}, not {expected:?}\n", difference.request.escape_ascii());
        }
    }
    assert!(failures.is_empty(), "{failures}");
}
