//! Mistakes and faults. Each gives a clear error or a counted one, and none crashes a worker.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use shmeter_test_kit::{LuaConf, LuaNginx};

use crate::support::{ERRORS, init_and, lines, scrape_until, start_with};

/// Runs each piece of Lua, and asserts that it logs its message and counts one error.
#[track_caller]
fn assert_each_is_logged_and_counted(nginx: &LuaNginx, cases: &[(&str, &str)]) {
    let workers = nginx.workers();
    for (errors_before, (lua, message)) in cases.iter().enumerate() {
        let log_length = nginx.log().len();
        assert_eq!(nginx.eval(&format!("return ({lua})")), "nil", "{lua}");
        assert!(nginx.log()[log_length..].contains(message), "{lua}");
        assert_eq!(nginx.scrape().get(ERRORS), errors_before as f64 + 1.0, "{lua}");
    }
    assert_eq!(nginx.workers(), workers);
}

#[test]
fn a_write_with_wrong_types_or_labels_is_logged_and_counted_and_changes_nothing() {
    let nginx = start_with(
        r#"
        c = prometheus:counter("m_counter", nil, {"a", "b"})
        g = prometheus:gauge("m_gauge")
        h = prometheus:histogram("m_histogram", nil, {"a"})
        "#,
    );
    assert_each_is_logged_and_counted(
        &nginx,
        &[
            ("c:inc(1)", r#"metric "m_counter": the metric has 2 labels, but the call has 0"#),
            ("c:inc(1, {'x', 'y', 'z'})", "the call has 3 label values"),
            ("c:inc(1, {nil, 'y'})", r#"the label "a" is nil"#),
            ("c:inc(1, {'x', ngx.var.missing})", r#"the label "b" is nil"#),
            ("c:inc(1, 'xy')", "must be a table, not a string"),
            ("c:inc({'x', 'y'})", "not a value of the type table"),
            ("c:inc(-1, {'x', 'y'})", "not negative, not -1"),
            ("c:inc(0 / 0, {'x', 'y'})", "not nan"),
            ("c:inc(1, {'x', setmetatable({}, {__tostring = os.clock})})", "cannot be converted"),
            ("c:del({'x'})", r#"the label "b" is nil"#),
            ("g:set()", "not a value of the type nil"),
            ("g:set('-')", "not a value of the type string"),
            ("g:set(math.huge)", "not inf"),
            ("g:inc(true)", "not a value of the type boolean"),
            ("g:set(1, {'x'})", "has 0 labels, but the call has 1"),
            ("h:observe(nil, {'x'})", "needs a finite number"),
            ("h:observe(print, {'x'})", "of the type function"),
            ("prometheus:log_error('my own ', 7)", "my own 7"),
            ("prometheus:log_error_kv('key', 7, 'why')", "cannot set key to 7: why"),
        ],
    );
    assert!(lines(&nginx.scrape(), "m_").is_empty());
}

#[test]
fn a_bad_declaration_is_logged_and_counted_and_gives_nil() {
    let nginx = start_with(r#"prometheus:counter("taken")"#);
    assert_each_is_logged_and_counted(
        &nginx,
        &[
            ("prometheus:gauge('taken')", "declared already"),
            ("prometheus:counter()", "name must be a string"),
            ("prometheus:counter('1st')", "start with a digit"),
            ("prometheus:counter('a-b')", "name must match"),
            ("prometheus:counter('m', nil, 'a')", "label names must be a table"),
            ("prometheus:counter('m', nil, {1})", "label names must be strings"),
            ("prometheus:counter('m', nil, {'a-b'})", r#"the label name "a-b" must match"#),
            ("prometheus:counter('m', nil, {'le'})", r#""le" is reserved"#),
            ("prometheus:counter('m', nil, nil, 'soon')", "expire must be a number"),
            ("prometheus:counter('m', nil, nil, {max_series = -1})", "max_series must be a number"),
            ("prometheus:histogram('m', nil, nil, {})", "at least one bucket"),
            ("prometheus:histogram('m', nil, nil, {'1'})", "buckets must be numbers"),
            ("prometheus:histogram('m', nil, nil, {1, 1})", "must ascend"),
            ("prometheus:histogram('m', nil, nil, {1, math.huge})", "must be finite"),
        ],
    );
}

#[test]
fn init_throws_for_a_wrong_phase_a_missing_dict_or_a_bad_option() {
    let nginx = start_with(
        r#"
        local init = require("prometheus").init
        messages = {}
        for _, arguments in ipairs({
            {"missing"},
            {"prometheus_metrics", 7},
            {"prometheus_metrics", {zone_path = true}},
            {"prometheus_metrics", {zone_path = "other.zone", zone_size = "10 MB"}},
            {"prometheus_metrics", {zone_path = "test.zone", prefix = "a-"}},
        }) do
            table.insert(messages, (select(2, pcall(init, unpack(arguments)))))
        end
        "#,
    );
    let messages = nginx.eval(
        r#"return table.concat(messages, "\n") .. "\n" .. select(2, pcall(require("prometheus").init))"#,
    );
    let expected = [
        r#"no shared dict "missing""#,
        "must be a table or a prefix",
        "path of a zone must be a string",
        r#"from "1m" to "64g", not 10 MB"#,
        "name must match",
        "not in the phase content",
    ];
    assert_eq!(messages.lines().count(), expected.len(), "{messages}");
    for (message, expected) in messages.lines().zip(expected) {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_library_that_is_missing_or_unusable_is_named_in_the_log() {
    let nginx = LuaNginx::prepare();
    let declarations = fs::read_to_string(nginx.path("lib/resty/shmeter/cdef.lua")).unwrap();
    fs::write(
        nginx.path("lib/resty/shmeter/cdef.lua"),
        declarations.replace("abi_version = ", "abi_version = -"),
    )
    .unwrap();
    nginx.configure(LuaConf::DEFAULT);
    nginx.launch();
    nginx.wait_for_log("libshmeter_ffi.so is from another release");

    fs::remove_file(nginx.path("libshmeter_ffi.so")).unwrap();
    nginx.reload(LuaConf::DEFAULT);
    nginx.wait_for_log("cannot find libshmeter_ffi.so; add its folder to lua_package_cpath");

    fs::write(nginx.path("libshmeter_ffi.so"), "not a library").unwrap();
    nginx.reload(LuaConf::DEFAULT);
    nginx.wait_for_log("cannot load ");
    assert_eq!(nginx.eval("return 'still serving'"), "still serving");
    assert!(!nginx.log().contains("exited on signal"));
}

#[test]
fn while_the_zone_cannot_be_opened_requests_succeed_and_their_writes_count_as_errors() {
    let nginx = LuaNginx::prepare();
    fs::write(nginx.zone_path(), "somebody else's file").unwrap();
    fs::set_permissions(nginx.zone_path(), Permissions::from_mode(0o666)).unwrap();
    nginx.configure(LuaConf {
        init_worker: &init_and(r#"hits = prometheus:counter("hits")"#),
        ..LuaConf::DEFAULT
    });
    nginx.launch();

    nginx.wait_for_log("test.zone as a zone");
    nginx.eval("hits:inc() hits:inc() hits:reset()");
    assert_eq!(nginx.get("/metrics").status, 500);
    assert!(nginx.eval("return select(2, pcall(prometheus.metric_data, prometheus))").contains("test.zone"));
    assert_eq!(fs::read(nginx.zone_path()).unwrap(), b"somebody else's file");

    fs::remove_file(nginx.zone_path()).unwrap();
    nginx.wait_for_log("the metrics are in the zone");
    nginx.eval("hits:inc()");
    let scrape = nginx.scrape();
    assert_eq!(scrape.get("hits"), 1.0);
    assert_eq!(scrape.get(ERRORS), 3.0);
}

#[test]
fn a_full_zone_keeps_the_totals_and_is_logged_and_counted() {
    // The dict is smaller than any zone can be.
    let init_worker = init_and(r#"hits = prometheus:counter("hits_total", nil, {"id"})"#);
    let nginx = LuaNginx::start(LuaConf { dict_size: "64k", init_worker: &init_worker, ..LuaConf::DEFAULT });
    nginx.scrape();
    nginx.wait_for_log("this process now reclaims");
    nginx.eval("for id = 1, 20000 do hits:inc(1, {id}) end");

    let scrape = nginx.scrape();
    let overflow = scrape.get(r#"hits_total{overflow="true"}"#);
    assert!(overflow > 0.0);
    assert_eq!(scrape.sum("hits_total"), 20_000.0);
    assert_eq!(scrape.get(ERRORS), overflow);
    nginx.wait_for_log("writes found the zone full");

    nginx.eval("hits:reset()");
    scrape_until(&nginx, "the space is free again", |scrape| {
        scrape.get("shmeter_zone_used_bytes") < 500_000.0
    });
    nginx.eval("hits:inc(1, {'new'})");
    assert_eq!(lines(&nginx.scrape(), "hits_total"), [r#"hits_total{id="new"} 1"#]);
}

#[test]
fn a_misspelt_option_and_a_removed_zone_are_logged() {
    let init_worker = LuaConf::DEFAULT.init_worker.replace("zone_path", "prefx = 'a_', zone_path");
    let nginx = LuaNginx::start(LuaConf { init_worker: &init_worker, ..LuaConf::DEFAULT });
    nginx.wait_for_log(r#"ignores the unknown option "prefx""#);

    nginx.scrape();
    assert!(!nginx.log().contains("has been removed"));
    fs::remove_file(nginx.zone_path()).unwrap();
    nginx.wait_for_log("has been removed, so its counts will be lost");
}
