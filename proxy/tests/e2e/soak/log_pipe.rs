//! A named pipe for the access log, whose reader the soak test can pause.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, OFlags};

/// How long the reader sleeps when the pipe is empty, or reading is paused.
const IDLE_TIME: Duration = Duration::from_millis(5);

/// A pipe, and a thread that counts the lines that come through it. The thread ends when this is dropped.
pub(super) struct LogPipe(Arc<ReaderState>);

#[derive(Default)]
struct ReaderState {
    is_paused: AtomicBool,
    should_stop: AtomicBool,
    lines: AtomicU32,
}

impl LogPipe {
    pub(super) fn create(path: &Path) -> LogPipe {
        rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = File::from(rustix::fs::open(path, flags, Mode::empty()).unwrap());
        let state = Arc::new(ReaderState::default());
        let thread_state = state.clone();
        std::thread::spawn(move || count_lines(pipe, &thread_state));
        LogPipe(state)
    }

    /// While reading is paused, the pipe fills up and then takes no more lines.
    pub(super) fn set_paused(&self, is_paused: bool) {
        self.0.is_paused.store(is_paused, Relaxed);
    }

    pub(super) fn lines_read(&self) -> u32 {
        self.0.lines.load(Relaxed)
    }
}

impl Drop for LogPipe {
    fn drop(&mut self) {
        self.0.should_stop.store(true, Relaxed);
    }
}

fn count_lines(mut pipe: File, state: &ReaderState) {
    let mut buffer = vec![0; 1 << 16];
    while !state.should_stop.load(Relaxed) {
        if state.is_paused.load(Relaxed) {
            std::thread::sleep(IDLE_TIME);
            continue;
        }
        match pipe.read(&mut buffer) {
            Ok(length @ 1..) => {
                let lines = memchr::memchr_iter(b'\n', &buffer[..length]).count();
                state.lines.fetch_add(lines as u32, Relaxed);
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => panic!("cannot read the log: {error}"),
            // The pipe is empty, or has no writer at the moment.
            _ => std::thread::sleep(IDLE_TIME),
        }
    }
}
