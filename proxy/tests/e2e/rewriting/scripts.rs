//! `rewrite`, `if`, `set`, `break` and `return`, compared with nginx.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The upstream on its port 18091
//! answers `one METHOD TARGET`, and the one on 18092 answers `two METHOD TARGET`.

use super::{assert_both_answer, describe};
use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, SideBySide, TestConf};

#[test]
fn rewrites_change_the_path_and_the_query_as_in_nginx() {
    let sandbox = Sandbox::new();
    let proxies = SideBySide::start(
        &sandbox,
        r#"server {
            listen @:PORT;
            rewrite ^/early/(.*) /show/$1;
            location /show/ { return 200 "$uri|$args|$request_uri"; }
            location /hidden/ { internal; return 200 hidden; location /hidden/in { return 200 nested; } }
            location /last/ { rewrite ^/last/(.*) /$1 last; return 403; }
            location /chain { rewrite ^ /a; rewrite ^/a /show/b?x=1; rewrite ^/none /c; }
            location /query/ { rewrite ^/query/(?<all>.*) /show/$all?q=$1? last; }
            location /api/ { rewrite ^/api/(v\d.*) /$1 break; proxy_pass http://@:18091/ignored/; }
            location /only/ { rewrite ^/only/(a) /$1 break; return 400; proxy_pass http://@:18091; }
            location /stop { rewrite ^ /show/; break; proxy_pass http://@:18091; }
            location /to/ { rewrite ^/to/(.*) /prefix/$1 last; }
            location /prefix/ { proxy_pass http://@:18092/v2/; }
            location /args { set $args a=1&$args; proxy_pass http://@:18091; }
            location /empty { rewrite ^/empty(.*) $1; }
            location /loop { rewrite ^ /loop last; }
        }"#,
    );
    assert_both_answer(
        &proxies,
        "/early/a?b => 200 /show/a|b|/early/a?b
        /hidden/ => 404
        /hidden/in => 404
        /last/hidden/ => 200 hidden
        /last/show/a%20b%3F => 200 /show/a b?||/last/show/a%20b%3F
        /chain?y=2 => 200 /show/b|x=1&y=2|/chain?y=2
        /query/a%26b+c?dropped => 200 /show/a&b+c|q=a%26b%2Bc|/query/a%26b+c?dropped
        /api/v1/a%20b%25?c => 200 one GET /v1/a%20b%25?c
        /api/other => 200 one GET /ignored/other
        /only/a => 200 one GET /a
        /only/b => 400
        /stop => 200 one GET /show/
        POST /to/a%20b?c => 200 two POST /v2/a%20b?c
        /args?b=2 => 200 one GET /args?a=1&b=2
        /empty => 500
        /loop => 500",
    );
}

#[test]
fn redirects_are_built_as_in_nginx() {
    let sandbox = Sandbox::new();
    let proxies = SideBySide::start(
        &sandbox,
        r#"server {
            listen @:PORT;
            server_name first.test;
            absolute_redirect on;
            location /url { rewrite ^/url(.*) https://$host$1; }
            location /permanent { rewrite ^ /new?a=1 permanent; }
            location /bare { rewrite ^ /new? redirect; }
            location /decoded { rewrite ^ $arg_to? redirect; }
            location /name { server_name_in_redirect on; return 301 /new; }
            location /port { port_in_redirect off; return 308 /new; }
            location /relative { absolute_redirect off; return 302 /new; }
            location /added { add_header Location /made; return 201; }
            location /app/ { rewrite ^ /never last; proxy_pass http://@:18091; }
        }"#,
    );
    assert_both_answer(
        &proxies,
        "/url/a%20b?c => 302 location=https://shop.test/a%20b?c
        /permanent?b=2 => 301 location=http://shop.test:PORT/new?a=1&b=2
        /bare?b=2 => 302 location=http://shop.test:PORT/new
        /decoded?to=http%3A%2F%2Fa.test%2F%0D%0A => 302 location=http://a.test/%0D%0A
        /name => 301 location=http://first.test:PORT/new
        /port => 308 location=http://shop.test/new
        /relative => 302 location=/new
        /added => 201 location=/made
        /app?a => 301 location=http://shop.test:PORT/app/?a",
    );
}

#[test]
fn conditions_and_variables_work_as_in_nginx() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    let http = r#"
        map $arg_plan $plan { default free; gold paid; }
        server {
            listen @:PORT;
            if ($arg_early) { return 200 early; }
            set $seen server;
            location /truth { if ( $arg_a ) { return 200 yes; } return 200 no; }
            location /equal { if ($arg_a = "") { return 200 empty; } if ($arg_a != $arg_b) { return 200 differ; } return 204; }
            location /match { if ($arg_a ~* "^x(\d{2})(?<rest>.*)") { return 200 $1-$rest; } if ($arg_a !~ y) { return 403; } return 204; }
            location /file { if (-f FOLDER/$arg_a) { return 200 file; } if (!-e FOLDER/$arg_a) { return 404; } if (-d FOLDER/$arg_a) { return 200 folder; } }
            location /run { if (-x FOLDER/$arg_a) { return 204; } return 403; }
            location /set { set $Seen $seen+own; if ($arg_a) { set $plan forced; set $http_x_name other; } return 200 "$seen $plan $http_x_name [$unset]"; }
            location /elsewhere { set $unset 1; }
            location ~ ^/groups/(\w+) { set $before $1; if ($arg_a ~ z) { } return 200 $before/$1; }
            location /inherit/ {
                add_header X-Mark outer;
                if ($arg_header) { add_header X-Mark inner; }
                if ($arg_other) { proxy_pass http://@:18092; }
                if ($arg_stop) { break; }
                if ($arg_last) { add_header X-Mark last; }
                proxy_pass http://@:18091/v1/;
            }
        }"#;
    let proxies = SideBySide::start(&sandbox, &http.replace("FOLDER", sandbox.folder().to_str().unwrap()));
    assert_both_answer(
        &proxies,
        "/any?early=1 => 200 early
        /truth?a=00 => 200 yes
        /truth?a=0 => 200 no
        /truth => 200 no
        /equal => 200 empty
        /equal?a=1&b=2 => 200 differ
        /equal?a=1&b=1 => 204
        /match?a=X123 => 200 12-3
        /match?a=Y => 403
        /match?a=y => 204
        /file?a=file => 200 file
        /file?a=none => 404
        /file?a=. => 200 folder
        /run?a=. => 204
        /run?a=file => 403
        /set?plan=gold => 200 server+own paid  []
        /set?a=1 => 200 server+own forced other []
        /groups/g => 200 g/
        /inherit/a => 200 x-mark=outer one GET /v1/a
        /inherit/a?header=1 => 200 x-mark=inner one GET /v1/a?header=1
        /inherit/a?header=1&other=1 => 200 x-mark=outer two GET /inherit/a?header=1&other=1
        /inherit/a?header=1&last=1 => 200 x-mark=last one GET /v1/a?header=1&last=1
        /inherit/a?stop=1&last=1 => 200 x-mark=outer one GET /v1/a?stop=1&last=1",
    );
}

#[test]
fn repeated_slashes_are_kept_as_in_nginx_if_the_conf_says_so() {
    let sandbox = Sandbox::new();
    let http = "server {
        listen @:PORT;
        merge_slashes off;
        location / { return 200 $uri; }
        location /api/ { proxy_pass http://@:18091/v1/; }
    }";
    assert_both_answer(
        &SideBySide::start(&sandbox, http),
        "//a///b/./ => 200 //a///b/
        /a//../b => 200 /a/b
        /a///../b/ => 200 /a//b/
        /api/http://a => 200 one GET /v1/http://a
        /../a => 400",
    );
}

#[test]
fn deny_guards_every_return_of_a_location() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        server: "location /closed { deny all; if ($arg_a) { return 200 secret; } return 444; }
            location /moved { deny all; rewrite ^ /open last; }
            location /open { return 204; }",
        ..DEFAULT_CONF
    });
    assert_eq!(sandbox.get("/closed?a=1").status, 403);
    assert_eq!(sandbox.get("/closed").status, 403);
    // As in nginx, a request that is rewritten gets the rules of the location that it ends in.
    assert_eq!(sandbox.get("/moved").status, 204);
}

#[test]
fn a_relative_redirect_cannot_be_made_to_name_another_site() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: "rewrite ^(.+)/$ $1 permanent;", ..DEFAULT_CONF });
    let address = sandbox.address(PROXY_PORT);
    assert_eq!(describe(address, "GET /a/"), "301 location=/a");
    assert_eq!(describe(address, "GET /%5Cother.test/"), "301 location=/%5Cother.test");
}

#[test]
fn rewrites_and_uninitialized_variables_are_logged_where_the_conf_asks() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        writers: 1,
        top: "error_log stderr notice;",
        server: "location /logged { rewrite_log on; set $a 1; set $b 1; rewrite ^/logged /new?a=1 break; }
            location /quiet { uninitialized_variable_warn off; rewrite ^/quiet /$a break; }
            location /loud { return 200 $b$b; }",
        ..DEFAULT_CONF
    });
    for target in ["/quiet", "/loud", "/logged%0A"] {
        sandbox.get(target);
    }
    sandbox.wait_for_log(r#"rewritten data: "/new", args: "a=1""#);
    let log = sandbox.log();
    assert!(log.contains(r#""^/logged" matches "/logged\n""#) && !log.contains("quiet"), "{log}");
    assert_eq!(log.matches("uninitialized variable \"$b\"").count(), 1, "{log}");
    assert!(!log.contains("\"$a\""), "{log}");
}

#[test]
fn a_map_that_a_script_has_read_keeps_its_value_after_a_rewrite_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r#"
        map $uri $tested { ~^/old old; default new; }
        map $uri $volatile { volatile; ~^/old old; default new; }
        map $uri $untested { ~^/old old; default new; }
        server {
            listen @:PORT;
            location /old { if ($tested = $volatile) { rewrite ^ /new last; } }
            location /new { add_header X-Mark $tested; return 200 "$tested $volatile $untested"; }
        }"#;
    assert_both_answer(&SideBySide::start(&sandbox, http), "/old => 200 x-mark=old old new new");
}

#[test]
fn a_redirect_spells_its_location_header_as_nginx_does() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: "return 302 /new;", ..DEFAULT_CONF });
    let response = sandbox.client().send("GET / HTTP/1.0\r\n\r\n").read_until_closed();
    assert!(String::from_utf8(response).unwrap().contains("\r\nLocation: /new\r\n"));
}
