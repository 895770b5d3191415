//! The list of the modules that have parsers for the fuzzer to check.

pub(crate) use super::llm_usage::fuzzing::check as check_llm_body;
use super::{auth_basic, auth_jwt, files, proxy, rewrite};

/// Gives `input` to the parsers of each module.
pub(crate) fn check(input: &[u8]) {
    auth_basic::fuzzing::check(input);
    auth_jwt::fuzzing::check(input);
    files::fuzzing::check(input);
    proxy::fuzzing::check(input);
    rewrite::fuzzing::check(input);
}
