//! The command line, and the example conf.

use shmeter_test_kit::*;

use crate::harness::*;

#[test]
fn the_example_conf_works_by_itself() {
    let sandbox = Sandbox::new();
    let example = include_str!("../../../conf/shmeter.conf").replace("127.0.0.1", "@");
    sandbox.write("test.conf", &example.replace("size=32m;", "size=32m path=test.zone; pid test.pid;"));
    let _instance = Instance::start(&sandbox, sandbox.command(&[]));
    let response =
        Client::new(sandbox.address(8080)).request("GET", "/api/orders", &[("X-Tenant", b"acme")], b"");
    assert_contains(&response.text(), "You asked for /api/orders");
    let scrape = || ParsedScrape::parse(&Client::new(sandbox.address(9145)).get("/metrics").text());
    wait_until("it is counted", || scrape().sum("api_queue_depth") == 3.0);
    assert_eq!(scrape().get("api_requests_total{tenant=\"acme\",status=\"200\"}"), 1.0);
    scrape().assert_promtool_accepts();
}

#[test]
fn checking_a_conf_touches_nothing() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf { top: "error_log error.log;", ..DEFAULT_CONF });
    assert_contains(&sandbox.run(&["-t"]), "ok");
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 1);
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
    for args in [&["-t"][..], &[]] {
        assert_contains(&sandbox.refusal(args), expected);
    }
    sandbox.write("conf.d/b.conf", "include test.conf;");
    assert_contains(&sandbox.refusal(&["-t"]), "limit of 16");
    std::fs::remove_file(sandbox.path("test.conf")).unwrap();
    assert_contains(&sandbox.refusal(&["-t"]), "cannot read");
}

#[test]
fn a_conf_saved_on_windows_gives_the_same_result() {
    let sandbox = Sandbox::new();
    let server = "# naïve\nlocation /text {\n\treturn 200 'two\nlines é';\n}";
    let clean = TestConf { metrics: "counter a_total {\nhelp 'Größe';\n}", server, ..DEFAULT_CONF }.text();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n")).replace('@', &sandbox.ip.to_string());
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        std::fs::write(sandbox.path("test.conf"), bytes).unwrap();
        let instance = Instance::start(&sandbox, sandbox.command(&[]));
        assert_eq!(sandbox.get("/text").text(), "two\nlines é");
        assert_contains(&sandbox.scrape().text, "# HELP a_total Größe\n");
        instance.quit();
    }
}

#[test]
fn the_environment_is_read_once_and_kept_out_of_errors() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf {
        server: "location /env { return 200 $host-${env:SHMETER_TEST}; }",
        ..DEFAULT_CONF
    });
    assert_contains(&sandbox.refusal(&["-t"]), "SHMETER_TEST is not set");
    let mut command = sandbox.command(&[]);
    command.env("SHMETER_TEST", "$status; } \"${env:HOME}");
    let instance = Instance::start(&sandbox, command);
    assert_eq!(sandbox.get("/env").text(), "test-$status; } \"${env:HOME}");
    drop(instance);

    sandbox.configure(TestConf { top: "shutdown_delay ${env:SHMETER_TEST};", ..DEFAULT_CONF });
    assert!(!stderr_of_failure(sandbox.command(&["-t"]).env("SHMETER_TEST", "hush")).contains("hush"));
}

#[test]
fn dump_reads_the_zone_running_or_not_and_verify_only_when_stopped() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    for args in [&["dump"][..], &["verify"], &["-s", "quit"]] {
        assert_contains(&sandbox.refusal(args), "No such file");
    }
    let instance = sandbox.start(DEFAULT_CONF);
    sandbox.get("/");
    let scraped = sandbox.expect("shmeter_http_requests_total", 1);
    assert_eq!(
        sandbox.dump().with_prefix("shmeter_http_request_"),
        scraped.with_prefix("shmeter_http_request_")
    );
    assert_contains(&sandbox.refusal(&["verify"]), "in use");
    instance.quit();

    let before = std::fs::read(sandbox.path("test.zone")).unwrap();
    assert_eq!(sandbox.dump().sum("shmeter_http_requests_total"), 1.0);
    assert_contains(&sandbox.run(&["verify"]), " 0 bytes leaked");
    assert!(std::fs::read(sandbox.path("test.zone")).unwrap() == before);
    assert!(!sandbox.path("test.pid").exists());
}

#[test]
fn a_port_that_is_taken_is_named() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf { server: "listen @:18081;", ..DEFAULT_CONF });
    assert_contains(
        &sandbox.refusal(&[]),
        &format!("cannot listen on {}: Address already in use", sandbox.address(UPSTREAM_PORT)),
    );
}

#[test]
fn the_log_is_opened_again_on_sigusr1() {
    let sandbox = Sandbox::new();
    let server = "location /refused { proxy_pass http://@:1; }";
    let instance = sandbox.start(TestConf { top: "error_log error.log;", server, ..DEFAULT_CONF });
    std::fs::rename(sandbox.path("error.log"), sandbox.path("rotated.log")).unwrap();
    instance.signal(Signal::USR1);
    wait_until("a writer logs to the new file", || {
        sandbox.get("/refused");
        std::fs::read_to_string(sandbox.path("error.log")).is_ok_and(|log| log.contains("[error] writer"))
    });
    assert_eq!(sandbox.log(), "");
}

const COMMANDS: [&str; 8] = ["status", "top", "query", "usage", "dump", "verify", "completions", "man"];

#[test]
fn the_help_of_every_command_ends_in_examples() {
    let sandbox = Sandbox::new();
    assert_contains(&sandbox.run(&["--help"]), "Examples:\n  # Run in the foreground\n  shmeter -c ");
    for command in COMMANDS {
        let help = sandbox.run(&[command, "--help"]);
        assert_contains(help.split_once("Examples:").unwrap().1, &format!("\n  shmeter {command}"));
    }
}

#[test]
fn completions_offer_every_command_but_the_hidden_one() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.run(&["completions", shell]);
        COMMANDS.iter().for_each(|command| assert_contains(&script, command));
        assert!(!script.replace("workers", "").contains("worker"), "{script}");
    }
    let ask = "COMP_WORDS=(shmeter query --ev) COMP_CWORD=2; _shmeter shmeter --ev query; echo $COMPREPLY";
    let script = sandbox.run(&["completions", "bash"]) + ask;
    assert_eq!(stdout_of(required_program("bash", "bash").args(["-c", &script])), "--events\n");
}

#[test]
fn the_manual_is_one_page_with_every_command_but_the_hidden_one() {
    let page = Sandbox::new().run(&["man"]);
    let sections: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix(".SH ")).collect();
    assert_eq!(
        sections.join(", "),
        "NAME, SYNOPSIS, DESCRIPTION, OPTIONS, COMMANDS, SIGNALS, EXIT STATUS, ENVIRONMENT, FILES, \
        EXAMPLES, SEE ALSO"
    );
    let commands =
        page.lines().filter_map(|line| line.strip_prefix(".SS \"shmeter ")?.split([' ', '"']).next());
    assert_eq!(commands.collect::<Vec<_>>(), COMMANDS);
    assert_contains(&page, r"\-\-changed\-since");
    assert!(!page.contains('@'), "{page}");
}
