//! A tenant that is known before the upstream answers is billed even if the client leaves.

use shmeter_test_kit::wait_until;

use super::{wait_for_billed, wait_for_used};
use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf, avoid_midnight};

#[test]
fn a_tenant_from_auth_request_or_a_map_is_billed_and_charged_when_the_client_leaves_early() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        top: "usage { tenant $tenant; flow requests; quota calls { flow requests; limit $calls; period day; } }",
        http: "map $arg_key $tenant { secret mapped; } map $plan $calls { free 2; default 1; } http2 on;",
        server: "enforce_quota calls;
            location /asked/ {
                auth_request /auth;
                auth_request_set $tenant $upstream_http_x_tenant;
                auth_request_set $plan $upstream_http_x_plan;
                proxy_pass http://app;
            }
            location = /auth {
                internal;
                proxy_set_header Reply-X-Tenant asked;
                proxy_set_header Reply-X-Plan free;
                proxy_pass http://app;
            }",
        ..DEFAULT_CONF
    });

    for (target, tenant) in [("/hang?key=secret", "mapped"), ("/asked/hang", "asked")] {
        let client = sandbox.client().start_get(target);
        wait_for_used(&sandbox, tenant, 1);
        drop(client);
        wait_for_billed(&sandbox, tenant, 1);
    }

    let url = format!("http://test:{PROXY_PORT}/asked/hang");
    let http2_client =
        shmeter_test_kit::KillOnDrop::spawn(&mut sandbox.curl(&["--http2-prior-knowledge", &url]));
    wait_for_used(&sandbox, "asked", 2);
    drop(http2_client);
    wait_for_billed(&sandbox, "asked", 2);

    wait_until("both tenants are refused", || {
        sandbox.get("/?key=secret").status == 429 && sandbox.get("/asked/").status == 429
    });
    assert_eq!(sandbox.get("/?key=wrong").status, 403);
}
