//! Receiving the rows that shmeter ships, and adding them up.
//!
//! A *row* is one line of JSON: what one series gained in one time window, or one event. A *sink*
//! is where rows go, either a file or an HTTP server. Rows are delivered at least once, and a row
//! that is sent again has the same id, by which the receiver drops the duplicate.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use shmeter_test_kit::{read_head, wait_until};

/// The length of `{"id":"UUID"`, with which every row starts.
const ID_PREFIX_LENGTH: usize = 44;

/// Every delivery of a row to a sink, including duplicates and those that the sink refused.
#[derive(Clone, Default)]
pub struct ShippedRows {
    deliveries: Vec<RowDelivery>,
}

/// One arrival of a row at a sink.
#[derive(Clone)]
struct RowDelivery {
    /// The row's JSON. It is in an `Arc` because `MockSink::rows` copies every delivery each time that a test
    /// looks at the rows.
    line: Arc<str>,
    /// Whether the sink acknowledged the row. If not, shmeter has to send it again.
    is_accepted: bool,
}

impl ShippedRows {
    /// Reads the rows of a file sink. A last line that is still being written is left out.
    pub fn from_file(path: &Path) -> ShippedRows {
        // The file does not exist until something has been shipped.
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let deliveries = text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(|line| RowDelivery { line: line.into(), is_accepted: true })
            .collect();
        ShippedRows { deliveries }
    }

    /// Returns the accepted rows of `metric`, one for each id. Panics if two deliveries with the same
    /// id differ, even if the sink refused one of them.
    pub fn of_metric(&self, metric: &str) -> Vec<Value> {
        let metric_field = format!("\"metric\":\"{metric}\"");
        let mut first_by_id: BTreeMap<&str, RowDelivery> = BTreeMap::new();
        for delivery in &self.deliveries {
            if !delivery.line.contains(&metric_field) {
                continue;
            }
            let id = &delivery.line[..ID_PREFIX_LENGTH];
            let first = first_by_id.entry(id).or_insert_with(|| delivery.clone());
            assert_eq!(first.line, delivery.line);
            first.is_accepted |= delivery.is_accepted;
        }
        first_by_id
            .values()
            .filter(|delivery| delivery.is_accepted)
            .map(|delivery| serde_json::from_str(&delivery.line).unwrap())
            .collect()
    }

    /// Returns the number of accepted rows of `metric`.
    pub fn count(&self, metric: &str) -> f64 {
        self.of_metric(metric).len() as f64
    }

    /// Adds up `field` over the accepted rows of `metric`.
    pub fn sum(&self, metric: &str, field: &str) -> f64 {
        self.of_metric(metric).iter().map(|row| row[field].as_f64().unwrap()).sum()
    }
}

/// How a [`MockSink`] answers a `POST` of rows.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SinkReply {
    /// Status 204.
    #[default]
    Accept,
    /// Status 500.
    Fail,
    /// No answer, until the client gives up.
    Hang,
}

/// An HTTP server that rows can be shipped to. Its threads last until the test program exits.
pub struct MockSink {
    /// The URL for the conf's `sink http` directive.
    pub url: String,
    state: Arc<Mutex<SinkState>>,
}

#[derive(Default)]
struct SinkState {
    reply: SinkReply,
    post_count: u32,
    last_request_head: String,
    rows: ShippedRows,
}

impl MockSink {
    /// Starts a sink that accepts everything.
    pub fn start() -> MockSink {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/rows", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(SinkState::default()));
        let sink = MockSink { url, state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve_post(BufReader::new(stream), &state));
            }
        });
        sink
    }

    /// Sets how the sink answers from now on. It records the rows whatever it answers.
    pub fn set_reply(&self, reply: SinkReply) {
        self.state.lock().reply = reply;
    }

    /// Returns how many requests the sink has received.
    pub fn post_count(&self) -> u32 {
        self.state.lock().post_count
    }

    /// Returns the request line and headers of the latest request.
    pub fn last_request_head(&self) -> String {
        self.state.lock().last_request_head.clone()
    }

    /// Returns a copy of all that the sink has received so far.
    pub fn rows(&self) -> ShippedRows {
        self.state.lock().rows.clone()
    }

    /// Waits until the number that `measure` computes from the rows reaches `expected`. Then asserts that the
    /// number is no higher, as it would be if something were counted twice.
    #[track_caller]
    pub fn wait_for_exactly(&self, description: &str, expected: u32, measure: impl Fn(&ShippedRows) -> f64) {
        let expected = f64::from(expected);
        wait_until(&format!("{description} reaches {expected}"), || measure(&self.rows()) >= expected);
        assert_eq!(measure(&self.rows()), expected, "{description}");
    }
}

/// Reads one request, records its rows, and answers as the test has asked.
fn serve_post(mut stream: BufReader<TcpStream>, state: &Mutex<SinkState>) -> io::Result<()> {
    let head = String::from_utf8(read_head(&mut stream)?).unwrap();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body)?;
    let body = String::from_utf8(body).unwrap();

    let reply = {
        let mut state = state.lock();
        let is_accepted = state.reply == SinkReply::Accept;
        for line in body.lines() {
            state.rows.deliveries.push(RowDelivery { line: line.into(), is_accepted });
        }
        state.last_request_head = head;
        state.post_count += 1;
        state.reply
    };

    let status = match reply {
        SinkReply::Accept => 204,
        SinkReply::Fail => 500,
        SinkReply::Hang => {
            // This returns once shmeter has closed the connection.
            io::copy(&mut stream, &mut io::sink())?;
            return Ok(());
        }
    };
    write!(stream.get_mut(), "HTTP/1.1 {status} Whatever\r\nContent-Length: 0\r\n\r\n")
}
