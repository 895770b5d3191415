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
//! - `router` gets each call to the right server, and resends an unanswered call until the retry timeout.
//! - `connector` opens connections to the servers that `url` has parsed.
//! - `script` assembles the scripts, `call` holds a script together with its arguments, `codec` encodes the
//!   stored values, and `errors` describes what went wrong.

mod call;
mod claims;
mod codec;
mod connector;
mod errors;
mod ledger;
mod options;
mod paging;
mod router;
mod script;
mod session;
mod store;
mod url;
mod writing;

pub use self::options::RedisOptions;
pub use self::store::RedisStore;
