//! Streams of HTTP/2 that stall, and must not hold up any other request.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Each test's own upstream listens on
//! port 18082.

use std::future::poll_fn;

use bytes::Bytes;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use shmeter_test_kit::{WAIT_TIMEOUT, stdout_of};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const HTTP2_PORT: u16 = 18444;

/// With one writer, all requests have the same pool of upstream connections.
const CONF: TestConf = TestConf {
    writers: 1,
    http: "server { listen @:18444 http2; client_max_body_size 0; location / { grpc_pass @:18082; } }",
    ..DEFAULT_CONF
};

fn run_grpc_stalls(what_stalls: &str) {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    stdout_of(sandbox.python("grpc_stalls.py", "grpc", "python3-grpcio").arg(what_stalls));
}

#[test]
fn grpc_clients_that_stop_reading_stall_no_other_call() {
    run_grpc_stalls("downloads");
}

#[test]
fn grpc_uploads_that_the_server_does_not_read_stall_no_other_call() {
    run_grpc_stalls("uploads");
}

/// A request that has reached the upstream, and the means to answer it.
type Call = (http::Request<h2::RecvStream>, SendResponse<Bytes>);

/// Starts an upstream whose connections have HTTP/2's default window of 64 KiB, for all streams together.
async fn start_upstream(sandbox: &Sandbox) -> mpsc::UnboundedReceiver<Call> {
    let listener = TcpListener::bind(sandbox.address(18082)).await.unwrap();
    let (sender, calls) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let sender = sender.clone();
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(socket).await.unwrap();
                while let Some(Ok(call)) = connection.accept().await {
                    let _ = sender.send(call);
                }
            });
        }
    });
    calls
}

/// Connects to the proxy, as a client that takes only 1 KiB of a response before it reads any.
async fn connect(sandbox: &Sandbox) -> SendRequest<Bytes> {
    let socket = TcpStream::connect(sandbox.address(HTTP2_PORT)).await.unwrap();
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(1024).data_frame_budget(usize::MAX);
    let (client, connection) = builder.handshake(socket).await.unwrap();
    tokio::spawn(connection);
    client
}

fn post(client: &mut SendRequest<Bytes>, body: Vec<u8>) -> ResponseFuture {
    let head = http::Request::post("http://test/").body(()).unwrap();
    let (response, mut stream) = client.send_request(head, false).unwrap();
    stream.send_data(body.into(), true).unwrap();
    response
}

/// Sends a request with a body, and checks that the body reaches the upstream and a response comes back.
async fn assert_call_works(client: &mut SendRequest<Bytes>, calls: &mut mpsc::UnboundedReceiver<Call>) {
    let response = post(client, b"ping".into());
    let (request, mut responder) = calls.recv().await.unwrap();
    assert_eq!(request.into_body().data().await.unwrap().unwrap(), "ping");
    responder.send_response(http::Response::new(()), false).unwrap().send_data("pong".into(), true).unwrap();
    assert_eq!(response.await.unwrap().into_body().data().await.unwrap().unwrap(), "pong");
}

#[tokio::test]
async fn an_upload_that_fills_the_servers_connection_window_stalls_no_other_client() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    let mut calls = start_upstream(&sandbox).await;
    let test = async {
        let mut stalled_client = connect(&sandbox).await;
        let _response = post(&mut stalled_client, vec![0; 1 << 20]);
        let (mut request, _responder) = calls.recv().await.unwrap();
        // Reading without releasing the capacity leaves the window full.
        let mut received = 0;
        while received < 65_535 {
            received += request.body_mut().data().await.unwrap().unwrap().len();
        }
        assert_call_works(&mut connect(&sandbox).await, &mut calls).await;
    };
    tokio::time::timeout(WAIT_TIMEOUT, test).await.unwrap();
}

async fn send_when_there_is_room(stream: &mut SendStream<Bytes>, data: &'static [u8]) {
    stream.reserve_capacity(data.len());
    while stream.capacity() < data.len() {
        poll_fn(|context| stream.poll_capacity(context)).await.unwrap().unwrap();
    }
    stream.send_data(data.into(), false).unwrap();
}

#[tokio::test]
async fn unread_streams_of_tiny_messages_do_not_break_their_connection() {
    const STREAMS: usize = 3;
    const MESSAGES: usize = 25_000;
    /// An empty gRPC message.
    const MESSAGE: &[u8] = &[0; 5];

    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    let mut calls = start_upstream(&sandbox).await;
    let test = async {
        let mut client = connect(&sandbox).await;
        assert_call_works(&mut client, &mut calls).await;
        let mut unread = Vec::new();
        for _ in 0..STREAMS {
            let response = post(&mut client, Vec::new());
            let (request, mut responder) = calls.recv().await.unwrap();
            let mut stream = responder.send_response(http::Response::new(()), false).unwrap();
            for _ in 0..MESSAGES {
                send_when_there_is_room(&mut stream, MESSAGE).await;
            }
            unread.push((request, stream, response));
        }
        assert_call_works(&mut client, &mut calls).await;

        let (_request, mut stream, response) = unread.pop().unwrap();
        stream.send_data(Bytes::new(), true).unwrap();
        let mut body = response.await.unwrap().into_body();
        let mut received = 0;
        while let Some(data) = body.data().await.transpose().unwrap() {
            received += data.len();
            body.flow_control().release_capacity(data.len()).unwrap();
        }
        assert_eq!(received, MESSAGES * MESSAGE.len());
    };
    tokio::time::timeout(WAIT_TIMEOUT, test).await.unwrap();
}
