//! A Redis Cluster of three primaries, with no replicas.

use super::server::Redis;
use crate::addresses::free_port;
use crate::waiting::wait_until;

/// The first and last hash slot of each node. Together the ranges cover all 16,384 slots.
const SLOT_RANGES: [&str; 3] = ["0 5460", "5461 10922", "10923 16383"];

/// By default, a node listens for the other nodes this far above its port for clients.
const BUS_PORT_OFFSET: u16 = 10_000;

/// A running cluster, whose nodes are killed when this value is dropped.
pub struct RedisCluster {
    /// The primaries. Each starts with a third of the hash slots, in ascending order.
    pub nodes: [Redis; 3],
}

impl RedisCluster {
    /// Starts the nodes, joins them, and waits until each reports that the cluster is healthy.
    pub fn start() -> RedisCluster {
        RedisCluster::start_with("")
    }

    /// Like [`RedisCluster::start`]. `settings` are extra lines for each node's `redis.conf`.
    pub fn start_with(settings: &str) -> RedisCluster {
        let settings = format!("cluster-enabled yes\n{settings}");
        let nodes: [Redis; 3] = std::array::from_fn(|_| Redis::start(&settings));
        let ports = nodes.each_ref().map(|node| (node.port, node.port + BUS_PORT_OFFSET));
        RedisCluster::join(nodes, ports)
    }

    /// Starts a cluster whose nodes use TLS with each other, and redirect clients to their ports for TLS. Also
    /// returns the first node's port for TLS. `settings` must name the certificates.
    pub fn start_with_tls(settings: &str) -> (RedisCluster, u16) {
        let ports: [(u16, u16); 3] = std::array::from_fn(|_| (free_port(), free_port()));
        let nodes = ports.map(|(tls_port, bus_port)| {
            Redis::start(&format!(
                "cluster-enabled yes\ntls-cluster yes\ntls-port {tls_port}\ncluster-port {bus_port}\n{settings}"
            ))
        });
        (RedisCluster::join(nodes, ports), ports[0].0)
    }

    /// Joins the nodes. `ports` has each node's port for clients, and its port for the other nodes.
    fn join(nodes: [Redis; 3], ports: [(u16, u16); 3]) -> RedisCluster {
        for (index, node) in nodes.iter().enumerate() {
            node.execute(&format!("CLUSTER ADDSLOTSRANGE {}", SLOT_RANGES[index]));
            // Redis Cluster needs a different config epoch on each primary. Setting them here saves the nodes
            // from negotiating that when they meet.
            node.execute(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (first, second) in [(0, 1), (0, 2), (1, 2)] {
            let (port, bus_port) = ports[second];
            nodes[first].execute(&format!("CLUSTER MEET 127.0.0.1 {port} {bus_port}"));
        }
        wait_until("the cluster is up", || {
            nodes.iter().all(|node| node.query::<String>("CLUSTER INFO").contains("cluster_state:ok"))
        });
        RedisCluster { nodes }
    }

    /// Returns a URL for the cluster that lists a dead address and then a single live node. A client
    /// therefore has to skip the dead address, and discover the other nodes by itself.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{},{}", free_port(), self.nodes[0].address())
    }
}
