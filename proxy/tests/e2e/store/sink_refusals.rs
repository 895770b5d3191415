//! HTTP sinks that refuse requests: because they are too large, come too soon, or lack the right login.
//!
//! In the text of a conf, `(at)` stands for a real `@`, because the harness replaces `@` itself with the
//! test's own loopback address.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shmeter::{Metrics, Spec};
use shmeter_test_kit::{read_head, wait_until};

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_contains};

const SINK_PORT: u16 = 18082;

/// A request whose head the receiver has read.
struct Post {
    head: String,
    body_bytes: usize,
    arrived_at: Instant,
}

/// What a receiver has seen.
#[derive(Default)]
struct Received {
    posts: Vec<Post>,
    /// The rows of the accepted requests, including any repeats.
    rows: Vec<serde_json::Value>,
}

/// Decides on the last of the posts so far. It returns `None` to accept that post, and otherwise the reply from
/// its status on.
type Policy = fn(&[Post]) -> Option<&'static str>;

/// Starts a receiver, whose thread lasts until the test program exits.
fn start_receiver(sandbox: &Sandbox, policy: Policy) -> Arc<Mutex<Received>> {
    let listener = TcpListener::bind(sandbox.address(SINK_PORT)).unwrap();
    let received = Arc::new(Mutex::new(Received::default()));
    let shared = received.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A connection fails if shmeter is killed at the end of the test.
            let _ = answer(BufReader::new(stream), &shared, policy);
        }
    });
    received
}

fn answer(mut stream: BufReader<TcpStream>, received: &Mutex<Received>, policy: Policy) -> io::Result<()> {
    let head = String::from_utf8(read_head(&mut stream)?).unwrap();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    let mut received = received.lock();
    received.posts.push(Post { head, body_bytes: body.len(), arrived_at: Instant::now() });

    let refusal = policy(&received.posts);
    if refusal != Some(TOO_LARGE_UNREAD) {
        stream.read_exact(&mut body)?;
    }
    if refusal.is_none() {
        received.rows.extend(serde_json::Deserializer::from_slice(&body).into_iter().map(Result::unwrap));
    }
    let reply = format!("HTTP/1.0 {}", refusal.unwrap_or("204 No Content\r\n\r\n"));
    stream.get_mut().write_all(reply.as_bytes())
}

const TOO_LARGE: &str = "413 Payload Too Large\r\n\r\nthe limit is 1 MB\nsecond line";
/// The receiver gives this reply without reading the body, and closes the connection, as many servers do.
const TOO_LARGE_UNREAD: &str = "413 Payload Too Large\r\n\r\n";

/// Starts an instance that counts requests in the metric `c`, and ships it within a fraction of a second.
/// `login` goes before the host in the sink's URL.
fn start_shipping<'a>(sandbox: &'a Sandbox, login: &str) -> Instance<'a> {
    let top =
        format!("store {{ interval 10ms; grace 0; sink http http://{login}@:{SINK_PORT}/ every=10ms; }}");
    sandbox.start(TestConf { top: &top, metrics: "counter c { flush 100ms; }", ..DEFAULT_CONF })
}

/// Ships one window of 4,000 histogram series, which is over 2 MB of rows. Returns the instance's log.
fn ship_large_window(policy: Policy) -> String {
    let sandbox = Sandbox::new();
    let received = start_receiver(&sandbox, policy);
    // The window is far longer than the test, so its rows are shipped together, at the shutdown.
    let instance = sandbox.start(TestConf {
        top: &format!("store {{ sink http http://@:{SINK_PORT}/; }}"),
        metrics: "histogram h { label l $arg_l; value 1; flush 366d; }",
        zone: "32m",
        ..DEFAULT_CONF
    });
    // Writing through the library is far quicker than sending a request for each series.
    let spec = Spec::new("h").labels(["l"]).flush(Duration::from_secs(366 * 86_400));
    let histogram = Metrics::open(sandbox.path("test.zone"), 32 << 20).unwrap().histogram(spec).unwrap();
    for number in 0..4000 {
        histogram.observe([format!("{number:0250}")], 1.0);
    }
    instance.quit();

    let received = received.lock();
    assert!(received.posts[0].body_bytes > 2_000_000);
    assert_eq!(received.rows.len(), 4000);
    sandbox.log()
}

#[test]
fn rows_that_get_a_413_are_sent_in_smaller_requests() {
    let log = ship_large_window(|posts| (posts.last()?.body_bytes > 1_000_000).then_some(TOO_LARGE));
    assert_contains(&log, "it answers 413 Payload Too Large: the limit is 1 MB\n");
}

#[test]
fn rows_are_also_split_for_a_receiver_that_closes_the_connection_unread() {
    ship_large_window(|posts| (posts.last()?.body_bytes > 1_000_000).then_some(TOO_LARGE_UNREAD));
}

#[test]
fn retry_after_is_observed_and_the_replys_first_line_is_logged_as_text() {
    let sandbox = Sandbox::new();
    let reply = |posts: &[Post]| {
        (posts.len() == 1)
            .then_some("429 Too Many Requests\r\nRetry-After: 1\r\n\r\nslow\x1b[2J down\nforged")
    };
    let received = start_receiver(&sandbox, reply);
    let _instance = start_shipping(&sandbox, "");
    sandbox.get("/");

    wait_until("the row is accepted", || received.lock().rows.len() == 1);
    let posts = &received.lock().posts;
    assert!(posts[1].arrived_at - posts[0].arrived_at >= Duration::from_secs(1));
    sandbox
        .wait_for_log("it answers 429 Too Many Requests (no request is sent for 1 s): slow\\u{1b}[2J down\n");
}

#[test]
fn a_long_retry_after_does_not_lose_a_memory_stores_rows_at_a_shutdown() {
    let sandbox = Sandbox::new();
    let reply = |posts: &[Post]| (posts.len() == 1).then_some("503 Busy\r\nRetry-After: 3600\r\n\r\n");
    let received = start_receiver(&sandbox, reply);
    let instance = start_shipping(&sandbox, "");
    sandbox.get("/");
    sandbox.wait_for_log("no request is sent for 300 s");

    instance.quit();
    assert_eq!(received.lock().rows.len(), 1);
}

#[test]
fn the_password_in_the_url_is_decoded_and_stays_out_of_the_log_and_of_redirects() {
    let sandbox = Sandbox::new();
    let reply = |_: &[Post]| Some("307 Temporary Redirect\r\nLocation: /elsewhere\r\n\r\nwho is p@ss?");
    let received = start_receiver(&sandbox, reply);
    let _instance = start_shipping(&sandbox, "user:p%40ss(at)");
    sandbox.get("/");
    sandbox.wait_for_log("(redirects are not followed, so give the final URL): who is ***?");

    for Post { head, .. } in &received.lock().posts {
        assert!(head.starts_with("POST / "), "{head}");
        // This is `user:p@ss` in Base64.
        assert_contains(head, "authorization: Basic dXNlcjpwQHNz\r\n");
    }
}
