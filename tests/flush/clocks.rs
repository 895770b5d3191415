use crate::*;

#[test]
fn a_clock_that_steps_back_and_forward_loses_nothing_and_changes_no_shipped_row() {
    on_both(|world, store| {
        let host = Host::start(world.shipping(store));
        let (counter, gauge) =
            (host.metrics.counter(flushed("c")).unwrap(), host.metrics.gauge(flushed("g")).unwrap());
        let mut written = 0.0;
        for (seconds, has_shipped_all) in [
            (60, true),
            (120, true),
            (30, false),
            (-3600, false),
            (86_400, true),
            (90, false),
            (86_460, false),
            (90_000, true),
        ] {
            counter.inc(());
            written += 1.0;
            gauge.set((), written);
            host.flush();
            world.go_to(seconds, &host);
            if has_shipped_all {
                world.expect("c", "value", written);
            }
        }
        wait_until("the gauge has caught up", || {
            world.elapsed.fetch_add(10, Relaxed);
            world.series("g", "value").last() == Some(&(1499, written))
        });
        assert!(world.series("g", "value").iter().map(|&(minute, _)| minute).eq(0..1500));
    });
}

#[test]
fn hosts_a_minute_apart_lose_nothing_and_change_no_shipped_row() {
    let (world, redis) = (World::default(), Redis::start(""));
    let hosts =
        [-60_000, 0, 60_000].map(|skew| Host::start(world.shipping(open(&redis)).clock(world.clock(skew))));
    let counters = hosts.each_ref().map(|host| host.metrics.counter(flushed("c")).unwrap());
    for step in 0..40 {
        counters.iter().for_each(|counter| counter.inc(()));
        world.set_seconds(step * 17);
        hosts.iter().for_each(Host::flush);
        // The fastest host ships windows that the slowest has yet to reach.
        wait_until("it ships", || {
            step < 8 || world.series("c", "value").last().is_some_and(|last| last.0 >= step * 17 / 60)
        });
    }
    world.set_seconds(3600);
    world.expect("c", "value", 120.0);
}

#[test]
fn a_fast_host_ships_no_window_that_the_store_has_not_reached() {
    let world = World::default();
    let store = world.memory();
    let fast = Host::start(world.shipping(store.handle()).clock(world.clock(3_600_000)));
    let right = Host::start(world.keeping(store));
    let [ahead, counter] = [&fast, &right].map(|host| host.metrics.counter(flushed("c")).unwrap());
    ahead.inc(());
    for minute in 1..4 {
        counter.inc(());
        world.go_to(minute * 60, &right);
        world.expect("c", "value", minute as f64);
    }
    assert_eq!(world.series("c", "value"), [(0, 1.0), (1, 1.0), (2, 1.0)]);
}

#[test]
fn changes_are_cut_at_the_end_of_a_window_however_long_the_interval() {
    let world = World::default();
    let host = Host::start(world.shipping(world.memory()).interval(60 * MINUTE));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    host.flush();
    counter.inc(());
    world.set_seconds(61);
    world.expect("c", "value", 1.0);
    assert_eq!(world.series("c", "value"), [(0, 1.0)]);
}

#[test]
fn a_window_ships_only_after_its_grace() {
    let world = World::default();
    let host = Host::start(world.shipping(world.memory()).grace(Duration::from_secs(30)));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    for seconds in [60, 149] {
        counter.inc(());
        world.go_to(seconds, &host);
    }
    world.expect("c", "value", 1.0);
    world.go_to(150, &host);
    world.expect("c", "value", 2.0);
}

#[test]
fn with_no_sink_windows_and_events_go_after_keep() {
    on_both(|world, store| {
        // Events keep the system's time.
        let now = (Clock::default().now().0 - START) / 60_000 * 60;
        let is_shared = store.capabilities().shared;
        world.set_seconds(now - 120);
        let host = Host::start(world.keeping(store).keep(BRIEF));
        let (counter, events) =
            (host.metrics.counter(flushed("c")).unwrap(), host.metrics.events(Spec::new("e")).unwrap());
        counter.inc(());
        events.record(());
        world.go_to(now - 60, &host);
        counter.inc_by((), 2);
        host.flush();
        let left = || {
            world.elapsed.fetch_add(10, Relaxed);
            let rows = host.flushing().query(&query::Query::new("c")).unwrap();
            (
                rows.iter().map(|row| json!(row)["value"].clone()).collect(),
                host.flushing().events("e", Millis::ALL, 0).unwrap().pending,
            )
        };
        wait_until("the old window goes", || left() == (vec![json!(2)], 1));
        world.go_to(now + if is_shared { 120 } else { 3600 }, &host);
        wait_until("the rest goes", || left() == (vec![], 0));
    });
}
