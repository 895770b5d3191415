//! Tests of loading confs from text, above all of the error that each kind of mistake gives.

use std::time::Duration;

use super::Conf;

/// Loads `text` as the file `/conf/test.conf`. No other file exists, and no host name resolves.
fn load(text: impl AsRef<[u8]>) -> Result<Conf, String> {
    Conf::from_bytes(text.as_ref()).map_err(|error| error.to_string())
}

/// Checks that each of several mistakes is refused with the right message and line number.
///
/// Each line of `cases` is `MISTAKE => PART OF THE MESSAGE`. The mistake takes the place of the `_` in
/// `surrounding_conf`, on a line of its own, which is line 2.
fn assert_refused(surrounding_conf: &str, cases: &str) {
    for case in cases.trim().lines() {
        let (mistake, expected_message) = case.trim().rsplit_once(" => ").unwrap();
        let conf = surrounding_conf.replace('_', &format!("\n{mistake}\n"));
        let Err(error) = load(conf) else { panic!("{mistake} is accepted") };
        let is_expected =
            |line: &str| line.starts_with("/conf/test.conf:2: ") && line.contains(expected_message);
        assert!(error.lines().any(is_expected), "{mistake} gave {error}");
    }
}

#[test]
fn syntax_errors_name_their_cause_and_line() {
    assert_refused(
        "http { } _",
        r#"
        pid "open => never closed
        pid "a"b; => must follow the closing quote
        pid a => not ended with ";"
        } => closes no block
        ; => a directive's name must come first
        metrics { => never closed
        metrics; => needs a block
        metrics x { } => takes no arguments, but has 1
        pid a { } => takes no block
        pid ${env:} ; => ${env:NAME}
        pid ${env:SHMETER_UNSET}; => SHMETER_UNSET is not set
        include other.conf; => cannot read /conf/other.conf
        "#,
    );
    let missing_semicolon = load("worker_processes 2\npid a;").err().unwrap();
    assert!(
        missing_semicolon.contains(":1: ") && missing_semicolon.contains("is a \";\" missing?"),
        "{missing_semicolon}"
    );
    assert!(load(b"pid \xe9;").err().unwrap().contains("not UTF-8"));
    assert!(load(b"pid \0;").err().unwrap().contains("NUL"));
    assert!(load(b"# caf\xe9\nhttp { }").is_ok());
    assert!(load("").err().unwrap().contains(":1: there is no \"http\" block"));
}

#[test]
fn mistakes_in_tls_balancing_and_logs_name_their_cause_and_line() {
    assert_refused(
        "http { _ }",
        r#"
        server { listen 443 ssl; } => ssl_certificate
        server { listen 443 ssl; ssl_certificate a.pem; ssl_certificate_key a.key; } => cannot read
        server { location / { grpc_pass http://127.0.0.1:1; } } => grpc://
        server { location / { grpc_pass grpc://127.0.0.1:1/a; } } => cannot have a URI
        server { location / { health_check; } } => no upstream to check
        upstream a { server 127.0.0.1:1 weight=0; } => the limit of 1000
        upstream a { server 127.0.0.1:1; health_check uri=a; } => not a path
        upstream a { server 127.0.0.1:1; hash $nonesuch; } => nonesuch
        set_real_ip_from all; => a network such as
        access_log a.log combned; => did you mean "combined"?
        access_log $host.log combined buffer=1k; => cannot be buffered
        access_log a.log combined flush=1s; => needs buffer=
        access_log a.log combined buffer=0; => a size from 1
        access_log a.log combined buffer=1k buffer=1k; => once each
        access_log a.log combined gzip=10; => 9
        access_log a.log combined buffer=1k; access_log a.log combined buffer=2k; => a different buffer=
        access_log syslog:server=127.0.0.1 combined buffer=1k; => cannot be buffered
        access_log syslog:server=a; => cannot resolve
        access_log syslog:server=unix:; => empty or too long
        access_log syslog:tag=a; => has no server=
        access_log syslog:server=127.0.0.1,facility=local8; => local7
        access_log syslog:server=127.0.0.1,severity=loud; => notice
        access_log syslog:server=127.0.0.1,tag=a-b; => letters, digits
        access_log syslog:server=127.0.0.1,hostname; => an unexpected parameter
        "#,
    );
}

#[test]
fn mistakes_at_the_top_level_name_their_cause_and_line() {
    assert_refused(
        "http { } _",
        r#"
        worker_procesess 2; => did you mean "worker_processes"?
        stream { } => nginx directive that has no meaning here
        listen 80; => not allowed at the top level
        http { } => given twice
        worker_processes 0; => from 1 to
        worker_processes 200; shm_zone size=1m; => too few slots
        shm_zone 32m; => size=SIZE
        shm_zone size=32mb; => not a size
        shm_zone size=99999999999g; => not a size
        shm_zone path=a; pid a; => different files
        shutdown_delay 1s1m; => not a time
        shutdown_delay -1; => not a time
        shutdown_timeout 9999999999999y; => not a time
        error_log stderr loud; => not a level
        error_log test.conf; => another file
        error_log stderr warn info; => takes 1 to 2 arguments
        env =a; => needs a name
        env PATH=a; pid "${env:PATH}"; => cannot set a variable that the conf reads
        worker_rlimit_nofile many; => not a whole number
        error_log memory:32m; => not supported
        error_log /dev/shm/a; store { sink file /dev/shm/a; } => another
        store { urls memory; } => did you mean "url"?
        store { namespace "a{b"; } => braces
        store { instance ""; } => not a name
        store { interval 0; } => above zero
        store { sink file; } => "sink file PATH" or "sink http URL"
        store { sink kafka a; } => "file" or "http"
        store { sink file test.conf; } => another file
        store { sink file a every=1s every=2s; } => every=TIME once
        store { sink file a header=a:b; } => is unexpected
        store { sink http http://a "header=a b: c"; } => HTTP does not allow
        usage { flow a; } => needs a "tenant"
        usage { tenant $host; } => needs a "flow" or a "stock"
        usage { tenant $hots; flow a; } => did you mean "$host"?
        usage { tenant a; flow a-b; } => must match
        usage { tenant a; flow tenant; } => taken by a column
        usage { tenant a; flow a; stock a { value 1; } } => both a flow and a stock
        usage { tenant a; flow bytes $bytes_sent; } => "flow NAME { value AMOUNT; }"
        usage { tenant a; stock held 1; } => "stock NAME { value AMOUNT; }"
        usage { tenant a; stock a; } => a stock needs "value"
        usage { tenant a; flow a { value 0.5; } } => whole numbers
        usage { tenant a; flow a { label b c; } } => not allowed in "flow" or "stock"
        usage { tenant a; flow a; reconcile tick=2m cycle=1m; } => at least one tick
        usage { tenant a; flow a; reconcile 1m; } => tick=TIME
        usage { tenant a; flow a; max_tenants 0; } => from 1 to
        reader_processes 2; usage { tenant a; flow a; } => several readers cannot share the memory store
        reader_processes 2; metrics { event e { } } => several readers cannot share the memory store
        "#,
    );
}

#[test]
fn mistakes_in_metrics_name_their_cause_and_line() {
    assert_refused(
        "http { server { listen 8080; } } metrics { _ }",
        r#"
        listen 127.0.0.1:8080; => already takes
        listen 127.0.0.1:99999; => from 1 to 65535
        listen ::1:80; => not an address
        allow 10.0.0.0/33; => not an address
        admin yes; => "on" or "off"
        prefix 9-; => prefix is invalid
        reclaim_interval 0; => above zero
        counter 9a { } => must match
        counter shmeter_http_requests_total { } => built-in
        counter shmeter_http_request_duration_seconds_sum { } => built-in
        builtin off; counter shmeter_http_connections { } => built-in
        counter a { } gauge a { value 1; } => another type
        counter a { label x 1; } counter a { label y 1; } => other labels
        counter a { expire 1s; } counter a { expire 2s; } => another "expire"
        counter a_count { } histogram a { value 1; } => also one of the metric "a_count"
        counter a { label overflow 1; } => reserved
        counter a { label x 1; label x 2; } => given twice
        counter a { label x two words; } => "keep"
        counter a { label x $statsu; } => did you mean "$status"?
        counter a { label x "${status"; } => "}" after it
        counter a { label x $1; } => unknown variable
        counter a { value one; } => not a finite number
        counter a { value -1; } => negative
        counter a { value 1 times=2; } => scale=N
        counter a { buckets 1; } => it goes in "histogram"
        counter a { max_series 0; } => from 1 to
        counter a { when status; } => not a variable
        counter a { when $status >500; } => with spaces
        counter a { when $status == 500; } => not one of
        counter a { when $status < many; } => not a finite number
        counter a { when $uri ~ (; } => not a valid regular expression: unclosed group
        gauge a { } => needs "value" or "in_flight"
        gauge a { in_flight; value 1; } => takes no "value"
        gauge a { in_flight; label s $status; } => "$status" is not known
        gauge a { in_flight; when $upstream_http_x; } => is not known
        summary a { } => a summary needs "value"
        summary a { value 1; label quantile 1; } => reserved
        event a { label x 1; } => it goes in "counter"
        event a { field x 1 keep; } => takes 2 arguments
        counter a { flush 0; } => above zero
        counter a { flush 2y; } => limit of 366 days
        counter a { flush 1s; } counter a { flush 2s; } => another "flush"
        gauge a { value 1; label instance 1; flush 1s; } => reserved in a flushed gauge
        counter shmeter_store_up { } => built-in
        histogram a { } => needs "value"
        histogram a { value 1; label le 1; } => reserved
        histogram a { value 1; buckets 1 1; } => must ascend
        histogram a { value 1; buckets 1 inf; } => not a finite number
        "#,
    );
}

/// `listen 9145` is a mistake because the metrics listener already takes port 9145 by default.
#[test]
fn mistakes_in_http_name_their_cause_and_line() {
    assert_refused(
        "http { upstream app { server 127.0.0.1:1; } _ }",
        r#"
        ssi on; => no meaning here
        proxy_pass http://app; => it goes in "location"
        upstream app { server 127.0.0.1; } => given twice
        upstream none { } => has no "server"
        upstream b { server nowhere.test; } => cannot resolve
        upstream b { server unix:; } => empty or too long
        server { listen 9145; } => another "listen"
        server { listen 1; listen *:1; } => twice
        server { listen 1 fast; } => "fast" is not supported
        server { listen 1 default_server; } server { listen 1 default_server; } => already has a default_server
        server { server_name .a; } server { server_name A; } => given twice
        server { server_name a.*.b; } => not a wildcard
        server { location { } } => takes 1 to 2 arguments
        server { location ! /a { } } => not a location's modifier
        server { location "" { } } => starts with "/"
        server { location /a { } location ^~ /a { } } => given twice
        server { location /a { location /b { } } } => outside
        server { location = /a { location /a { } } } => inside an exact one
        server { location ~ (?<host>.) { } } => already defined
        server { location / { proxy_pass app; } } => starts with http://
        server { location / { proxy_pass http://ap; } } => did you mean "app"?
        server { location / { proxy_pass http://$host; health_check; } } => has variables
        server { location / { proxy_pass http://$host; proxy_redirect default; } } => without variables
        proxy_redirect off; proxy_redirect / /a/; => both off and on
        proxy_cookie_flags id secur; => one of secure
        proxy_ignore_headers Location; => one of X-Accel-Redirect
        proxy_bind localhost; => an IP address
        resolver valid=1s; => needs the address
        server { location ~ a { proxy_pass http://app/; } } => cannot have a URI
        server { return 99; } => not a status
        sub_filter "" a; => the text to replace is empty
        route $bytes_sent; => is not known until a request ends
        add_header "a b" c; => not a header's name
        server { ssl on; } => needs "ssl_certificate"
        more_set_headers "Content-Length: 1"; => cannot be set
        more_clear_input_headers Transfer-Encoding; => cannot be set
        expires modified max; => a time such as
        gzip_proxied all; => no_etag
        charset utf-8; source_charset koi8-r; => no charset_map
        charset_map koi8-r utf-8 { } => not supported
        proxy_read_timeout 0; => above zero
        map $uri a { } => not a variable's name
        map $uri $host { } => already defined
        map $uri $a { x 1; X 2; } => given twice
        map $uri $a { x; } => takes 1 argument
        map $b $a { } map $a $b { } => depends on itself
        map $uri $a { x $status; } proxy_ssl_name $a; => "$a" is not known
        "#,
    );
}

#[test]
fn a_directive_of_nginx_is_refused_with_what_its_removal_would_lose() {
    assert_refused(
        "http { server { _ } }",
        r#"
        modsecurity on; => has no meaning here; shmeter does not have this, so the protection has to
        location / { secure_link_secret a; } => the protection has to come from elsewhere
        location / { mp4; } => has no meaning here; shmeter does not have this, so the behaviour
        "#,
    );
}

#[test]
fn a_directive_of_nginx_is_refused_with_its_replacement() {
    assert_refused("http { _ }", r#"lua_shared_dict metrics 10M; => "shm_zone size=SIZE""#);
}

#[test]
fn lua_is_refused_at_its_directive_whatever_it_holds() {
    for lua in [
        "content_by_lua_block { prometheus:collect() }",
        "init_worker_by_lua_block {\n  requests = prometheus:counter(\"a\", \"b\")\n}",
        "set_by_lua_block $a{\n  -- it's {\n}",
        "log_by_lua '\n  requests:inc(1)\n';",
        "access_by_lua_file check.lua;",
    ] {
        let error = load(format!("http {{\n{lua}\n}}")).err().unwrap();
        let name = lua.split(' ').next().unwrap();
        assert!(error.starts_with(&format!("/conf/test.conf:2: \"{name}\" is an nginx")), "{error}");
        assert!(error.contains("has no meaning here") && error.contains("the \"metrics\" block"), "{error}");
    }
    assert!(load("http { map $uri $a { /made_by_lua 1; } }").is_ok());
}

#[test]
fn a_variable_of_nginx_is_not_taken_for_a_misspelling() {
    for name in ["geoip_city", "fastcgi_script_name", "upstream_queue_time"] {
        let error = load(format!("http {{ add_header A ${name}; }}")).err().unwrap();
        assert!(error.contains("an nginx variable") && !error.contains("did you mean"), "{error}");
    }
    assert!(load("http { map $http_x_id $request_id { } add_header A $request_id; }").is_ok());
}

/// `builtin off` drops the built-in metrics about traffic. The metrics about connections and write errors
/// stay, so their names stay taken.
#[test]
fn builtin_off_is_suggested_only_where_it_frees_the_name() {
    let suggests = |metrics: &str| {
        let error = load(format!("http {{ }} metrics {{ prefix nginx_; {metrics} }}")).err().unwrap();
        error.contains("\"builtin off\"")
    };
    assert!(suggests("counter nginx_http_requests_total { }"));
    assert!(suggests("counter nginx_http_request_duration_seconds_sum { }"));
    assert!(!suggests("counter nginx_http_connections { }"));
    assert!(!suggests("counter nginx_metric_errors_total { }"));
    assert!(!suggests("counter a { } summary a { value 1; }"));
    assert!(!suggests(
        "builtin off; counter nginx_http_requests_total { } event nginx_http_requests_total { }"
    ));
}

#[test]
fn times_and_sizes_read_as_in_nginx() {
    for (text, millis) in
        [("250ms", 250), ("90", 90_000), ("1h30m", 5_400_000), ("'1m 1s'", 61_000), ("1d1", 86_401_000)]
    {
        let conf = load(format!("shutdown_delay {text}; http {{ }}")).unwrap();
        assert_eq!(conf.processes.shutdown_delay, Duration::from_millis(millis));
    }
    for (text, bytes) in [("1048576", 1 << 20), ("2048K", 2 << 20), ("1g", 1 << 30)] {
        assert_eq!(load(format!("shm_zone size={text}; http {{ }}")).unwrap().zone.size, bytes);
    }
}

/// If the default name changed, an upgraded shmeter would not find its old zone, and would lose the counts.
/// The hex digits are a hash of the conf's path.
#[test]
fn the_default_zone_keeps_its_name() {
    assert_eq!(load("http { }").unwrap().zone.path.to_str(), Some("/dev/shm/shmeter-45126333c34c9cde.zone"));
}

#[test]
fn a_wildcard_socket_serves_the_addresses_under_it() {
    let text = "http {
        server { listen 81; server_name all; }
        server { listen 10.0.0.1:81; listen [::1]:81; server_name one; }
    }";
    let conf = load(text).unwrap();
    assert_eq!(
        conf.http.ports.socket_addresses(),
        ["0.0.0.0:81".parse().unwrap(), "[::1]:81".parse().unwrap()]
    );
    let server =
        |local: &str| conf.http.ports.find(local.parse().unwrap()).unwrap().default_server.name.to_string();
    assert_eq!([server("10.0.0.1:81"), server("10.0.0.2:81")], ["one", "all"]);
}

#[test]
fn a_mangled_conf_is_accepted_or_refused_with_a_line() {
    let example = br#"
        worker_processes 2;  # a comment
        shm_zone size=32m;
        metrics {
            listen 127.0.0.1:9145;
            counter a_total { help "A's."; label tier $tier keep; max_series 10; expire 10m; flush 1m; }
            histogram b_seconds { value $request_time; buckets 0.05 5; when $status < 500; }
            gauge c { in_flight; label tenant "${http_x_tenant}"; }
        }
        store { sink file rows.jsonl every=10m; }
        usage { tenant $upstream_http_x_tenant; flow requests; flow bytes { value $bytes_sent; } }
        http {
            map $uri $tier { default free; ~^/(a|b)/ $1; }
            upstream app { server 127.0.0.1:8081 weight=2; }
            server {
                listen 127.0.0.1:8080;
                server_name shop.example *.shop.example;
                proxy_set_header Host $host;
                location /api/ { route api; proxy_pass http://app; }
                location = /health { record off; return 200 'ok\n'; }
            }
        }"#;
    assert_eq!(load(example).err(), None);

    // Each iteration replaces up to three short stretches of the example, each with nothing, with text that
    // matters to the syntax, or with bytes that are not ASCII.
    let replacements: &[&[u8]] =
        &[b"", b"{", b"}", b";", b"\"", b"\\", b"$", b"${", b"~", b" ", "é".as_bytes(), b"\xff"];
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..5000 {
        let mut text = example.to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..text.len());
            let end = (start + random.usize(..8)).min(text.len());
            let replacement = random.choice(replacements).unwrap();
            text.splice(start..end, replacement.iter().copied());
        }
        if let Err(error) = load(&text) {
            // A mistake has three lines: the message, the conf's line, and a marker under the mistake. A line
            // may follow that sums the mistakes up.
            let lines: Vec<&str> = error.lines().filter(|line| !line.starts_with("the conf ")).collect();
            for mistake in lines.chunks(3) {
                assert!(mistake[0].starts_with("/conf/test.conf:") && mistake.len() == 3, "{error}");
            }
        }
    }
}
