//! The messages between the master and a worker. Each travels as one line of JSON over the *control socket*,
//! a Unix socket that is the worker's stdin.
//!
//! After an upgrade, the two ends may be of different versions. So a variant may be added, which the other
//! end ignores, but the JSON of an existing variant must not change.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shmeter_pingora::admin::WorkerList;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};

/// A message from the master to a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Command {
    /// For a reader: the instance's current workers, which the reader reports in its API and in `/-/ready`.
    SetWorkerList(WorkerList),
    /// Open the log files again, because they have been rotated.
    ReopenLogs,
    /// For a reader: no other reader will follow. So when told to exit, flush for the last time, instead of
    /// leaving the remaining work and an in-memory store to the next reader.
    FinalFlushOnExit,
    /// Accept no more connections, and exit when the open requests are done.
    Drain,
    /// Cut the open requests off, and exit.
    Stop,
}

/// A message from a worker to the master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Status {
    /// The worker has started, and is about to accept connections.
    Ready,
    /// The worker's threads are running: in a writer each thread that serves, and in a reader that is not
    /// draining, the threads that reclaim and flush too.
    Heartbeat,
    /// The worker has had this many more panics.
    Panicked(u64),
    /// For a reader: a thread that reclaims or flushes has hung, or else has panicked.
    ReclaimFailed { has_hung: bool },
    /// The worker has received `SIGTERM`, `SIGQUIT` or `SIGINT`.
    ///
    /// The worker does not act on the signal itself. The signal may have gone to every process of the
    /// instance, and the master must then choose the order in which they exit.
    Signalled,
    /// The worker accepts no more connections.
    StoppedAccepting,
    /// The worker is about to exit because of an error, with this message.
    Failed(String),
}

/// Writes one message to the control socket.
pub(crate) async fn send_message(
    socket: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line).await
}

/// The receiving half of a control socket.
pub(crate) struct MessageReader<R> {
    lines: Lines<BufReader<R>>,
}

impl<R: AsyncRead + Unpin> MessageReader<R> {
    pub(crate) fn new(socket: R) -> MessageReader<R> {
        MessageReader { lines: BufReader::new(socket).lines() }
    }

    /// Returns the next message, or `None` if the other process has gone or has sent something other than a
    /// `T`.
    ///
    /// This may be used in `select!`: a call that is cancelled loses no part of a message.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        match self.lines.next_line().await {
            Ok(Some(line)) => serde_json::from_str(&line).ok(),
            Ok(None) | Err(_) => None,
        }
    }

    /// Like [`MessageReader::receive`], but skips any message that is not a `T`, such as one that only
    /// another version knows.
    pub(crate) async fn receive_known<T: DeserializeOwned>(&mut self) -> Option<T> {
        while let Ok(Some(line)) = self.lines.next_line().await {
            if let Ok(message) = serde_json::from_str(&line) {
                return Some(message);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn messages_arrive_in_order_even_if_they_hold_line_breaks() {
        let statuses = [Status::Ready, Status::Failed("line one\nline two".into()), Status::StoppedAccepting];
        let mut sent = Vec::new();
        for status in &statuses {
            send_message(&mut sent, status).await.unwrap();
        }

        let mut reader = MessageReader::new(&sent[..]);
        for status in statuses {
            assert_eq!(reader.receive().await, Some(status));
        }
        assert_eq!(reader.receive::<Status>().await, None);
    }

    /// A master and a worker of different versions exchange these lines, so they must never change.
    #[test]
    fn released_messages_keep_their_form() {
        let worker_list =
            r#"{"SetWorkerList":{"ready":true,"workers":[{"pid":1,"role":"reader"}],"draining":[]}}"#;
        for json in [worker_list, r#""ReopenLogs""#, r#""FinalFlushOnExit""#, r#""Drain""#, r#""Stop""#] {
            let command: Command = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&command).unwrap(), json);
        }
        for json in [
            r#""Ready""#,
            r#""Heartbeat""#,
            r#""Signalled""#,
            r#""StoppedAccepting""#,
            r#"{"Failed":"x"}"#,
            r#"{"Panicked":2}"#,
            r#"{"ReclaimFailed":{"has_hung":true}}"#,
        ] {
            let status: Status = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&status).unwrap(), json);
        }
    }

    #[tokio::test]
    async fn a_message_of_a_later_version_is_skipped() {
        let mut reader = MessageReader::new(&b"{\"Unheard\":1}\n\"Drain\"\n"[..]);
        assert_eq!(reader.receive_known().await, Some(Command::Drain));
        assert_eq!(reader.receive_known::<Command>().await, None);
    }

    #[tokio::test]
    async fn a_message_that_is_cut_short_counts_as_the_end() {
        // These bytes are the start of `"Drain"`, the JSON of `Command::Drain`.
        let mut reader = MessageReader::new(&b"\"Dra"[..]);
        assert_eq!(reader.receive::<Command>().await, None);
    }

    #[tokio::test]
    async fn a_cancelled_receive_loses_nothing() {
        let (mut master, worker) = tokio::io::duplex(64);
        let mut reader = MessageReader::new(worker);
        master.write_all(b"\"Dra").await.unwrap();
        assert_eq!(reader.receive::<Command>().now_or_never(), None);

        master.write_all(b"in\"\n").await.unwrap();
        assert_eq!(reader.receive().await, Some(Command::Drain));
    }
}
