use shmeter::query::{Query, Step};

use crate::*;

#[test]
fn rows_are_picked_grouped_stepped_and_ranked() {
    on_both(|world, store| {
        let host = Host::start(world.keeping(store));
        let spec = |name| flushed(name).labels(["tenant", "status"]);
        let (counter, gauge) =
            (host.metrics.counter(spec("c")).unwrap(), host.metrics.gauge(spec("g")).unwrap());
        let summary = host.metrics.summary(spec("s")).unwrap();
        let histogram = host.metrics.histogram(spec("h").buckets([2.0])).unwrap();
        let writes = [
            (0, "a", "200", 1.0),
            (0, "b", "200", 2.0),
            (1, "a", "500", 4.0),
            (2, "a", "200", 8.0),
            (2, "", "200", 16.0),
        ];
        for (minute, tenant, status, value) in writes {
            world.go_to(minute * 60, &host);
            counter.add([tenant, status], value);
            gauge.set([tenant, status], value);
            summary.observe([tenant, status], value);
            histogram.observe([tenant, status], value);
        }
        host.flush();
        let rows = |query: Query| json!(host.flushing().query(&query).unwrap());
        let ask = |query: Query| {
            let brief = |row: &Value| {
                let labels: Vec<&str> =
                    row["labels"].as_object().unwrap().values().map(|v| v.as_str().unwrap()).collect();
                let minute = (row["window"].as_i64().unwrap() - START) / 60_000;
                format!(
                    "{minute}+{} {}={}",
                    row["resolution_ms"].as_i64().unwrap() / 60_000,
                    labels.join("/"),
                    row["value"]
                )
            };
            rows(query).as_array().unwrap().iter().map(brief).collect::<Vec<_>>().join(", ")
        };
        let (c, none) = (|| Query::new("c"), [""; 0]);
        assert_eq!(ask(c()), "0+1 200/a=1, 0+1 200/b=2, 1+1 500/a=4, 2+1 200=16, 2+1 200/a=8");
        assert_eq!(ask(c().label("tenant", "a").label("status", "200")), "0+1 200/a=1, 2+1 200/a=8");
        assert_eq!(ask(c().label("tenant", "")), "2+1 200=16");
        assert_eq!(ask(c().windows(Millis(START + 1)..Millis(START + 120_000))), "1+1 500/a=4");
        assert_eq!(ask(c().by(none)), "0+1 =3, 1+1 =4, 2+1 =24");
        assert_eq!(ask(c().by(["status"]).step(Step::Every(2 * MINUTE))), "0+2 200=3, 0+2 500=4, 2+2 200=24");
        assert_eq!(ask(c().by(["tenant"]).step(Step::All).top(2)), "0+3 =16, 0+3 a=13");
        assert_eq!(ask(Query::new("g").by(none).step(Step::All)), "0+3 =30");
        let whole = |name, fields: &[&str]| {
            let row = &rows(Query::new(name).by(none).step(Step::All))[0];
            fields.iter().map(|field| row[field].clone()).collect::<Value>()
        };
        assert_eq!(whole("s", &["min", "max", "sum", "count"]), json!([1, 16, 31, 5]));
        assert_eq!(whole("h", &["buckets", "sum", "count"]), json!([{ "2": 2, "+Inf": 5 }, 31, 5]));
    });
}

#[test]
fn a_bad_query_is_refused_by_name() {
    let world = World::default();
    let mut host = Host::new(32 * MB);
    host.read(world.keeping(world.memory()));
    let counter = host.metrics.counter(flushed("c").labels(["l"]).max_series(None)).unwrap();
    host.metrics.counter(Spec::new("plain")).unwrap();
    host.metrics.events(Spec::new("e")).unwrap();
    (0..=query::MAX_ROWS).for_each(|index| counter.inc([index.to_string()]));
    host.flush();
    for (query, cause) in [
        (Query::new("plain"), "no metric of this name is flushed"),
        (Query::new("e"), "it is an event"),
        (Query::new("c").by(["m"]), "no label \"m\""),
        (Query::new("c").step(Step::Every(Duration::from_secs(90))), "multiple of its windows of 60s"),
        (Query::new("c").step(Step::Every(Duration::ZERO)), "multiple"),
        (Query::new("c"), "limit of 100000 rows"),
    ] {
        let error = host.flushing().query(&query).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(host.flushing().query(&Query::new("c").top(3)).unwrap().len(), 3);
}
