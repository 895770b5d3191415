//! Any bytes are either a conf or an error that names a line.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = shmeter_proxy::Conf::from_bytes(bytes) {
        let error = error.to_string();
        assert!(error.starts_with("/conf/test.conf:") && error.lines().count() == 3, "{error}");
    }
});
