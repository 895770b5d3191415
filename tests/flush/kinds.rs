use std::sync::atomic::AtomicU32;

use crate::*;

fn without_id(mut row: Value) -> Value {
    assert_eq!(row.as_object_mut().unwrap().remove("id").unwrap().as_str().unwrap().len(), 36);
    row
}

#[test]
fn each_kind_ships_what_its_window_saw() {
    on_both(|world, store| {
        let host = Host::start(world.shipping(store));
        let counter = host.metrics.counter(flushed("c").labels(["z", "a"])).unwrap();
        let histogram = host.metrics.histogram(flushed("h").labels(["l"]).buckets([1.0, 2.5])).unwrap();
        let summary = host.metrics.summary(flushed("s")).unwrap();
        counter.inc_by(["\"]sum\n", ""], 2);
        host.flush();
        counter.add(["\"]sum\n", ""], 0.5);
        [0.5, 2.0, 2.5, 9.0].into_iter().for_each(|value| histogram.observe(["]1"], value));
        [5.0, -3.0].into_iter().for_each(|value| summary.observe((), value));
        host.flush();
        summary.observe((), 1.0);
        world.go_to(60, &host);
        [2.0, 4.0, 3.0].into_iter().for_each(|value| summary.series(()).observe(value));
        world.go_to(120, &host);
        world.expect("s", "count", 6.0);
        world.expect("h", "count", 4.0);
        world.expect("c", "value", 2.5);

        let row = |metric: &str, kind: &str, labels: Value, rest: Value| {
            let mut row = json!({ "metric": metric, "kind": kind, "window": START, "resolution_ms": 60_000, "labels": labels });
            row.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
            row
        };
        let shipped: Vec<Value> =
            ["c", "h", "s"].iter().flat_map(|name| world.rows(name)).map(without_id).collect();
        assert_eq!(
            shipped,
            [
                row("c", "counter", json!({ "z": "\"]sum\n" }), json!({ "value": 2.5 })),
                row(
                    "h",
                    "histogram",
                    json!({ "l": "]1" }),
                    json!({ "buckets": { "1": 1, "2.5": 3, "+Inf": 4 }, "sum": 14, "count": 4 })
                ),
                row(
                    "s",
                    "summary",
                    json!({}),
                    json!({ "last": 1, "min": -3, "max": 5, "sum": 3, "count": 3 })
                ),
                row(
                    "s",
                    "summary",
                    json!({}),
                    json!({ "window": START + 60_000, "last": 3, "min": 2, "max": 4, "sum": 9, "count": 3 })
                ),
            ]
        );
        assert_eq!((host.scraped("s_sum "), host.scraped("s_count ")), (12.0, 6.0));
    });
}

#[test]
fn events_ship_in_order_with_their_fields_and_leave_the_zone() {
    on_both(|world, store| {
        let host = Host::start(world.shipping(store));
        let events = host.metrics.events(Spec::new("e").labels(["n", "message"])).unwrap();
        let long = "é".repeat(600);
        (0..1200).for_each(|n| events.record([n.to_string().as_str(), if n == 0 { &long } else { "" }]));
        events.record(["too few"]);
        wait_until("all have shipped", || {
            world.elapsed.fetch_add(10, Relaxed);
            world.rows("e").len() == 1200
        });
        let mut rows = world.rows("e");
        rows.sort_by_key(|row| row["id"].to_string());
        assert!(
            rows.iter().map(|row| row["fields"]["n"].as_str().unwrap().parse::<u32>().unwrap()).eq(0..1200)
        );
        assert_eq!(rows[0]["fields"], json!({ "n": "0", "message": long[..1000] }));
        let id: store::Uuid = rows[0]["id"].as_str().unwrap().parse().unwrap();
        let (seconds, nanos) = id.get_timestamp().unwrap().to_unix();
        assert_eq!(
            (id.get_version_num(), &rows[0]["ts"]),
            (7, &json!(seconds * 1000 + u64::from(nanos) / 1_000_000))
        );
        wait_until("they leave the zone", || host.scraped("shmeter_series{metric=\"e\"}") == 0.0);
        assert_eq!(host.scraped("shmeter_metric_errors_total{metric=\"e\",reason=\"label_count\"}"), 1.0);
    });
}

#[test]
fn events_past_their_room_are_dropped_and_counted_and_leave_room_for_series() {
    let (world, mut host) = (World::default(), Host::new(MB));
    let events = host.metrics.events(Spec::new("e").labels(["message"])).unwrap();
    (0..5000).for_each(|_| events.record(["x".repeat(200)]));
    let dropped = host.scraped("shmeter_metric_errors_total{metric=\"e\",reason=\"event_limit\"}");
    assert!(dropped > 0.0 && host.scraped("shmeter_zone_used_bytes") < MB as f64 / 3.0);
    assert_eq!(host.scraped("e"), 0.0);
    host.read(world.shipping(world.memory()));
    host.finish();
    assert_eq!(world.rows("e").len() as f64, 5000.0 - dropped);
}

#[test]
fn a_gauge_has_a_row_in_every_window_while_it_holds() {
    on_both(|world, store| {
        let mut host = Host::new(8 * MB);
        let [steady, brief, deleted] =
            [flushed("steady"), flushed("brief").expire(2 * MINUTE), flushed("deleted")]
                .map(|spec| host.metrics.gauge(spec.labels(["l"])).unwrap());
        let open = host.metrics.in_flight(flushed("open")).unwrap();
        [&steady, &brief, &deleted].iter().for_each(|gauge| gauge.set(["x"], 1.0));
        let flight = open.enter(());
        host.read(world.shipping(store));
        host.settle();
        world.go_to(60, &host);
        steady.add(["x"], 1.0);
        drop(flight);
        host.settle();
        world.go_to(180, &host);
        deleted.delete(["x"]);
        host.settle();
        world.go_to(300, &host);
        brief.set(["x"], 7.0);
        host.settle();
        world.go_to(360, &host);

        world.expect("steady", "value", 11.0);
        world.expect("brief", "value", 10.0);
        world.expect("deleted", "value", 4.0);
        wait_until("the rest has shipped", || world.rows("open").len() == 6);
        assert_eq!(
            world.series("steady", "value"),
            [(0, 1.0), (1, 2.0), (2, 2.0), (3, 2.0), (4, 2.0), (5, 2.0)]
        );
        assert_eq!(world.series("brief", "value"), [(0, 1.0), (1, 1.0), (2, 1.0), (5, 7.0)]);
        assert_eq!(world.series("deleted", "value"), [(0, 1.0), (1, 1.0), (2, 1.0), (3, 1.0)]);
        assert_eq!(world.series("open", "value")[..3], [(0, 1.0), (1, 0.0), (2, 0.0)]);
        assert_eq!(world.rows("steady")[0]["labels"], json!({ "l": "x", "instance": "host" }));
    });
}

#[test]
fn one_host_collects_a_gauge_in_each_window() {
    let (world, runs) = (World::default(), Arc::new(AtomicU32::new(0)));
    let store = world.memory();
    let hosts = [(); 3].map(|()| {
        let runs = runs.clone();
        let read = move |readings: &mut GaugeSamples| {
            readings.set(["mail"], f64::from(runs.fetch_add(1, Relaxed) + 1))
        };
        Host::start(world.shipping(store.handle()).collect(flushed("depth").labels(["queue"]), read))
    });
    let query = query::Query::new("depth");
    for minute in 0..3 {
        let window = Millis(START + minute * 60_000);
        wait_until("it is collected", || {
            !hosts[0].flushing().query(&query.clone().windows(window..Millis::MAX)).unwrap().is_empty()
        });
        world.set_seconds((minute + 1) * 60);
    }
    world.expect("depth", "value", 6.0);
    assert_eq!(world.series("depth", "value"), [(0, 1.0), (1, 2.0), (2, 3.0)]);
    assert_eq!(world.rows("depth")[0]["labels"], json!({ "queue": "mail" }));
}

#[test]
fn series_that_overflow_expire_or_are_deleted_under_load_ship_every_count() {
    let world = World::default();
    let mut host = Host::start(world.shipping(world.memory()));
    let spec = |name| flushed(name).labels(["l"]).max_series(50).expire(Duration::from_millis(1));
    let (counter, summary) =
        (host.metrics.counter(spec("c")).unwrap(), host.metrics.summary(spec("s")).unwrap());
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let (counter, summary, world) = (&counter, &summary, &world);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for round in 0..30_000 {
                    let label = [(round / 100 + random.u32(..80)).to_string()];
                    counter.inc(&label);
                    summary.observe(&label, 2.0);
                    if round % 300 == 0 {
                        counter.delete(&label);
                        world.elapsed.fetch_add(7000, Relaxed);
                        std::thread::sleep(BRIEF);
                    }
                }
            });
        }
    });
    host.finish();
    assert_eq!(
        [("c", "value"), ("s", "count"), ("s", "sum")].map(|(name, field)| world.total(name, field)),
        [9e4, 9e4, 18e4]
    );
    assert!(world.rows("c").iter().any(|row| row["labels"] == json!({ "overflow": "true" })));
    assert!(
        host.scraped("shmeter_series_reclaimed_total") > 0.0
            && !host.metrics.has_unflushed_changes().unwrap()
    );
}

#[test]
fn a_value_that_the_store_refuses_is_counted_and_blocks_nothing() {
    on_both(|world, store| {
        let [host, other] = [store.handle(), store].map(|store| Host::start(world.shipping(store)));
        let counters = [&host, &other].map(|host| host.metrics.counter(flushed("c").labels(["l"])).unwrap());
        counters[1].add(["huge"], f64::MAX);
        other.flush();
        counters[0].add(["huge"], f64::MAX);
        counters[0].inc(["beside"]);
        host.flush();
        counters[0].inc(["behind"]);
        host.flush();
        assert_eq!(host.scraped("shmeter_metric_errors_total{metric=\"c\",reason=\"store_refused\"}"), 1.0);
        world.go_to(60, &host);
        world.expect("c", "value", f64::MAX);
        assert_eq!(world.series("c", "value"), [(0, 1.0), (0, 1.0), (0, f64::MAX)]);
    });
}
