//! Reading from a connection without keeping a buffer while the connection has nothing to give.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use pingora::protocols::Stream;
use tokio::io::{AsyncRead, ReadBuf};

/// Reads up to `LIMIT` bytes, and returns them in an allocation of just their size. The result is empty at the end
/// of the stream.
pub(crate) fn poll_read_up_to<const LIMIT: usize>(
    stream: &mut Stream,
    context: &mut Context<'_>,
) -> Poll<io::Result<BytesMut>> {
    let mut space = [const { MaybeUninit::uninit() }; LIMIT];
    let mut received = ReadBuf::uninit(&mut space);
    ready!(Pin::new(stream).poll_read(context, &mut received))?;
    Poll::Ready(Ok(BytesMut::from(received.filled())))
}
