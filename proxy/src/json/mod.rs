//! Picking values out of JSON as it streams past, in memory that does not grow with the body.
//!
//! A [`PathTree`] says which values are wanted. A [`Parser`] reads one document a piece at a time, and shows a
//! [`Visitor`] each wanted value. A [`Scanner`] finds the documents in a body, which may be one document, a
//! document on each line (NDJSON), or server-sent events (SSE).
//!
//! This layer knows nothing of HTTP, and uses no other layer.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod parser;
mod paths;
mod recent;
mod scanner;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use self::parser::{Parser, Progress};
pub(crate) use self::paths::{PathTree, Step};
pub(crate) use self::scanner::Scanner;
pub(crate) use self::value::{Kind, Value, Visitor};
