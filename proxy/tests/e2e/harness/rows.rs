//! An HTTP sink that can be made to fail or hang, and the rows that it has been sent.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use shmeter_test_kit::{read_head, wait_until};

#[derive(Default)]
pub struct Sink {
    pub url: String,
    /// What it answers, having kept the rows either way. 0 is nothing.
    pub status: AtomicU16,
    pub posts: AtomicU32,
    pub last_head: Mutex<String>,
    lines: Mutex<String>,
}

impl Sink {
    pub fn start() -> Arc<Sink> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/rows", listener.local_addr().unwrap());
        let sink = Arc::new(Sink { url, status: 204.into(), ..Sink::default() });
        let shared = sink.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let sink = shared.clone();
                std::thread::spawn(move || sink.serve(BufReader::new(stream)));
            }
        });
        sink
    }

    pub fn of_file(path: &std::path::Path) -> Sink {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        Sink {
            lines: text[..text.rfind('\n').map_or(0, |last| last + 1)].to_owned().into(),
            ..Sink::default()
        }
    }

    fn serve(&self, mut stream: BufReader<TcpStream>) -> io::Result<()> {
        let head = String::from_utf8(read_head(&mut stream)?).unwrap();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body)?;
        *self.last_head.lock().unwrap() = head;
        let status = self.status.load(Relaxed);
        let mut lines = self.lines.lock().unwrap();
        for line in String::from_utf8(body).unwrap().lines() {
            *lines += &format!("{}{line}\n", if status == 204 { "" } else { "refused " });
        }
        drop(lines);
        self.posts.fetch_add(1, Relaxed);
        match status {
            0 => io::copy(&mut stream, &mut io::sink()).map(drop),
            _ => write!(stream.get_mut(), "HTTP/1.1 {status} Whatever\r\nContent-Length: 0\r\n\r\n"),
        }
    }

    /// One for each id that it has taken. A row that came twice must be the same both times.
    pub fn rows(&self, metric: &str) -> Vec<Value> {
        let (lines, mut by_id) = (self.lines.lock().unwrap().clone(), BTreeMap::new());
        for line in lines.lines().filter(|line| line.contains(&format!("\"metric\":\"{metric}\""))) {
            let row = line.trim_start_matches("refused ");
            let (first, is_taken) = by_id.entry(&row[..44]).or_insert((row, false));
            assert_eq!(*first, row);
            *is_taken |= row == line;
        }
        by_id
            .values()
            .filter(|(_, is_taken)| *is_taken)
            .map(|(row, _)| serde_json::from_str(row).unwrap())
            .collect()
    }

    /// The sum of `field`, or the number of rows if it is empty.
    pub fn total(&self, metric: &str, field: &str) -> f64 {
        self.rows(metric)
            .iter()
            .map(|row| if field.is_empty() { 1.0 } else { row[field].as_f64().unwrap() })
            .sum()
    }

    #[track_caller]
    pub fn expect(&self, metric: &str, field: &str, total: impl Into<f64>) {
        let total = total.into();
        wait_until(&format!("{metric} has shipped {total}"), || self.total(metric, field) >= total);
        assert_eq!(self.total(metric, field), total, "{metric}");
    }
}
