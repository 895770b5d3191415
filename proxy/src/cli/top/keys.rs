//! The keys of the live screen of `shmeter top`: what each does, and the line that lists them.
//!
//! The terminal is in raw mode, so each key press arrives at once, and Ctrl-C is a byte and not a signal.
//! The bytes are read directly because `top` must quit when its terminal closes, and `crossterm`'s event
//! reader does not report the end of input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use super::sort::SortOrder;

const ESCAPE: u8 = 0x1b;
const CTRL_C: u8 = 0x03;

/// A key that changes the sort order.
struct SortKey {
    key: u8,
    /// The word that follows the key in the help line.
    label: &'static str,
    order: SortOrder,
}

const SORT_KEYS: [SortKey; 4] = [
    SortKey { key: b'r', label: "rate", order: SortOrder::Rate },
    SortKey { key: b'e', label: "errors", order: SortOrder::Errors },
    SortKey { key: b'l', label: "latency", order: SortOrder::Latency },
    SortKey { key: b'n', label: "name", order: SortOrder::Name },
];

/// What a key press asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum KeyAction {
    Sort(SortOrder),
    Quit,
}

/// Opens the keyboard: standard input, or the controlling terminal if standard input is redirected.
pub(super) fn open_keyboard() -> io::Result<Box<dyn Read + Send>> {
    if io::stdin().is_terminal() {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open("/dev/tty")?))
}

/// Turns the bytes of one read from the keyboard into actions. A final `q` or Ctrl-C may yield `Quit` twice.
///
/// A key such as an arrow sends an escape followed by more bytes, which must not be taken for letters. So
/// the bytes after an escape are ignored, except that `q`, Ctrl-C or an escape always quits if it is the last
/// byte of the input. An escape with nothing after it is the Esc key.
pub(super) fn parse(input: &[u8]) -> Vec<KeyAction> {
    let before_escape = input.iter().take_while(|&&byte| byte != ESCAPE);
    let mut actions: Vec<KeyAction> = before_escape.filter_map(|&key| action_for(key)).collect();
    if matches!(input.last(), Some(&(ESCAPE | CTRL_C | b'q'))) {
        actions.push(KeyAction::Quit);
    }
    actions
}

fn action_for(key: u8) -> Option<KeyAction> {
    let key = key.to_ascii_lowercase();
    if key == b'q' || key == CTRL_C {
        return Some(KeyAction::Quit);
    }
    let sort_key = SORT_KEYS.iter().find(|sort_key| sort_key.key == key)?;
    Some(KeyAction::Sort(sort_key.order))
}

/// Returns the line that lists the keys, with the `current` order in brackets.
pub(super) fn help_line(current: SortOrder) -> String {
    let mut entries = Vec::new();
    for SortKey { key, label, order } in SORT_KEYS {
        let entry = format!("{} {label}", char::from(key));
        entries.push(if order == current { format!("[{entry}]") } else { entry });
    }
    format!("q quit   sort: {}", entries.join("  "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_quits_only_when_it_is_not_the_start_of_a_sequence() {
        assert_eq!(parse(b"\x1b"), [KeyAction::Quit]);
        // F3 sends an escape, `O` and `R`, and that `R` must not sort by rate.
        assert_eq!(parse(b"\x1bOR"), []);
        assert_eq!(parse(b"L\x1b[A"), [KeyAction::Sort(SortOrder::Latency)]);
    }
}
