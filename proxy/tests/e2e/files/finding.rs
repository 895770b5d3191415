//! Which file a request gets, and with what type.

use super::{compare, compare_gets, create_files, start_both};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

#[test]
fn root_alias_and_index_find_the_files_that_nginx_does() {
    let sandbox = Sandbox::new();
    create_files(
        &sandbox,
        &["www/index.html", "www/a b.txt", "www/é/index.html", "www/bare/x", "www/many/b.htm"],
    );
    create_files(
        &sandbox,
        &["other/one.gif", "other/index.html", "other/sub/two.jpg", "sites/test/host/page"],
    );
    let both = start_both(
        &sandbox,
        r#"add_header X-Report "$uri $args" always;
        location /many/ { index a.htm; index $arg_index b.htm; }
        location /absolute/ { alias www/bare/; index none.html /index.html; }
        location /loop/ { index /loop/; }
        location /slash/ { alias other/; location ~ jpg$ { } }
        location /plain { alias other; }
        location = /exact { alias other/one.gif; }
        location ~ ^/regex/(\w+)/(.*)$ { alias other/$1/$2; }
        location /host/ { root sites/$host/; }
        location /if/ { if ($arg_other) { root other; } }
        location /break/ { alias other/; rewrite ^ /break/one.gif break; }"#,
    );
    compare_gets(
        &both,
        "/ /?q=1 /index.html /index.html/ /a%20b.txt /%C3%A9 /%C3%A9?q=1 /%C3%A9/ /missing /missing/ /bare/
        //bare/./x /many/?index=c.htm /absolute/ /absolute/none/ /loop/ /slash/ /slash/one.gif /slash/sub /slash/sub/two.jpg
        /plain /plain/ /plain/one.gif /exact /regex/sub/two.jpg /regex/sub/ /host/page /if/?other=1 /break/x",
    );
    for method in ["HEAD", "POST", "PUT", "DELETE", "OPTIONS"] {
        for target in ["/", "/index.html", "/missing", "/bare"] {
            compare(&both, method, target, &[]);
        }
    }
    assert_eq!(sandbox.get("/").text(), "www/index.html");
}

#[test]
fn try_files_chooses_what_nginx_does() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/index.html", "www/page.html", "www/docs/index.html", "www/app/logo.gif"]);
    create_files(
        &sandbox,
        &["other/one.gif", "other/index.html", "other/sub/index.html", "other/re/two.jpg"],
    );
    let both = start_both(
        &sandbox,
        r#"add_header X-Report "$uri $args" always;
        location / { try_files $uri $uri.html $uri/ /index.html; }
        location /app/ { try_files $uri (at)app; }
        location (at)app { return 200 "named $uri"; }
        location /query/ { try_files $uri /echo?from=$uri&$args; }
        location /echo { return 200 "$args"; }
        location /status/ { try_files /docs /page.html/ =410; }
        location /slash/ { alias other/; try_files $uri $uri/ /one.gif =404; }
        location /plain { alias other; try_files $uri $uri/ =404; }
        location ~ ^/re/ { alias other; try_files $uri =404; }
        location ~ ^/whole/(.*) { alias other/$1; try_files "" =410; }
        location /loop/ { try_files $uri /loop/again; }"#,
    );
    compare_gets(
        &both,
        "/ /page /page.html?q=1 /docs /docs/ /some/route?q=1 /app/logo.gif /app/users?q=1 /query/a?b=c /status/
        /slash/one.gif /slash/sub /slash/sub/ /slash/ /plain /plain/ /plain/one.gif /plain/none /re/two.jpg /re/none
        /whole/none /loop/",
    );
    assert_eq!(sandbox.get("/slash/none").text(), "other/one.gif");
    assert_eq!(sandbox.get("/whole/one.gif").text(), "other/one.gif");
}

#[test]
fn try_files_comes_before_proxy_pass_as_in_nginx() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/gate/page.html", "www/a b/index.html"]);
    let both = start_both(
        &sandbox,
        "location / { try_files $uri/index.html (at)app; }
        location (at)app { proxy_pass http://@:18091; }
        location /gate/ { try_files $uri $uri.html =404; proxy_pass http://@:18092/inner/; }",
    );
    compare_gets(&both, "/a%20b /users/a%2Fb?q=1 /gate/page.html /gate/page?q=1 /gate/none");
}

#[test]
fn types_and_variables_are_those_of_nginx() {
    let sandbox = Sandbox::new();
    create_files(
        &sandbox,
        &["www/a.CSS", "www/a.html", "www/a.bin", "www/own/a.css", "www/own/a.md", "real/x"],
    );
    std::os::unix::fs::symlink("real", sandbox.path("current")).unwrap();
    let both = start_both(
        &sandbox,
        r#"include /etc/nginx/mime.types;
        default_type application/octet-stream;
        location /own/ { types { text/x-old md; } types { text/markdown md; } default_type a/b; }
        location /return { default_type application/json; return 200 "{}"; }
        location /root/ { root current/; return 200 "$document_root $realpath_root $request_filename"; }
        location /alias/ { alias current/; return 200 "$document_root $request_filename"; }
        location /exists/ { alias www/; if (-f $request_filename) { return 200 yes; } return 200 no; }"#,
    );
    compare_gets(
        &both,
        "/a.CSS /a.html /a.bin /own/a.css /own/a.md /return /return.css /root/x /alias/x /exists/a.bin /exists/b",
    );
}

#[test]
fn folders_are_listed_as_by_nginx() {
    let sandbox = Sandbox::new();
    let long_name = format!("www/list/{}", "n".repeat(60));
    create_files(&sandbox, &["www/list/b <&>:?", "www/list/z/x", "www/list/.hidden", &long_name]);
    std::fs::write(sandbox.path("www/list/large"), [0; 20_000]).unwrap();
    let both = start_both(
        &sandbox,
        "autoindex on;
        location /rounded/ { alias www/list/; autoindex_exact_size off; }
        location /xml/ { alias www/list/; autoindex_format xml; }
        location /json/ { alias www/list/; autoindex_format json; }",
    );
    let get_both = |target| {
        both.names_and_addresses().map(|(_, address)| shmeter_test_kit::Client::new(address).get(target))
    };
    for target in ["/list/", "/rounded/", "/xml/"] {
        let [nginx, shmeter] = get_both(target);
        assert_eq!(shmeter.text(), nginx.text());
        assert_eq!(shmeter.header("content-type"), nginx.header("content-type"));
    }
    let [nginx, shmeter] = get_both("/json/");
    assert_eq!(shmeter.json(), nginx.json());
}

#[test]
fn without_a_root_nothing_is_served_and_return_sends_plain_text() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["html/files/index.html", "files/index.html"]);
    let server = "location /files/ { autoindex on; }
        location /try/ { try_files /files/index.html /text.html; }
        location /text.html { return 200 text; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/files/").status, 404);
    assert_eq!(sandbox.get("/files/index.html").status, 404);
    let response = sandbox.get("/try/");
    assert_eq!(response.text(), "text");
    assert_eq!(response.header("content-type"), Some("text/plain"));
}

#[test]
fn a_request_for_an_index_counts_once_and_missing_files_are_logged_unless_turned_off() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/site/index.html"]);
    let server = "root www; location /site/ { } location /quiet/ { log_not_found off; }";
    let _instance =
        sandbox.start(TestConf { server, metrics: "counter hits_total { }", writers: 1, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/site/").status, 200);
    assert_eq!(sandbox.get("/quiet/unlogged").status, 404);
    assert_eq!(sandbox.get("/site/two%0Alines").status, 404);
    sandbox.wait_for_sum("hits_total", 3);
    sandbox.wait_for_log(r"www/site/two\nlines");
    assert!(!sandbox.log().contains("unlogged"));
}

#[test]
fn mistakes_in_the_directives_are_explained() {
    let sandbox = Sandbox::new();
    let server = "location /a { root a; alias b; }
        location /b { root $document_root/b; }
        location /c { try_files $uri; }
        location /d { try_files /../secret =404; }
        location /e { try_files $uri =4; }
        location /f { disable_symlinks maybe; }
        location (at)g { alias g; }";
    sandbox.configure(TestConf { server, ..DEFAULT_CONF });
    let errors = sandbox.run_failing(&["-t"]);
    for cause in [
        "not both",
        "the root cannot use it",
        "and then a fallback",
        "only from inside the root",
        "a status from 200 to 999",
        "on, off or if_not_owner",
        "a named location has no prefix",
    ] {
        assert_contains(&errors, cause);
    }
}
