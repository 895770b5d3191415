//! Tests of the checker itself, on small made-up crates. They show that it reports each kind of
//! violation, however the import is written, and that it passes what is not an import.
//!
//! A rule such as `low < high` lets the module `high` import `low`, and not the reverse. Modules that a
//! comma separates are in the same layer, and may not import each other. The rules together are the *table of
//! layers*. `[""; 0]` is an empty list of messages, which means that the check found no violation.

use shmeter_layers::{LoadError, check};

/// Writes `files` (each a path and its text) as a crate, and returns the message of each violation.
fn violations(rules: &[&str], files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    check(folder.path(), rules).unwrap().iter().map(ToString::to_string).collect()
}

/// Checks a crate whose lower layer, `low.rs`, has the given text. Its upper layer defines `Item` and
/// some other items in `high/inner.rs`, and both `high/mod.rs` and `lib.rs` re-export `Item`.
fn violations_of_lower_layer(text: &str) -> Vec<String> {
    let inner = "
        pub struct Item;
        struct Private;
        pub fn inner() {}
        macro_rules! shout { () => {} }
        pub(crate) use shout;
        thread_local!(pub static GENERATED: u8 = 0);";
    let files = [
        ("lib.rs", "mod high; mod low; pub use high::Item as Renamed;"),
        ("high/mod.rs", "pub mod inner; pub use self::inner::{Item, inner}; pub use std::fmt::Debug;"),
        ("high/inner.rs", inner),
        ("low.rs", text),
    ];
    violations(&["low < high"], &files)
}

#[test]
fn an_import_of_a_higher_layer_is_reported_with_its_line_and_the_defining_file() {
    assert_eq!(
        violations_of_lower_layer("\n\nuse crate::Renamed;"),
        ["an import points the wrong way: low.rs:3 imports `crate::Renamed` from high/inner.rs"]
    );
}

#[test]
fn an_import_is_found_however_it_is_written() {
    for text in [
        "use crate::high::inner::Item;",
        "use super::high::{inner::{Item as Other}};",
        "use crate::high::inner;",
        "use crate::high::inner::shout;",
        "use crate::high::inner::GENERATED;",
        "use crate::high::{self}; fn f(_: high::Item) {}",
        "use crate::high::{self as upper}; fn f(_: upper::Item) {}",
        "use crate::high::*; fn f(_: Item) {}",
        "pub use crate::high::Item; fn f(_: self::Item) {}",
        "pub use crate::high::Item; fn f(_: Item) {}",
        "fn f() { use crate::high::Item; }",
        "fn f() { crate::high::Item::new(); }",
        "fn f(_: Vec<super::Renamed>) {}",
        "fn f() { println!(\"{}\", (1, crate::high::Item::new())); }",
        "macro_rules! make { () => { $crate::high::Item } }",
        "#[error(\"{}\", crate::Renamed)] struct Failure;",
        "impl crate::high::Item {}",
        "use crate::high::Item::*;",
        "mod inline { use super::super::high::Item; }",
        "#[cfg(not(test))] use crate::high::Item;",
    ] {
        let found = violations_of_lower_layer(text);
        assert_eq!(found.len(), 1, "{text}: {found:?}");
        assert!(found[0].starts_with("an import points the wrong way: low.rs:1 "), "{text}: {found:?}");
        assert!(found[0].ends_with(" from high/inner.rs"), "{text}: {found:?}");
    }
}

#[test]
fn tests_reexports_doc_links_and_other_crates_are_not_imports() {
    for text in [
        "#[cfg(test)] mod tests { use crate::high::Item; }",
        "#[cfg(test)] mod tests_in_a_file_that_is_not_read;",
        "struct Own; impl Own { #[cfg(test)] fn f(_: crate::Renamed) {} }",
        "pub use crate::high::Item;",
        "pub(crate) use crate::high::Item;",
        "/// See [`crate::high::Item`].\nfn f() {}",
        "use crate::high::Debug;",
        "use other_crate::high::Item;",
        "use crate::high::*; struct Item; fn f(_: Item) {}",
        "use crate::high::inner::*; fn f<Private>(_: Private) {}",
        "use crate::high::*; fn f() { assert!(value.inner()); }",
    ] {
        assert_eq!(violations_of_lower_layer(text), [""; 0], "{text}");
    }
}

#[test]
fn a_module_may_import_any_module_below_it_but_not_one_beside_it() {
    let files = [
        ("lib.rs", "mod base; mod left; mod right; mod top;"),
        ("base.rs", "pub struct Base;"),
        ("left.rs", "use crate::base::Base; pub struct Left;"),
        ("right.rs", "use crate::left::Left;"),
        ("top.rs", "use crate::{base::Base, left::Left};"),
    ];
    assert_eq!(violations(&["base < left < right", "right < top"], &files), [""; 0]);
    assert_eq!(
        violations(&["base < left, right < top"], &files),
        ["an import points the wrong way: right.rs:1 imports `crate::left::Left` from left.rs"]
    );
}

#[test]
fn the_crate_root_is_above_every_layer() {
    let files = [
        ("lib.rs", "mod a; mod b; const LIMIT: u8 = b::LIMIT;"),
        ("a.rs", "use crate::LIMIT;"),
        ("b.rs", "pub const LIMIT: u8 = 1;"),
    ];
    assert_eq!(
        violations(&["b < a"], &files),
        ["an import points the wrong way: a.rs:1 imports `crate::LIMIT` from lib.rs"]
    );
}

#[test]
fn the_table_must_name_exactly_the_top_level_modules() {
    let files =
        [("lib.rs", "mod kept; mod added; #[cfg(test)] mod tests;"), ("kept.rs", ""), ("added.rs", "")];
    assert_eq!(
        violations(&["kept < removed"], &files),
        [
            "the module `added` is missing from the table of layers",
            "the table of layers names `removed`, which is not a top-level module",
        ]
    );
}

#[test]
fn a_cycle_of_files_is_reported_with_each_import_on_it() {
    let files = [
        ("lib.rs", "mod m;"),
        ("m/mod.rs", "mod a; mod b; mod c; mod bystander;"),
        ("m/a.rs", "use super::b::B; pub struct A;"),
        ("m/b.rs", "pub struct B;\nuse super::c::C;"),
        ("m/c.rs", "pub struct C;\n\nimpl super::a::A {}"),
        ("m/bystander.rs", "use super::a::A;"),
    ];
    let expected = "these files form a cycle: m/a.rs, m/b.rs, m/c.rs
    m/a.rs:1 imports `super::b::B` from m/b.rs
    m/b.rs:2 imports `super::c::C` from m/c.rs
    m/c.rs:3 imports `super::a::A` from m/a.rs";
    assert_eq!(violations(&["m"], &files), [expected]);
}

#[test]
fn a_child_may_import_from_its_parent_only_if_the_parent_does_not_use_the_child() {
    let violations_with_parent = |parent| {
        let child = "use super::Parent; pub struct Child;";
        violations(&["m"], &[("lib.rs", "mod m;"), ("m/mod.rs", parent), ("m/child.rs", child)])
    };
    assert_eq!(violations_with_parent("mod child; pub use child::Child; struct Parent;"), [""; 0]);

    let found = violations_with_parent("mod child; struct Parent(child::Child);");
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(found[0].starts_with("these files form a cycle: m/child.rs, m/mod.rs\n"), "{found:?}");
}

#[test]
fn a_cycle_of_folders_is_reported_even_if_no_files_form_a_cycle() {
    let files = [
        ("lib.rs", "mod m;"),
        ("m/mod.rs", "mod a; mod b;"),
        ("m/a/mod.rs", "pub mod one; pub mod two;"),
        ("m/a/one.rs", "use crate::m::b::one::One;"),
        ("m/a/two.rs", "pub struct Two;"),
        ("m/b/mod.rs", "pub mod one; pub mod two;"),
        ("m/b/one.rs", "pub struct One;"),
        ("m/b/two.rs", "use crate::m::a::two::Two;"),
    ];
    let expected = "these folders and files form a cycle: m/a, m/b
    m/a/one.rs:1 imports `crate::m::b::one::One` from m/b/one.rs
    m/b/two.rs:1 imports `crate::m::a::two::Two` from m/a/two.rs";
    assert_eq!(violations(&["m"], &files), [expected]);
}

#[test]
fn modules_that_glob_import_each_other_are_resolved() {
    let files = [
        ("lib.rs", "mod a; mod b;"),
        ("a.rs", "pub use crate::b::*; pub struct A(String);"),
        ("b.rs", "pub use crate::a::*; pub struct B(A);"),
    ];
    assert_eq!(violations(&["a < b"], &files), [""; 0]);
    assert_eq!(
        violations(&["b < a"], &files),
        ["an import points the wrong way: b.rs:1 imports `A` from a.rs"]
    );
}

#[test]
fn a_file_that_is_missing_or_malformed_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("lib.rs"), "mod a;").unwrap();
    assert!(matches!(check(folder.path(), &["a"]), Err(LoadError::Read(..))));

    std::fs::write(folder.path().join("a.rs"), "fn").unwrap();
    assert!(matches!(check(folder.path(), &["a"]), Err(LoadError::Parse(..))));
}
