//! Fuzzes the parsers that see bytes from the network or from an htpasswd file. The checks are beside the
//! parsers, and `proxy/src/fuzzing.rs` leads to them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shmeter_proxy::fuzzing::check_parsers(bytes));
