//! A current fault, as `GET /api/v1/status` lists it and `GET /api/v1/history` remembers it.
//!
//! The doc comments on these types are published in the OpenAPI description. The history file stores these
//! types too, so a change to their fields needs new table names in `history/file.rs`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Something that is wrong with the instance, and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Fault)]
pub struct CurrentFault {
    /// A name for this kind of fault, such as `store_down`. Later versions may add kinds.
    pub kind: String,
    /// What the fault is about, such as an upstream's name. It is empty if the kind says all.
    pub subject: String,
    /// How serious the fault is.
    pub severity: Severity,
    /// What is wrong, in a sentence.
    pub summary: String,
    /// What to do about it.
    pub advice: String,
    /// The metric whose series cause the fault, if there is one.
    #[schema(required = true)]
    pub metric: Option<String>,
    /// When the fault was first seen, in Unix milliseconds.
    pub since_ms: u64,
}

/// How serious a fault is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Requests fail, or counts are held up or lost.
    Error,
    /// The instance works, and something needs attention.
    Warning,
}

impl CurrentFault {
    /// Creates a fault of the severity [`Severity::Error`].
    ///
    /// A screen reader speaks a fault again whenever its text changes, so `summary` should have no number
    /// that keeps moving.
    pub(in crate::admin) fn error(kind: &str, summary: impl Into<String>, advice: &str) -> CurrentFault {
        CurrentFault {
            kind: kind.to_owned(),
            subject: String::new(),
            severity: Severity::Error,
            summary: summary.into(),
            advice: advice.to_owned(),
            metric: None,
            since_ms: 0,
        }
    }

    /// Like [`CurrentFault::error`], for the severity [`Severity::Warning`].
    pub(in crate::admin) fn warning(kind: &str, summary: impl Into<String>, advice: &str) -> CurrentFault {
        CurrentFault { severity: Severity::Warning, ..CurrentFault::error(kind, summary, advice) }
    }

    /// Sets the subject, which tells this fault from others of its kind.
    pub(in crate::admin) fn about(mut self, subject: &str) -> CurrentFault {
        subject.clone_into(&mut self.subject);
        self
    }

    /// Returns whether the two describe one fault, perhaps at different times and in different words.
    pub(in crate::admin) fn is_same_as(&self, other: &CurrentFault) -> bool {
        self.kind == other.kind && self.subject == other.subject
    }
}
