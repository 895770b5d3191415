//! Makes untrusted text safe to print on a terminal.
//!
//! Label values, tenant names and event fields come from the proxy's clients. Printed as they are, they
//! could move the cursor, reverse the direction of a line, or hide text in it. The functions here replace
//! such characters with visible escapes.

use std::fmt::Write;

/// Returns `text` with each unsafe character written as a Rust escape, such as `\n` or `\u{1b}`.
pub(super) fn text(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Returns `json` with each unsafe character written as a JSON escape, such as `\u202e`.
///
/// Of the unsafe characters, JSON itself requires escapes only for those below U+0020, so valid JSON may
/// contain the others. `json` must be on one line with no tabs between its tokens. Any unsafe character is
/// then inside a string, so the result means the same.
pub(super) fn json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) {
            for code_unit in character.encode_utf16(&mut [0; 2]) {
                // Writing to a `String` cannot fail.
                let _ = write!(safe, "\\u{code_unit:04x}");
            }
        } else {
            safe.push(character);
        }
    }
    safe
}

fn is_unsafe(character: char) -> bool {
    let is_line_or_paragraph_separator = matches!(character, '\u{2028}' | '\u{2029}');
    character.is_control()
        || is_line_or_paragraph_separator
        || changes_text_direction(character)
        || is_invisible(character)
}

fn changes_text_direction(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' // Direction marks
        | '\u{202a}'..='\u{202e}' // Embeddings and overrides
        | '\u{2066}'..='\u{206f}' // Isolates, and deprecated format characters
    )
}

/// The zero-width joiner and non-joiner are invisible too, but are allowed: some writing systems need them.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{200b}' // Zero-width space
        | '\u{2060}'..='\u{2065}' // Word joiner, and invisible mathematical operators
        | '\u{feff}' // Byte order mark
        | '\u{fff9}'..='\u{fffb}' // Interlinear annotation marks
        | '\u{e0000}'..='\u{e007f}' // Tag characters
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn sanitized_json_keeps_its_meaning_for_every_character() {
        let all_characters: String = ('\0'..=char::MAX).collect();
        let sanitized = super::json(&serde_json::to_string(&all_characters).unwrap());
        assert!(!sanitized.contains(super::is_unsafe));
        // A failing `assert_eq!` would print megabytes.
        assert!(serde_json::from_str::<String>(&sanitized).unwrap() == all_characters);
    }
}
