//! `ssl_verify_client`, and the certificates that the proxy presents to upstream servers.

use shmeter_test_kit::stdout_of;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Servers that differ in what they demand of a client. `ca.pem` has signed the client `good`, and the client
/// `stranger` has signed itself.
const SERVERS: &str = r#"
    ssl_certificate all.pem;
    ssl_certificate_key all.key;
    http2 on;
    server { listen @:18443 ssl; server_name open.a.test; return 200 "open [$ssl_server_name] $ssl_protocol"; }
    server {
        listen @:18443;
        server_name strict.a.test;
        ssl_verify_client on;
        ssl_client_certificate ca.pem;
        error_page 495 =200 /bad;
        error_page 497 =200 /plain;
        location / { return 200 "$ssl_client_verify $ssl_client_s_dn $ssl_client_i_dn_legacy $ssl_session_reused"; }
        location /guarded { auth_request /check; return 200 guarded; }
        location = /check { internal; if ($ssl_client_s_dn != CN=good) { return 403; } return 204; }
        location = /bad { internal; return 200 $ssl_client_verify; }
        location = /plain { internal; return 200 "plain $request_uri"; }
    }
    server {
        listen @:18443;
        server_name strangers.a.test;
        ssl_verify_client optional;
        ssl_trusted_certificate stranger.pem;
        return 200 "$ssl_client_verify $ssl_session_reused";
    }
    server {
        listen @:18443;
        server_name anyone.a.test;
        ssl_verify_client optional_no_ca;
        return 200 $ssl_client_verify;
    }"#;

const GOOD: &str = "--cert good.pem --key good.key";
const STRANGER: &str = "--cert stranger.pem --key stranger.key";

fn sandbox_with_certificates() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("all", "*.a.test");
    sandbox.create_certificate("good", "good");
    sandbox.openssl(
        "req -x509 -newkey ed25519 -nodes -subj /CN=stranger -keyout stranger.key -out stranger.pem",
    );
    sandbox
}

/// Returns the response's body, followed by its status.
fn fetch(sandbox: &Sandbox, args: &str) -> String {
    stdout_of(sandbox.curl(&["-w", " %{http_code}"]).args(args.split(' ')))
}

#[test]
fn a_server_admits_only_the_clients_that_its_authorities_have_signed() {
    let sandbox = sandbox_with_certificates();
    let _instance = sandbox.start(TestConf { http: SERVERS, ..DEFAULT_CONF });
    for version in ["--http2", "--http1.1 --tls-max 1.2"] {
        let strict = format!("{version} https://strict.a.test:18443");
        assert_eq!(fetch(&sandbox, &format!("{GOOD} {strict}")), "SUCCESS CN=good /CN=ca . 200");
        assert_eq!(fetch(&sandbox, &format!("{STRANGER} {strict}")), "FAILED:self-signed certificate 200");
        assert!(fetch(&sandbox, &strict).ends_with(" 400"));
        assert_eq!(fetch(&sandbox, &format!("{GOOD} {strict}/guarded")), "guarded 200");
    }
    assert_eq!(fetch(&sandbox, "http://strict.a.test:18443/x"), "plain /x 200");

    assert_eq!(fetch(&sandbox, "https://strangers.a.test:18443"), "NONE . 200");
    assert!(fetch(&sandbox, &format!("{GOOD} https://strangers.a.test:18443")).ends_with(" 400"));
    let unknown = fetch(&sandbox, &format!("{STRANGER} https://anyone.a.test:18443"));
    assert_eq!(unknown, "FAILED:self-signed certificate 200");
}

#[test]
fn a_handshake_with_another_server_does_not_pass_a_servers_check() {
    let sandbox = sandbox_with_certificates();
    let _instance = sandbox.start(TestConf { http: SERVERS, ..DEFAULT_CONF });
    for name in ["open", "strangers"] {
        let args = format!("{STRANGER} -H Host:strict.a.test https://{name}.a.test:18443");
        assert!(fetch(&sandbox, &args).ends_with(" 421"), "{name}");
    }
    // A client sends no name when it connects to an address.
    let unnamed = format!("{GOOD} -k -H Host:strict.a.test https://{}", sandbox.address(18443));
    assert!(fetch(&sandbox, &unnamed).ends_with(" 400"));
}

#[test]
fn a_session_is_resumed_only_under_the_rules_that_verified_its_client() {
    let sandbox = sandbox_with_certificates();
    let _instance = sandbox.start(TestConf { http: SERVERS, ..DEFAULT_CONF });
    for version in ["-tls1_2", "-tls1_3"] {
        let request = |name: &str, options: &str| {
            sandbox.write("request", &format!("GET / HTTP/1.0\r\nHost: {name}.a.test\r\n\r\n"));
            let address = sandbox.address(18443);
            let args =
                format!("s_client -quiet {version} -connect {address} -servername {name}.a.test {options}");
            let mut client = std::process::Command::new("openssl");
            client.args(args.split(' ')).current_dir(sandbox.folder());
            stdout_of(client.stdin(std::fs::File::open(sandbox.path("request")).unwrap()))
        };
        let first = request("strangers", "-cert stranger.pem -key stranger.key -sess_out session");
        assert_contains(&first, "SUCCESS .");
        assert_contains(&request("strangers", "-sess_in session"), "SUCCESS r");
        assert_contains(&request("strict", "-sess_in session"), "400 Bad Request");
    }
}

#[test]
fn a_revoked_certificate_is_refused() {
    let sandbox = sandbox_with_certificates();
    sandbox.create_certificate("lost", "lost");
    sandbox.write("index", "");
    sandbox.write("ca.cnf", "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=default\n");
    let authority = "ca -config ca.cnf -cert ca.pem -keyfile ca.key";
    sandbox.openssl(&format!("{authority} -revoke lost.pem"));
    sandbox.openssl(&format!("{authority} -gencrl -crldays 1 -out ca.crl"));
    let http = format!(
        "ssl_crl ca.crl; {SERVERS}
        server {{ listen @:18445 ssl; ssl_certificate lost.pem; ssl_certificate_key lost.key; return 200; }}"
    );
    let server = "
        proxy_ssl_trusted_certificate ca.pem;
        proxy_ssl_name lost;
        location /unchecked { proxy_pass https://@:18445; }
        location /checked { proxy_pass https://@:18445; proxy_ssl_crl ca.crl; }";
    let _instance = sandbox.start(TestConf { http: &http, server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/unchecked").status, 200);
    assert_eq!(sandbox.get("/checked").status, 502);

    assert_contains(&fetch(&sandbox, &format!("{GOOD} https://strict.a.test:18443")), "SUCCESS");
    let lost = fetch(&sandbox, "--cert lost.pem --key lost.key https://strict.a.test:18443");
    assert_eq!(lost, "FAILED:certificate revoked 200");
}

#[test]
fn a_location_presents_its_own_certificate_and_no_other_locations() {
    let sandbox = sandbox_with_certificates();
    let server = r#"
        proxy_ssl_trusted_certificate ca.pem;
        proxy_ssl_name strict.a.test;
        proxy_set_header Host strict.a.test;
        proxy_ssl_certificate good.pem;
        proxy_ssl_certificate_key good.key;
        location /good { proxy_pass https://@:18443; }
        location /none { proxy_pass https://@:18443; proxy_ssl_certificate ""; }
        location /grpc {
            grpc_pass grpcs://@:18443;
            grpc_ssl_certificate stranger.pem;
            grpc_ssl_certificate_key stranger.key;
        }
        location /old {
            proxy_pass https://@:18443;
            proxy_set_header Host open.a.test;
            proxy_ssl_server_name off;
            proxy_ssl_protocols TLSv1.2;
        }
        location /no-cipher { proxy_pass https://@:18443; proxy_ssl_protocols TLSv1.2; proxy_ssl_ciphers kRSA; }"#;
    let _instance = sandbox.start(TestConf { writers: 1, http: SERVERS, server, ..DEFAULT_CONF });
    assert_contains(&sandbox.get("/good").text(), "SUCCESS CN=good");
    assert_eq!(sandbox.get("/none").status, 400);
    assert_eq!(sandbox.get("/grpc").text(), "FAILED:self-signed certificate");
    assert_eq!(sandbox.get("/old").text(), "open [] TLSv1.2");
    assert_eq!(sandbox.get("/no-cipher").status, 502);
}
