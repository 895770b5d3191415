//! One `redis-server` process, with a port and a temporary folder of its own.
//!
//! The environment variable `REDIS_SERVER` names another program to run, such as `valkey-server`.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult, Value};
use tempfile::TempDir;

use crate::addresses::free_port;
use crate::commands::{required_program, stdout_of};
use crate::waiting::wait_until;

/// A Redis server on 127.0.0.1, which is killed when this value is dropped.
pub struct Redis {
    /// The port that the server listens on. It stays the same across restarts.
    pub port: u16,
    /// Command-line arguments that follow the name of the configuration file.
    extra_args: &'static [&'static str],
    /// Holds the server's configuration, log and data.
    folder: TempDir,
    /// `None` while the server is killed.
    process: Option<Child>,
}

impl Redis {
    /// Starts a server, and waits until it answers. `settings` are extra lines for its `redis.conf`.
    pub fn start(settings: &str) -> Redis {
        Redis::start_with_args(settings, &[])
    }

    /// Like [`Redis::start`], for a server that also accepts TLS. Returns the server and its port for TLS.
    /// [`Certificates::redis_settings`](crate::Certificates::redis_settings) gives the `settings` that it needs.
    pub fn start_with_tls(settings: &str) -> (Redis, u16) {
        let tls_port = free_port();
        (Redis::start(&format!("tls-port {tls_port}\n{settings}")), tls_port)
    }

    pub(super) fn start_with_args(settings: &str, extra_args: &'static [&'static str]) -> Redis {
        let port = free_port();
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().display();
        let conf = format!("port {port}\nbind 127.0.0.1\ndir {dir}\nlogfile log\n{settings}\n");

        let mut redis = Redis { port, extra_args, folder, process: None };
        std::fs::write(redis.path("redis.conf"), conf).unwrap();
        redis.restart();
        redis
    }

    /// Kills the server with `SIGKILL`, so that it has no chance to save its data.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Kills the server if it is running, starts it on the same port and folder, and waits until it
    /// answers.
    pub fn restart(&mut self) {
        self.kill();
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let mut process = Command::new(program)
            .arg(self.path("redis.conf"))
            .args(self.extra_args)
            .stdout(Stdio::null())
            .spawn()
            .expect("this test needs redis-server: run scripts/test, or apt-get install redis-server");
        wait_until("Redis answers", || {
            let is_running = process.try_wait().unwrap().is_none();
            assert!(is_running, "{:?}", std::fs::read_to_string(self.path("log")));
            self.answers_ping()
        });
        self.process = Some(process);
    }

    /// Returns `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Returns `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Runs a command on a new connection, and returns the reply. `command` is split at spaces, so
    /// no argument can contain one.
    pub fn try_query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        query_port(self.port, command)
    }

    /// Like [`Redis::query`], for code that has only the server's port.
    #[track_caller]
    pub fn query_port<T: FromRedisValue>(port: u16, command: &str) -> T {
        query_port(port, command).unwrap()
    }

    /// Runs `redis-cli` with `args`, gives it `input`, and asserts that Redis answers with no error.
    #[track_caller]
    pub fn run_cli(&self, args: &[&str], input: &[u8]) {
        let input_path = self.path("input");
        std::fs::write(&input_path, input).unwrap();
        let mut cli = required_program("redis-cli", "redis-server");
        cli.arg("-p").arg(self.port.to_string()).args(args).stdin(File::open(input_path).unwrap());
        let output = stdout_of(&mut cli);
        assert!(!output.contains("ERR") && !output.contains("Invalid"), "{output}");
    }

    /// Like [`Redis::try_query`], but panics if the command fails.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_query(command).unwrap()
    }

    /// Like [`Redis::query`], but discards the reply.
    #[track_caller]
    pub fn execute(&self, command: &str) {
        self.query::<()>(command);
    }

    /// Puts the server under such memory pressure that it evicts every key that its `maxmemory-policy` allows,
    /// and then lifts the limit on its memory.
    pub fn evict_all_that_policy_allows(&self) {
        self.execute("CONFIG SET maxmemory 1");
        // Redis evicts a few keys before each command, and refuses writes once there is nothing left to evict.
        wait_until("Redis has nothing left to evict", || {
            self.try_query::<()>("SET filler 1").is_err_and(|error| error.code() == Some("OOM"))
        });
        self.execute("CONFIG SET maxmemory 0");
    }

    /// Returns the run time of the slowest Lua script in the server's slow log, or zero if there is none.
    ///
    /// Other commands are left out, because the `SLOWLOG RESET` with which a caller clears a long log is
    /// itself slow, and could be the slowest entry.
    pub fn longest_script(&self) -> Duration {
        // A count of -1 asks for every entry.
        let slow_log: Vec<Vec<Value>> = self.query("SLOWLOG GET -1");
        let mut longest = Duration::ZERO;
        for entry in slow_log {
            // An entry holds an id, a timestamp, a run time in microseconds, and the command's words.
            let micros = u64::from_redis_value_ref(&entry[2]).unwrap();
            let words = Vec::<Vec<u8>>::from_redis_value_ref(&entry[3]).unwrap();
            if words[0].starts_with(b"EVAL") {
                longest = longest.max(Duration::from_micros(micros));
            }
        }
        longest
    }

    fn answers_ping(&self) -> bool {
        match self.try_query::<()>("PING") {
            Ok(()) => true,
            // A server that asks for a password is up.
            Err(error) => error.code() == Some("NOAUTH"),
        }
    }

    fn path(&self, file_name: &str) -> PathBuf {
        self.folder.path().join(file_name)
    }
}

fn query_port<T: FromRedisValue>(port: u16, command: &str) -> RedisResult<T> {
    let mut connection = redis::Client::open(("127.0.0.1", port))?.get_connection()?;
    let words: Vec<&str> = command.split(' ').collect();
    redis::Cmd::new().arg(words).query(&mut connection)
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
