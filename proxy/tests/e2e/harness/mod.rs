//! What the end-to-end tests share, beyond the general helpers of `shmeter_test_kit`.
//!
//! A typical test creates a [`Sandbox`], starts an [`Instance`] in it from a [`TestConf`], sends
//! requests, and waits for the metrics to show them:
//!
//! ```ignore
//! let sandbox = Sandbox::new();
//! let _instance = sandbox.start(TestConf { metrics: "counter hits_total { }", ..DEFAULT_CONF });
//! sandbox.get("/");
//! sandbox.wait_for_sum("hits_total", 1);
//! ```

mod assertions;
mod conf;
mod crash_points;
mod instance;
mod midnight;
mod prometheus;
mod sandbox;
mod side_by_side;
mod sink;
mod tools;

pub use assertions::{assert_bad_request, assert_contains};
pub use conf::{DEFAULT_CONF, METRICS_PORT, PROXY_PORT, TestConf, UPSTREAM_PORT};
pub use crash_points::crash_points;
pub use instance::Instance;
pub use midnight::avoid_midnight;
pub use prometheus::Prometheus;
pub use sandbox::Sandbox;
pub use side_by_side::{Outcomes, SideBySide};
pub use sink::{MockSink, ShippedRows, SinkReply};
