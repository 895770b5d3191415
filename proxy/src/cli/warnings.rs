//! Showing the warnings of `shmeter -t` on standard error. A running instance logs those same warnings.

use std::collections::BTreeSet;
use std::io::{self, Write};

use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::Mutex;

struct WarningPrinter {
    /// A conf with errors is read several times over, and would otherwise repeat its warnings.
    printed: Mutex<BTreeSet<String>>,
}

static PRINTER: WarningPrinter = WarningPrinter { printed: Mutex::new(BTreeSet::new()) };

/// Prints each warning that is logged from now on.
pub(super) fn print_from_now_on() {
    // A user's own program may have installed a logger already. That logger then stays.
    if log::set_logger(&PRINTER).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

impl log::Log for WarningPrinter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        let is_new = self.printed.lock().insert(message.clone());
        if is_new {
            // If standard error cannot be written, there is nowhere to report that.
            let _ = writeln!(io::stderr(), "shmeter: warning: {message}");
        }
    }

    fn flush(&self) {}
}
