//! The confs with quotas that `shmeter -t` refuses, or warns of.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const QUOTA: &str = "quota q { flow f; limit 1; period day; }";

fn configure(sandbox: &Sandbox, tenant: &str, quotas: &str, server: &str) {
    let top = format!("usage {{ tenant {tenant}; flow f; stock s {{ value 1; }} {quotas} }}");
    sandbox.configure(TestConf { top: &top, server, ..DEFAULT_CONF });
}

#[test]
fn a_quota_that_could_not_be_enforced_is_refused() {
    let sandbox = Sandbox::new();
    for (quotas, server, cause) in [
        ("quota q { limit 1; period day; }", "", "a quota needs a \"flow\""),
        ("quota q { flow f; period day; }", "", "a quota needs a \"limit\""),
        ("quota q { flow f; limit 1; }", "", "a quota needs a \"period\""),
        ("quota q { flow s; limit 1; period day; }", "", "has no flow \"s\""),
        ("quota q { flow f; limit 1; period week; }", "", "\"day\" or \"month\""),
        ("quota q { flow f; limit 1k; period day; }", "", "a whole number"),
        ("quota q { flow f; limit $upstream_http_x_calls; period day; }", "", "not known until the response"),
        ("quota 'a\"b' { flow f; limit 1; period day; }", "", "a quota's name"),
        ("quota off { flow f; limit 1; period day; }", "", "cannot be called"),
        (&format!("{QUOTA} {QUOTA}"), "", "given twice"),
        (QUOTA, "location /a { enforce_quota r; return 204; }", "there is no quota \"r\""),
        (QUOTA, "enforce_quota dry_run q;", "NAME... [dry_run]"),
    ] {
        configure(&sandbox, "$host", quotas, server);
        assert_contains(&sandbox.run_failing(&["-t"]), cause);
    }

    configure(&sandbox, "$upstream_http_x_tenant", QUOTA, "enforce_quota q;");
    assert_contains(&sandbox.run_failing(&["-t"]), "not known until the response");
    sandbox.configure(TestConf { server: "enforce_quota q;", ..DEFAULT_CONF });
    assert_contains(&sandbox.run_failing(&["-t"]), "there is no quota \"q\"");
}

#[test]
fn a_quota_in_the_memory_store_gets_a_warning() {
    let sandbox = Sandbox::new();
    configure(&sandbox, "$host", QUOTA, "enforce_quota q;");
    let output = sandbox.command(&["-t"]).output().unwrap();
    assert!(output.status.success());
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        "warning: the store is in memory, so a restart forgets",
    );
}

#[test]
fn a_proxy_of_the_users_own_may_have_quotas_but_not_the_directive_that_it_would_ignore() {
    let sandbox = Sandbox::new();
    configure(&sandbox, "$host", QUOTA, "enforce_quota off;");
    assert!(shmeter_proxy::Conf::load(sandbox.path("test.conf")).is_ok());
    configure(&sandbox, "$host", QUOTA, "enforce_quota q;");
    let error = shmeter_proxy::Conf::load(sandbox.path("test.conf")).err().unwrap();
    assert_contains(&error.to_string(), "\"enforce_quota\" would protect nothing");
}

#[test]
fn mistakes_that_would_lose_money_get_warnings() {
    let sandbox = Sandbox::new();
    let warnings = |limit: &str, server: &str| {
        let top = "usage { tenant $host; flow f { value $llm_total_tokens; } quota q { flow f; limit $most; period day; } }";
        let http = format!("map $host $most {{ a off; b $arg_limit; default {limit}; }}");
        sandbox.configure(TestConf { top, http: &http, server, ..DEFAULT_CONF });
        let output = sandbox.command(&["-t"]).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let with_mistakes = warnings("1,000", "");
    let without_mistakes = warnings("1000", "llm_usage on; enforce_quota q;");
    for warning in ["is always empty", "so it refuses nobody", "neither plain digits nor"] {
        assert_contains(&with_mistakes, warning);
        assert!(!without_mistakes.contains(warning), "{without_mistakes}");
    }
}
