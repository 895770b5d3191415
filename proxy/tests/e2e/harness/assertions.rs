//! Assertions that many tests make, with failure messages that show the whole text.

use shmeter_test_kit::Response;

/// Asserts that `part` occurs in `text`.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Asserts that the API refused a request with status 400, and that its error mentions `cause`.
#[track_caller]
pub fn assert_bad_request(response: &Response, cause: &str) {
    assert_eq!(response.status, 400, "expected an error about {cause:?}, but got {}", response.text());
    assert_contains(response.json()["error"].as_str().unwrap(), cause);
}
