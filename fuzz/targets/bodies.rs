//! Fuzzes the code that reads bodies for `json_value` and `llm_usage`. The first byte is the length of the chunks
//! in which the rest arrives, as a request and as a response.
//!
//! Whatever the body is, nothing may panic, and the length of the chunks may not change the result. A valid
//! document must give the values that `serde_json` finds, and a response with no token counts must pass unchanged.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [chunk_length, body @ ..] = bytes {
        shmeter_proxy::fuzzing::check_body(body, usize::from(*chunk_length) + 1);
    }
});
