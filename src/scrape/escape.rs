//! Writes label values for the text formats, in which a quote, a backslash or a newline must be escaped.
//!
//! Very few values need escaping, and a large scrape writes millions. So a value is first copied as it is,
//! and checked eight bytes at a time. Only if that check finds something is the copy rewritten.

use shmeter_shm::KeyPart;

use super::model::Label;

/// Writes `name="value"`, with the value escaped.
pub(super) fn write_label(out: &mut Vec<u8>, label: &Label) {
    out.extend_from_slice(label.name.as_bytes());
    out.extend_from_slice(b"=\"");
    let value_start = out.len();
    out.extend_from_slice(label.value.as_bytes());
    escape_tail(out, value_start);
    out.push(b'"');
}

/// Writes a label value from a series' key, escaped but without quotes.
#[inline]
pub(super) fn write_label_value(out: &mut Vec<u8>, value: KeyPart<'_>) {
    let value_start = out.len();
    value.append_to(out);
    // The zone stores the value in words of eight bytes. A word's flags are nonzero if the word may need
    // escaping. Combining the flags of all the words with OR avoids a branch for each word.
    let flags = value.words().fold(0, |flags, word| flags | special_byte_flags(word));
    if flags != 0 {
        escape_tail(out, value_start);
    }
}

/// Returns 0 if all eight bytes of `word` are ASCII and need no escaping, and otherwise some other number.
#[inline(always)]
fn special_byte_flags(word: u64) -> u64 {
    const ONE_IN_EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    const TOP_BIT_OF_EACH_BYTE: u64 = 0x8080_8080_8080_8080;

    // The XOR turns each byte that equals `wanted` into 0. Subtracting 1 from each byte then wraps that 0 to
    // 0xff, whose top bit is set. If all the bytes are ASCII and none is 0, the subtraction sets no top bit.
    let find = |wanted: u8| (word ^ (ONE_IN_EACH_BYTE * u64::from(wanted))).wrapping_sub(ONE_IN_EACH_BYTE);
    // A byte that is not ASCII has its top bit set in `word` itself.
    (word | find(b'"') | find(b'\\') | find(b'\n')) & TOP_BIT_OF_EACH_BYTE
}

/// Escapes the bytes of `out` from `start` on, and replaces any invalid UTF-8 among them.
#[cold]
fn escape_tail(out: &mut Vec<u8>, start: usize) {
    let raw = out.split_off(start);
    // Writers store only valid UTF-8, but one damaged byte in the zone must not fail the whole scrape.
    for byte in String::from_utf8_lossy(&raw).bytes() {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            _ => out.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::special_byte_flags;

    #[test]
    fn every_special_byte_is_found_at_every_position_in_a_word() {
        for byte in 0..=255 {
            let is_special = matches!(byte, b'"' | b'\\' | b'\n' | 128..);
            // The rest of a word is either more text, or the zeros that pad the end of a value.
            for filler in [b'a', 0] {
                for position in 0..8 {
                    let mut bytes = [filler; 8];
                    bytes[position] = byte;
                    let is_found = special_byte_flags(u64::from_le_bytes(bytes)) != 0;
                    assert_eq!(is_found, is_special, "{bytes:?}");
                }
            }
        }
    }
}
