//! The type of one test of the store contract, and a macro that lists a file's tests.
//!
//! The contract's tests run against a store that the caller supplies, so they cannot be `#[test]`
//! functions. Each file lists its tests in a constant instead. A test that is missing from its list is dead
//! code, which the compiler reports.

use super::fixture::Fixture;

/// One test of the contract.
#[derive(Clone, Copy)]
pub(super) struct TestCase {
    /// The name of the function, which is reported if the test fails.
    pub(super) name: &'static str,
    /// The function, which panics if the store misbehaves.
    pub(super) run: fn(&Fixture<'_>),
}

/// Turns the names of test functions into a `&[TestCase]`.
macro_rules! test_cases {
    ($($function:ident),+ $(,)?) => {
        &[$(TestCase { name: stringify!($function), run: $function }),+]
    };
}
pub(super) use test_cases;
