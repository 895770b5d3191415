//! Files that are large, that change while they are sent, or that are not regular files.

use std::fs::File;
use std::process::Command;

use shmeter_test_kit::stdout_of;

use super::{compare, create_files, start_both};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const CONF: TestConf = TestConf { server: "location /www/ { root .; }", writers: 1, ..DEFAULT_CONF };

#[test]
fn a_large_file_arrives_whole_and_its_connection_is_reused() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/small"]);
    let mut content = vec![0; 1_000_003];
    fastrand::Rng::with_seed(1).fill(&mut content);
    std::fs::write(sandbox.path("www/large"), &content).unwrap();
    let _instance = sandbox.start(CONF);

    let mut client = sandbox.client();
    assert!(client.get("/www/large").body == content);
    assert!(
        client.get_with_headers("/www/large", &[("Range", b"bytes=70000-900000")]).body
            == content[70_000..=900_000]
    );
    assert_eq!(client.get("/www/small").text(), "www/small");
    // The file is opened for each request, so a new version is served at once.
    sandbox.write("www/small", "new");
    assert_eq!(client.get("/www/small").text(), "new");
}

#[test]
fn a_file_that_is_not_cached_arrives_whole_over_http2() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/small"]);
    let content: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    sandbox.write("www/large", &content);
    File::open(sandbox.path("www/large")).unwrap().sync_all().unwrap();
    // With these arguments, `dd` only drops the file from the kernel's cache.
    let arguments = ["if=www/large", "iflag=nocache", "count=0"];
    stdout_of(Command::new("dd").args(arguments).current_dir(sandbox.folder()));
    sandbox.create_certificate("site", "site.test");
    let http = "server {
        listen @:18443 ssl http2; ssl_certificate site.pem; ssl_certificate_key site.key;
        root www; route site;
    }";
    let _instance =
        sandbox.start(TestConf { http, metrics: "counter hits_total { label route $route; }", ..CONF });

    let received = stdout_of(&mut sandbox.curl(&["--http2", "https://site.test:18443/large"]));
    assert!(received.trim_end() == content.trim_end());
    sandbox.wait_for_sum(r#"hits_total{route="site"}"#, 1);
}

#[test]
fn ranges_that_span_several_chunks_are_those_of_nginx() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/large"]);
    sandbox.write("www/large", &(0..100_000).map(|number| format!("{number}\n")).collect::<String>());
    let both = start_both(&sandbox, "");
    let many: Vec<_> = (0..400).map(|number| format!("{}-{}", number * 1000, number * 1000 + 199)).collect();
    for list in ["0-65535,65536-65536,-70000", "300000-500000,1-2", &many.join(",")] {
        let response = compare(&both, "GET", "/large", &[("Range", format!("bytes={list}").as_bytes())]);
        assert_eq!(response.status, 206);
    }
}

#[test]
fn a_fifo_and_a_stalled_download_hold_up_no_other_request() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/small"]);
    stdout_of(Command::new("mkfifo").arg(sandbox.path("www/fifo")));
    // The file is sparse, so it takes no space.
    let huge = File::create(sandbox.path("www/huge")).unwrap();
    huge.set_len(8 << 30).unwrap();
    let _instance = sandbox.start(CONF);

    let mut download = sandbox.client().start_get("/www/huge");
    assert_eq!(download.try_receive_head().unwrap().header("content-length"), Some("8589934592"));
    assert_eq!(sandbox.get("/www/fifo").status, 404);
    assert_eq!(sandbox.get("/www/small").status, 200);
    let end = sandbox.client().get_with_headers("/www/huge", &[("Range", b"bytes=-2")]);
    assert_eq!(end.header("content-range"), Some("bytes 8589934590-8589934591/8589934592"));

    // A file that shrinks ends its download with a closed connection, which tells the client of the failure.
    huge.set_len(0).unwrap();
    download.read_until_closed();
    sandbox.wait_for_log("it has become shorter");
}
