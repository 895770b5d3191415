//! Telling from a request's path whether its API sends a stream's token counts only on request.
//!
//! OpenAI's chat and completions APIs do so, and the many that copy them. Other APIs always send the counts, and
//! some refuse a request that asks for them.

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

/// The kind of API that a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    /// A stream has counts only if the request has `stream_options.include_usage`.
    Completions,
    /// The path is not known. Servers have aliases for completions, such as `/invocations`, so the body decides.
    Unknown,
    Other,
}

impl Api {
    /// Classifies a request by the path and query that the upstream gets.
    ///
    /// Servers differ in how they read a path. So any path that mentions completions counts as that API, and a
    /// path counts as another API's only if nothing in it could end it sooner.
    pub(super) fn of(target: &[u8]) -> Api {
        let encoded_path = target.split(|&byte| byte == b'?').next().unwrap_or_default();
        let path = percent_decode(encoded_path).decode_utf8_lossy().to_lowercase();
        if path.contains("completion") {
            return Api::Completions;
        }
        let may_end_sooner = path.contains([';', '?', '#', '\0']);
        if !may_end_sooner && OTHER_APIS.iter().any(|end| path.trim_end_matches('/').ends_with(end)) {
            return Api::Other;
        }
        Api::Unknown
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
            assert_eq!(Api::of(target.as_bytes()), api, "{target}");
        }
    }
}
