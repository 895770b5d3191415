use crate::*;

const DURABLE: &str = "appendonly yes\nappendfsync always";

#[test]
fn an_outage_longer_than_expire_leaves_each_count_in_its_own_window() {
    let (world, mut redis) = (World::default(), Redis::start(DURABLE));
    let host = Host::start(world.shipping(open(&redis)));
    let counter = host.metrics.counter(flushed("c").labels(["l"]).expire(Duration::from_millis(1))).unwrap();
    redis.kill();
    for minute in 1..=3 {
        counter.inc_by(["x"], minute);
        wait_until("the series expires", || counter.get(["x"]).is_none());
        world.set_seconds(minute as i64 * 60);
        assert!(!host.flushing().flush_now(MINUTE));
    }
    let status = host.flushing().status();
    assert!(!status.up && status.backlog_bytes > 0 && status.error.unwrap().contains(&redis.address()));
    assert_eq!(
        (host.scraped("shmeter_store_up"), host.metrics.has_unflushed_changes().unwrap()),
        (0.0, true)
    );
    redis.restart();
    world.expect("c", "value", 6.0);
    assert_eq!(world.series("c", "value"), [(0, 1.0), (1, 2.0), (2, 3.0)]);
    assert_eq!((host.scraped("shmeter_store_up"), host.scraped("shmeter_flush_backlog_bytes")), (1.0, 0.0));
}

#[test]
fn a_full_journal_delays_changes_and_loses_none() {
    let (world, mut redis, mut host) = (World::default(), Redis::start(DURABLE), Host::new(MB));
    redis.kill();
    host.read(world.shipping(open(&redis)));
    let counter = host.metrics.counter(flushed("c").labels(["l"])).unwrap();
    for minute in 1..=10 {
        (0..2000).for_each(|index| counter.inc([index.to_string()]));
        world.set_seconds(minute * 60);
        assert!(!host.flushing().flush_now(MINUTE));
    }
    let status = host.flushing().status();
    assert!((status.capacity_bytes * 9 / 10..=status.capacity_bytes).contains(&status.backlog_bytes));
    redis.restart();
    host.flush();
    world.go_to(3600, &host);
    world.expect("c", "value", 20_000.0);
    assert!(world.rows("c").len() < 20_000, "no change had to wait");
}

#[test]
fn a_zone_that_is_full_of_unflushed_series_empties() {
    let (world, mut host) = (World::default(), Host::new(MB));
    let counter = host.metrics.counter(flushed("c").labels(["l"]).expire(Duration::from_millis(1))).unwrap();
    (0..20_000).for_each(|index| counter.inc([index.to_string()]));
    assert!(host.scraped("shmeter_metric_errors_total{metric=\"c\",reason=\"zone_full\"}") > 0.0);
    host.read(world.shipping(world.memory()));
    wait_until("all have expired", || host.scraped("c") == 0.0);
    host.finish();
    assert_eq!(world.total("c", "value"), 20_000.0);
}

#[test]
fn a_backlog_outlives_a_restart_with_another_size() {
    let (world, mut redis, mut host) = (World::default(), Redis::start(DURABLE), Host::new(8 * MB));
    let counter = host.metrics.counter(flushed("c").labels(["l"])).unwrap();
    host.read(world.shipping(open(&redis)));
    let write = || (0..500).for_each(|index| counter.inc([index.to_string()]));
    write();
    host.flush();
    redis.kill();
    write();
    host.finish();
    write();
    let Host { metrics, folder, .. } = host;
    drop((metrics, counter));

    redis.restart();
    let mut metrics = None;
    // Another test's child may have the zone open until it runs Redis.
    wait_until("the zone is resized", || {
        metrics = Metrics::open(folder.path().join("zone"), MB).ok();
        metrics.is_some()
    });
    let mut host = Host { reclaiming: None, metrics: metrics.unwrap(), folder };
    host.read(world.shipping(open(&redis)));
    world.go_to(60, &host);
    world.expect("c", "value", 1500.0);
}

#[test]
fn a_memory_store_is_handed_over_whole_even_to_a_reader_of_redis() {
    let (world, redis, file) = (World::default(), Redis::start(""), tempfile::tempfile().unwrap());
    let mut host = Host::new(8 * MB);
    let counter = host.metrics.counter(flushed("c")).unwrap();
    for total in 1..=2 {
        host.read(world.shipping(world.memory()).hand_over_through(file.try_clone().unwrap()));
        counter.inc(());
        host.flush();
        assert_eq!(json!(host.flushing().query(&query::Query::new("c")).unwrap())[0]["value"], total);
        host.reclaiming.take().unwrap().hand_over().unwrap();
    }
    assert_eq!(world.total("c", "value"), 0.0);
    host.read(world.shipping(open(&redis)).hand_over_through(file));
    world.expect("c", "value", 2.0);
}

#[test]
fn two_runs_of_the_memory_store_give_one_window_two_ids() {
    let (world, mut host) = (World::default(), Host::new(MB));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    for amount in [1, 2] {
        host.read(world.shipping(world.memory()));
        counter.inc_by((), amount);
        host.finish();
    }
    assert_eq!((world.rows("c").len(), world.total("c", "value")), (2, 3.0));
}
