//! The entry points of the fuzz targets `parsers` and `bodies`. This module exists only in tests and in builds for fuzzing.
//!
//! Each layer keeps its checks in a `fuzzing.rs` of its own, from which its private parsers can be reached.

use crate::{http, json, modules, net, upstream};

/// Gives `input` to each parser that sees bytes from the network or from an htpasswd file.
///
/// # Panics
///
/// Panics if a parser does, or if a parser's result breaks one of its promises.
pub fn check_parsers(input: &[u8]) {
    net::fuzzing::check(input);
    http::fuzzing::check(input);
    upstream::dns_fuzzing::check(input);
    modules::fuzzing::check(input);
}

/// Has `body` read for `json_value` and `llm_usage`, whole and in chunks of `chunk_length`.
///
/// # Panics
///
/// Panics if the reading does, or if its result breaks one of its promises.
pub fn check_body(body: &[u8], chunk_length: usize) {
    json::fuzzing::check(body, chunk_length);
    modules::fuzzing::check_llm_body(body, chunk_length);
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/seeds/parsers");

    #[test]
    fn mangled_seeds_break_no_parser() {
        let seeds: Vec<_> = fs::read_dir(SEEDS).unwrap().map(|file| file.unwrap().path()).collect();
        assert!(!seeds.is_empty());
        for path in seeds {
            let seed = fs::read(path).unwrap();
            check_parsers(&seed);
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..300 {
                let mut input = seed.clone();
                for _ in 0..random.usize(1..4) {
                    let byte = if random.bool() { random.u8(..) } else { seed[random.usize(..seed.len())] };
                    input[random.usize(..seed.len())] = byte;
                }
                input.truncate(random.usize(..3 * seed.len()));
                check_parsers(&input);
            }
        }
    }
}
