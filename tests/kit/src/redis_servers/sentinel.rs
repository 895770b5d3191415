//! A Redis primary and its replica, with three sentinels that promote the replica if the primary dies.

use super::server::Redis;
use crate::waiting::wait_until;

/// Without this setting, a primary waits five seconds for more replicas before its first sync.
const SYNC_AT_ONCE: &str = "repl-diskless-sync-delay 0";

/// The running servers and sentinels, which are killed when this value is dropped.
pub struct SentinelGroup {
    /// The first server starts as the primary, and the second as its replica.
    pub servers: [Redis; 2],
    /// The sentinels. Two of them must agree that the primary is down.
    pub sentinels: [Redis; 3],
}

impl SentinelGroup {
    /// Starts the group, and waits until it is ready to fail over. The sentinels replace a primary
    /// that has been silent for `down_after_millis`.
    pub fn start(down_after_millis: u32) -> SentinelGroup {
        let primary = Redis::start(SYNC_AT_ONCE);
        let primary_port = primary.port;
        let replica = Redis::start(&format!("{SYNC_AT_ONCE}\nreplicaof 127.0.0.1 {primary_port}"));
        wait_until("the replica has synced", || {
            replica.query::<String>("INFO replication").contains("master_link_status:up")
        });

        // The sentinels know the primary as `main`, and 2 is their quorum. The failover timeout is cut from
        // Redis's 3 minutes to 3 seconds, so that a failed election is soon tried again.
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {primary_port} 2\n\
             sentinel down-after-milliseconds main {down_after_millis}\n\
             sentinel failover-timeout main 3000"
        );
        let sentinels: [Redis; 3] =
            std::array::from_fn(|_| Redis::start_with_args(&settings, &["--sentinel"]));
        wait_until("the sentinels know the replica and each other", || {
            sentinels
                .iter()
                .all(|sentinel| sentinel.query::<String>("INFO sentinel").contains("slaves=1,sentinels=3"))
        });
        SentinelGroup { servers: [primary, replica], sentinels }
    }

    /// Returns a URL that lists the three sentinels, and the name under which they know the primary.
    pub fn url(&self) -> String {
        let addresses = self.sentinels.each_ref().map(Redis::address);
        format!("redis+sentinel://{}/main", addresses.join(","))
    }
}
