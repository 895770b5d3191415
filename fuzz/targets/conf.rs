//! Fuzzes the conf parser. Whatever the bytes are, loading them must not panic, and must give either a conf
//! or an error that points at a line of the file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = shmeter_proxy::Conf::from_bytes(bytes) {
        let message = error.to_string();
        // `from_bytes` gives the conf this path.
        assert!(message.starts_with("/conf/test.conf:"), "{message}");
        // The three lines are the cause, the source line, and a marker under the mistake.
        assert_eq!(message.lines().count(), 3, "{message}");
    }
});
