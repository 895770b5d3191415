//! [`RedisStore`], the store that keeps windows and the usage ledger in Redis, where a fleet of hosts can
//! share them.
//!
//! The store's methods work by running Lua scripts, which are in `scripts/`. A *call* is one request to Redis
//! to run a script. Redis runs a script atomically, so hosts need no locks. The modules, from the top down:
//!
//! - `options` opens a store, and `store` and `ledger` implement the `Store` and `Ledger` traits.
//! - `writing` sends a batch of writes, and `paging` reads in pages. Each may take several calls.
//! - `claims` sets data aside while one host ships it, and then deletes it or puts it back.
//! - `session` names the keys, and numbers the calls so that a resent call does not take effect twice.
//!   `format_check` keeps it from using data of a later format.
//! - `router` gets each call to the right server, and resends an unanswered call until the retry timeout.
//!   `cluster_map` tells it which node of a cluster that is.
//! - `connector` opens connections to the servers that `url` has parsed. `connection` is one of those, and
//!   `tls` and `verifier` secure it.
//! - `monitor` reports that Redis has lost or evicted data, which `acknowledged` helps to notice.
//! - `script` assembles the scripts, `call` holds a script together with its arguments, `codec` encodes the
//!   stored values, and `errors` describes what went wrong.

mod acknowledged;
mod call;
mod claims;
mod cluster_map;
mod codec;
mod connection;
mod connector;
mod errors;
mod format_check;
mod ledger;
mod monitor;
mod options;
mod paging;
mod router;
mod script;
mod session;
mod store;
mod tls;
mod url;
mod verifier;
mod writing;

pub use self::options::RedisOptions;
pub use self::store::RedisStore;
