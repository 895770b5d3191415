//! The command line, and the example conf.

use crate::harness::*;

#[test]
fn the_example_conf_works_by_itself() {
    let site = Site::new();
    let example = include_str!("../../../conf/shmeter.conf").replace("127.0.0.1", "@");
    site.write("test.conf", &example.replace("size=32m;", "size=32m path=test.zone; pid test.pid;"));
    let _instance = Instance::start(&site, site.command(&[]));
    let response =
        Client::new(site.address(8080)).request("GET", "/api/orders", &[("X-Tenant", b"acme")], b"");
    assert_has(&response.text(), "You asked for /api/orders");
    let scrape = || Scrape::parse(&Client::new(site.address(9145)).get("/metrics").text());
    wait_until("it is counted", || scrape().sum("api_queue_depth") == 3.0);
    assert_eq!(scrape().get("api_requests_total{tenant=\"acme\",status=\"200\"}"), 1.0);
    scrape().assert_promtool_accepts();
}

#[test]
fn checking_a_conf_touches_nothing() {
    let site = Site::new();
    site.configure(Parts { top: "error_log error.log;", ..PLAIN });
    assert_has(&site.run(&["-t"]), "ok");
    assert_eq!(site.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn a_mistake_is_shown_with_its_file_line_and_source() {
    let site = Site::new();
    std::fs::create_dir(site.path("conf.d")).unwrap();
    site.write("test.conf", "metrics {\n    include conf.d/*.conf;\n}\nhttp { }\n");
    site.write("conf.d/a.conf", "counter fine_total { }\n");
    site.write("conf.d/b.conf", "counter hits_total {\n    lable tenant $host;\n}\n");
    let expected = "conf.d/b.conf:2: unknown directive \"lable\"; did you mean \"label\"?
  2 |     lable tenant $host;
    |     ^^^^^\n";
    for args in [&["-t"][..], &[]] {
        assert_has(&site.refusal(args), expected);
    }
    site.write("conf.d/b.conf", "include test.conf;");
    assert_has(&site.refusal(&["-t"]), "limit of 16");
    std::fs::remove_file(site.path("test.conf")).unwrap();
    assert_has(&site.refusal(&["-t"]), "cannot read");
}

#[test]
fn a_conf_saved_on_windows_gives_the_same_result() {
    let site = Site::new();
    let server = "# naïve\nlocation /text {\n\treturn 200 'two\nlines é';\n}";
    let clean = Parts { metrics: "counter a_total {\nhelp 'Größe';\n}", server, ..PLAIN }.text();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n")).replace('@', &site.ip.to_string());
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        std::fs::write(site.path("test.conf"), bytes).unwrap();
        let instance = Instance::start(&site, site.command(&[]));
        assert_eq!(site.get("/text").text(), "two\nlines é");
        assert_has(&site.scrape().text, "# HELP a_total Größe\n");
        instance.quit();
    }
}

#[test]
fn the_environment_is_read_once_and_kept_out_of_errors() {
    let site = Site::new();
    site.configure(Parts { server: "location /env { return 200 $host-${env:SHMETER_TEST}; }", ..PLAIN });
    assert_has(&site.refusal(&["-t"]), "SHMETER_TEST is not set");
    let mut command = site.command(&[]);
    command.env("SHMETER_TEST", "$status; } \"${env:HOME}");
    let instance = Instance::start(&site, command);
    assert_eq!(site.get("/env").text(), "test-$status; } \"${env:HOME}");
    drop(instance);

    site.configure(Parts { top: "shutdown_delay ${env:SHMETER_TEST};", ..PLAIN });
    assert!(!complaint(site.command(&["-t"]).env("SHMETER_TEST", "hush")).contains("hush"));
}

#[test]
fn dump_reads_the_zone_running_or_not_and_verify_only_when_stopped() {
    let site = Site::new();
    site.configure(PLAIN);
    for args in [&["dump"][..], &["verify"], &["-s", "quit"]] {
        assert_has(&site.refusal(args), "No such file");
    }
    let instance = site.start(PLAIN);
    site.get("/");
    let scraped = site.expect("shmeter_http_requests_total", 1);
    assert_eq!(site.dump().all("shmeter_http_request_"), scraped.all("shmeter_http_request_"));
    assert_has(&site.refusal(&["verify"]), "in use");
    instance.quit();

    let before = std::fs::read(site.path("test.zone")).unwrap();
    assert_eq!(site.dump().sum("shmeter_http_requests_total"), 1.0);
    assert_has(&site.run(&["verify"]), " 0 bytes leaked");
    assert!(std::fs::read(site.path("test.zone")).unwrap() == before);
    assert!(!site.path("test.pid").exists());
}

#[test]
fn a_port_that_is_taken_is_named() {
    let site = Site::new();
    site.configure(Parts { server: "listen @:18081;", ..PLAIN });
    assert_has(
        &site.refusal(&[]),
        &format!("cannot listen on {}: Address already in use", site.address(UPSTREAM)),
    );
}

#[test]
fn the_log_is_opened_again_on_sigusr1() {
    let site = Site::new();
    let server = "location /refused { proxy_pass http://@:1; }";
    let instance = site.start(Parts { top: "error_log error.log;", server, ..PLAIN });
    std::fs::rename(site.path("error.log"), site.path("rotated.log")).unwrap();
    instance.signal(Signal::USR1);
    wait_until("a writer logs to the new file", || {
        site.get("/refused");
        std::fs::read_to_string(site.path("error.log")).is_ok_and(|log| log.contains("[error] writer"))
    });
    assert_eq!(site.log(), "");
}

const COMMANDS: [&str; 8] = ["status", "top", "query", "usage", "dump", "verify", "completions", "man"];

#[test]
fn the_help_of_every_command_ends_in_examples() {
    let site = Site::new();
    assert_has(&site.run(&["--help"]), "Examples:\n  # Run in the foreground\n  shmeter -c ");
    for command in COMMANDS {
        let help = site.run(&[command, "--help"]);
        assert_has(help.split_once("Examples:").unwrap().1, &format!("\n  shmeter {command}"));
    }
}

#[test]
fn completions_offer_every_command_but_the_hidden_one() {
    let site = Site::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = site.run(&["completions", shell]);
        COMMANDS.iter().for_each(|command| assert_has(&script, command));
        assert!(!script.replace("workers", "").contains("worker"), "{script}");
    }
    let ask = "COMP_WORDS=(shmeter query --ev) COMP_CWORD=2; _shmeter shmeter --ev query; echo $COMPREPLY";
    let script = site.run(&["completions", "bash"]) + ask;
    assert_eq!(output_of(tool("bash", "bash").args(["-c", &script])), "--events\n");
}

#[test]
fn the_manual_is_one_page_with_every_command_but_the_hidden_one() {
    let page = Site::new().run(&["man"]);
    let sections: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix(".SH ")).collect();
    assert_eq!(
        sections.join(", "),
        "NAME, SYNOPSIS, DESCRIPTION, OPTIONS, COMMANDS, SIGNALS, EXIT STATUS, ENVIRONMENT, FILES, \
        EXAMPLES, SEE ALSO"
    );
    let commands =
        page.lines().filter_map(|line| line.strip_prefix(".SS \"shmeter ")?.split([' ', '"']).next());
    assert_eq!(commands.collect::<Vec<_>>(), COMMANDS);
    assert_has(&page, r"\-\-changed\-since");
    assert!(!page.contains('@'), "{page}");
}
