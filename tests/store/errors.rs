//! Logins, TLS, and servers that will not do.

use std::process::Command;

use crate::*;
use shmeter_test_kit::{Redis, RedisCluster, free_port};

const SECRET: &str = "s3cr3t";

fn write(store: &RedisStore) -> Result<Receipt> {
    store.increment(&[Increment::new(at(10, "k"), 1.0)], None)
}

#[track_caller]
fn assert_fails(url: &str, cause: &str) -> StoreError {
    let error = RedisOptions::new(url)
        .patience(Duration::from_millis(300))
        .open()
        .and_then(|store| write(&store))
        .unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
    error
}

#[test]
fn a_wrong_or_missing_password_is_named_and_never_shown() {
    let redis = Redis::start("requirepass right");
    let address = redis.address();
    assert!(matches!(
        assert_fails(&format!("redis://:{SECRET}@{address}"), "password is wrong"),
        StoreError::Rejected(_)
    ));
    assert_fails(&redis.url(), "needs a password");
    assert_fails(&format!("redis://:{SECRET}"), "URL is invalid");
    write(&patient(&format!("redis://:right@{address}"))).unwrap();

    let without_auth = Redis::start("rename-command AUTH \"\"");
    assert_fails(&format!("redis://:{SECRET}@{}", without_auth.address()), &without_auth.address());
}

#[test]
fn an_unreachable_or_silent_server_is_named() {
    let address = format!("127.0.0.1:{}", free_port());
    for url in [
        format!("redis://:{SECRET}@{address}"),
        format!("redis+cluster://:{SECRET}@{address}"),
        format!("redis+sentinel://:{SECRET}@{address}/main"),
    ] {
        assert!(matches!(
            assert_fails(&url, &format!("{address}: Connection refused")),
            StoreError::Unavailable(_)
        ));
    }
    let _silent = std::net::TcpListener::bind(&address).unwrap();
    assert_fails(&format!("redis://:{SECRET}@{address}"), "did not answer in time");
}

#[test]
fn a_full_redis_refuses_writes_whole_and_can_still_be_emptied() {
    let redis = Redis::start("");
    let store = patient(&redis.url());
    write(&store).unwrap();
    store.set_level(&[LevelWrite::new(at(10, "level"), LevelMode::Set, 1.0)], None).unwrap();
    redis.execute("CONFIG SET maxmemory 1");
    assert_fails(&redis.url(), "maxmemory");

    store.set_level(&[LevelWrite::new(at(20, "level"), LevelMode::Hold, 1.0)], None).unwrap();
    assert!(matches!(store.take_turn(M, Millis(0), Duration::ZERO), Ok(TurnAnswer::Granted(_))));
    let claim = store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap();
    assert_eq!((claim.rows.len(), claim.rows[0].cell), (3, Cell::Total(1.0)));
    store.ack(&claim.ticket).unwrap();
    redis.execute("CONFIG SET maxmemory 0");
    write(&store).unwrap();
}

#[test]
fn a_namespace_of_a_newer_format_is_refused_and_left_alone() {
    let redis = Redis::start("");
    redis.execute("SET shmeter:format 2");
    assert_fails(&redis.url(), "format version 2, and this program reads version 1");
    assert_eq!(redis.query::<Vec<String>>("KEYS *"), ["shmeter:format"]);
    assert!(
        RedisOptions::new(redis.url()).namespace("a{b}").open().err().unwrap().to_string().contains("braces")
    );
}

#[test]
fn a_cluster_that_is_taken_for_one_server_says_so() {
    let cluster = RedisCluster::start();
    let errors = cluster.nodes.iter().filter_map(|node| write(&patient(&node.url())).err());
    assert!(errors.filter(|error| error.to_string().contains("use redis+cluster://")).count() >= 2);
}

#[test]
fn an_acl_user_needs_only_its_own_namespace() {
    let rules = "+eval +evalsha +select +time +@read +@write -@dangerous";
    let redis = Redis::start(&format!(
        "user ann on >{SECRET} ~shmeter:* {rules}\nuser bob on >{SECRET} ~other:* {rules}\nuser default off"
    ));
    let url = |user: &str| format!("redis://{user}:{SECRET}@{}/1", redis.address());
    agreement::assert_agrees(&patient(&url("ann")), 1, 500, |_| ());
    assert_fails(&url("bob"), "NOPERM");
}

#[test]
fn tls_works_with_a_trusted_certificate_only() {
    let folder = tempfile::tempdir().unwrap();
    let openssl = |args: &str| {
        let output = Command::new("openssl").args(args.split(' ')).current_dir(&folder).output();
        assert!(
            output
                .expect("this test needs openssl: run scripts/test, or apt-get install openssl")
                .status
                .success()
        );
    };
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(&format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem"));
    openssl(&format!("{new} -subj /CN=other -keyout other.key -out other.pem"));
    openssl(&format!(
        "{new} -subj /CN=redis -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let (port, path) = (free_port(), folder.path().display());
    let _redis = Redis::start(&format!(
        "tls-port {port}\ntls-cert-file {path}/cert.pem\ntls-key-file {path}/key.pem\ntls-auth-clients no"
    ));
    let url = |ca: &str| format!("rediss://127.0.0.1:{port}?ca={path}/{ca}");
    agreement::assert_agrees(&patient(&url("ca.pem")), 1, 200, |_| ());
    assert_fails(&url("other.pem"), "certificate");
    assert_fails(&url("missing.pem"), "cannot read");
}
