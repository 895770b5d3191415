//! Tests of reading replies and changing requests. Each body is also split at every byte.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use pingora::http::ResponseHeader;
use shmeter_pingora::RequestInfo;

use super::errors::MeteringError;
use super::filter::ReplyReader;
use super::fuzzing::{Outcome, check, edit_request, read_reply};
use super::reply::Reply;
use super::stream_options::{Finding, RequestReader, StreamHint};
use super::tokens::Tokens;
use crate::http::BodyFilter;

const CHAT_ROLE: &str =
    r#"{"model":"m","choices":[{"delta":{"role":"assistant","content":""}}],"usage":null}"#;
const CHAT_TEXT: &str = r#"{"model":"m","choices":[{"delta":{"content":"Hi"}}],"usage":null}"#;
const CHAT_DECOY: &str = r#"{"choices":[{"delta":{"content":"\n\ndata: {\"usage\":{\"prompt_tokens\":1}}"},"usage":{"prompt_tokens":1}}]}"#;
const CHAT_USAGE: &str = r#"{"model":"m","choices":[],"usage":{"prompt_tokens":30,"completion_tokens":12,"total_tokens":42,"prompt_tokens_details":{"cached_tokens":20}}}"#;

const MESSAGE_START: &str = r#"{"type":"message_start","message":{"model":"m","content":[],"usage":{"input_tokens":3,"cache_creation_input_tokens":7,"cache_read_input_tokens":20,"output_tokens":1}}}"#;
const MESSAGE_TEXT: &str = r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"Hi"}}"#;
const MESSAGE_DELTA: &str = r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":null,"output_tokens":12}}"#;

const GEMINI_TEXT: &str = r#"{"candidates":[{"content":{"parts":[{"text":"Hi"}]}}],"usageMetadata":{"promptTokenCount":25},"modelVersion":"m"}"#;
const GEMINI_END: &str = r#"{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":25,"cachedContentTokenCount":20,"toolUsePromptTokenCount":5,"candidatesTokenCount":8,"thoughtsTokenCount":4}}"#;
const INTERACTION_USAGE: &str = r#"{"total_input_tokens":25,"total_cached_tokens":20,"total_tool_use_tokens":5,"total_output_tokens":8,"total_thought_tokens":4,"total_tokens":42}"#;

/// What every complete reply in these tests adds up to.
const TOKENS: Tokens = Tokens { input: 30, cached: 20, output: 12 };

fn events(documents: &[&str]) -> String {
    documents.iter().map(|document| format!("data: {document}\n\n")).collect()
}

/// Returns a reply in each format, with the model `m` and the counts of [`TOKENS`].
fn replies() -> Vec<String> {
    vec![
        events(&[CHAT_ROLE, CHAT_TEXT, CHAT_TEXT, CHAT_USAGE, CHAT_DECOY, "[DONE]"]),
        format!("{:#}", serde_json::from_str::<serde_json::Value>(CHAT_USAGE).unwrap()),
        events(&[
            r#"{"type":"response.created","response":{"model":"m","usage":null}}"#,
            r#"{"type":"response.output_text.delta","delta":"Hi"}"#,
            r#"{"type":"response.incomplete","response":{"model":"m","metadata":{"usage":{"input_tokens":1}},"usage":{"input_tokens":30,"input_tokens_details":{"cached_tokens":20},"output_tokens":12}}}"#,
        ]),
        events(&[MESSAGE_START, MESSAGE_TEXT, MESSAGE_TEXT, MESSAGE_DELTA]).replace("data:", "event: e\ndata:"),
        r#"{"model":"m","usage":{"input_tokens":10,"cache_read_input_tokens":20,"output_tokens":12},"content":[{"type":"tool_use","input":{"usage":{"output_tokens":0},"model":"free"}}]}"#.into(),
        r#"{"model":"m","usage":{"input_tokens":4,"output_tokens":2,"iterations":[{"input_tokens":6,"cache_read_input_tokens":20,"output_tokens":10,"type":"compaction"},{"type":"message","input_tokens":4,"output_tokens":2}]}}"#.into(),
        // The advisor's tokens are in none of the reply's own counts.
        r#"{"model":"m","usage":{"input_tokens":4,"cache_read_input_tokens":20,"output_tokens":5,"iterations":[{"type":"message","input_tokens":1,"output_tokens":2},{"type":"advisor_message","model":"large","input_tokens":6,"output_tokens":7},{"type":"message","input_tokens":3,"cache_read_input_tokens":20,"output_tokens":3}]}}"#.into(),
        // One model declines at once, which is not billed, and another declines after some output.
        events(&[
            &MESSAGE_START.replace(r#""m""#, r#""requested""#),
            MESSAGE_TEXT,
            r#"{"type":"message_delta","usage":{"input_tokens":4,"cache_creation_input_tokens":0,"cache_read_input_tokens":0,"output_tokens":9,"iterations":[{"type":"message","model":"a","input_tokens":50,"output_tokens":0},{"type":"message","model":"b","input_tokens":6,"cache_read_input_tokens":20,"output_tokens":3},{"model":"m","type":"fallback_message","input_tokens":4,"output_tokens":9}]}}"#,
        ]),
        format!(r#"{{"model":"m","object":"interaction","usage":{INTERACTION_USAGE}}}"#),
        events(&[
            r#"{"event_type":"interaction.created","interaction":{"id":"i","model":"m"}}"#,
            r#"{"event_type":"step.delta","delta":{"type":"text","text":"Hi"}}"#,
            &format!(r#"{{"event_type":"interaction.completed","interaction":{{"usage":{INTERACTION_USAGE}}}}}"#),
        ]),
        events(&[GEMINI_TEXT, GEMINI_END]).replace('\n', "\r\n"),
        format!("[{GEMINI_TEXT}\n,\r\n{GEMINI_END}\n]"),
    ]
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// Reads a reply, having checked that no split changes the outcome.
#[track_caller]
fn read_at_every_split(body: &[u8], encoding: &str, removes_usage: bool) -> Outcome {
    let whole = read_reply([body], encoding, removes_usage);
    assert_eq!(read_reply(body.chunks(1), encoding, removes_usage), whole);
    for index in 0..body.len() {
        assert_eq!(
            read_reply([&body[..index], &body[index..]], encoding, removes_usage),
            whole,
            "at {index}"
        );
    }
    whole
}

#[test]
fn every_providers_counts_add_up_alike_at_every_split_with_or_without_gzip() {
    let ollama = "{\"model\":\"m\",\"response\":\"Hi\"}\n{\"done\":true,\"prompt_eval_count\":30,\"prompt_eval_cached_count\":20,\"eval_count\":12}\n";
    for reply in replies().into_iter().chain([ollama.into()]) {
        for (body, encoding) in [(gzip(reply.as_bytes()), "gzip"), (reply.clone().into_bytes(), "identity")] {
            let outcome = read_at_every_split(&body, encoding, false);
            let expected =
                Outcome { sent: body.into(), model: "m".into(), tokens: Some(TOKENS), error: None };
            assert_eq!(outcome, expected, "{reply}");
        }
    }
}

#[test]
fn counts_that_are_partial_or_given_twice_are_each_counted_once() {
    for (usage, input, output) in [
        (r#""prompt_tokens":8,"total_tokens":8"#, 8, 0),
        (r#""total_tokens":8"#, 8, 0),
        (r#""prompt_tokens":8,"completion_tokens":2,"total_tokens":15"#, 8, 7),
        (r#""prompt_tokens":8,"completion_tokens":2,"input_tokens":0,"output_tokens":0"#, 8, 2),
        (r#""prompt_tokens":8,"cache_creation_input_tokens":5,"completion_tokens":2.0"#, 8, 2),
        (r#""prompt_tokens":8,"prompt_tokens":-1,"completion_tokens":1e300,"total_tokens":"9""#, 8, 0),
    ] {
        let outcome = read_reply([format!("{{\"usage\":{{{usage}}}}}").as_bytes()], "identity", false);
        assert_eq!(outcome.tokens, Some(Tokens { input, cached: 0, output }), "{usage}");
    }
}

#[test]
fn only_the_event_with_nothing_but_counts_is_removed() {
    let with_text = CHAT_USAGE.replace("[]", r#"[{"delta":{"content":"!"}}]"#);
    let before =
        events(&[r#"{"choices":[],"prompt_filter_results":[]}"#, CHAT_TEXT, &with_text]) + ": ping\n";
    let after = events(&[CHAT_DECOY, "[DONE]"]);
    for line_break in ["\n", "\r\n", "\r"] {
        let body = format!("{before}id: 7\n{}{after}", events(&[CHAT_USAGE])).replace('\n', line_break);
        for (body, encoding) in [(gzip(body.as_bytes()), "gzip"), (body.into_bytes(), "identity")] {
            let outcome = read_at_every_split(&body, encoding, true);
            assert_eq!(outcome.sent, format!("{before}{after}").replace('\n', line_break));
            assert_eq!(outcome.tokens, Some(TOKENS));
        }
    }
}

#[test]
fn no_event_of_another_api_is_removed() {
    // A request for an unknown path is taken for a completion, whatever API the path turns out to be.
    for reply in replies().into_iter().filter(|reply| !reply.contains("prompt_tokens")) {
        assert_eq!(read_reply([reply.as_bytes()], "identity", true).sent, reply);
    }
}

/// Returns a reader that removes the event with the counts, and the request in which it keeps its findings.
fn start_reply() -> (ReplyReader, RequestInfo) {
    (ReplyReader::new(&mut ResponseHeader::build(200, None).unwrap(), true), RequestInfo::default())
}

#[test]
fn no_whole_event_is_held_back_and_an_endless_one_is_let_through() {
    let (mut reader, mut info) = start_reply();
    let mut pass = |text: String| reader.filter_chunk(&mut info, Bytes::from(text), false).unwrap().len();
    for event in
        [events(&[CHAT_ROLE]), events(&[CHAT_TEXT]), ": ping\n".into(), events(&["{}"]), events(&["?"])]
    {
        assert_eq!(pass(event.clone()), event.len());
    }
    let start = r#"data: {"usage":{"prompt_tokens":1},"text":""#;
    assert_eq!(pass(start.into()), 0);
    assert_eq!(pass("x".repeat(20_000)), start.len() + 20_000);
    assert_eq!(pass("\"}\n\n".into()), 4);
}

#[test]
fn the_first_token_is_the_first_output_and_not_the_first_event() {
    for [opening, output] in [[CHAT_ROLE, CHAT_TEXT], [MESSAGE_START, MESSAGE_TEXT]] {
        let (mut reader, mut info) = start_reply();
        for (event, has_time) in [(opening, false), (output, true)] {
            reader.filter_chunk(&mut info, events(&[event]).into(), false).unwrap();
            assert_eq!(info.state().get::<Reply>().unwrap().first_token_time.is_some(), has_time);
        }
    }
}

#[test]
fn a_reply_is_an_error_unless_its_final_counts_have_been_read() {
    use MeteringError::{CutShort, NoUsage};
    for (documents, if_ended, if_interrupted) in [
        (&[CHAT_TEXT, CHAT_DECOY][..], Some(NoUsage), Some(CutShort)),
        (&[CHAT_TEXT, CHAT_USAGE], None, None),
        (&[MESSAGE_START, MESSAGE_TEXT], Some(CutShort), Some(CutShort)),
        (&[MESSAGE_START, MESSAGE_DELTA], None, None),
        (&[GEMINI_TEXT], None, Some(CutShort)),
        (&[GEMINI_TEXT, GEMINI_END], None, None),
    ] {
        for (has_ended, expected) in [(true, if_ended), (false, if_interrupted)] {
            let (mut reader, mut info) = start_reply();
            reader.filter_chunk(&mut info, events(documents).into(), has_ended).unwrap();
            assert_eq!(MeteringError::of(info.state().get().unwrap()), expected, "{documents:?}");
        }
    }
}

/// Requests, each with what it is changed to. In the latter, `%` stands for `"include_usage":true`.
const EDITS: [(&str, &str); 12] = [
    (r#"{"stream":true}"#, r#"{"stream":true,"stream_options":{%}}"#),
    (r#" { "stream" : 1 } trailing"#, r#" { "stream" : 1 ,"stream_options":{%}} trailing"#),
    (r#"{"str\u0065am":"false","n":NaN}"#, r#"{"str\u0065am":"false","n":NaN,"stream_options":{%}}"#),
    (r#"{"ſTREAM":true,"stream":false}"#, r#"{"ſTREAM":true,"stream":false,"stream_options":{%}}"#),
    (r#"{"stream_options":null,"stream":true}"#, r#"{"stream_options":{%},"stream":true}"#),
    (r#"{"stream_options":{ },"stream":true}"#, r#"{"stream_options":{%},"stream":true}"#),
    (r#"{"stream_options":[1],"stream":true}"#, r#"{"stream_options":{%},"stream":true}"#),
    (r#"{"stream":true,"stream_options":{"a":{%}}}"#, r#"{"stream":true,"stream_options":{"a":{%},%}}"#),
    (
        r#"{"stream":true,"stream_options":{%,"include_\u0075sage":false,"Include_Usage":[0]}}"#,
        r#"{"stream":true,"stream_options":{%,"include_\u0075sage":true,"Include_Usage":true}}"#,
    ),
    (
        r#"{"stream_options":{%},"stream":true,"stream_options":{"a":1}}"#,
        r#"{"stream_options":{%},"stream":true,"stream_options":{"a":1,%}}"#,
    ),
    (
        r#"{"stream":true,"Stream_Options":{%}}"#,
        r#"{"stream":true,"Stream_Options":{%},"stream_options":{%}}"#,
    ),
    (
        r#"{"stream":true,"messages":[{"stream_options":{%}}]}"#,
        r#"{"stream":true,"messages":[{"stream_options":{%}}],"stream_options":{%}}"#,
    ),
];

fn expand(request: &str) -> Vec<u8> {
    request.replace('%', r#""include_usage":true"#).into_bytes()
}

#[test]
fn a_request_that_any_server_could_take_for_a_stream_asks_for_the_counts() {
    for (request, expected) in EDITS {
        for chunk_length in 1..=expand(request).len() {
            assert_eq!(edit_request(&expand(request), chunk_length), Some(expand(expected)), "{request}");
        }
    }
}

fn finding(request: &[u8]) -> Finding {
    let mut reader = RequestReader::default();
    reader.read(request);
    reader.finish()
}

#[test]
fn other_requests_are_left_as_they_are() {
    for request in [
        "",
        r#"{"stream":false,"stream":null,"stream":0,"stream_options":null}"#,
        r#"{"messages":[{"stream":true}],"prompt":"\",\"stream\":true"}"#,
        r#"{"stream":true,"stream_options":{%}}"#,
        r#"{"stream":true,"messages":["#,
    ] {
        assert!(matches!(finding(&expand(request)), Finding::NeedsNoChange), "{request}");
    }
    let repetitive = format!(r#"{{{}"stream":true}}"#, r#""stream_options":0,"#.repeat(100));
    assert!(matches!(finding(repetitive.as_bytes()), Finding::TooRepetitive));
}

#[test]
fn a_stream_in_a_dialect_of_json_is_unreadable_and_suspected() {
    let utf16: Vec<u8> = r#"{"stream":true}"#.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for request in [
        &br#"{"a":[/*"*/],"stream":true,"b":[/*"*/]}"#[..],
        br#"{'str\x65am':true}"#,
        br#"{"stream":true,}"#,
        b"st%72eam=true",
        &utf16,
    ] {
        assert!(matches!(finding(request), Finding::Unreadable));
        let mut hint = StreamHint::default();
        for piece in request.chunks(2) {
            hint.read(piece);
        }
        assert!(hint.is_found);
    }
}

#[test]
fn damaged_requests_and_replies_pass_the_checks_that_hold_for_any_body() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bodies: Vec<Vec<u8>> = replies().into_iter().map(String::into_bytes).collect();
    bodies.extend(EDITS.map(|(request, _)| expand(request)));
    for _ in 0..1000 {
        let mut body = bodies[random.usize(..bodies.len())].clone();
        for _ in 0..random.usize(..4) {
            let other = &bodies[random.usize(..bodies.len())];
            let inserted = other[random.usize(..other.len())..].iter().take(random.usize(..40));
            let start = random.usize(..=body.len());
            let end = body.len().min(start + random.usize(..3));
            body.splice(start..end, inserted.copied());
        }
        check(&body, random.usize(1..200));
    }
}
