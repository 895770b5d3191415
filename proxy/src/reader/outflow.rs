//! A scrape on its way from the thread that renders it to the clients that share it.
//!
//! The render keeps only a little ahead of its clients. If they are slow it goes on without them, since
//! other work waits for it, and what they have not read stays in memory.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{mpsc, watch};

/// A scrape that is shorter goes as one piece, with its length.
const PIECE_BYTES: usize = 1 << 20;
/// How far the render may be ahead of its slowest client.
const LEAD_BYTES: usize = 12 << 20;
/// How long it waits for them to take one piece, and how long in all.
const PIECE_PATIENCE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);

/// What some client has yet to be sent.
#[derive(Default)]
pub(super) struct Backlog {
    bytes: Mutex<usize>,
    shrunk: Condvar,
    called_off: watch::Sender<bool>,
}

/// One client's end.
pub(super) struct Intake {
    pieces: mpsc::UnboundedReceiver<Piece>,
    pub(super) backlog: Arc<Backlog>,
}

#[derive(Clone)]
pub(super) struct Piece {
    pub(super) text: Bytes,
    pub(super) is_last: bool,
}

/// The renderer's end.
pub(super) struct Outflow {
    clients: Vec<mpsc::UnboundedSender<Piece>>,
    backlog: Arc<Backlog>,
    text: Vec<u8>,
    patience: Duration,
}

/// Text that is in a backlog until it is dropped.
struct Owed(Vec<u8>, Arc<Backlog>);

impl AsRef<[u8]> for Owed {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        *self.1.bytes.lock() -= self.0.len();
        self.1.shrunk.notify_one();
    }
}

impl Backlog {
    pub(super) fn bytes(&self) -> usize {
        *self.bytes.lock()
    }

    pub(super) fn call_off(&self) {
        self.called_off.send_replace(true);
    }

    /// Returns when it must no longer be sent.
    pub(super) async fn called_off(&self) {
        let _ = self.called_off.subscribe().wait_for(|&called_off| called_off).await;
    }
}

impl Intake {
    /// `None` if the render has failed.
    pub(super) async fn next(&mut self) -> Option<Piece> {
        self.pieces.recv().await
    }
}

impl Outflow {
    pub(super) fn new() -> Outflow {
        Outflow { clients: Vec::new(), backlog: Arc::default(), text: Vec::new(), patience: PATIENCE }
    }

    /// Adds a client, before anything is written.
    pub(super) fn intake(&mut self) -> Intake {
        let (client, pieces) = mpsc::unbounded_channel();
        self.clients.push(client);
        Intake { pieces, backlog: self.backlog.clone() }
    }

    pub(super) fn finish(mut self) -> Arc<Backlog> {
        self.text.shrink_to_fit();
        self.pass_on(true);
        self.backlog
    }

    fn pass_on(&mut self, is_last: bool) {
        *self.backlog.bytes.lock() += self.text.len();
        let text = Bytes::from_owner(Owed(std::mem::take(&mut self.text), self.backlog.clone()));
        self.clients.retain(|client| client.send(Piece { text: text.clone(), is_last }).is_ok());
    }

    fn wait_for_clients(&mut self) {
        let (began, longest) = (Instant::now(), self.patience.min(PIECE_PATIENCE));
        let mut bytes = self.backlog.bytes.lock();
        let waited = self.backlog.shrunk.wait_while_for(&mut bytes, |bytes| *bytes > LEAD_BYTES, longest);
        self.patience =
            if waited.timed_out() { Duration::ZERO } else { self.patience.saturating_sub(began.elapsed()) };
    }
}

impl Write for Outflow {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.text.len() == PIECE_BYTES {
            self.pass_on(false);
            self.wait_for_clients();
            self.text.reserve_exact(PIECE_BYTES);
        }
        if self.clients.is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let taken = bytes.len().min(PIECE_BYTES - self.text.len());
        self.text.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_that_reads_nothing_holds_up_no_other_and_misses_nothing() {
        let (mut outflow, text) =
            (Outflow::new(), Vec::from_iter((0..2 * LEAD_BYTES + 7).map(|at| (at % 251) as u8)));
        let (intakes, sent) = ([outflow.intake(), outflow.intake()], text.clone());
        let render = std::thread::spawn(move || outflow.write_all(&sent).map(|()| outflow.finish()).unwrap());
        for mut intake in intakes {
            let mut received = Vec::new();
            while let Some(piece) = intake.next().await {
                received.extend_from_slice(&piece.text);
                assert_eq!(piece.is_last, received.len() == text.len());
            }
            assert!(received == text);
        }
        assert_eq!(render.join().unwrap().bytes(), 0);
    }

    #[test]
    fn a_render_stops_once_its_clients_have_left() {
        let mut outflow = Outflow::new();
        drop(outflow.intake());
        assert!(outflow.write_all(&vec![0; 2 * PIECE_BYTES]).is_err());
    }
}
