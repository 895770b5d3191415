//! Keeping a variable's text from breaking a line of a log.

use std::io::Write;

use super::Text;

#[derive(Clone, Copy)]
pub(crate) enum Escape {
    /// As nginx's: `\xHH` for all but plain ASCII, and `-` for nothing.
    Default,
    /// For the inside of a JSON string.
    Json,
    /// `escape=none`, which still keeps a request to one line.
    LineBreaks,
}

impl Escape {
    pub(super) fn append(self, text: &[u8], out: &mut Text) {
        let hex = |out: &mut Text, is_escaped: fn(u8) -> bool| {
            // Writing to memory cannot fail.
            text.iter().for_each(|&byte| {
                if is_escaped(byte) { _ = write!(out, "\\x{byte:02X}") } else { out.push(byte) }
            });
        };
        match self {
            Escape::Default if text.is_empty() => out.push(b'-'),
            Escape::Default => hex(out, |byte| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f..)),
            Escape::LineBreaks => hex(out, |byte| matches!(byte, b'\r' | b'\n')),
            Escape::Json => {
                let quoted = serde_json::to_vec(&String::from_utf8_lossy(text)).unwrap_or_default();
                out.extend_from_slice(quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default());
            }
        }
    }
}
