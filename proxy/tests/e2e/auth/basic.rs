//! `auth_basic` and `auth_basic_user_file`.

use super::{basic, compare};
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

/// Each user has the password `sesame`, in the format that the user is named after.
const USERS: &str = "# A comment
plain:{PLAIN}sesame:a comment
sha:{SHA}CEo1Ae3vaEXy8eQZjsOiuBz1xrw=
ssha:{SSHA}m0QM9DY6/tXXhoBKVmhTaXmvAjFwZXBwZXI=\r
apr1:$apr1$pepper$Qir2YSgglrmFUqkpNxVLl1
des:pe8PBXNhIou2g
md5:$1$pepper$t.OPEzCE.ZnqgX96.PdoT0
sha256:$5$pepper$GAPv.aT8WIO8aG3l/jqvEUjdmz9MBcC3PWg7J2DzC42
sha512:$6$rounds=1000$pepper$30Uy2dxdqIQPj0vedfe1a.yuEezzLNtKY917uyYol2fi71SpCn6fUhpOQYX/SSPNnwQC0N2IXWqRxrdEc1LAu0
bcrypt:$2y$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW";

#[test]
fn passwords_are_checked_as_nginx_checks_them() {
    let sandbox = Sandbox::new();
    sandbox.write("users", USERS);
    let http = r#"
        map $arg_realm $realm { default other; none off; }
        server {
            listen @:PORT;
            auth_basic "the shop";
            auth_basic_user_file users;
            add_header X-Seen $remote_user;
            location / { proxy_pass http://@:18091; }
            location /open { auth_basic off; proxy_pass http://@:18091; }
            location /realm { auth_basic $realm; proxy_pass http://@:18091; }
            location /file { auth_basic_user_file $arg_file; proxy_pass http://@:18091; }
        }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let log_in = |request: &str, login: &str| compare(&proxies, request, &[("Authorization", &basic(login))]);
    let refusal = "401 Basic realm=\"the shop\"";

    for (user, _) in USERS.lines().filter_map(|line| line.split_once(':')) {
        assert_eq!(log_in("GET /", &format!("{user}:sesame")), format!("200 {user}"));
        assert_eq!(log_in("GET /", &format!("{user}:wrong")), refusal);
    }
    for login in ["nobody:sesame", ":sesame", "plain", "plain:", "Plain:sesame"] {
        assert_eq!(log_in("GET /", login), refusal);
    }
    assert_eq!(compare(&proxies, "GET /", &[("Authorization", "Basic !")]), refusal);
    assert_eq!(compare(&proxies, "GET /", &[]), refusal);
    assert_eq!(compare(&proxies, "GET /open", &[]), "200");
    assert_eq!(compare(&proxies, "GET /realm", &[]), "401 Basic realm=\"other\"");
    assert_eq!(compare(&proxies, "GET /realm?realm=none", &[]), "200");
    assert_eq!(log_in("GET /file?file=users", "sha:sesame"), "200 sha");
    assert_eq!(log_in("GET /file?file=missing", "sha:sesame"), "403");

    // A changed file takes effect at once, even for a login that was right before.
    sandbox.write("users", "bcrypt:{PLAIN}changed");
    assert_eq!(log_in("GET /", "bcrypt:sesame"), refusal);
    assert_eq!(log_in("GET /", "bcrypt:changed"), "200 bcrypt");
}

#[test]
fn a_password_that_cannot_be_checked_admits_nobody() {
    let sandbox = Sandbox::new();
    sandbox.write("users", USERS);
    std::fs::create_dir(sandbox.path("sites")).unwrap();
    let server = "
        location /none { auth_basic shop; proxy_pass http://app; }
        location /file { auth_basic shop; auth_basic_user_file sites/$arg_file; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let login = basic("plain:sesame");
    let status =
        |target| sandbox.client().get_with_headers(target, &[("Authorization", login.as_bytes())]).status;

    assert_eq!(status("/none"), 500);
    assert_eq!(status("/file?file=../users"), 403);
    assert_eq!(status("/file?file="), 500);
    sandbox.wait_for_log("not a regular file");
    assert_contains(&sandbox.log(), "has no \"auth_basic_user_file\"");
    assert!(!sandbox.log().contains("sesame"));
}

#[test]
fn a_variable_cannot_choose_another_file_of_users_or_close_the_realm() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("sites")).unwrap();
    sandbox.write("sites/shop", USERS);
    sandbox.write("users", USERS);
    let http = r"map $arg_key $users { default users; ~^(a|aa)+\1(?=b) sites/none; }";
    let server = "
        auth_basic $http_realm;
        location /file { auth_basic_user_file sites/../sites/$arg_file; proxy_pass http://app; }
        location /map { auth_basic_user_file $users; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, http, ..DEFAULT_CONF });
    let login = basic("plain:sesame");
    let status = |target: &str| {
        sandbox.client().get_with_headers(target, &[("Authorization", login.as_bytes())]).status
    };

    assert_eq!(status("/file?file=shop"), 200);
    assert_eq!(status("/file?file=../users"), 403);
    assert_eq!(status("/map?key=c"), 200);
    assert_eq!(status(&format!("/map?key={}", "a".repeat(2000))), 500);
    let response =
        sandbox.client().get_with_headers("/file", &[("Realm", br#"a\", Bearer b="c"#.as_slice())]);
    assert_eq!(response.header("www-authenticate"), Some(r#"Basic realm="a\\\", Bearer b=\"c""#));
}

#[test]
fn a_slow_hash_holds_up_no_other_request() {
    let sandbox = Sandbox::new();
    // At this cost, bcrypt takes a minute or so.
    sandbox.write("users", "ann:$2y$20$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW");
    let server = "location /private { auth_basic shop; auth_basic_user_file users; proxy_pass http://app; }";
    let instance = sandbox.start(TestConf { server, writers: 1, ..DEFAULT_CONF });

    let mut waiting = sandbox.client();
    waiting.send(format!("GET /private HTTP/1.1\r\nHost: test\r\nAuthorization: {}\r\n\r\n", basic("ann:x")));
    sandbox.wait_for_in_flight(1);
    for _ in 0..20 {
        assert_eq!(sandbox.get("/").status, 200);
    }
    sandbox.wait_for_in_flight(1);
    instance.crash();
}
