//! Tests of logging in to Redis, and of the errors that the store gives when it cannot use a server.
//!
//! The argument of `Redis::start` is extra lines for the server's `redis.conf`. A store's `patience` is how
//! long it retries a call. The numbers that `assert_agrees_with_memory_store` takes are a random seed, and
//! how many random calls to compare.

use std::net::TcpListener;
use std::time::Duration;

use shmeter::store::{
    Cell, Increment, LevelMode, LevelWrite, Millis, Receipt, RedisOptions, RedisStore, Result, Store,
    StoreError, TurnAnswer,
};
use shmeter_test_kit::{Redis, RedisCluster, free_port};

use crate::agreement::assert_agrees_with_memory_store;
use crate::support::{METRIC, address, claim_all_windows, open_store};

/// A password that no error may show.
const SECRET: &str = "s3cr3t";

/// Adds 1 to the total of the series `k` in the window that starts at 10 ms, in a batch with no id.
pub fn try_write(store: &RedisStore) -> Result<Receipt> {
    store.increment(&[Increment::new(address(10, "k"), 1.0)], None)
}

/// Asserts that opening `url` or writing to it fails, with an error that contains `expected_text` and does
/// not contain [`SECRET`]. Returns the error.
#[track_caller]
pub fn assert_write_fails(url: &str, expected_text: &str) -> StoreError {
    let options = RedisOptions::new(url).patience(Duration::from_millis(300));
    let error = options.open().and_then(|store| try_write(&store)).unwrap_err();
    assert!(error.to_string().contains(expected_text), "{error}");
    assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
    error
}

#[test]
fn a_wrong_or_missing_password_is_reported_and_never_shown() {
    let redis = Redis::start("requirepass right");
    let server = redis.address();

    let error = assert_write_fails(&format!("redis://:{SECRET}@{server}"), "password is wrong");
    assert!(matches!(error, StoreError::Rejected(_)));
    assert_write_fails(&redis.url(), "needs a password");
    // Without the `@HOST`, the password stands where a port should.
    assert_write_fails(&format!("redis://:{SECRET}"), "URL is invalid");
    try_write(&open_store(&format!("redis://:right@{server}"))).unwrap();

    // A server that does not know `AUTH` quotes the password in its error.
    let without_auth = Redis::start("rename-command AUTH \"\"");
    let server = without_auth.address();
    assert_write_fails(&format!("redis://:{SECRET}@{server}"), &server);
}

#[test]
fn an_unreachable_or_silent_server_is_reported() {
    let server = format!("127.0.0.1:{}", free_port());
    let urls = [
        format!("redis://:{SECRET}@{server}"),
        format!("redis+cluster://:{SECRET}@{server}"),
        format!("redis+sentinel://:{SECRET}@{server}/main"),
    ];
    for url in urls {
        let error = assert_write_fails(&url, &format!("{server}: Connection refused"));
        assert!(matches!(error, StoreError::Unavailable(_)));
    }

    // The kernel completes connections to this listener, but nothing ever reads from them.
    let _silent_listener = TcpListener::bind(&server).unwrap();
    assert_write_fails(&format!("redis://:{SECRET}@{server}"), "did not answer in time");
}

#[test]
fn a_full_redis_refuses_writes_entirely_but_still_allows_shipping() {
    let redis = Redis::start("");
    let store = open_store(&redis.url());
    try_write(&store).unwrap();
    store.set_level(&[LevelWrite::new(address(10, "level"), LevelMode::Set, 1.0)], None).unwrap();

    redis.execute("CONFIG SET maxmemory 1");
    assert_write_fails(&redis.url(), "maxmemory");

    // Every step of shipping still works: copying the gauge's value into a window with no write (`Hold`),
    // getting the right to ship the metric (`take_turn`), taking its windows (the claim), and deleting them
    // (`ack`).
    store.set_level(&[LevelWrite::new(address(20, "level"), LevelMode::Hold, 1.0)], None).unwrap();
    // The last two arguments are the time, and the least gap between this turn and the previous one.
    assert!(matches!(store.take_turn(METRIC, Millis(0), Duration::ZERO), Ok(TurnAnswer::Granted(_))));
    let claim = claim_all_windows(&store);
    // The rows are the total and the gauge in window 10, and the gauge in window 20.
    assert_eq!(claim.rows.len(), 3);
    assert_eq!(claim.rows[0].cell, Cell::Total(1.0), "the refused write must not have counted");
    store.ack(&claim.ticket).unwrap();

    redis.execute("CONFIG SET maxmemory 0");
    try_write(&store).unwrap();
}

#[test]
fn a_namespace_in_a_newer_format_is_refused_and_left_unchanged() {
    let redis = Redis::start("");
    redis.execute("SET shmeter:format 2");
    assert_write_fails(&redis.url(), "format version 2, and this program reads version 1");
    assert_eq!(redis.query::<Vec<String>>("KEYS *"), ["shmeter:format"]);
}

#[test]
fn a_namespace_with_braces_is_refused() {
    let redis = Redis::start("");
    // The namespace starts every key, and in Redis Cluster the first braces in a key choose its hash slot.
    let Err(error) = RedisOptions::new(redis.url()).namespace("a{b}").open() else {
        panic!("the namespace was accepted");
    };
    assert!(error.to_string().contains("braces"), "{error}");
}

#[test]
fn a_cluster_node_that_is_opened_as_a_single_server_suggests_the_cluster_url() {
    let cluster = RedisCluster::start();
    let mut nodes_with_suggestion = 0;
    for node in &cluster.nodes {
        if let Err(error) = try_write(&open_store(&node.url()))
            && error.to_string().contains("use redis+cluster://")
        {
            nodes_with_suggestion += 1;
        }
    }
    // One of the three nodes may own every key that the write needs, and so has no reason to redirect.
    assert!(nodes_with_suggestion >= 2);
}

#[test]
fn an_acl_user_needs_access_only_to_its_own_namespace() {
    // These are the commands that `docs/reference/redis.md` tells operators to allow.
    let commands = "+eval +evalsha +select +time +@read +@write -@dangerous";
    let redis = Redis::start(&format!(
        "user ann on >{SECRET} ~shmeter:* {commands}\n\
         user bob on >{SECRET} ~other:* {commands}\n\
         user default off"
    ));
    let url_for = |user: &str| format!("redis://{user}:{SECRET}@{}/1", redis.address());

    assert_agrees_with_memory_store(&open_store(&url_for("ann")), 1, 500);
    assert_write_fails(&url_for("bob"), "NOPERM");
}

#[test]
fn a_redis_that_has_too_many_clients_is_unavailable_and_does_not_blame_the_password() {
    let redis = Redis::start("");
    let mut only_client = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec(&mut only_client).unwrap();

    // Redis answers and closes the connection at once, so the store may see either the answer or the close.
    let error = assert_write_fails(&format!("redis://:{SECRET}@{}", redis.address()), &redis.address());
    assert!(matches!(error, StoreError::Unavailable(_)), "{error}");
}
