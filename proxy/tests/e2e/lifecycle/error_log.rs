//! Rotating the error log.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on port 1 of that
//! address, so a request that is proxied there makes a writer log an error.

use shmeter_test_kit::{Signal, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn the_error_log_is_opened_again_on_sigusr1() {
    let sandbox = Sandbox::new();
    let server = "location /refused { proxy_pass http://@:1; }";
    let instance = sandbox.start(TestConf { top: "error_log error.log;", server, ..DEFAULT_CONF });

    std::fs::rename(sandbox.path("error.log"), sandbox.path("rotated.log")).unwrap();
    instance.signal(Signal::USR1);
    wait_until("a writer logs to the new file", || {
        sandbox.get("/refused");
        sandbox.read_or_empty("error.log").contains("[error] writer")
    });
    assert_eq!(sandbox.log(), "", "nothing goes to standard error");
}
