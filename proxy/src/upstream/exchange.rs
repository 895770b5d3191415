//! Relaying one request and its response between the client and a peer, once the request's head has been
//! sent.
//!
//! A peer may answer before it has the whole request, and in a gRPC stream or a WebSocket both sides talk at
//! once. So whenever an [`Exchange`] waits for the response, it also passes on the request's body. Once that
//! body has been sent, the exchange watches for the client to leave instead.
//!
//! The read timeout runs while the exchange waits for either side to send, and the send timeout while a write
//! to the peer is blocked. Progress in either direction starts both afresh.
//!
//! Every error says which side caused it, in its `esource`: `into_up` blames the peer, and `new_down` the
//! client.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. The *upload* is the passing on of the
//! request's body. A *frame* is a piece of the response's body, or its trailers.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use pingora::http::ResponseHeader;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::failure::find_cause;
use shmeter_pingora::request::grpc;
use tokio::time::{sleep, timeout};

use super::body_file::{BodyFile, BodyFileReader};
use super::connect::Timeouts;
use super::direct::{DirectConnection, FirstRead};
use super::http1::Http1Connection;
use super::http2::Http2Stream;
use super::options::ForwardOptions;
use super::request_body::BodyStart;
use super::whole_body::file_error;
use crate::http::{Frame, Request};
use crate::net::Pipe;

/// The most bytes that are copied in order to be sent with the chunk that follows them.
const MAX_PREFIX_BYTES: usize = 32 << 10;

/// The peer's end of an exchange.
pub(super) enum Transport {
    Direct(Box<DirectConnection>),
    Http1(Box<Http1Connection>),
    Http2(Box<Http2Stream>),
}

impl Transport {
    /// Returns the bytes to write for the next `chunk` of the request's body.
    fn encode_body(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        match self {
            Transport::Direct(connection) => connection.request_framing.encode(chunk, is_last),
            Transport::Http1(connection) => connection.encode_body(chunk, is_last),
            Transport::Http2(_) => Ok(chunk),
        }
    }

    /// Writes as much of `write` as the peer takes, and is ready once nothing is left of it.
    fn poll_write(&mut self, context: &mut Context<'_>, write: &mut PendingWrite) -> Poll<Result<()>> {
        let PendingWrite { prefix, data, is_last } = write;
        match self {
            Transport::Direct(connection) => connection.poll_write(context, &mut prefix.chain(data)),
            Transport::Http1(connection) => {
                // A prefix is left only if a direct connection was handed over in the middle of a write.
                if !prefix.is_empty() {
                    ready!(connection.poll_write_body(context, prefix, false))?;
                }
                connection.poll_write_body(context, data, *is_last)
            }
            Transport::Http2(stream) => stream.poll_write_body(context, data, *is_last),
        }
    }

    fn timeouts(&self) -> &'static Timeouts {
        match self {
            Transport::Direct(connection) => connection.timeouts,
            Transport::Http1(connection) => connection.timeouts,
            Transport::Http2(stream) => stream.timeouts,
        }
    }
}

/// How far the request's body has been passed to the peer.
enum Upload {
    /// The peer has all that the client has sent so far.
    InProgress,
    /// The peer has yet to take a chunk. No more is read from the client until it has.
    Writing(PendingWrite),
    Finished,
    /// The peer takes no more of the body. That is no error yet, because the peer may have sent a response
    /// first, such as a 413. The rest of the body is discarded, as the client may not read before it has sent
    /// everything.
    Refused,
}

/// What is left to write of one chunk of the request's body.
#[derive(Default)]
struct PendingWrite {
    /// What goes before `data` in the same write: the request's head and earlier chunks. See
    /// [`Exchange::send_head_first`].
    prefix: Bytes,
    data: Bytes,
    is_last: bool,
}

impl PendingWrite {
    fn length(&self) -> usize {
        self.prefix.len() + self.data.len()
    }
}

/// A request in progress at one peer.
pub(super) struct Exchange {
    pub(super) transport: Transport,
    upload: Upload,
    /// The rest of a body that is sent from a file, and not from the client.
    file: Option<Box<BodyFileReader>>,
    /// Whether the exchange goes on if the client leaves after it has sent its body.
    pub(super) ignores_client_abort: bool,
}

/// A part of a response that an exchange can wait for: a head, a frame of the body, or a pipe that holds some
/// of the body.
pub(super) trait ResponsePart: Sized + Send {
    /// Reads the part from the peer. Cancelling the future loses no data.
    fn read_from(transport: &mut Transport) -> impl Future<Output = Result<Self>> + Send;
}

impl ResponsePart for Box<ResponseHeader> {
    async fn read_from(transport: &mut Transport) -> Result<Self> {
        if let Transport::Direct(connection) = transport {
            match connection.read_head().await.map_err(|error| error.into_up())? {
                FirstRead::Ordinary(head) => return Ok(head),
                FirstRead::HandedOver(connection) => *transport = Transport::Http1(connection),
            }
        }
        let head = match transport {
            Transport::Direct(_) => return Err(Error::new_in(ErrorType::InternalError)),
            Transport::Http1(connection) => connection.read_head().await,
            Transport::Http2(stream) => stream.read_head().await,
        };
        head.map_err(|error| error.into_up())
    }
}

impl ResponsePart for Frame {
    async fn read_from(transport: &mut Transport) -> Result<Self> {
        let frame = match transport {
            Transport::Direct(connection) => connection.read_frame().await,
            Transport::Http1(connection) => connection.read_frame().await,
            Transport::Http2(stream) => stream.read_frame().await,
        };
        frame.map_err(|error| error.into_up())
    }
}

impl ResponsePart for Option<Pipe> {
    async fn read_from(transport: &mut Transport) -> Result<Self> {
        match transport {
            Transport::Direct(connection) => connection.splice().await.map_err(|error| error.into_up()),
            Transport::Http1(_) | Transport::Http2(_) => Ok(None),
        }
    }
}

impl Exchange {
    /// Creates an exchange that has no body to send, unless one of the `upload_` methods gives it one.
    pub(super) fn new(transport: Transport, options: &ForwardOptions) -> Exchange {
        Exchange {
            transport,
            upload: Upload::Finished,
            file: None,
            ignores_client_abort: options.ignores_client_abort,
        }
    }

    /// Waits for the next part of the response. Meanwhile this passes on the request's body, or watches for
    /// the client to leave.
    pub(super) async fn read<P: ResponsePart>(&mut self, request: &mut Request) -> Result<P> {
        // Most requests have no upload, and boxing the upload's future keeps this function's future small for
        // them.
        if !matches!(self.upload, Upload::Finished)
            && let Some(part) = Box::pin(self.read_while_uploading(request))
                .await
                .map_err(|error| excuse_expired_call(request, error))?
        {
            return Ok(part);
        }
        let part = tokio::select! {
            biased;
            part = P::read_from(&mut self.transport) => part,
            error = request.client_disconnected(), if !self.ignores_client_abort => return Err(error),
        };
        part.map_err(|error| excuse_expired_call(request, error))
    }

    /// Passes on the request's body until the next part of the response arrives. Returns `None` if the body
    /// ends first.
    async fn read_while_uploading<P: ResponsePart>(&mut self, request: &mut Request) -> Result<Option<P>> {
        loop {
            match self.upload {
                Upload::Finished => return Ok(None),
                // If both are ready the choice is random, so that a busy direction cannot starve the other.
                Upload::InProgress => tokio::select! {
                    part = P::read_from(&mut self.transport) => return part.map(Some),
                    chunk = next_chunk(&mut self.file, request) => self.queue_write(chunk?)?,
                },
                Upload::Writing(_) => {
                    // A read that is cancelled loses nothing, so each poll can use a new one.
                    let poll_read = |transport: &mut Transport, context: &mut Context<'_>| {
                        pin!(P::read_from(transport)).poll(context)
                    };
                    if let Some(part) = self.write_some(request, poll_read).await? {
                        return part.map(Some);
                    }
                }
                Upload::Refused if request.session.is_body_done() => return Ok(None),
                Upload::Refused => tokio::select! {
                    biased;
                    part = P::read_from(&mut self.transport) => return part.map(Some),
                    chunk = request.read_body_chunk() => if chunk?.is_none() {
                        return Ok(None);
                    },
                },
            }
        }
    }

    /// Returns the next frame of the response's body if that has already arrived.
    pub(super) fn try_read_frame(&mut self) -> Option<Result<Frame>> {
        Frame::read_from(&mut self.transport).now_or_never()
    }

    /// Returns whether the next bytes of the response's body are worth reading into a pipe.
    pub(super) fn can_splice(&self) -> bool {
        matches!(&self.transport, Transport::Direct(connection) if connection.can_splice())
    }

    /// Puts `head` before the upload that has been started, and adds the chunks that the client has already sent.
    /// One write then carries all of that, which saves system calls and packets.
    pub(super) fn send_head_first(&mut self, request: &mut Request, head: Vec<u8>) -> Result<()> {
        let mut prefix = head;
        let mut write = match std::mem::replace(&mut self.upload, Upload::Finished) {
            Upload::Writing(write) => write,
            Upload::InProgress => PendingWrite::default(),
            Upload::Finished | Upload::Refused => PendingWrite { is_last: true, ..PendingWrite::default() },
        };
        while !write.is_last
            && prefix.len() + write.data.len() <= MAX_PREFIX_BYTES
            && let Some(chunk) = next_chunk(&mut self.file, request).now_or_never()
        {
            let Chunk { data, is_last } = chunk?;
            prefix.extend_from_slice(&write.data);
            write.data = self.transport.encode_body(data, is_last)?;
            write.is_last = is_last;
        }
        write.prefix = prefix.into();
        self.upload = Upload::Writing(write);
        Ok(())
    }

    /// Sends the client's body as it arrives. If the start of that body has already been read, the start is sent
    /// first.
    pub(super) fn upload_from_client(&mut self, request: &Request) -> Result<()> {
        self.upload = Upload::InProgress;
        // Pingora's copy, if there is one, includes whatever was read before the first attempt.
        let read_early = || request.info.state().get::<BodyStart>().map(|BodyStart(data)| data.clone());
        match request.session.get_retry_buffer().or_else(read_early) {
            // This write is not marked as the last. The upload goes on to find where the body ends.
            Some(data) => self.queue_write(Chunk { data, is_last: false }),
            None => Ok(()),
        }
    }

    pub(super) fn upload_whole(&mut self, data: Bytes) -> Result<()> {
        self.queue_write(Chunk { data, is_last: true })
    }

    pub(super) fn upload_file(&mut self, file: &BodyFile) {
        self.upload = Upload::InProgress;
        self.file = Some(Box::new(file.reader()));
    }

    /// Accepts a `101 Switching Protocols`, after which the request's and the response's bodies are the two
    /// directions of the new protocol. A 101 is the peer's error unless the client's request and the request
    /// that was sent to the peer both asked to upgrade.
    pub(super) fn accept_upgrade(&mut self, request: &mut Request) -> Result<()> {
        let connection = match &self.transport {
            Transport::Http1(connection)
                if connection.asked_for_upgrade() && request.session.is_upgrade_req() =>
            {
                connection
            }
            _ => return Err(Error::new_up(ErrorType::InvalidHTTPHeader)),
        };
        // The upload goes on or starts again, to carry the client's bytes of the new protocol.
        if connection.is_upgraded() {
            match &mut self.upload {
                Upload::Finished => self.upload = Upload::InProgress,
                Upload::Writing(write) => write.is_last = false,
                Upload::InProgress | Upload::Refused => {}
            }
        }
        // The client of a WebSocket may stay silent for as long as the server keeps talking.
        request.session.set_read_timeout(None);
        Ok(())
    }

    /// Returns whether some of the request's body is still to be passed on.
    pub(super) fn is_uploading(&self) -> bool {
        matches!(self.upload, Upload::InProgress | Upload::Writing(_))
    }

    /// Passes on the rest of the request's body, for a peer that answered before it had the whole request.
    pub(super) async fn finish_upload(&mut self, request: &mut Request) -> Result<()> {
        loop {
            match self.upload {
                Upload::InProgress => {
                    let chunk =
                        timeout(self.transport.timeouts().read, next_chunk(&mut self.file, request)).await;
                    let chunk = chunk.map_err(|_| Error::new_down(ErrorType::ReadTimedout))??;
                    self.queue_write(chunk)?;
                }
                Upload::Writing(_) => {
                    self.write_some::<()>(request, |_, _| Poll::Pending).await?;
                }
                Upload::Finished | Upload::Refused => return Ok(()),
            }
        }
    }

    /// Ends an exchange whose response was read to its end at `now`, and keeps the connection if it can be
    /// used again.
    pub(super) async fn release(self, now: Instant) {
        if !matches!(self.upload, Upload::Finished) {
            return;
        }
        match self.transport {
            Transport::Direct(connection) => connection.release(now),
            // Boxing keeps the session, which this future owns, out of the future of every request.
            Transport::Http1(connection) => Box::pin(connection.release(now)).await,
            // An HTTP/2 stream gives its connection back when it is dropped.
            Transport::Http2(_) => {}
        }
    }

    fn queue_write(&mut self, Chunk { data, is_last }: Chunk) -> Result<()> {
        let data = self.transport.encode_body(data, is_last)?;
        self.upload = Upload::Writing(PendingWrite { prefix: Bytes::new(), data, is_last });
        Ok(())
    }

    /// Waits until the pending write has made progress or has ended, and then returns `None`. While the write
    /// is blocked this also calls `poll_read`, and returns its result if that is ready first.
    ///
    /// This fails only if the client leaves or the send timeout runs out.
    async fn write_some<T>(
        &mut self,
        request: &mut Request,
        mut poll_read: impl FnMut(&mut Transport, &mut Context<'_>) -> Poll<T>,
    ) -> Result<Option<T>> {
        let Exchange { transport, upload, ignores_client_abort, .. } = self;
        let watches_client = !*ignores_client_abort || !request.session.is_body_done();
        let send_timeout = transport.timeouts().send;
        let write_or_read = poll_fn(|context| {
            let Upload::Writing(write) = upload else { return Poll::Ready(None) };
            let length_before = write.length();
            match transport.poll_write(context, write) {
                Poll::Ready(Ok(())) if write.is_last => *upload = Upload::Finished,
                Poll::Ready(Ok(())) => *upload = Upload::InProgress,
                Poll::Ready(Err(_)) => *upload = Upload::Refused,
                Poll::Pending if write.length() < length_before => {}
                Poll::Pending => return poll_read(transport, context).map(Some),
            }
            Poll::Ready(None)
        });
        tokio::select! {
            biased;
            read = write_or_read => Ok(read),
            error = request.client_left(), if watches_client => Err(error),
            // The block puts off starting a timer until the write has had to wait.
            () = async { sleep(send_timeout).await } => Err(Error::new_up(ErrorType::WriteTimedout)),
        }
    }
}

/// A piece of the request's body, before its framing.
struct Chunk {
    data: Bytes,
    is_last: bool,
}

/// Reads the next chunk of the body from `file`, or else from the client. Cancelling the call loses no data.
async fn next_chunk(file: &mut Option<Box<BodyFileReader>>, request: &mut Request) -> Result<Chunk> {
    if let Some(reader) = file {
        let (data, is_last) = reader.next_chunk().await.map_err(file_error)?;
        if is_last {
            *file = None;
        }
        return Ok(Chunk { data, is_last });
    }
    let data = request.read_body_chunk().await?;
    let is_last = data.is_none() || request.session.is_body_done();
    Ok(Chunk { data: data.unwrap_or_default(), is_last })
}

/// Blames the client if the peer has cancelled a gRPC call at the call's deadline. The client cancels the call
/// at the same moment, and which of the two is heard first is chance.
fn excuse_expired_call(request: &Request, error: Box<Error>) -> Box<Error> {
    let reason = find_cause::<h2::Error>(&error).and_then(h2::Error::reason);
    if reason == Some(h2::Reason::CANCEL) && grpc::is_past_deadline(request.head(), &request.info) {
        return Error::new_down(ErrorType::H2Error);
    }
    error
}
