//! The command-line flags that shmeter shares with nginx, and running an nginx conf as it is.
//!
//! In the text of a conf, `@` stands for the test's own loopback address, and `(at)` for a real `@`.

use shmeter_test_kit::wait_until;

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_contains};

#[test]
fn a_check_lists_tuning_once_unless_it_is_quiet() {
    let sandbox = Sandbox::new();
    let tuning =
        TestConf { top: "events { }", http: "sendfile on;", server: "sendfile off;", ..DEFAULT_CONF };
    sandbox.configure(tuning);
    let stderr = String::from_utf8(sandbox.command(&["-t"]).output().unwrap().stderr).unwrap();
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_contains(&stderr, "no effect in shmeter: events, sendfile\n");

    let quiet = sandbox.command(&["-tq"]).output().unwrap();
    assert!(quiet.status.success() && quiet.stdout.is_empty() && quiet.stderr.is_empty(), "{quiet:?}");
    assert_contains(&sandbox.run_failing(&["-tq", "-g", "event { }"]), "command line:1: \"event\"");
    assert_eq!(sandbox.run(&["-v"]), sandbox.run(&["-V"]));
}

#[test]
fn a_listing_has_every_conf_file_and_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", "secret-in-a-file-0123456789\n");
    sandbox.write("included.conf", "add_header A ${env:SHOP_SECRET};");
    let top = r#"store { sink http http://me:secret-login(at)@:1/ "header=X-Key: secret-header"; }"#;
    let metrics = "auth_token_file tokens;";
    sandbox.configure(TestConf { top, metrics, http: "include included.conf;", ..DEFAULT_CONF });

    let listing = shmeter_test_kit::stdout_of(sandbox.command(&["-T"]).env("SHOP_SECRET", "secret-value"));
    assert_contains(&listing, "test.conf:\npid test.pid;");
    assert_contains(&listing, "included.conf:\nadd_header A ${env:SHOP_SECRET};");
    assert!(!listing.contains("secret-"), "{listing}");
}

#[test]
fn a_prefix_global_directives_and_an_error_log_last_through_a_reload_and_an_upgrade() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("conf")).unwrap();
    sandbox.write("conf/server.conf", "server { listen @:18080; return 200 ok; }");
    sandbox.write("conf/nginx.conf", "events { } http { access_log access.log; include server.conf; }");
    let globals = format!(
        "daemon off; pid a.pid; shm_zone size=8m path=a.zone; worker_processes 1; metrics {{ listen {}; }}",
        sandbox.address(19145)
    );
    let command = |more: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_shmeter"));
        command.arg("-p").arg(sandbox.folder()).env_remove("NOTIFY_SOCKET");
        command.args(["-c", "conf/nginx.conf", "-e", "error.log", "-g", &globals]).args(more);
        command
    };
    let _instance = Instance::start(&sandbox, command(&[]));
    for change in ["reload", "upgrade"] {
        shmeter_test_kit::stdout_of(&mut command(&["-s", change]));
        assert_eq!(sandbox.get(&format!("/{change}")).text(), "ok");
        wait_until("the request is logged", || sandbox.read("access.log").contains(change));
    }
    assert!(sandbox.path("a.pid").exists());
    assert_contains(&sandbox.read("error.log"), "reloaded");

    // The conf declares no metric, and the status page still has its figures.
    sandbox.wait_for_sum("shmeter_http_requests_total", 2);
    assert_eq!(sandbox.reader_get("/").status, 200);
    assert_eq!(sandbox.reader_get("/api/v1/overview").status, 200);
}
