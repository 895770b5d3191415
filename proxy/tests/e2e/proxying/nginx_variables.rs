//! nginx's less common variables, and its directives about request headers, compared with nginx itself.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use shmeter_test_kit::{Client, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf};

#[test]
fn plain_variables_have_nginxs_values() {
    let sandbox = Sandbox::new();
    let http = r#"server {
        listen @:PORT;
        return 200 "$server_addr [$https] $document_uri $query_string $content_type $content_length $hostname
            [$upstream_cache_status] $connection_requests $pipe";
    }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let request =
        "POST /a/../b%20c?d=e HTTP/1.1\r\nHost: a\r\nContent-Type: a/b\r\nContent-Length: 0\r\n\r\n";
    let [nginx, shmeter] = proxies.names_and_addresses().map(|(_, address)| {
        let mut client = Client::new(address);
        let first = client.send(request.repeat(2)).receive().text();
        let pipelined = client.receive().text();
        [first, pipelined, client.send(request).receive().text()]
    });
    assert_eq!(shmeter, nginx);
    assert!(shmeter[1].ends_with("2 p"), "{shmeter:?}");
}

#[test]
fn each_connection_has_an_id_of_its_own_and_a_map_may_take_a_variables_name() {
    let sandbox = Sandbox::new();
    let server = r#"location /id { return 200 "$connection $remote_port $hostname"; }
        location /tcp { return 200 $tcpinfo_rtt; }"#;
    let http = "map $uri $hostname { default mine; }";
    let _instance = sandbox.start(TestConf { server, http, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    let first = client.get("/id").text();
    assert!(first.ends_with(" mine"), "{first}");
    assert_eq!(client.get("/id").text(), first);
    assert!(client.get("/tcp").text().parse::<u32>().is_ok());
    assert_ne!(sandbox.get("/id").text().split(' ').next(), first.split(' ').next());
}

#[test]
fn an_upstreams_cookies_and_sizes_are_logged() {
    let sandbox = Sandbox::new();
    let http = r#"
        log_format up "$upstream_cookie_id $upstream_response_length $upstream_bytes_received $upstream_bytes_sent";
        log_format back "$bytes_sent $request_length";
        server {
            listen @:18082;
            access_log back.log back;
            add_header Set-Cookie "other=1; id=2";
            add_header Set-Cookie "id=7; Path=/";
            return 200 hello;
        }"#;
    let server = "location /up { access_log up.log up; proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { server, http, ..DEFAULT_CONF });
    sandbox.client().request("POST", "/up", &[], b"body");
    wait_until("both requests are logged", || {
        ["up.log", "back.log"].iter().all(|log| sandbox.read(log).ends_with('\n'))
    });
    assert_eq!(sandbox.read("up.log"), format!("7 5 {}", sandbox.read("back.log")));
}

#[test]
fn unusual_header_names_and_large_heads_are_treated_as_in_nginx() {
    let sandbox = Sandbox::new();
    let pass = "location / { proxy_pass http://@:18091; proxy_set_header Seen [$http_x_a]; }";
    let http = format!(
        "large_client_header_buffers 2 2k;
        server {{ listen @:PORT; server_name strict; {pass} }}
        server {{ listen @:PORT; server_name underscores; underscores_in_headers on; {pass} }}
        server {{ listen @:PORT; server_name any; ignore_invalid_headers off; {pass} }}"
    );
    let proxies = SideBySide::start(&sandbox, &http);
    let check = |target: &str, host: &str, headers: &str| {
        let outcomes =
            proxies.send(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n").as_bytes());
        assert_eq!(outcomes.shmeter, outcomes.nginx, "{host}");
        outcomes.shmeter
    };
    for (host, header_count) in [("strict", 2), ("underscores", 3), ("any", 4)] {
        assert_eq!(check("/", host, "X_A: 1\r\nX.B: 2\r\n").len(), 1 + header_count);
    }

    let header = |length: usize| format!("A: {}\r\n", "a".repeat(length));
    assert_eq!(check(&"/a".repeat(1100), "strict", ""), ["414"]);
    assert_eq!(check("/", "strict", &header(2100)), ["400"]);
    assert_eq!(check("/", "strict", &header(1900).repeat(3)), ["400"]);
    assert!(check("/", "strict", &header(1900).repeat(2))[0].starts_with("one GET"));
}

#[test]
fn referers_are_judged_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r"server {
        listen @:PORT;
        server_name shop.example;
        valid_referers none server_names *.partner.example blog.example/posts/ ~\.search\.;
        location / { if ($invalid_referer) { return 403; } return 204; }
        location /own { valid_referers blocked a.example; if ($invalid_referer) { return 403; } return 204; }
    }";
    let proxies = SideBySide::start(&sandbox, http);
    for (path, referer, status) in [
        ("/", "", "204"),
        ("/", "HTTPS://Shop.Example:8443/a", "204"),
        ("/", "http://shop.example.evil.example/", "403"),
        ("/", "http://a.partner.example", "204"),
        ("/", "http://blog.example/posts/1", "204"),
        ("/", "http://blog.example/other", "403"),
        ("/", "http://www.Search.example/", "204"),
        ("/", "masked", "403"),
        ("/own", "masked", "204"),
        ("/own", "", "403"),
    ] {
        let header = if referer.is_empty() { String::new() } else { format!("Referer: {referer}\r\n") };
        let outcomes = proxies.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n{header}\r\n").as_bytes());
        assert_eq!([outcomes.nginx, outcomes.shmeter], [[status], [status]], "{path} from {referer}");
    }
}

#[test]
fn the_slips_that_nginx_forgives_mean_the_same_here() {
    let sandbox = Sandbox::new();
    let http = r#"
        tcp_nodelay On;
        server { listen @:PORT; return 404; }
        server {
            listen @:PORT;
            server_name twice twice;
            location favicon.ico { return 403; }
            location / { return 200 "first $HTTP_X_A"; }
        }
        server { listen @:PORT; server_name Twice; return 200 second; }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let outcomes = proxies.send(b"GET /favicon.ico HTTP/1.1\r\nHost: twice\r\nX-A: b\r\n\r\n");
    assert_eq!([outcomes.nginx, outcomes.shmeter], [["first b"], ["first b"]]);
    sandbox.wait_for_log("the server name \"Twice\" is given twice");
    sandbox.wait_for_log("the location \"favicon.ico\" does not start with");
}
