//! A program that uses every public item of the released commit, 0f8a08c, under its released name and
//! path. Nothing here is ever run. If this crate stops compiling, a change has broken the release's users,
//! so fix the change and leave this crate as it is.
//!
//! `cargo-semver-checks` cannot do this job, because it does not follow an item that has moved to another
//! crate and is re-exported from there.
//!
//! To *pin* an item is to use it in a way that compiles only while the item keeps its released form.
//!
//! Each type or trait has a module of its own. In this table, `fields`, `variants`, `identity` and `Minimal`
//! are the names of the items in such a module that do the pinning.
//!
//! | Item | How it is pinned |
//! |---|---|
//! | A function or a method | It is assigned to a function pointer of its released type. |
//! | A function that no simple pointer type describes | A function with the same signature calls it. |
//! | A struct's fields | `fields` takes the struct apart. It has `..` only if users had to write that. |
//! | An enum's variants | `variants` matches on each. It has a `_` arm only if users had to write one. |
//! | A constant | It is assigned to a constant of its released type. |
//! | A type alias | `identity` converts it to the type that it stood for. |
//! | A trait | `Minimal` implements it with only the methods that were required. |
//! | A trait implementation, or an auto trait such as `Send` | `implements!` requires it. |
//!
//! The functions that take a `Conf` are pinned by calls and not by function pointers, so that they are free
//! to become generic.
//!
//! The items were listed from rustdoc's JSON output for that commit, with every feature except
//! `crash-points`. `tests/confs.rs` checks that the commit's example confs still load.

#![allow(deprecated, reason = "some released names are now deprecated aliases")]

mod implements;

pub mod metrics;
pub mod proxy;
pub mod query;
pub mod reader;
pub mod scrape;
pub mod ship;
pub mod shm;
pub mod store;
pub mod usage;
