//! Where each provider puts its token counts, and how those add up to the same figures for all.

/// A number that a provider reports. Each report replaces the last, because counts in a stream are cumulative.
#[derive(Clone, Copy)]
pub(super) enum Count {
    /// The input, including what came from the cache.
    Prompt,
    /// The input, apart from [`Count::CacheRead`] and [`Count::CacheWrite`] if those are reported.
    Input,
    CacheRead,
    CacheWrite,
    /// The part of [`Count::Prompt`] or [`Count::Input`] that came from the cache.
    Cached,
    /// The results of tools, which are input in addition to [`Count::Prompt`].
    ToolResults,
    Completion,
    /// The same as [`Count::Completion`]. Some gateways report both, and give one of them as 0.
    Output,
    /// Reasoning, which is output in addition to [`Count::Completion`].
    Thoughts,
    Total,
}

/// The counts in a `usage` object of OpenAI's or Anthropic's.
pub(super) const USAGE_COUNTS: [(&str, Count); 9] = [
    ("prompt_tokens", Count::Prompt),
    ("prompt_tokens_details.cached_tokens", Count::Cached),
    ("completion_tokens", Count::Completion),
    ("input_tokens", Count::Input),
    ("input_tokens_details.cached_tokens", Count::Cached),
    ("cache_read_input_tokens", Count::CacheRead),
    ("cache_creation_input_tokens", Count::CacheWrite),
    ("output_tokens", Count::Output),
    ("total_tokens", Count::Total),
];

/// The counts in Gemini's `usageMetadata`.
pub(super) const GEMINI_COUNTS: [(&str, Count); 5] = [
    ("promptTokenCount", Count::Prompt),
    ("cachedContentTokenCount", Count::Cached),
    ("toolUsePromptTokenCount", Count::ToolResults),
    ("candidatesTokenCount", Count::Completion),
    ("thoughtsTokenCount", Count::Thoughts),
];

/// The counts in the `usage` of one of Gemini's interactions.
pub(super) const INTERACTION_COUNTS: [(&str, Count); 6] = [
    ("total_input_tokens", Count::Prompt),
    ("total_cached_tokens", Count::Cached),
    ("total_tool_use_tokens", Count::ToolResults),
    ("total_output_tokens", Count::Completion),
    ("total_thought_tokens", Count::Thoughts),
    ("total_tokens", Count::Total),
];

/// The counts in Ollama's last line.
pub(super) const OLLAMA_COUNTS: [(&str, Count); 3] = [
    ("prompt_eval_count", Count::Prompt),
    ("prompt_eval_cached_count", Count::Cached),
    ("eval_count", Count::Completion),
];

/// The largest count that is believed. With this limit, no sum of counts overflows or loses precision as a float.
const MAX_COUNT: f64 = 1e14;

/// The last report of each [`Count`].
#[derive(Clone, Copy, Default)]
pub(super) struct Counts([Option<u64>; Count::Total as usize + 1]);

/// The tokens of a request and its reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tokens {
    /// This includes `cached`.
    pub(super) input: u64,
    pub(super) cached: u64,
    /// This includes reasoning.
    pub(super) output: u64,
}

impl Counts {
    /// Records a report, and returns whether `number` can be a count at all.
    pub(super) fn report(&mut self, count: Count, number: Option<f64>) -> bool {
        let number = number.filter(|number| (0.0..=MAX_COUNT).contains(number) && number.fract() == 0.0);
        let Some(number) = number else { return false };
        self.0[count as usize] = Some(number as u64);
        true
    }

    /// Adds up the counts, or returns `None` if none has been reported.
    pub(super) fn tokens(&self) -> Option<Tokens> {
        if self.0.iter().all(Option::is_none) {
            return None;
        }
        let get = |count: Count| self.0[count as usize].unwrap_or(0);
        // A gateway may report the same tokens in the terms of two providers.
        let anthropic_input = get(Count::Input) + get(Count::CacheRead) + get(Count::CacheWrite);
        let mut input = get(Count::Prompt).max(anthropic_input) + get(Count::ToolResults);
        let mut output = get(Count::Completion).max(get(Count::Output)) + get(Count::Thoughts);
        let cached = get(Count::Cached).max(get(Count::CacheRead));

        // Some servers give only a total, as for reranking. Others leave reasoning out of all but the total.
        let unexplained = get(Count::Total).saturating_sub(input + output);
        if input + output == 0 {
            input = unexplained;
        } else {
            output += unexplained;
        }
        Some(Tokens { input, cached, output })
    }
}

impl Tokens {
    pub(super) fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// Returns the larger of each figure.
    pub(super) fn at_least(self, other: Tokens) -> Tokens {
        Tokens {
            input: self.input.max(other.input),
            cached: self.cached.max(other.cached),
            output: self.output.max(other.output),
        }
    }

    pub(super) fn plus(self, other: Tokens) -> Tokens {
        Tokens {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            output: self.output.saturating_add(other.output),
        }
    }
}
