//! The log lines of the `shmeter` crate. They wait here until Lua fetches them and writes them to nginx's error
//! log, because this library cannot call into nginx or Lua.

use std::collections::VecDeque;

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use crate::text::ShmeterText;

/// Lua fetches the lines every second. If more than this many wait, the oldest are dropped.
const MAX_WAITING_LINES: usize = 1024;

static LOGGER: QueueLogger = QueueLogger { lines: Mutex::new(VecDeque::new()) };

/// One line for the error log.
#[repr(C)]
pub struct ShmeterLogLine {
    /// The message, which is empty if no line is waiting.
    text: ShmeterText,
    /// Whether the line reports trouble, and not just an event.
    is_trouble: bool,
}

struct QueueLogger {
    lines: Mutex<VecDeque<(Level, String)>>,
}

impl Log for QueueLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        let line = (record.level(), record.args().to_string());
        let mut lines = self.lines.lock();
        if lines.len() == MAX_WAITING_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }

    fn flush(&self) {}
}

/// Starts to collect log lines. Calls after the first do nothing.
pub(crate) fn install() {
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Removes the oldest log line that is waiting, and returns it.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_next_log_line() -> ShmeterLogLine {
    let (level, text) = LOGGER.lines.lock().pop_front().unwrap_or((Level::Info, String::new()));
    ShmeterLogLine { text: ShmeterText::returned(text), is_trouble: level <= Level::Warn }
}
