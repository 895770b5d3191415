//! Telling from a request's path what kind of API it is for.
//!
//! OpenAI's chat and completions APIs send a stream's token counts only on request, as do the many that copy them.
//! Other APIs always send the counts, and some refuse a request that asks for them.

use percent_encoding::percent_decode;

/// The ends of the paths of the APIs that take `stream` and a prompt, and that send their counts unasked.
const OTHER_APIS: [&str; 8] = [
    // Anthropic, directly and on Vertex AI.
    "/messages",
    "/complete",
    "rawpredict",
    // OpenAI's responses and images.
    "/responses",
    "/generations",
    "/edits",
    // Ollama.
    "/api/chat",
    "/api/generate",
];

/// The ends of the paths under which OpenAI and Gemini keep the results of requests.
const STORED_RESULTS: [&str; 3] = ["/responses", "/chat/completions", "/interactions"];

/// The kind of API that a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    /// A stream has counts only if the request has `stream_options.include_usage`.
    Completions,
    /// The path is not known. Servers have aliases for completions, such as `/invocations`, so the body decides.
    Unknown,
    Other,
}

/// The path that the upstream gets, decoded and in lower case.
///
/// Servers differ in how they read a path. So each method errs towards the answer under which the request is billed.
pub(super) struct ApiPath(String);

impl ApiPath {
    /// Takes the path from `target`, which may have a query too.
    pub(super) fn of(target: &[u8]) -> ApiPath {
        let encoded_path = target.split(|&byte| byte == b'?').next().unwrap_or_default();
        ApiPath(percent_decode(encoded_path).decode_utf8_lossy().to_lowercase())
    }

    /// Any path that mentions completions counts as that API, and a path counts as another API's only if nothing in
    /// it could end it sooner.
    pub(super) fn api(&self) -> Api {
        if self.0.contains("completion") {
            return Api::Completions;
        }
        let path = self.0.trim_end_matches('/');
        if !self.may_end_sooner() && OTHER_APIS.iter().any(|end| path.ends_with(end)) {
            return Api::Other;
        }
        Api::Unknown
    }

    /// Returns whether the path may be that of an API which can work in the background.
    pub(super) fn may_allow_background(&self) -> bool {
        let mut words =
            self.0.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
        words.any(|word| matches!(word, "responses" | "interactions"))
    }

    /// Returns whether the path is surely that of an earlier request's result, such as `/v1/responses/resp_1`.
    pub(super) fn is_of_stored_result(&self) -> bool {
        let Some((collection, id)) = self.0.rsplit_once('/') else { return false };
        let is_id_byte = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        let is_id = !id.is_empty() && id.bytes().all(is_id_byte);
        is_id && !self.may_end_sooner() && STORED_RESULTS.iter().any(|end| collection.ends_with(end))
    }

    fn may_end_sooner(&self) -> bool {
        self.0.contains([';', '?', '#', '\0'])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_makes_completions_pass_for_another_api() {
        for (target, api) in [
            ("/v1/chat/completions", Api::Completions),
            ("/openai/deployments/d/Chat/%43ompletions/?api-version=1", Api::Completions),
            ("/v1/completions/../messages", Api::Completions),
            ("/invocations?x=/messages", Api::Unknown),
            ("/invocations;/messages", Api::Unknown),
            ("/invocations%3f/messages", Api::Unknown),
            ("/v1/messages?beta=true&x=completions", Api::Other),
            ("/v1/models/claude:streamRawPredict", Api::Other),
            ("/api/chat/", Api::Other),
        ] {
            assert_eq!(ApiPath::of(target.as_bytes()).api(), api, "{target}");
        }
    }

    #[test]
    fn background_work_is_suspected_widely_and_a_stored_result_is_recognized_narrowly() {
        for (target, may_allow_background, is_of_stored_result) in [
            ("/v1/responses", true, false),
            ("/v1/responses/", true, false),
            ("/v1/completions/../%52esponses;x", true, false),
            ("/v1beta/interactions?alt=sse", true, false),
            ("/v1/responses/resp_1?stream=true", true, true),
            ("/v1beta/interactions/v1_Ab-c", true, true),
            ("/v1/chat/completions/chatcmpl-1", false, true),
            ("/v1/responses/..", true, false),
            ("/generate;/responses/resp_1", true, false),
            ("/v1/images/generations?x=/responses/resp_1", false, false),
            ("/deployments/short-responses/audio/transcriptions", false, false),
        ] {
            let path = ApiPath::of(target.as_bytes());
            assert_eq!(path.may_allow_background(), may_allow_background, "{target}");
            assert_eq!(path.is_of_stored_result(), is_of_stored_result, "{target}");
        }
    }
}
