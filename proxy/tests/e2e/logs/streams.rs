//! Logs on standard output and standard error, when those are pipes or sockets.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use super::{DROPPED_ACCESS_LINES, quit, send_requests, start_with_streams};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Reads `stream` in the background, until every process has closed the other end.
fn collect(stream: impl Read + Send + 'static) -> JoinHandle<String> {
    thread::spawn(|| io::read_to_string(stream).unwrap())
}

#[test]
fn the_standard_streams_work_when_they_are_sockets() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("/dev/stdout", sandbox.path("link.log")).unwrap();
    sandbox.configure(TestConf {
        top: "error_log /dev/stderr;",
        http: "log_format direct 'direct $uri'; access_log /dev/stdout direct;
            log_format linked 'linked $uri'; access_log link.log linked;",
        ..DEFAULT_CONF
    });
    let (stdout_reader, stdout) = UnixStream::pair().unwrap();
    let (stderr_reader, stderr) = UnixStream::pair().unwrap();
    let stdout_text = collect(stdout_reader);
    let stderr_text = collect(stderr_reader);
    let mut command = sandbox.command(&[]);
    command.stdout(OwnedFd::from(stdout)).stderr(OwnedFd::from(stderr));

    let master = start_with_streams(&sandbox, command);
    sandbox.get("/page");
    quit(&sandbox, master);

    let stdout_text = stdout_text.join().unwrap();
    assert_contains(&stdout_text, "direct /page\n");
    assert_contains(&stdout_text, "linked /page\n");
    let stderr_text = stderr_text.join().unwrap();
    assert_contains(&stderr_text, "ready: ");
    assert!(stderr_text.ends_with(": stopped\n"), "{stderr_text}");
}

#[test]
fn long_lines_of_several_processes_and_logs_do_not_mix_in_one_pipe() {
    const LETTERS: [&str; 4] = ["a", "b", "c", "d"];
    const REQUESTS_PER_CLIENT: usize = 15;
    // Twelve copies of the query are more than a pipe holds, so no line fits in a single write.
    const QUERY_LENGTH: usize = 6000;
    const COPIES: usize = 12;

    let sandbox = Sandbox::new();
    let http = format!(
        "log_format long {}; access_log /dev/stdout long; access_log /dev/stderr long;",
        "$args".repeat(COPIES)
    );
    sandbox.configure(TestConf { writers: 3, top: "error_log error.log;", http: &http, ..DEFAULT_CONF });
    let (reader, pipe) = io::pipe().unwrap();
    let text = collect(reader);
    let mut command = sandbox.command(&[]);
    command.stdout(pipe.try_clone().unwrap()).stderr(pipe);

    let master = start_with_streams(&sandbox, command);
    thread::scope(|scope| {
        for letter in LETTERS {
            let target = format!("/?{}", letter.repeat(QUERY_LENGTH));
            let sandbox = &sandbox;
            scope.spawn(move || {
                // A new connection for each request spreads the requests over the writers.
                for _ in 0..REQUESTS_PER_CLIENT {
                    send_requests(sandbox, &target, 1, 200);
                }
            });
        }
    });
    quit(&sandbox, master);

    let text = text.join().unwrap();
    let whole_lines = LETTERS.map(|letter| letter.repeat(QUERY_LENGTH * COPIES));
    assert!(text.lines().all(|line| whole_lines.iter().any(|whole| whole == line)));
    let dropped = sandbox.dump().sum(DROPPED_ACCESS_LINES) as usize;
    assert_eq!(text.lines().count() + dropped, 2 * LETTERS.len() * REQUESTS_PER_CLIENT);
}
