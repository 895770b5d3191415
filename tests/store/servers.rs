//! Real Redis servers, which end with their tests.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::FromRedisValue;
use tempfile::TempDir;

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A port that is free, and so is the one for a cluster's bus. Both are below those that the kernel
/// hands to clients, so nothing takes them while a server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = (std::process::id() % 100) as u16 * 100;
    let is_free = |port: &u16| {
        [*port, port + 10_000].iter().all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    std::iter::repeat_with(|| 10_000 + (start + NEXT.fetch_add(1, Relaxed)) % 10_000).find(is_free).unwrap()
}

pub struct Redis {
    pub port: u16,
    args: &'static [&'static str],
    folder: TempDir,
    process: Option<Child>,
}

impl Redis {
    /// `settings` are lines of `redis.conf`.
    pub fn start(settings: &str) -> Redis {
        Redis::launch(settings, &[])
    }

    fn launch(settings: &str, args: &'static [&'static str]) -> Redis {
        let mut redis =
            Redis { port: free_port(), args, folder: tempfile::tempdir().unwrap(), process: None };
        let (port, folder) = (redis.port, redis.folder.path().display());
        std::fs::write(
            redis.path("redis.conf"),
            format!("port {port}\nbind 127.0.0.1\ndir {folder}\nlogfile log\n{settings}\n"),
        )
        .unwrap();
        redis.restart();
        redis
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let started =
            Command::new(program).arg(self.path("redis.conf")).args(self.args).stdout(Stdio::null()).spawn();
        let mut process =
            started.expect("this test needs redis-server: run scripts/test, or apt-get install redis-server");
        wait_until("Redis answers", || {
            assert!(process.try_wait().unwrap().is_none(), "{:?}", std::fs::read_to_string(self.path("log")));
            self.try_ask::<()>("PING").map_or_else(|error| error.code() == Some("NOAUTH"), |()| true)
        });
        self.process = Some(process);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn try_ask<T: FromRedisValue>(&self, command: &str) -> redis::RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_ask(command).unwrap()
    }

    #[track_caller]
    pub fn tell(&self, command: &str) {
        self.ask(command)
    }

    /// By the slow log, or zero. Clearing a long log is slow itself, so only scripts count.
    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn longest_script(&self) -> Duration {
        let log: Vec<Vec<redis::Value>> = self.ask("SLOWLOG GET -1");
        let words = |entry: &[redis::Value]| Vec::<Vec<u8>>::from_redis_value_ref(&entry[3]).unwrap();
        let scripts = log.iter().filter(|entry| words(entry)[0].starts_with(b"EVAL"));
        Duration::from_micros(
            scripts.map(|entry| u64::from_redis_value_ref(&entry[2]).unwrap()).max().unwrap_or(0),
        )
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Cluster(pub [Redis; 3]);

impl Cluster {
    pub fn start() -> Cluster {
        let nodes = [(); 3].map(|()| Redis::start("cluster-enabled yes"));
        for (index, (node, slots)) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]).enumerate() {
            node.tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            nodes[a].tell(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[b].port));
        }
        wait_until("the cluster is up", || {
            nodes.iter().all(|node| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok"))
        });
        Cluster(nodes)
    }

    /// It names a node that is down, and only one that is up.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{},{}", free_port(), self.0[0].address())
    }
}

/// A primary, its replica, and three sentinels.
pub struct Watched {
    pub servers: [Redis; 2],
    pub sentinels: [Redis; 3],
}

impl Watched {
    /// The sentinels replace a primary that has been silent for `millis`.
    pub fn start(millis: u32) -> Watched {
        let primary = Redis::start("repl-diskless-sync-delay 0");
        let replica =
            Redis::start(&format!("repl-diskless-sync-delay 0\nreplicaof 127.0.0.1 {}", primary.port));
        wait_until("the replica has synced", || {
            replica.ask::<String>("INFO replication").contains("master_link_status:up")
        });
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main {millis}\nsentinel failover-timeout main 3000",
            primary.port
        );
        let sentinels = [(); 3].map(|()| Redis::launch(&watch, &["--sentinel"]));
        wait_until("the sentinels know everyone", || {
            sentinels
                .iter()
                .all(|sentinel| sentinel.ask::<String>("INFO sentinel").contains("slaves=1,sentinels=3"))
        });
        Watched { servers: [primary, replica], sentinels }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", self.sentinels.each_ref().map(Redis::address).join(","))
    }
}
