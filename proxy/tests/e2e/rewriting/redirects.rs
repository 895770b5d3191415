//! Redirects whose URL has text from the client.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn a_client_cannot_turn_the_path_of_a_return_into_another_site() {
    let sandbox = Sandbox::new();
    let http = "map $uri $mirror { default //mirror.test/; }";
    let server = r"location ~ ^/old/(.*) { return 301 /$1; }
        location ~ ^/group(/.*) { return 301 $1; }
        location ~ /whole$ { return 301 $request_uri/; }
        location /written { return 301 //mirror.test$uri; }
        location /mapped { return 301 $mirror; }";
    let _instance = sandbox.start(TestConf { server, http, ..DEFAULT_CONF });

    for (target, location) in [
        ("/old/page", "/page"),
        ("/old/%5Cother.test", "/%5Cother.test"),
        ("/group/%09/other.test", "/%09/other.test"),
        ("//other.test/whole", "/%2Fother.test/whole/"),
        ("/written", "//mirror.test/written"),
        ("/mapped", "//mirror.test/"),
    ] {
        assert_eq!(sandbox.get(target).header("location"), Some(location), "{target}");
    }
}
