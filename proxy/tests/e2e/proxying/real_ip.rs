//! `set_real_ip_from`, which lets a trusted load balancer tell the proxy the client's real address.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn only_a_trusted_peer_may_name_the_client() {
    let sandbox = Sandbox::new();
    // The test connects from 127.x.x.x. The server trusts two ranges, but a location with its own
    // `set_real_ip_from`, such as `/stranger` or `/last`, trusts only the range that it names.
    let server = "
        real_ip_header X-Forwarded-For;
        location /stranger { set_real_ip_from 192.0.2.0/24; return 200 $remote_addr; }
        location /last { set_real_ip_from 127.0.0.0/8; return 200 $remote_addr; }
        set_real_ip_from 127.0.0.0/8;
        set_real_ip_from 10.0.0.0/8;
        location /chain { real_ip_recursive on; return 200 $remote_addr; }
        location /private { allow 10.1.1.1; deny all; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let get = |path: &str, forwarded_for: &str| {
        sandbox.client().get_with_headers(path, &[("X-Forwarded-For", forwarded_for.as_bytes())])
    };
    let chain = "198.51.100.1, 203.0.113.7, 10.1.1.1";

    // The client is the header's last address, or with `real_ip_recursive` the last one that is not trusted.
    assert_eq!(get("/last", chain).text(), "10.1.1.1");
    assert_eq!(get("/chain", chain).text(), "203.0.113.7");

    // The header is ignored if the connection comes from an untrusted address, or if the header holds no
    // address.
    assert!(get("/stranger", chain).text().starts_with("127."));
    assert!(get("/last", "nonsense").text().starts_with("127."));

    // Access rules apply to the real address.
    assert_eq!(get("/private", chain).status, 200);
    assert_eq!(get("/private", "10.1.1.1, 203.0.113.7").status, 403);
}
