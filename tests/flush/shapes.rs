use crate::*;

#[test]
fn adding_and_removing_flush_keeps_the_values_and_flushes_only_what_came_between() {
    let world = World::default();
    let mut host = Host::start(world.shipping(world.memory()));
    let declare = |spec: fn(&str) -> Spec| {
        let metrics = host.reopen();
        let counter = metrics.counter(spec("c").labels(["l"]).max_series(2)).unwrap();
        let (histogram, summary) =
            (metrics.histogram(spec("h")).unwrap(), metrics.summary(spec("s")).unwrap());
        metrics.retain_declared().unwrap();
        host.flush();
        let kept = counter.series(["old"]);
        move |labels: &[&str]| {
            kept.inc();
            labels.iter().for_each(|label| counter.inc([label]));
            histogram.observe((), 1.0);
            summary.observe((), 1.0);
        }
    };
    declare(|name| Spec::new(name))(&["old"]);
    declare(flushed)(&["old", "new", "over"]);
    declare(|name| Spec::new(name))(&["old", "new", "over"]);
    host.flush();
    declare(flushed)(&["new"]);
    host.finish();
    assert_eq!(["c{", "h_count", "s_count"].map(|start| host.scraped(start)), [12.0, 4.0, 4.0]);
    let counts: Vec<Value> = world.rows("c").iter().map(|row| json!([row["labels"], row["value"]])).collect();
    assert_eq!(
        counts,
        [json!([{ "l": "new" }, 2]), json!([{ "l": "old" }, 3]), json!([{ "overflow": "true" }, 1])]
    );
    assert_eq!((world.total("h", "count"), world.total("s", "count")), (2.0, 2.0));
}

#[test]
fn a_retired_shape_is_still_flushed_and_shipped_and_then_forgotten() {
    on_both(|world, store| {
        let mut host = Host::new(8 * MB);
        let old = host.metrics.histogram(flushed("h").buckets([1.0])).unwrap();
        host.metrics.gauge(flushed("gone")).unwrap().set((), 1.0);
        old.observe((), 0.5);
        host.read(world.shipping(store.handle()).recover_after(Duration::from_secs(1)));
        let next = host.reopen();
        let new = next.histogram(flushed("h").buckets([2.0])).unwrap();
        next.retain_declared().unwrap();
        old.observe((), 0.5);
        new.observe((), 0.5);
        wait_until("the retired series go", || {
            host.metrics
                .zone()
                .view()
                .tables()
                .unwrap()
                .iter()
                .all(|table| !table.retired || table.records == 0)
        });
        world.go_to(180, &host);
        world.expect("h", "count", 3.0);
        let mut buckets: Vec<String> = world.rows("h").iter().map(|row| row["buckets"].to_string()).collect();
        buckets.sort();
        assert_eq!(buckets, [r#"{"+Inf":1,"2":1}"#, r#"{"+Inf":2,"1":2}"#]);
        wait_until("only the new shape is listed", || {
            world.elapsed.fetch_add(10, Relaxed);
            store.announcements().unwrap().len() == 1
        });
        assert_eq!(world.series("gone", "value"), [(0, 1.0)]);
    });
}

#[test]
fn a_gauge_ends_with_its_flush_its_resolution_or_its_instance_and_a_reload_does_not_prolong_it() {
    let (world, redis, mut host) = (World::default(), Redis::start(""), Host::new(8 * MB));
    for spec in
        [flushed("unflushed"), flushed("coarser"), flushed("renamed"), flushed("brief").expire(2 * MINUTE)]
    {
        host.metrics.gauge(spec).unwrap().set((), 1.0);
    }
    host.read(world.shipping(open(&redis)));
    host.settle();
    world.go_to(60, &host);
    let next = host.reopen();
    next.gauge(Spec::new("unflushed")).unwrap();
    next.gauge(Spec::new("coarser").flush(2 * MINUTE)).unwrap();
    next.gauge(flushed("renamed")).unwrap();
    next.gauge(flushed("brief").expire(2 * MINUTE)).unwrap();
    next.retain_declared().unwrap();
    host.reclaiming.take().unwrap().hand_over().unwrap();
    host.read(world.shipping(open(&redis)));
    host.settle();
    world.go_to(180, &host);
    host.reclaiming.take().unwrap().hand_over().unwrap();
    host.read(world.shipping(open(&redis)).instance("other"));
    host.settle();
    world.go_to(360, &host);
    world.expect("renamed", "value", 7.0);
    world.expect("unflushed", "value", 2.0);
    world.expect("coarser", "value", 6.0);
    world.expect("brief", "value", 6.0);
    let minutes = |metric, instance: &str| {
        let rows = world.rows(metric).into_iter().filter(|row| row["labels"]["instance"] == instance);
        rows.map(|row| (row["window"].as_i64().unwrap() - START) / 60_000).collect::<Vec<_>>()
    };
    assert_eq!((minutes("renamed", "host"), minutes("renamed", "other")), (vec![0, 1, 2, 3], vec![3, 4, 5]));
    assert_eq!(minutes("brief", "host"), [0, 1, 2]);
}

#[test]
fn more_levels_than_the_journal_holds_all_reach_the_store() {
    let (world, mut host) = (World::default(), Host::new(MB));
    let gauge = host.metrics.gauge(flushed("g").labels(["l"])).unwrap();
    (0..8000).for_each(|index| gauge.set([index.to_string()], 1.0));
    for run in 1..=2 {
        host.read(world.shipping(world.memory()).instance("a host with quite a long name"));
        host.finish();
        assert_eq!(world.total("g", "value"), f64::from(8000 * run));
    }
}

#[test]
fn any_host_ships_what_a_vanished_one_flushed() {
    let (world, redis) = (World::default(), Redis::start(""));
    let mut gone = Host::start(world.keeping(open(&redis)));
    gone.metrics.counter(flushed("c").labels(["a", "b"])).unwrap().inc(["1", "2"]);
    gone.finish();
    let host = Host::start(world.shipping(open(&redis)));
    world.go_to(60, &host);
    world.expect("c", "value", 1.0);
}

/// These are in users' Redis and in their tables of rows.
#[test]
fn names_keys_and_ids_keep_their_spelling() {
    let (world, redis) = (World::default(), Redis::start(""));
    let host = Host::start(world.keeping(open(&redis)));
    host.metrics.histogram(flushed("h").labels(["z", "a"]).buckets([0.5])).unwrap().observe(["1", "é"], 1.0);
    host.flush();
    let store = open(&redis);
    let listed = store.announcements().unwrap().remove(0);
    let keys: Vec<String> = store
        .read_windows(&listed.metric, Millis::ALL, None)
        .unwrap()
        .into_iter()
        .map(|row| row.key)
        .collect();
    let id = host.flushing().query(&query::Query::new("h")).unwrap()[0].id;
    assert_eq!(
        json!([listed.metric, listed.description, keys, id]),
        json!([
            "h:8fedf8a554ee132d",
            r#"{"shape":{"name":"h","kind":"histogram","labels":["a","z"],"bounds":["0.5"]},"resolution_ms":60000,"hold_for_ms":null}"#,
            [r#"["é","1"]1"#, r#"["é","1"]sum"#],
            "197d1fd2-34af-d1fb-90cc-964038399233"
        ])
    );
}
