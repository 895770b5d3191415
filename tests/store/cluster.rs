//! Tests that a cluster node which is down holds up only the calls for its own keys.

use std::time::Duration;

use shmeter::store::{RedisOptions, Store};
use shmeter_test_kit::RedisCluster;

use crate::support::increment_of_metric;

/// Returns the index of the node that owns `key`. Every other node answers with a redirection.
fn owner_of(cluster: &RedisCluster, key: &str) -> usize {
    cluster.nodes.iter().position(|node| node.try_query::<()>(&format!("GET {key}")).is_ok()).unwrap()
}

#[test]
fn other_metrics_and_the_clock_do_not_need_the_node_of_the_format_key_or_of_the_list_of_metrics() {
    for key in ["shmeter:format", "shmeter:{metrics}:"] {
        let mut cluster = RedisCluster::start_with("cluster-require-full-coverage no");
        let down = owner_of(&cluster, key);
        let mut metrics = (0..).map(|index: u32| index.to_string());
        let metric = metrics.find(|metric| owner_of(&cluster, &format!("{{m:{metric}}}")) != down).unwrap();
        let [first, second] = [down, (down + 1) % 3].map(|index| cluster.nodes[index].address());
        cluster.nodes[down].kill();

        let url = format!("redis+cluster://{first},{second}");
        let store = RedisOptions::new(url).patience(Duration::from_secs(5)).open().unwrap();
        for handle in [store.handle(), store.handle()] {
            handle.now().unwrap();
            handle.increment(&[increment_of_metric(&metric)], None).unwrap();
        }
    }
}

#[test]
fn every_handle_refuses_a_cluster_whose_namespace_has_a_newer_format() {
    let cluster = RedisCluster::start();
    cluster.nodes[owner_of(&cluster, "shmeter:format")].execute("SET shmeter:format 2");
    let store = RedisOptions::new(cluster.url()).open().unwrap();

    // On a slow machine the first check can run out of time, and is then repeated.
    shmeter_test_kit::wait_until("the format has been read", || store.now().is_err());
    for handle in [store.handle(), store.handle()] {
        let error = handle.increment(&[increment_of_metric("m")], None).unwrap_err();
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}
