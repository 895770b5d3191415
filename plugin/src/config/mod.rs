//! The parts of a conf that concern metrics: `shm_zone`, and the `metrics`, `store` and `usage` blocks.
//!
//! Each file here declares its directives in a list of `DirectiveSpec`s, and reads them into structs of
//! settings. [`Conf`] holds the result. `shmeter-proxy` adds the directives for proxying, and wraps this
//! `Conf` in its own.

mod access;
mod conf;
mod credentials;
mod listener;
mod metric;
mod metrics;
mod push;
mod quota;
mod routes;
mod sink;
mod store;
pub mod tls;
mod usage;
mod value;
mod zone;

pub use self::access::AccessRules;
pub use self::conf::{Conf, ProxyResources};
pub use self::credentials::Credentials;
pub use self::listener::ListenerConf;
pub(crate) use self::metric::{MetricConf, MetricRule, same_label_names};
pub use self::metrics::MetricsConf;
pub use self::quota::EnforceQuotaArgs;
pub(crate) use self::quota::{Limit, QuotaConf};
pub use self::routes::RouteLimit;
pub use self::store::StoreConf;
pub(crate) use self::usage::MeterRule;
pub use self::usage::UsageConf;
pub(crate) use self::value::ValueRule;
pub use self::zone::{ZoneConf, default_runtime_path};
