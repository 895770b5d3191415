//! Tests of the scanner and the parser together. Each body is also split at every byte.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::fuzzing::{PATHS, check, scan};
use super::value::MAX_TEXT_BYTES;

/// Returns `PATH=TEXT` for each value in `body`, having checked that no split changes the result.
#[track_caller]
fn values_in(body: &str, is_line_based: bool) -> Vec<String> {
    let body = body.as_bytes();
    let whole = scan([body], is_line_based);
    assert_eq!(scan(body.chunks(1), is_line_based), whole);
    for index in 0..body.len() {
        assert_eq!(scan([&body[..index], &body[index..]], is_line_based), whole, "split at {index}");
    }
    let values = whole.values.into_iter();
    values.map(|(path, _, text)| format!("{path}={}", String::from_utf8(text.unwrap()).unwrap())).collect()
}

#[test]
fn a_value_is_found_only_at_its_own_path() {
    let body = r#"{"x":{"a":1,"y":[{"b":2}]},"z":"\",\"b\":3,\\","a":[true,{"b":-1.5e3}]}"#;
    assert_eq!(values_in(body, false), ["a.0=true", "a.1.b=-1.5e3", r#"a=[true,{"b":-1.5e3}]"#]);
    assert_eq!(values_in(r#"[{"a":null},{"a":2}]"#, false), ["0.a=null"]);
}

#[test]
fn escapes_are_decoded_in_keys_and_strings() {
    assert_eq!(values_in(r#"{"\u0061":"\ud83d\ude00\n\"é"}"#, false), ["a=😀\n\"é"]);
}

#[test]
fn a_document_may_have_a_byte_order_mark_several_lines_and_pythons_numbers() {
    let body = "\u{feff}\r\n {\r\n  \"x\": [NaN],\r\n\r\n  \"a\":\r\n-Infinity\r\n,\"b\": 2\r\n}\r\n";
    assert_eq!(values_in(body, false), ["a=-Infinity", "b=2"]);
}

#[test]
fn events_may_have_any_line_breaks_other_fields_and_several_data_lines() {
    let body =
        ": {\"a\":0}\n\nevent: x\nid: {\"a\":0}\ndata: {\"a\":\ndata:1}\n\ndata: [DONE]\n\ndata:{\"b\":2}";
    for line_break in ["\n", "\r\n", "\r"] {
        for is_line_based in [false, true] {
            assert_eq!(values_in(&body.replace('\n', line_break), is_line_based), ["a=1", "b=2"]);
        }
    }
}

#[test]
fn a_malformed_line_or_event_does_not_hide_the_next() {
    for malformed in ["{\"x\":\"cut", "{\"x\":[[", "{]", "error", "{\"a\":nul}", "{\"a\":1"] {
        assert_eq!(values_in(&format!("{malformed}\n{{\"b\":2}}\n"), true), ["b=2"]);
        assert_eq!(values_in(&format!("{{}}\n{malformed}\n{{\"b\":2}}\n"), false), ["b=2"]);
    }
    for malformed in ["{\"x\":\"cut", "{\"x\":[[", "{]", "error", "{\"a\":nul}"] {
        assert_eq!(values_in(&format!("data: {malformed}\n\ndata: {{\"b\":2}}\n\n"), false), ["b=2"]);
    }
}

#[test]
fn the_inside_of_a_malformed_document_is_not_taken_for_a_document() {
    assert!(values_in("{\n  \"x\": ?[\n    {\"a\":1}\n  ]\n}", false).is_empty());
    assert!(values_in("data: {\"x\": ?[\ndata: {\"a\":1}\ndata: ]}\n\n{\"a\":1}\n", false).is_empty());
}

#[test]
fn no_depth_of_nesting_hides_a_later_value() {
    let body = format!(r#"{{"x":{}{},"b":2}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(scan(body.as_bytes().chunks(999), false).values.len(), 1);
}

#[test]
fn a_value_has_a_text_only_up_to_the_limit_on_its_length() {
    for (length, has_text) in [(MAX_TEXT_BYTES - 2, true), (MAX_TEXT_BYTES - 1, false)] {
        let text = "t".repeat(length);
        let body = json!({"0": "p".repeat(3 * MAX_TEXT_BYTES), "a": text}).to_string();
        for chunk_length in [1, 7, MAX_TEXT_BYTES - 1, MAX_TEXT_BYTES, MAX_TEXT_BYTES + 1, body.len()] {
            let report = scan(body.as_bytes().chunks(chunk_length), false);
            assert!(report.values[0].2.as_deref() == has_text.then_some(text.as_bytes()), "{chunk_length}");
        }
    }
}

fn random_value(random: &mut Rng, depth: u32) -> Json {
    const TEXTS: [&str; 6] = ["", "\\", "\"a\":1}", "é😀\n", "data: {\"a\":1}\n\n", "]["];
    match random.u32(if depth == 0 {
        0..3
    } else if depth < 4 {
        0..8
    } else {
        3..8
    }) {
        0 => (0..random.usize(..3)).map(|_| random_value(random, depth + 1)).collect(),
        1 | 2 => {
            let keys: Vec<&str> = ["0", "a", "b", "x"].into_iter().filter(|_| random.bool()).collect();
            keys.into_iter().map(|key| (key, random_value(random, depth + 1))).collect()
        }
        3 => Json::Null,
        4 => random.bool().into(),
        5 => random.i32(..).into(),
        _ => TEXTS[random.usize(..TEXTS.len())].into(),
    }
}

#[test]
fn random_documents_give_the_same_values_in_every_format_and_at_every_split() {
    let mut random = Rng::with_seed(1);
    let mut paths_found = std::collections::BTreeSet::new();
    for _ in 0..60 {
        let documents = [random_value(&mut random, 0), random_value(&mut random, 0)];
        let mut expected = Vec::new();
        for document in &documents {
            check(document.to_string().as_bytes(), 1);
            check(format!("{document:#}").as_bytes(), 1);
            expected.extend(values_in(&document.to_string(), false));
        }
        let [first, second] = &documents;
        assert_eq!(values_in(&format!("{first}\n{second}\n"), false), expected);
        assert_eq!(values_in(&format!("data: {first}\r\n\r\ndata: {second}\r\n\r\n"), false), expected);
        paths_found.extend(expected.iter().filter_map(|value| Some(value.split_once('=')?.0.to_owned())));
    }
    assert!(paths_found.len() >= PATHS.len() - 2, "the documents reach only {paths_found:?}");
}

#[test]
fn damaged_bodies_give_the_same_values_however_they_are_split() {
    const DAMAGE: &[u8] = b"{}[]\",:\\\r\n d0e\xff";
    let mut random = Rng::with_seed(2);
    for _ in 0..1000 {
        let document = random_value(&mut random, 0);
        let mut body = match random.u32(..3) {
            0 => format!("{document:#}"),
            1 => format!("{document}\n{document}\n"),
            _ => format!("data: {document}\n\ndata: {document}\r\n\r\n"),
        }
        .into_bytes();
        for _ in 0..random.usize(1..4) {
            let index = random.usize(..body.len());
            body[index] = DAMAGE[random.usize(..DAMAGE.len())];
        }
        check(&body, random.usize(1..20));
    }
}
