//! Tests of the wrapper around a client's connection, over an in-memory pipe.

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, DuplexStream};

use super::*;

/// A stream over an in-memory pipe, with the other ends of everything that the stream is connected to.
struct Fixture {
    stream: Box<DownstreamStream>,
    client: DuplexStream,
    returned_socket: oneshot::Receiver<Stream>,
    is_aborted: Arc<AtomicBool>,
}

/// Returns a stream in the middle of a request with `body_length`, to which the client has sent `input`.
fn begin_request(body_length: Option<u64>, input: &str) -> Fixture {
    let (mut client, socket) = tokio::io::duplex(64 << 10);
    client.write_all(input.as_bytes()).now_or_never().unwrap().unwrap();
    let is_aborted = Arc::new(AtomicBool::new(false));
    let (mut stream, returned_socket) = DownstreamStream::new(Box::new(socket), is_aborted.clone());
    stream.begin_request(body_length.map_or(BodyLength::Unknown, BodyLength::Known));
    Fixture { stream, client, returned_socket, is_aborted }
}

/// Returns the result of one read, or `None` if the read would have to wait.
fn try_read(reader: &mut (impl AsyncRead + Unpin)) -> Option<String> {
    let mut space = [0; 64];
    let length = reader.read(&mut space).now_or_never()?.unwrap();
    Some(String::from_utf8(space[..length].to_vec()).unwrap())
}

fn write(stream: &mut DownstreamStream, text: &str) -> io::Result<()> {
    stream.write_all(text.as_bytes()).now_or_never().unwrap()
}

#[test]
fn bytes_after_a_request_to_upgrade_are_held_back_until_the_101() {
    let mut fixture = begin_request(Some(0), "early");
    write(&mut fixture.stream, "HTTP/1.1 100 Continue\r\n\r\n").unwrap();
    assert_eq!(try_read(&mut fixture.stream), None);
    write(&mut fixture.stream, "HTTP/1.1 101 Switching Protocols\r\n\r\n").unwrap();
    assert_eq!(try_read(&mut fixture.stream).as_deref(), Some("early"));
}

#[test]
fn bytes_after_the_body_are_held_back_until_the_next_request() {
    let mut fixture = begin_request(Some(4), "bodynext and more");
    assert!(fixture.stream.has_unread_body());
    assert_eq!(try_read(&mut fixture.stream).as_deref(), Some("body"));
    assert!(!fixture.stream.has_unread_body());
    assert_eq!(try_read(&mut fixture.stream), None);

    fixture.stream.begin_request(BodyLength::Known(4));
    assert_eq!(try_read(&mut fixture.stream).as_deref(), Some("next"));
}

#[test]
fn a_body_of_unknown_length_is_not_limited() {
    let mut fixture = begin_request(None, "all of this");
    assert_eq!(try_read(&mut fixture.stream).as_deref(), Some("all of this"));
}

#[test]
fn a_client_that_leaves_is_noticed_behind_a_pipelined_request() {
    let mut fixture = begin_request(Some(0), "next");
    assert_eq!(try_read(&mut fixture.stream), None);
    drop(fixture.client);
    assert_eq!(try_read(&mut fixture.stream).as_deref(), Some(""));
}

#[test]
fn a_head_waits_for_its_body() {
    let mut fixture = begin_request(Some(0), "");
    write(&mut fixture.stream, "head ").unwrap();
    assert_eq!(try_read(&mut fixture.client), None);
    write(&mut fixture.stream, "body").unwrap();
    assert_eq!(try_read(&mut fixture.client).as_deref(), Some("head body"));
}

#[test]
fn a_waiting_head_is_sent_by_a_read_or_a_drop() {
    let mut fixture = begin_request(Some(0), "");
    write(&mut fixture.stream, "first").unwrap();
    assert_eq!(try_read(&mut fixture.stream), None);
    assert_eq!(try_read(&mut fixture.client).as_deref(), Some("first"));

    fixture.stream.begin_request(BodyLength::Known(0));
    write(&mut fixture.stream, "second").unwrap();
    drop(fixture.stream);
    assert_eq!(try_read(&mut fixture.client).as_deref(), Some("second"));
}

#[test]
fn the_socket_is_handed_back_only_if_input_may_be_unread() {
    for (body_length, is_handed_back) in [(Some(0), false), (Some(4), true), (None, true)] {
        let mut fixture = begin_request(body_length, "");
        drop(fixture.stream);
        assert_eq!(fixture.returned_socket.try_recv().is_ok(), is_handed_back, "{body_length:?}");
    }
}

#[test]
fn an_aborted_stream_fails_and_is_not_handed_back() {
    let mut fixture = begin_request(Some(4), "body");
    write(&mut fixture.stream, "head").unwrap();
    fixture.is_aborted.store(true, Relaxed);

    let error = write(&mut fixture.stream, "body").unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionAborted);
    drop(fixture.stream);
    assert!(fixture.returned_socket.try_recv().is_err());
}
