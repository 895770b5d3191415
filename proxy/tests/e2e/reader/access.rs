//! Who may use the reader: address rules, bearer tokens and passwords.
//!
//! The two health routes, `/-/healthy` and `/-/ready`, are always open, so that a load balancer can probe
//! them. `admin on` in a conf enables the `DELETE` routes.

use base64::prelude::{BASE64_STANDARD, Engine};
use shmeter_test_kit::{stdout_of, wait_until};

use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf};

#[derive(Clone, Copy, Debug)]
struct Route {
    method: &'static str,
    target: &'static str,
}

const SCRAPE: Route = Route { method: "GET", target: "/metrics" };

/// A request for every route but the health routes.
const GUARDED_ROUTES: [Route; 15] = [
    SCRAPE,
    Route { method: "HEAD", target: "/metrics" },
    Route { method: "GET", target: "/" },
    // This path starts like an open route, and must not be let through as one.
    Route { method: "GET", target: "/-/healthy/../../metrics" },
    Route { method: "GET", target: "/api/v1/status" },
    Route { method: "GET", target: "/api/v1/overview" },
    Route { method: "GET", target: "/api/v1/labels?metric=none" },
    Route { method: "DELETE", target: "/api/v1/series?name=none" },
    Route { method: "GET", target: "/api/v1/query?name=none" },
    Route { method: "GET", target: "/api/v1/events?name=none" },
    Route { method: "GET", target: "/api/v1/openapi.json" },
    Route { method: "GET", target: "/api/v1/tenants" },
    Route { method: "GET", target: "/api/v1/usage" },
    Route { method: "GET", target: "/api/v1/usage/someone" },
    Route { method: "DELETE", target: "/api/v1/usage/someone" },
];

/// Returns the status of a request with this `Authorization` header, or with none if it is empty.
fn status_of(sandbox: &Sandbox, route: Route, authorization: &str) -> u16 {
    let mut headers = Vec::new();
    if !authorization.is_empty() {
        headers.push(("Authorization", authorization.as_bytes()));
    }
    sandbox.reader_client().request(route.method, route.target, &headers, b"").status
}

/// Returns the `Authorization` header for a login of the form `USER:PASSWORD`.
fn basic_auth(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// Writes the password file `users`, with the one user `ann`.
fn write_password_file(sandbox: &Sandbox, password: &str) {
    const CHEAPEST_BCRYPT_COST: u32 = 4;
    let hash = bcrypt::hash(password, CHEAPEST_BCRYPT_COST).unwrap();
    sandbox.write("users", &format!("ann:{hash}\n"));
}

fn assert_health_routes_are_open(sandbox: &Sandbox) {
    assert_eq!(sandbox.reader_get("/-/healthy").status, 200);
    wait_until("the reader says that it is ready", || sandbox.reader_get("/-/ready").status == 200);
}

#[test]
fn a_denied_address_gets_only_the_health_routes_until_a_reload_allows_it() {
    let sandbox = Sandbox::new();
    let metrics = "allow ::1; allow 10.0.0.0/8; deny all; admin on;";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    for (target, status) in
        [("/metrics", 403), ("/api/v1/status", 403), ("/other", 403), ("/-/healthy", 200), ("/-/ready", 200)]
    {
        assert_eq!(sandbox.reader_get(target).status, status, "{target}");
    }
    assert_eq!(sandbox.reader_request("DELETE", "/api/v1/series?metric=shmeter_build_info").status, 403);

    sandbox.reload(TestConf { metrics: "allow 127.0.0.0/8; deny all;", ..DEFAULT_CONF });
    assert_eq!(sandbox.reader_get("/metrics").status, 200);
}

#[test]
fn every_route_but_health_refuses_a_denied_address_even_with_the_token() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "s3cret\n");
    let metrics = "admin on; allow 192.0.2.1; deny all; auth_token_file token;";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    for route in GUARDED_ROUTES {
        assert_eq!(status_of(&sandbox, route, "Bearer s3cret"), 403, "{route:?}");
    }
    assert_health_routes_are_open(&sandbox);
}

#[test]
fn every_route_but_health_refuses_wrong_credentials_and_a_reload_reads_them_again() {
    let sandbox = Sandbox::new();
    // The first line is a comment, not a token. The password has a colon, as a password may.
    sandbox.write("token", "#old\ns3cret\n");
    write_password_file(&sandbox, "pa:ss");
    let metrics = "admin on; auth_token_file token; auth_basic_user_file users;";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });

    let right_credentials = ["Bearer s3cret", "bearer s3cret", &basic_auth("ann:pa:ss")];
    // The empty string stands for a request with no `Authorization` header.
    let wrong_credentials = [
        "",
        "Bearer",
        "Bearer #old",
        "Bearer s3cre",
        "Bearer s3crets",
        "s3cret",
        "Basic !",
        &basic_auth("ann:pa"),
        &basic_auth("bob:pa:ss"),
        &basic_auth("ann"),
        &basic_auth(":"),
        &basic_auth("s3cret"),
    ];
    for route in GUARDED_ROUTES {
        for right in right_credentials {
            // Most of these requests fail for other reasons, such as an unknown metric.
            let status = status_of(&sandbox, route, right);
            assert!(!matches!(status, 401 | 403), "{route:?} with {right}");
        }
        for wrong in wrong_credentials {
            assert_eq!(status_of(&sandbox, route, wrong), 401, "{route:?} with {wrong}");
        }
    }
    assert_health_routes_are_open(&sandbox);

    sandbox.write("token", "n3w\n");
    write_password_file(&sandbox, "other");
    sandbox.run(&["-s", "reload"]);
    let expected_statuses = [
        ("Bearer s3cret", 401),
        (&basic_auth("ann:pa:ss"), 401),
        ("Bearer n3w", 200),
        (&basic_auth("ann:other"), 200),
    ];
    wait_until("the old credentials are refused, and the new ones accepted", || {
        expected_statuses
            .iter()
            .all(|&(credentials, status)| status_of(&sandbox, SCRAPE, credentials) == status)
    });
    assert!(!sandbox.log().contains("s3cret"));
    assert!(!sandbox.log().contains("n3w"));
}

/// Requests `path` over TLS with a bearer token. Returns the status, and leaves the body in the sandbox's
/// file `reply`.
fn status_over_tls(sandbox: &Sandbox, path: &str, token: &str) -> String {
    let url = format!("https://metrics.test:{METRICS_PORT}{path}");
    stdout_of(&mut sandbox.curl(&["--oauth2-bearer", token, "-o", "reply", "-w", "%{http_code}", &url]))
}

#[test]
fn the_api_has_a_token_of_its_own_and_the_commands_use_it_over_tls() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("reader", "metrics.test");
    sandbox.write("token", "scraper");
    sandbox.write("api", "biller");
    let metrics = "
        auth_token_file token;
        api_token_file api;
        ssl_certificate reader.pem;
        ssl_certificate_key reader.key;
        counter hits_total { flush 1m; }";
    // This adds `ssl` to the reader's `listen` directive.
    let conf = TestConf { metrics, ..DEFAULT_CONF }.text();
    sandbox.write("test.conf", &conf.replace(&format!("{METRICS_PORT};"), &format!("{METRICS_PORT} ssl;")));
    let _instance = sandbox.start_configured();

    assert_eq!(status_over_tls(&sandbox, "/metrics", "scraper"), "200");
    assert_eq!(status_over_tls(&sandbox, "/metrics", "biller"), "401");
    assert_eq!(status_over_tls(&sandbox, "/api/v1/status", "scraper"), "401");
    assert_eq!(status_over_tls(&sandbox, "/api/v1/status", "biller"), "200");
    let status = sandbox.read("reply");
    assert!(!status.contains("scraper"), "{status}");
    assert!(!status.contains("biller"), "{status}");

    // The command learns the API's token, and that it needs TLS, from the conf.
    sandbox.run(&["query", "hits_total"]);
}

/// A browser can ask its user for a password but not for a token, so the status page takes the API's
/// token as the password of any user.
#[test]
fn the_api_token_as_a_password_allows_reading_the_page_and_the_api_and_nothing_more() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "scraper");
    sandbox.write("api", "bil:ler");
    let metrics = "admin on; auth_token_file token; api_token_file api;";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    assert_eq!(sandbox.reader_get("/").header("www-authenticate"), Some("Basic realm=\"shmeter\""));
    assert_eq!(
        sandbox.reader_get("/api/v1/status").header("www-authenticate"),
        Some("Bearer realm=\"shmeter\"")
    );

    for route in GUARDED_ROUTES {
        let should_be_allowed = route.method == "GET" && route.target != "/metrics";
        for login in [":bil:ler", "anyone:bil:ler"] {
            let is_allowed = status_of(&sandbox, route, &basic_auth(login)) != 401;
            assert_eq!(is_allowed, should_be_allowed, "{route:?} with {login}");
        }
        for wrong_login in [":scraper", "bil:ler", "bil:ler:", ":", ""] {
            assert_eq!(
                status_of(&sandbox, route, &basic_auth(wrong_login)),
                401,
                "{route:?} with {wrong_login}"
            );
        }
    }
}
