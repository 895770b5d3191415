//! Keeps a client's text from moving the cursor, turning the line around, or hiding in it.

fn is_harmful(c: char) -> bool {
    let is_bidi =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}');
    // The joiners are not here, since some scripts cannot do without them.
    let is_invisible = matches!(c, '\u{200b}' | '\u{2060}'..='\u{2065}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}');
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') || is_bidi || is_invisible
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_harmful(c) { safe += &escape(c) } else { safe.push(c) }
    }
    safe
}

pub(super) fn text(text: &str) -> String {
    escaped(text, |c| c.escape_default().to_string())
}

/// JSON on one line, with the same meaning. JSON itself only has to escape what is below a space.
pub(super) fn json(json: &str) -> String {
    escaped(json, |c| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_keeps_its_meaning_for_every_character() {
        let all: String = ('\0'..=char::MAX).collect();
        let json = super::json(&serde_json::to_string(&all).unwrap());
        assert!(!json.contains(super::is_harmful));
        assert!(serde_json::from_str::<String>(&json).unwrap() == all);
    }
}
