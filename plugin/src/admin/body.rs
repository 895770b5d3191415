//! A channel that carries a scrape's body from the thread that renders it to the clients that share it.
//!
//! The rendering thread writes to a [`BodySender`], which cuts the body into chunks. A *client* here is the
//! task that replies to one HTTP request. Each client reads every chunk from its own [`BodyReceiver`]. The
//! clients share one copy of a chunk, which is freed when the slowest of them has sent it to its connection.
//! The [`Backlog`] counts the bytes that have not been freed yet.
//!
//! To save memory, the sender pauses whenever it is far ahead of the slowest client. But other work is
//! waiting for the rendering thread, so the sender gives up pausing if the clients are too slow. It then
//! renders at full speed, and the unsent chunks stay in memory.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{mpsc, watch};

/// The size of a chunk. A body that fits in one chunk can be sent with a `Content-Length`.
const CHUNK_BYTES: usize = 1 << 20;
/// The sender pauses while the backlog is larger than this.
const PAUSE_THRESHOLD_BYTES: usize = 12 << 20;
/// The longest single pause. If a pause lasts this long, the sender does not pause again.
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// The longest that the pauses of one render may last in total.
const MAX_TOTAL_PAUSE: Duration = Duration::from_secs(2);

/// The part of one scrape that has been rendered, but has not yet been sent to all of its clients.
#[derive(Default)]
pub(super) struct Backlog {
    unsent_bytes: Mutex<usize>,
    /// Wakes a paused sender when `unsent_bytes` goes down.
    chunk_freed: Condvar,
    is_cancelled: watch::Sender<bool>,
}

impl Backlog {
    pub(super) fn unsent_bytes(&self) -> usize {
        *self.unsent_bytes.lock()
    }

    /// Tells every reply that is sending this scrape to close its connection, which frees the chunks. The
    /// server does this when the backlogs of all scrapes together take too much memory.
    pub(super) fn cancel(&self) {
        self.is_cancelled.send_replace(true);
    }

    /// Waits until [`Backlog::cancel`] has been called.
    pub(super) async fn cancelled(&self) {
        let mut receiver = self.is_cancelled.subscribe();
        // Waiting fails only if the watch's sender is dropped, and `self` owns that sender.
        let _ = receiver.wait_for(|&is_cancelled| is_cancelled).await;
    }
}

/// A part of a body. Cloning a chunk does not copy its data.
#[derive(Clone)]
pub(super) struct Chunk {
    pub(super) data: Bytes,
    /// Whether this chunk ends the body.
    pub(super) is_last: bool,
}

/// The buffer behind a [`Chunk`]. Its length counts towards the backlog for as long as it lives.
struct TrackedBuffer {
    data: Vec<u8>,
    backlog: Arc<Backlog>,
}

impl TrackedBuffer {
    fn new(data: Vec<u8>, backlog: Arc<Backlog>) -> TrackedBuffer {
        *backlog.unsent_bytes.lock() += data.len();
        TrackedBuffer { data, backlog }
    }
}

impl AsRef<[u8]> for TrackedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for TrackedBuffer {
    fn drop(&mut self) {
        *self.backlog.unsent_bytes.lock() -= self.data.len();
        self.backlog.chunk_freed.notify_one();
    }
}

/// One client's end of the channel.
pub(super) struct BodyReceiver {
    chunks: mpsc::UnboundedReceiver<Chunk>,
    backlog: Arc<Backlog>,
}

impl BodyReceiver {
    /// Waits for the next chunk. Getting `None` before the last chunk means that the render has failed.
    pub(super) async fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunks.recv().await
    }

    pub(super) fn backlog(&self) -> Arc<Backlog> {
        self.backlog.clone()
    }
}

/// The rendering thread's end of the channel. Writing to it fails once all the clients have left.
pub(super) struct BodySender {
    clients: Vec<mpsc::UnboundedSender<Chunk>>,
    backlog: Arc<Backlog>,
    /// The chunk that is being filled.
    buffer: Vec<u8>,
    /// How much longer this render may spend paused.
    pause_budget: Duration,
}

impl BodySender {
    pub(super) fn new() -> BodySender {
        BodySender {
            clients: Vec::new(),
            backlog: Arc::default(),
            buffer: Vec::new(),
            pause_budget: MAX_TOTAL_PAUSE,
        }
    }

    /// Adds a client. Call this before the first write, because earlier chunks are not sent again.
    pub(super) fn subscribe(&mut self) -> BodyReceiver {
        let (client, chunks) = mpsc::unbounded_channel();
        self.clients.push(client);
        BodyReceiver { chunks, backlog: self.backlog.clone() }
    }

    /// Sends the last chunk, and returns the backlog that the clients still have to send.
    pub(super) fn finish(mut self) -> Arc<Backlog> {
        // The backlog counts a chunk's length, so spare capacity would be memory that nothing accounts for.
        self.buffer.shrink_to_fit();
        let data = self.take_buffer();
        self.broadcast(Chunk { data, is_last: true });
        self.backlog
    }

    /// Empties the buffer, and adds its contents to the backlog.
    fn take_buffer(&mut self) -> Bytes {
        let data = std::mem::take(&mut self.buffer);
        Bytes::from_owner(TrackedBuffer::new(data, self.backlog.clone()))
    }

    /// Sends `chunk` to every client, and forgets the clients that have left.
    fn broadcast(&mut self, chunk: Chunk) {
        self.clients.retain(|client| client.send(chunk.clone()).is_ok());
    }

    /// Blocks until the backlog is small enough, or for as long as the limits on pausing allow.
    fn pause_for_slow_clients(&mut self) {
        let started = Instant::now();
        let timeout = self.pause_budget.min(MAX_PAUSE);
        let mut unsent_bytes = self.backlog.unsent_bytes.lock();
        let is_too_far_ahead = |unsent_bytes: &mut usize| *unsent_bytes > PAUSE_THRESHOLD_BYTES;
        let outcome = self.backlog.chunk_freed.wait_while_for(&mut unsent_bytes, is_too_far_ahead, timeout);
        if outcome.timed_out() {
            self.pause_budget = Duration::ZERO;
        } else {
            self.pause_budget = self.pause_budget.saturating_sub(started.elapsed());
        }
    }
}

impl Write for BodySender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A full buffer is sent only when more bytes arrive, since until then it could be the last chunk.
        if self.buffer.len() == CHUNK_BYTES {
            let data = self.take_buffer();
            self.broadcast(Chunk { data, is_last: false });
            self.pause_for_slow_clients();
            self.buffer.reserve_exact(CHUNK_BYTES);
        }
        if self.clients.is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let written = bytes.len().min(CHUNK_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stalled_client_does_not_block_another_and_still_gets_the_whole_body() {
        // The body is large enough to make the sender pause, and its last 7 bytes are a partial chunk. The
        // pattern repeats every 251 bytes, a prime, so that neighbouring chunks differ.
        let body: Vec<u8> = (0..2 * PAUSE_THRESHOLD_BYTES + 7).map(|index| (index % 251) as u8).collect();
        let mut sender = BodySender::new();
        let receivers = [sender.subscribe(), sender.subscribe()];
        let body_to_send = body.clone();
        let render = std::thread::spawn(move || {
            sender.write_all(&body_to_send).unwrap();
            sender.finish()
        });

        // The second client reads nothing until the first has read everything.
        for mut receiver in receivers {
            let mut received = Vec::new();
            while let Some(chunk) = receiver.next_chunk().await {
                received.extend_from_slice(&chunk.data);
                assert_eq!(chunk.is_last, received.len() == body.len());
            }
            // A failing `assert_eq!` would print megabytes.
            assert!(received == body);
        }
        assert_eq!(render.join().unwrap().unsent_bytes(), 0);
    }

    #[test]
    fn writing_fails_once_all_clients_have_left() {
        let mut sender = BodySender::new();
        let receiver = sender.subscribe();
        drop(receiver);
        // The sender notices that a client has left only when it sends a chunk, so one chunk is not enough.
        assert!(sender.write_all(&vec![0; 2 * CHUNK_BYTES]).is_err());
    }
}
