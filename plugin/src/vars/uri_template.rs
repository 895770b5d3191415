//! `$uri_template`, which is `$uri` with each id replaced by `:id`, as in `/users/:id/orders`.
//!
//! A *segment* is the text between two slashes. Whether a segment is an id can only be guessed from its form.
//! The rules here keep a segment when in doubt, because two endpoints that are merged cannot be told apart again.

use super::scope::Scope;
use super::variable::Text;

const PLACEHOLDER: &[u8] = b":id";

/// Hexadecimal text is an id from this length on, if it has a digit. Shorter text may be a name, such as `ec2`.
const MIN_HEX_LENGTH: usize = 8;
/// From this length on, hexadecimal text needs no digit, and may have dashes as a UUID has.
const LONG_HEX_LENGTH: usize = 16;
/// A number after a prefix, as in `INV-1001`, is an id from this length on. A shorter one may be a version.
const MIN_PREFIXED_NUMBER_LENGTH: usize = 4;
/// Shorter text has too few characters to show whether it is random.
const MIN_RANDOM_LENGTH: usize = 12;
/// The same, for text that has no digit.
const MIN_RANDOM_LETTERS_LENGTH: usize = 20;

/// Appends the value of `$uri_template`, which is empty if the path is invalid.
pub(super) fn uri_template(scope: &Scope<'_>, output: &mut Text) {
    if let Some(path) = scope.path() {
        append_template(&path, output);
    }
}

fn append_template(path: &[u8], output: &mut Text) {
    for (index, segment) in path.split(|&byte| byte == b'/').enumerate() {
        if index > 0 {
            output.push(b'/');
        }
        let (stem, suffix) = split_suffix(segment);
        if is_email_address(segment) {
            output.extend_from_slice(PLACEHOLDER);
        } else if is_id(stem) {
            output.extend_from_slice(PLACEHOLDER);
            output.extend_from_slice(suffix);
        } else {
            output.extend_from_slice(segment);
        }
    }
}

/// Splits `segment` before a file's extension or a method's name, such as `.json` or `:cancel`.
fn split_suffix(segment: &[u8]) -> (&[u8], &[u8]) {
    let is_name = |byte: &u8| byte.is_ascii_alphabetic() || matches!(byte, b'.' | b':');
    // An extension may end in a digit, as `.mp4` does.
    let without_digit = match segment {
        [rest @ .., last] if last.is_ascii_digit() => rest,
        _ => segment,
    };
    let names_start = without_digit.iter().rposition(|byte| !is_name(byte)).map_or(0, |index| index + 1);
    let starts_suffix = |pair: &[u8]| matches!(pair[0], b'.' | b':') && pair[1].is_ascii_alphabetic();
    match segment[names_start..].windows(2).position(starts_suffix) {
        Some(offset) => segment.split_at(names_start + offset),
        None => (segment, b""),
    }
}

fn is_email_address(segment: &[u8]) -> bool {
    // `logo@2x.png` and `react@18.2.0` are not addresses, so the domain must start with a letter.
    match memchr::memchr(b'@', segment).map(|index| &segment[index + 1..]) {
        Some(domain @ [first, ..]) => first.is_ascii_alphabetic() && domain.contains(&b'.'),
        _ => false,
    }
}

fn is_id(text: &[u8]) -> bool {
    is_number(text) || is_hex(text) || is_prefixed_id(text) || is_random_token(text)
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'-' | b'_')
}

/// Returns whether `text` is digits and punctuation, as a number, a date or an IPv4 address is.
fn is_number(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_digit() || b"-_.,:+".contains(byte)) && has_digit(text)
}

fn is_hex(text: &[u8]) -> bool {
    let text = text.strip_prefix(b"0x").unwrap_or(text);
    if text.len() >= LONG_HEX_LENGTH {
        return text.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-');
    }
    text.len() >= MIN_HEX_LENGTH && text.iter().all(u8::is_ascii_hexdigit) && has_digit(text)
}

/// Returns whether `text` is one word and then a number or hexadecimal text, as `INV-1001` is.
fn is_prefixed_id(text: &[u8]) -> bool {
    let Some(separator) = text.iter().position(is_separator) else { return false };
    let rest = &text[separator + 1..];
    is_hex(rest) || (rest.len() >= MIN_PREFIXED_NUMBER_LENGTH && rest.iter().all(u8::is_ascii_digit))
}

/// Returns whether `text` is, or has as one of its words, random letters and digits.
fn is_random_token(text: &[u8]) -> bool {
    if !text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=".contains(byte)) {
        return false;
    }
    // In base64 the separators are characters like any other. Without mixed case, they join the words of a name
    // such as `llama-3-70b-instruct`, so each word is judged alone.
    let may_be_base64 = has_mixed_case(text) && text.split(is_separator).count() <= 3;
    (may_be_base64 && looks_random(text)) || text.split(is_separator).any(looks_random)
}

fn looks_random(text: &[u8]) -> bool {
    if text.len() < MIN_RANDOM_LENGTH {
        return false;
    }
    // Words, even in camelCase, consist mostly of runs of three or more lower-case letters.
    let lower_case_runs = text.split(|byte| !byte.is_ascii_lowercase());
    let letters_in_words: usize = lower_case_runs.map(<[u8]>::len).filter(|&length| length >= 3).sum();
    let digit_runs = text.split(|byte| !byte.is_ascii_digit()).filter(|run| !run.is_empty()).count();
    match digit_runs {
        0 => {
            text.len() >= MIN_RANDOM_LETTERS_LENGTH
                && has_mixed_case(text)
                && letters_in_words * 4 < text.len()
        }
        1 | 2 => letters_in_words * 5 < text.len() * 2,
        _ => true,
    }
}

fn has_digit(text: &[u8]) -> bool {
    text.iter().any(u8::is_ascii_digit)
}

fn has_mixed_case(text: &[u8]) -> bool {
    text.iter().any(u8::is_ascii_lowercase) && text.iter().any(u8::is_ascii_uppercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(path: &str) -> String {
        let mut output = Text::new();
        append_template(path.as_bytes(), &mut output);
        String::from_utf8(output.to_vec()).unwrap()
    }

    #[test]
    fn the_usual_kinds_of_id_are_replaced() {
        let ids = "7 -12 2026-11-05 10.0.0.1 1,2,3 3fa85f64-5717-4562-b3fc-2c963f66afa6
            3FA85F64-5717-4562-B3FC-2C963F66AFA6 507f1f77bcf86cd799439011 9fceb02d deadbeefdeadbeef 0x52908400098527
            01ARZ3NDEKTSV4RRFFQ69G5FAV 0ujtsYcgvSTl8PAuAdqWYSMnLOv cjld2cjxh0000qzrmn831i7rn V1StGXR8_Z5jdHi6B-myT
            cus_NffrFeUfNV2Hib chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT i-0abc1234def56789 INV-1001
            order-3fa85f64-5717-4562-b3fc-2c963f66afa6 xKqPzRtWmNbVcXaSdFgHjK ada@example.com";
        for id in ids.split_whitespace() {
            assert_eq!(template(&format!("/things/{id}/parts")), "/things/:id/parts", "{id}");
        }
    }

    #[test]
    fn names_are_kept() {
        let names = "v1 v2beta1 v1.2 s3 ec2 oauth2 oauth2callback sha256 2fa feed decade cafebabe index.html
            .well-known getUserByIdAndOrganization listUsersV2Beta1 grpc.health.v1.Health gpt-4o-mini utf-8
            claude-3-5-sonnet-20241022 Meta-Llama-3-8B-Instruct gemini-2.0-flash:generateContent logo@2x.png
            internationalization terms-and-conditions TERMS_AND_CONDITIONS_PAGE - . café";
        for name in names.split_whitespace() {
            let path = format!("/{name}");
            assert_eq!(template(&path), path);
        }
    }

    #[test]
    fn slashes_extensions_and_method_names_stay() {
        for (path, expected) in [
            ("", ""),
            ("/", "/"),
            ("/users/1/orders/22/", "/users/:id/orders/:id/"),
            ("/a//1", "/a//:id"),
            ("/users/1.json", "/users/:id.json"),
            ("/clips/9fceb02d.mp4", "/clips/:id.mp4"),
            ("/releases/1.2.3.tar.gz", "/releases/:id.tar.gz"),
            ("/jobs/42:cancel", "/jobs/:id:cancel"),
        ] {
            assert_eq!(template(path), expected);
        }
    }
}
