//! The reasons for which the replay of a trace stops.
//!
//! A *trace* is a file of recorded store calls, with one JSON object per line. A *scenario* is a run of lines
//! that starts on an empty store. A trace gives its own numbers to claims (data taken for shipping) and to
//! turns (one host's right to ship a metric now), and later lines refer to them by those numbers.

use shmeter::store::StoreError;

/// Why the whole replay failed.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("usage: replay URL FILE...")]
    Usage,

    #[error("{file}: {cause}")]
    Unreadable { file: String, cause: std::io::Error },

    /// The store could not be opened.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// `line` is counted from 1.
    #[error("{file}:{line}: {cause}")]
    AtLine { file: String, line: usize, cause: Box<LineError> },
}

/// Why one line of a trace failed.
#[derive(Debug, thiserror::Error)]
pub enum LineError {
    /// The store's answer differs from the recorded one. Each field is JSON text.
    #[error("a wrong answer in {scenario}\n    call: {call}\nexpected: {expected}\n     got: {actual}")]
    WrongAnswer { scenario: String, call: String, expected: String, actual: String },

    /// The store failed in a way that a trace cannot expect, for instance by being unreachable.
    #[error(transparent)]
    Store(#[from] StoreError),

    #[error(transparent)]
    NotJson(#[from] serde_json::Error),

    /// The line lacks the field `expect`, which holds the recorded answer.
    #[error("\"expect\" is missing")]
    MissingExpect,

    /// An argument is missing or has the wrong type.
    #[error("{name:?} must be {expected_type}")]
    InvalidArgument { name: String, expected_type: &'static str },

    #[error(transparent)]
    InvalidRecordId(#[from] uuid::Error),

    #[error("a number is out of range")]
    NumberOutOfRange,

    /// An item of the argument `keys` is not a JSON string.
    #[error("a key is not text")]
    KeyNotText,

    #[error("unknown op {0:?}")]
    UnknownOp(String),

    /// The mode of a write to a gauge is not `set`, `add` or `hold`.
    #[error("unknown mode {0:?}")]
    UnknownLevelMode(String),

    /// No earlier line of the scenario took a claim with the number that this line refers to.
    #[error("there is no such claim")]
    UnknownClaim,

    /// No earlier line of the scenario was granted a turn with the number that this line refers to.
    #[error("there is no such turn")]
    UnknownTurn,
}
