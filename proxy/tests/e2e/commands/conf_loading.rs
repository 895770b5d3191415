//! How the program reads a conf, at start-up and with `-t`, and how it reports mistakes in one.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream listens on its
//! port 18081. `Sandbox::configure` replaces the `@` as it writes the conf.

use shmeter_test_kit::stderr_of_failure;

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, UPSTREAM_PORT, assert_contains};

#[test]
fn checking_a_conf_creates_no_files() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf { top: "error_log error.log;", ..DEFAULT_CONF });
    assert_contains(&sandbox.run(&["-t"]), "ok");
    // The one file is the conf itself: there is no log, pid file or zone.
    assert_eq!(sandbox.folder().read_dir().unwrap().count(), 1);
}

#[test]
fn a_mistake_is_shown_with_its_file_line_and_source() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("conf.d")).unwrap();
    sandbox.write("test.conf", "metrics {\n    include conf.d/*.conf;\n}\nhttp { }\n");
    sandbox.write("conf.d/a.conf", "counter fine_total { }\n");
    sandbox.write("conf.d/b.conf", "counter hits_total {\n    lable tenant $host;\n}\n");
    let expected = "conf.d/b.conf:2: unknown directive \"lable\"; did you mean \"label\"?
  2 |     lable tenant $host;
    |     ^^^^^\n";
    assert_contains(&sandbox.run_failing(&["-t"]), expected);
    // With no arguments, `shmeter` tries to start an instance.
    assert_contains(&sandbox.run_failing(&[]), expected);

    // The two files now include each other, which ends at the limit on nesting.
    sandbox.write("conf.d/b.conf", "include test.conf;");
    assert_contains(&sandbox.run_failing(&["-t"]), "limit of 16");

    std::fs::remove_file(sandbox.path("test.conf")).unwrap();
    assert_contains(&sandbox.run_failing(&["-t"]), "cannot read");
}

#[test]
fn a_conf_saved_on_windows_gives_the_same_result() {
    let sandbox = Sandbox::new();
    let conf = TestConf {
        metrics: "counter a_total {\nhelp 'Größe';\n}",
        server: "# naïve\nlocation /text {\n\treturn 200 'two\nlines é';\n}",
        ..DEFAULT_CONF
    };
    // Windows editors end lines with CRLF, start the file with a byte order mark, and may use UTF-16.
    let with_crlf = conf.text().replace('\n', "\r\n").replace('@', &sandbox.ip.to_string());
    let text = format!("\u{feff}{with_crlf}");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf8 = text.into_bytes();

    for bytes in [utf8, utf16] {
        std::fs::write(sandbox.path("test.conf"), bytes).unwrap();
        let instance = sandbox.start_configured();
        assert_eq!(sandbox.get("/text").text(), "two\nlines é");
        assert_contains(&sandbox.scrape().text, "# HELP a_total Größe\n");
        instance.quit();
    }
}

#[test]
fn an_environment_variable_is_inserted_as_plain_text_and_kept_out_of_errors() {
    let sandbox = Sandbox::new();
    let server = "location /env { return 200 $host-${env:SHMETER_TEST}; }";
    sandbox.configure(TestConf { server, ..DEFAULT_CONF });
    assert_contains(&sandbox.run_failing(&["-t"]), "SHMETER_TEST is not set");

    // The value is full of conf syntax, none of which may take effect.
    let mut command = sandbox.command(&[]);
    command.env("SHMETER_TEST", "$status; } \"${env:HOME}");
    let instance = Instance::start(&sandbox, command);
    // `$host` is `test`, which the tests' client sends in its `Host` header.
    assert_eq!(sandbox.get("/env").text(), "test-$status; } \"${env:HOME}");
    drop(instance);

    // A value may be a secret, so the error about an invalid one must not quote it.
    sandbox.configure(TestConf { top: "shutdown_delay ${env:SHMETER_TEST};", ..DEFAULT_CONF });
    let error = stderr_of_failure(sandbox.command(&["-t"]).env("SHMETER_TEST", "hush"));
    assert!(!error.contains("hush"));
}

#[test]
fn a_port_that_is_taken_is_named_in_the_error() {
    let sandbox = Sandbox::new();
    // The sandbox's upstream server already listens on this port.
    sandbox.configure(TestConf { server: "listen @:18081;", ..DEFAULT_CONF });
    let expected = format!("cannot listen on {}: Address already in use", sandbox.address(UPSTREAM_PORT));
    assert_contains(&sandbox.run_failing(&[]), &expected);
}
