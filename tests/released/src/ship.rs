//! The released API of `shmeter::ship`.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use shmeter::ship::{FileSink, HttpSink, Measure, Row, Sink, SinkError};
use shmeter::store::{Field, Fold, Millis};
use shmeter::{Error, Kind};
use uuid::Uuid;

use crate::implements::implements;

const _: fn(SinkError) -> Box<dyn std::error::Error + Send + Sync> = std::convert::identity;

pub mod measure {
    use super::*;

    implements!(Measure: Clone + Debug + PartialEq);
    implements!(Measure: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: Measure) {
        match this {
            Measure::Value(inner) => {
                let _: f64 = inner;
            }
            Measure::Histogram { buckets, sum, count, .. } => {
                let _: Vec<(f64, u64)> = buckets;
                let _: f64 = sum;
                let _: u64 = count;
            }
            Measure::Summary(inner) => {
                let _: Fold = inner;
            }
            Measure::Event { ts, fields, .. } => {
                let _: Millis = ts;
                let _: BTreeMap<String, Field> = fields;
            }
            _ => {}
        }
    }
}

pub mod file_sink {
    use super::*;

    implements!(FileSink: Clone + Debug + Sink);
    implements!(FileSink: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn new(path: impl AsRef<Path>) -> FileSink {
        FileSink::new(path)
    }
}

pub mod http_sink {
    use super::*;

    implements!(HttpSink: Clone + Sink);
    implements!(HttpSink: Send + Sync + Unpin);

    const _: fn(&str) -> Result<HttpSink, Error> = HttpSink::new;
    const _: fn(HttpSink, &str, &str) -> Result<HttpSink, Error> = HttpSink::header;
    const _: fn(HttpSink, Duration) -> HttpSink = HttpSink::timeout;
}

pub mod row {
    use super::*;

    implements!(Row: Clone + Debug + PartialEq + Serialize);
    implements!(Row: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn fields(this: Row) {
        let Row { id, metric, kind, window, resolution, labels, measure, .. } = this;
        let _: Uuid = id;
        let _: String = metric;
        let _: Kind = kind;
        let _: Millis = window;
        let _: Duration = resolution;
        let _: BTreeMap<String, String> = labels;
        let _: Measure = measure;
    }
}

pub mod sink {
    use super::*;

    /// Implements only the methods that the release required, by forwarding each call.
    pub struct Minimal<T>(pub T);

    impl<T: Sink> Sink for Minimal<T> {
        fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
            T::write(&mut self.0, rows)
        }
    }

    pub fn supertraits(this: impl Sink) -> impl Send {
        this
    }
}

/// A closure is a sink, and a sink can be used as a trait object.
pub fn closure_as_sink(
    closure: impl FnMut(&[Row]) -> Result<(), SinkError> + Send + 'static,
) -> Box<dyn Sink> {
    Box::new(closure)
}
