//! The nginx behind every proxy under test. It does as little as it can, and counts the requests it serves.
//!
//! | Path | Answer |
//! |---|---|
//! | `/items` | [`SMALL_BODY`] |
//! | `/upload` | The same, once it has read a body of exactly [`UPLOAD_BYTES`] |
//! | `/download` | A file of [`DOWNLOAD_BYTES`] |

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::nginx;
use super::process::{Addresses, Server};

pub const SMALL_BODY: &str = "ok";
pub const UPLOAD_BYTES: usize = 64 << 10;
pub const DOWNLOAD_BYTES: usize = 1 << 20;

/// A running upstream.
pub struct Upstream {
    server: Server,
    /// How often nginx has been asked for its count of requests. It counts those status requests too, so they
    /// must be subtracted.
    status_requests: usize,
}

impl Upstream {
    pub fn start() -> Upstream {
        let addresses = Addresses::free();
        let Addresses { plain, metrics, .. } = addresses;
        // `return` would answer an upload before its body had arrived, so that location is written in Lua.
        let http = format!(
            "sendfile on;
            client_body_buffer_size 128k;
            server {{
                listen {plain};
                location = /items {{ return 200 {SMALL_BODY}; }}
                location = /download {{ root .; }}
                location = /upload {{
                    content_by_lua_block {{
                        ngx.req.read_body()
                        assert(#ngx.req.get_body_data() == {UPLOAD_BYTES})
                        ngx.header.content_length = #'{SMALL_BODY}'
                        ngx.print('{SMALL_BODY}')
                    }}
                }}
            }}
            server {{
                listen {metrics};
                location / {{ stub_status; }}
            }}"
        );
        let server = nginx::start(nginx::LOAD_LUA_MODULE, &http, addresses);
        fs::write(server.path("download"), vec![b'x'; DOWNLOAD_BYTES]).unwrap();
        fs::write(server.path("upload"), vec![b'x'; UPLOAD_BYTES]).unwrap();
        Upstream { server, status_requests: 0 }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.addresses.plain
    }

    /// Returns the path of a file that holds the body that `/upload` expects.
    pub fn upload_file(&self) -> PathBuf {
        self.server.path("upload")
    }

    /// Returns the number of proxied requests that the upstream has received.
    pub fn requests_received(&mut self) -> usize {
        let status = self.server.fetch("/").unwrap();
        self.status_requests += 1;
        // The third line of `stub_status` has the connections accepted, those handled, and the requests.
        let counts = status.lines().nth(2).unwrap();
        let all_requests: usize = counts.split_whitespace().last().unwrap().parse().unwrap();
        all_requests - self.status_requests
    }

    /// Checks that the upstream has received exactly `requests` proxied requests since it started.
    pub fn assert_received(&mut self, requests: usize) {
        assert_eq!(self.requests_received(), requests, "the upstream did not get each request once");
    }
}
