//! `auth_jwt`, and the claims of its tokens as variables.

use serde_json::json;
use shmeter_test_kit::{Response, wait_until};

use super::jwt_signing::{Issuer, base64url, key_set};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains, avoid_midnight};

const GUARDED: &str = "auth_jwt api; auth_jwt_key_file keys.json;";

fn get_with_token(sandbox: &Sandbox, target: &str, token: &str) -> Response {
    sandbox.client().get_with_headers(target, &[("Authorization", format!("Bearer {token}").as_bytes())])
}

/// Returns an issuer whose key is in the sandbox's `keys.json`.
fn trusted_issuer(sandbox: &Sandbox) -> Issuer {
    let issuer = Issuer::with_secret("the trusted secret");
    sandbox.write("keys.json", &key_set(&[&issuer]));
    issuer
}

#[test]
fn every_algorithm_admits_a_signed_token_and_refuses_one_with_changed_claims() {
    let sandbox = Sandbox::new();
    let [secret, rsa, p256, p384, p521, ed25519, ed448] = [
        Issuer::with_secret("a secret"),
        Issuer::rsa(),
        Issuer::ecdsa(256),
        Issuer::ecdsa(384),
        Issuer::ecdsa(521),
        Issuer::ed25519(),
        Issuer::ed448(),
    ];
    sandbox.write("keys.json", &key_set(&[&secret, &rsa]));
    sandbox.write("curves.json", &key_set(&[&p256, &p384, &p521, &ed25519, &ed448]));
    let server = &format!("{GUARDED} auth_jwt_key_file curves.json;");
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    let claims = json!({ "sub": "ann" });
    for (issuer, algorithms) in [
        (&secret, "HS256 HS384 HS512"),
        (&rsa, "RS256 RS384 RS512 PS256 PS384 PS512"),
        (&p256, "ES256"),
        (&p384, "ES384"),
        (&p521, "ES512"),
        (&ed25519, "EdDSA Ed25519"),
        (&ed448, "EdDSA Ed448"),
    ] {
        for algorithm in algorithms.split(' ') {
            let token = issuer.sign(algorithm, &claims);
            assert_eq!(get_with_token(&sandbox, "/", &token).status, 200, "{algorithm}");
            let changed = token.replace(&base64url(claims.to_string()), &base64url(r#"{"sub":"bob"}"#));
            let response = get_with_token(&sandbox, "/", &changed);
            assert_eq!(response.status, 401, "{algorithm}");
            assert_eq!(
                response.header("www-authenticate"),
                Some(r#"Bearer realm="api",error="invalid_token""#)
            );
        }
    }
    assert_eq!(sandbox.get("/").header("www-authenticate"), Some(r#"Bearer realm="api""#));

    // Each of these algorithms names another curve than that of the key.
    for (issuer, algorithm) in [(&p256, "ES384"), (&p521, "ES256"), (&ed25519, "Ed448")] {
        assert_eq!(
            get_with_token(&sandbox, "/", &issuer.sign(algorithm, &claims)).status,
            401,
            "{algorithm}"
        );
    }
    assert_contains(&sandbox.log(), "has a secret of under 32 bytes");
}

#[test]
fn claims_reach_replies_subrequests_and_requirements() {
    let sandbox = Sandbox::new();
    let issuer = trusted_issuer(&sandbox);
    let http = "
        auth_jwt_claim_set $plan https://shop.example/account plan;
        auth_jwt_header_set $algorithm alg;
        auth_jwt_header_set $version app version;
        map $jwt_claim_iss $is_our_issuer { shop 1; }";
    let server = &format!(
        "{GUARDED}
        location /show {{
            auth_jwt for-$http_x_realm;
            return 200 $jwt_claim_sub|$jwt_claim_teamId|$jwt_claim_roles|$plan|$algorithm|$version|$jwt_header_typ;
        }}
        location /query {{ auth_jwt api token=$arg_token; proxy_pass http://app; }}
        location /public {{ auth_jwt off; proxy_pass http://app; }}
        location /ask {{ auth_request /is-ann; proxy_pass http://app; }}
        location = /is-ann {{ internal; if ($jwt_claim_sub = ann) {{ return 204; }} return 403; }}
        location /admin {{
            if ($is_our_issuer) {{ return 500; }}
            auth_jwt_require $is_our_issuer;
            auth_jwt_require $jwt_claim_admin error=403;
            proxy_pass http://app;
        }}"
    );
    let _instance = sandbox.start(TestConf { http, server, ..DEFAULT_CONF });

    let claims = json!({ "sub": "ann", "teamId": 7, "roles": ["a", "b"], "https://shop.example/account": { "plan": "gold" } });
    let token = issuer.sign("HS256", &claims);
    assert_eq!(get_with_token(&sandbox, "/show", &token).text(), "ann|7|a,b|gold|HS256|2|JWT");
    let refusal = sandbox.client().get_with_headers("/show", &[("X-Realm", b"a\"b")]);
    assert_eq!(refusal.header("www-authenticate"), Some(r#"Bearer realm="for-a\"b""#));
    assert_eq!(sandbox.get(&format!("/query?token={token}")).status, 200);
    assert_eq!(get_with_token(&sandbox, "/query", &token).status, 401);
    assert_eq!(sandbox.get("/public").status, 200);

    for (target, claims, expected) in [
        ("/ask", json!({ "sub": "ann" }), 200),
        ("/ask", json!({ "sub": "bob" }), 403),
        ("/admin", json!({ "iss": "shop", "admin": true }), 200),
        ("/admin", json!({ "iss": "shop", "admin": false }), 403),
        ("/admin", json!({ "iss": "shop" }), 403),
        ("/admin", json!({ "iss": "other", "admin": true }), 401),
    ] {
        let response = get_with_token(&sandbox, target, &issuer.sign("HS256", &claims));
        assert_eq!(response.status, expected, "{target} {claims}");
    }
}

#[test]
fn only_a_token_that_passes_every_check_names_a_tenant_or_a_label() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let issuer = trusted_issuer(&sandbox);
    let conf = TestConf {
        top: "store { interval 100ms; } usage { tenant $jwt_claim_sub; flow requests; }",
        metrics: "counter calls_total { label user $jwt_claim_sub; }",
        server: &format!(
            "{GUARDED} auth_jwt_require $jwt_claim_aud;
            location /public {{ auth_jwt off; proxy_pass http://app; }}
            location /any {{ satisfy any; auth_request /yes; proxy_pass http://app; }}
            location = /yes {{ return 204; }}"
        ),
        ..DEFAULT_CONF
    };
    let _instance = sandbox.start(conf);

    let for_eve = json!({ "sub": "eve", "aud": "api" });
    let untrusted = [
        Issuer::with_secret("another secret").sign("HS256", &for_eve),
        format!("{}.{}.", base64url(r#"{"alg":"none"}"#), base64url(for_eve.to_string())),
        issuer.sign("HS256", &json!({ "sub": "eve", "aud": "api", "exp": 1 })),
        issuer.sign("HS256", &json!({ "sub": "eve" })),
    ];
    for token in &untrusted {
        let statuses = ["/", "/public", "/any"].map(|target| get_with_token(&sandbox, target, token).status);
        assert_eq!(statuses, [401, 200, 200]);
    }
    let token = issuer.sign("HS256", &json!({ "sub": "ann", "aud": "api" }));
    assert_eq!(get_with_token(&sandbox, "/", &token).status, 200);

    let scrape = sandbox.wait_for_sum("calls_total", 13);
    assert_eq!(scrape.get(r#"calls_total{user="ann"}"#), 1.0);
    assert_eq!(scrape.get(r#"calls_total{user=""}"#), 12.0);
    wait_until("the tenant is billed", || sandbox.api("usage").to_string().contains("\"ann\""));
    assert!(!sandbox.api("usage").to_string().contains("\"eve\""));
    assert!(!untrusted.iter().any(|token| sandbox.log().contains(token)));
}

#[test]
fn a_limit_by_claim_applies_after_authentication_and_one_by_address_before() {
    let sandbox = Sandbox::new();
    let issuer = trusted_issuer(&sandbox);
    let http = "
        map $jwt_claim_sub $user { default user:$jwt_claim_sub; }
        limit_req_zone $user zone=users:1m rate=1r/m;
        limit_req_zone $binary_remote_addr zone=addresses:1m rate=1r/m;";
    let server = &format!("{GUARDED} limit_req zone=users; limit_req zone=addresses burst=4 nodelay;");
    let _instance = sandbox.start(TestConf { http, server, ..DEFAULT_CONF });

    let [ann, bob] = ["ann", "bob"].map(|name| issuer.sign("HS256", &json!({ "sub": name })));
    let forged = Issuer::with_secret("another secret").sign("HS256", &json!({ "sub": "ann" }));
    let statuses = [&forged, &ann, &ann, &bob, &forged, &forged]
        .map(|token| get_with_token(&sandbox, "/", token).status);
    assert_eq!(statuses, [401, 200, 503, 200, 401, 503]);
}

#[test]
fn claims_give_a_quota_its_tenant_and_its_limit_and_a_limited_request_takes_none_of_it() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let issuer = trusted_issuer(&sandbox);
    let conf = TestConf {
        top: "usage {
            tenant $jwt_claim_sub;
            flow requests;
            quota calls { flow requests; limit $jwt_claim_calls; period day; }
        }",
        http: "limit_req_zone $jwt_claim_sub$uri zone=pages:1m rate=1r/m;",
        server: &format!("{GUARDED} limit_req zone=pages; enforce_quota calls;"),
        ..DEFAULT_CONF
    };
    let _instance = sandbox.start(conf);
    let token = issuer.sign("HS256", &json!({ "sub": "ann", "calls": 2 }));
    // On one connection, each request has been metered before the next is read.
    let mut client = sandbox.client();
    let authorization = format!("Bearer {token}");
    let statuses = ["/a", "/a", "/b", "/c"]
        .map(|target| client.get_with_headers(target, &[("Authorization", authorization.as_bytes())]).status);
    assert_eq!(statuses, [200, 503, 200, 429]);
}

#[test]
fn a_changed_key_file_takes_effect_without_a_reload_and_a_broken_one_admits_nobody() {
    let sandbox = Sandbox::new();
    let old_issuer = trusted_issuer(&sandbox);
    let server = &format!("{GUARDED} auth_jwt_key_cache 10ms;");
    let _instance = sandbox.start(TestConf { writers: 1, server, ..DEFAULT_CONF });
    let status_for =
        |issuer: &Issuer| get_with_token(&sandbox, "/", &issuer.sign("HS256", &json!({}))).status;
    assert_eq!(status_for(&old_issuer), 200);

    sandbox.write("keys.json", "{");
    wait_until("the broken file is read", || status_for(&old_issuer) == 500);
    sandbox.wait_for_log("it is not a JSON Web Key Set");
    let new_issuer = Issuer::with_secret("a new secret");
    sandbox.write("keys.json", &key_set(&[&new_issuer]));
    assert_eq!(status_for(&new_issuer), 200);
    assert_eq!(status_for(&old_issuer), 401);
}

#[test]
fn a_mistake_in_auth_jwt_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    trusted_issuer(&sandbox);
    sandbox.write("quoted.json", r#"{"keys":"the trusted secret"}"#);
    for (http, cause) in [
        ("auth_jwt api;", "needs an \"auth_jwt_key_file\""),
        ("auth_jwt token=$arg_a;", "needs a realm"),
        ("auth_jwt api token=fixed;", "is not a variable"),
        ("auth_jwt_require $jwt_claim_sub;", "would protect nothing"),
        ("auth_jwt_require $jwt_claim_sub error=404;", "401 or 403"),
        ("auth_jwt_key_file missing.json;", "No such file"),
        ("auth_jwt_key_file quoted.json;", "not a JSON Web Key Set"),
        ("auth_jwt_key_file $host.json;", "cannot have variables"),
        ("auth_jwt_claim_set $uri sub;", "already defined"),
        ("auth_jwt_key_request /keys;", "protection has to come from elsewhere"),
    ] {
        sandbox.configure(TestConf { http, ..DEFAULT_CONF });
        let error = sandbox.run_failing(&["-t"]);
        assert_contains(&error, cause);
        assert!(!error.contains("trusted secret"), "{error}");
    }
}
