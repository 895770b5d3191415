//! The calls of `require("prometheus")`, and the samples that they give.

use shmeter::{Format, Scrape, Scraper};
use shmeter_test_kit::{LuaConf, LuaNginx};

use crate::support::{ERRORS, install_lua_module, lines, start_with};

#[test]
fn counters_gauges_and_histograms_are_written_in_the_log_phase_and_scraped() {
    let nginx = LuaNginx::start(LuaConf {
        init_worker: r#"
            prometheus = require("prometheus").init(nil, {
                prefix = "app_", error_metric_name = "mistakes_total", sync_interval = 3, zone_path = "test.zone",
            })
            requests = prometheus:counter("requests_total", "Requests.", {"path", "status"})
            sizes = prometheus:histogram("size_bytes", "Sizes.", nil, {10, 1000})
            level = prometheus:gauge("level", "A level.", {"name"})
        "#,
        server: r#"
            location / {
                return 200;
                log_by_lua_block {
                    requests:inc(nil, {ngx.var.uri, ngx.status})
                    sizes:observe(tonumber(ngx.var.arg_size))
                    level:set(ngx.var.arg_size, {"set"})
                    level:inc(-1.5, {"lowered"})
                }
            }
        "#,
        ..LuaConf::DEFAULT
    });
    nginx.get("/a?size=10");
    nginx.get("/a?size=11");

    let scrape = nginx.scrape();
    let expected = [
        r#"app_level{name="lowered"} -3"#,
        r#"app_level{name="set"} 11"#,
        "app_mistakes_total 0",
        r#"app_requests_total{path="/a",status="200"} 2"#,
        r#"app_size_bytes_bucket{le="10"} 1"#,
        r#"app_size_bytes_bucket{le="1000"} 2"#,
        r#"app_size_bytes_bucket{le="+Inf"} 2"#,
        "app_size_bytes_sum 21",
        "app_size_bytes_count 2",
    ];
    assert_eq!(lines(&scrape, "app_"), expected);
    assert!(scrape.text.contains("# HELP app_requests_total Requests.\n"));
    scrape.assert_promtool_accepts();
    assert_eq!(nginx.get("/metrics").header("content-type"), Some("text/plain"));

    let as_lines = nginx.eval(r#"return table.concat(prometheus:metric_data(), "|")"#);
    assert_eq!(as_lines, scrape.text.split_inclusive('\n').collect::<Vec<_>>().join("|"));
    nginx.assert_no_errors();
}

#[test]
fn label_values_and_bounds_are_spelled_as_by_nginx_lua_prometheus() {
    let nginx = start_with(
        r#"
        local counter = prometheus:counter("c", nil, {"v"})
        for _, value in ipairs({1.5, 1e15, 1 / 3, true, false, "a\"b\\c\nd", "é", "cut\255off", ""}) do
            counter:inc(1, {value})
        end
        prometheus:histogram("rounded", nil, nil, {1e15, 0.00001, 1 / 3, 1e6}):observe(-2)
        prometheus:histogram("tiny", nil, nil, {1e-7, 2e-7}):observe(0)
        prometheus:histogram("usual"):observe(0)
        "#,
    );
    let scrape = nginx.scrape();
    let values = |prefix| -> Vec<&str> {
        lines(&scrape, prefix).iter().map(|line| &line[prefix.len()..line.rfind('"').unwrap()]).collect()
    };
    let labels = ["", "0.33333333333333", "1.5", "1e+15", r#"a\"b\\c\nd"#, "cut", "false", "true", "é"];
    assert_eq!(values("c{v=\""), labels);
    assert_eq!(values("rounded_bucket{le=\""), ["1e-05", "0.333333", "1000000", "1e+15", "+Inf"]);
    assert_eq!(values("tiny_bucket{le=\""), ["1e-07", "2e-07", "+Inf"]);
    assert_eq!(values("usual_bucket{le=\"").len(), 20);
    assert_eq!(scrape.get("rounded_sum"), -2.0);

    // OpenMetrics does not allow a histogram to have a negative sum.
    std::fs::copy(nginx.zone_path(), nginx.path("copy.zone")).unwrap();
    let mut scraper = Scraper::open(nginx.path("copy.zone")).unwrap();
    let mut open_metrics = Vec::new();
    scraper.write(&Scrape::default().format(Format::OpenMetrics), &mut open_metrics).unwrap();
    assert!(String::from_utf8(open_metrics).unwrap().contains("# TYPE rounded_sum unknown\n"));
}

#[test]
fn a_series_exists_from_its_first_write_until_it_is_deleted_or_reset() {
    let nginx = start_with(
        r#"
        counter = prometheus:counter("m_counter", nil, {"v"})
        gauge = prometheus:gauge("m_gauge")
        histogram = prometheus:histogram("m_histogram", nil, {"v"}, {1})
        "#,
    );
    assert!(lines(&nginx.scrape(), "m_").is_empty());

    nginx.eval(r#"counter:inc(1, {"a"}) counter:inc(2, {"b"}) gauge:inc() histogram:observe(1, {"a"})"#);
    nginx.eval(r#"counter:del({"a"}) histogram:reset()"#);
    assert_eq!(lines(&nginx.scrape(), "m_"), [r#"m_counter{v="b"} 2"#, "m_gauge 1"]);

    nginx.eval(r#"counter:reset() gauge:del() counter:inc(5, {"a"})"#);
    assert_eq!(lines(&nginx.scrape(), "m_"), [r#"m_counter{v="a"} 5"#]);
    nginx.assert_no_errors();
}

#[test]
fn a_metric_has_no_cap_on_its_series_unless_it_asks_for_one() {
    let nginx = LuaNginx::start(LuaConf { dict_size: "16m", ..LuaConf::DEFAULT });
    nginx.eval(
        r#"
        local free = prometheus:counter("free_total", nil, {"id"})
        for id = 1, 100001 do free:inc(1, {id}) end
        local capped = prometheus:counter("capped_total", nil, {"id", "status"}, {max_series = 2, keep = {"status"}})
        for id = 1, 5 do capped:inc(1, {id, 200}) end
        "#,
    );
    let text = nginx.get("/metrics").text();
    assert!(text.contains("shmeter_series{metric=\"free_total\"} 100001\n"));
    assert!(text.contains("capped_total{status=\"200\",overflow=\"true\"} 3\n"));
    assert!(text.contains(&format!("\n{ERRORS} 3\n")));
}

#[test]
fn writes_are_compiled_by_the_jit_and_make_no_garbage() {
    let nginx = LuaNginx::start(LuaConf::DEFAULT);
    install_lua_module(&nginx, "hot_path");
    let figures = nginx.eval(r#"return table.concat({require("hot_path").measure(prometheus)}, " ")"#);
    let figures: Vec<f64> = figures.split(' ').map(|figure| figure.parse().unwrap()).collect();
    let [interpreted_without_compiler, interpreted, garbage_bytes] = figures[..] else {
        panic!("{figures:?}")
    };

    assert!(interpreted_without_compiler > 1000.0);
    assert_eq!(interpreted, 0.0);
    assert_eq!(garbage_bytes, 0.0);
    assert!(nginx.scrape().sum("wide_total") > 7000.0);
    nginx.assert_no_errors();
}
