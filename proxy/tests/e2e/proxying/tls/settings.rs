//! The `ssl_*` directives that shape a handshake, `http2`, and the `$ssl_*` variables.

use shmeter_test_kit::stdout_of;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Returns the body of the response, or `None` if curl fails.
fn fetch(sandbox: &Sandbox, args: &str) -> Option<String> {
    let output = sandbox.curl(&args.split(' ').collect::<Vec<_>>()).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn each_server_has_its_own_versions_ciphers_curves_and_http2() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("all", "*.a.test");
    let http = r#"
        ssl_certificate all.pem;
        ssl_certificate_key all.key;
        ssl_session_cache shared:SSL:10m;
        ssl_session_timeout 1d;
        ssl_stapling on;
        server { listen @:18443 ssl; ssl_reject_handshake on; }
        server {
            listen @:18443;
            server_name new.a.test;
            http2 on;
            ssl_protocols TLSv1.3;
            ssl_ecdh_curve secp384r1;
            ssl_conf_command Ciphersuites TLS_CHACHA20_POLY1305_SHA256;
            return 200 "$ssl_server_name $ssl_cipher $ssl_curve $ssl_alpn_protocol $http2 $ssl_session_reused";
        }
        server {
            listen @:18443;
            server_name old.a.test;
            ssl_protocols TLSv1 TLSv1.1 TLSv1.2;
            ssl_ciphers AES128+AESGCM+ECDHE:AES256+AESGCM+ECDHE;
            ssl_prefer_server_ciphers on;
            return 200 "$server_protocol $ssl_protocol $ssl_cipher";
        }
        server { listen @:18444; server_name plain; http2 on; return 200 "$server_protocol $http2"; }"#;
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });

    // The client's first key share is for another curve, so it has to send its hello twice.
    let new = fetch(&sandbox, "https://new.a.test:18443").unwrap();
    assert_eq!(new, "new.a.test TLS_CHACHA20_POLY1305_SHA256 secp384r1 h2 h2 .");
    assert_eq!(fetch(&sandbox, "--tls-max 1.2 https://new.a.test:18443"), None);
    assert_eq!(fetch(&sandbox, "--curves X25519 https://new.a.test:18443"), None);

    let old = fetch(&sandbox, "https://old.a.test:18443").unwrap();
    assert_contains(&old, "HTTP/1.1 TLSv1.2 ECDHE-");
    assert_contains(&old, "AES128-GCM");
    assert_eq!(fetch(&sandbox, "--tlsv1.3 https://old.a.test:18443"), None);
    assert_eq!(fetch(&sandbox, "--ciphers CHACHA20 https://old.a.test:18443"), None);

    assert_eq!(fetch(&sandbox, "https://unknown.a.test:18443"), None);
    assert_eq!(fetch(&sandbox, "--http2-prior-knowledge http://plain:18444").unwrap(), "HTTP/2.0 h2c");
    assert_eq!(fetch(&sandbox, "http://plain:18444").unwrap(), "HTTP/1.1 ");
}

#[test]
fn an_encrypted_key_is_opened_with_the_password_file() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("a", "a.test");
    sandbox.openssl("pkey -in a.key -out locked.key -aes128 -passout pass:second");
    sandbox.write("passwords", "first\nsecond\n");
    let http = "server {
        listen @:18443 ssl;
        ssl_certificate a.pem;
        ssl_certificate_key locked.key;
        ssl_password_file passwords;
        return 200 opened;
    }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    assert_eq!(stdout_of(&mut sandbox.curl(&["https://a.test:18443"])), "opened");

    sandbox.write("passwords", "first\n");
    assert_contains(&sandbox.run_failing(&["-t"]), "passphrase");
}

#[test]
fn a_setting_that_openssl_cannot_apply_is_an_error_in_the_conf() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("a", "a.test");
    for (server, error) in [
        ("ssl_protocols TLSv2;", "TLSv1.3"),
        ("ssl_protocols SSLv3;", "no longer speaks SSL"),
        ("ssl_ciphers NOTHING;", "selects no cipher"),
        ("ssl_ecdh_curve circle;", "curves that OpenSSL has"),
        ("ssl_conf_command Certificate a.pem;", "reads no file"),
        ("ssl_conf_command MinProtocol never;", "OpenSSL refuses"),
        ("ssl_session_cache shared:1m;", "shared:NAME:SIZE"),
        ("ssl_dhparam test.conf;", "Diffie-Hellman"),
        ("ssl_crl test.conf;", "revocation lists"),
        (
            "ssl_certificate a.pem; ssl_certificate_key a.key; ssl_verify_client on;",
            "needs \"ssl_client_certificate\"",
        ),
    ] {
        sandbox.configure(TestConf { server, ..DEFAULT_CONF });
        assert_contains(&sandbox.run_failing(&["-t"]), error);
    }
}
