//! A metric's shape, and the size of its records.

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::native::NativeSchema;

/// What must stay the same for a metric to keep its values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) labels: Vec<String>,
    /// A histogram's bounds, as its `le` label spells them.
    pub(crate) bounds: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) native: Option<NativeSchema>,
}

impl Shape {
    /// The metric's name, then those of its samples if they differ.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.kind {
            Kind::Histogram => &["", "_bucket", "_sum", "_count"],
            Kind::Summary => &["", "_sum", "_count"],
            _ => &[""],
        };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name))
    }

    /// A histogram's bounds as numbers, without the infinite one.
    pub(crate) fn finite_bounds(&self) -> impl Iterator<Item = f64> {
        self.bounds.iter().filter_map(|bound| bound.parse().ok())
    }
}

impl Shape {
    /// How many words every series has.
    pub(crate) fn words(&self) -> usize {
        match self.kind {
            Kind::Counter | Kind::Summary => 2,
            Kind::Gauge => 1,
            Kind::InFlight | Kind::Event => 0,
            Kind::Histogram => self.classic_words() + self.native.map_or(0, NativeSchema::words),
        }
    }

    /// How many of a histogram's come before its native buckets.
    pub(crate) fn classic_words(&self) -> usize {
        self.bounds.len() + 2
    }

    /// How many more it needs to be flushed.
    pub(crate) fn flush_words(&self) -> usize {
        match self.kind {
            Kind::Counter => self.words(),
            Kind::Histogram => self.classic_words(),
            Kind::Summary => 5,
            Kind::Gauge | Kind::InFlight => 0,
            Kind::Event => 1,
        }
    }
}
