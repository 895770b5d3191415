//! The Lua scripts of the Redis store, assembled at compile time.
//!
//! Redis has no `require`, so each script is the concatenation of some shared files from `scripts/lib/` and
//! the script's own file. The header of each file describes its arguments and its reply.
//!
//! The scripts' names use these terms:
//!
//! - A *level* is a gauge's value, and a *record* is an event.
//! - A *cell* is what one series holds in one window. To *plant* one is to store it directly, for a test.
//! - A *claim* sets windows or records aside while they are shipped. *Settling* it deletes them or puts them
//!   back, and *recovering* settles the old claims of hosts that are presumed dead.
//! - A host needs a metric's *turn* to ship it, so that a whole fleet ships at the rate of one host.
//! - To *announce* a metric is to add it to the store's list of metrics, and to *withdraw* it is to
//!   remove it from that list.
//! - A claim closes its windows to writes, so a late write goes to a later window. A write's *landing* is the
//!   window that it goes to.

use std::sync::LazyLock;

/// One complete script.
pub(super) struct Script {
    pub(super) source: &'static str,
    /// The SHA-1 of `source` in hex, by which `EVALSHA` runs a script that the server has cached.
    pub(super) sha: LazyLock<String>,
}

/// Expands to a script's first line, which tells Redis when the script may run.
macro_rules! shebang {
    // A Redis that has reached its `maxmemory` refuses a script with no flags before the script starts, so
    // the script is never left half done.
    (writes) => {
        "#!lua\n"
    };
    // With `allow-oom`, a script runs even on a full Redis. Shipping has to go on then, because shipping
    // frees memory.
    (writes_even_when_full) => {
        "#!lua flags=allow-oom\n"
    };
    (read_only) => {
        "#!lua flags=no-writes\n"
    };
}

/// Defines a `static` [`Script`] for each line of the form `NAME: access [files];`.
///
/// `access` is an argument for `shebang!`. The files are named relative to `scripts/`, without `.lua`.
macro_rules! scripts {
    ($($(#[$attribute:meta])* $name:ident: $access:ident [$($file:literal),+];)+) => {$(
        $(#[$attribute])*
        pub(super) static $name: Script = Script {
            source: concat!(shebang!($access), $(include_str!(concat!("scripts/", $file, ".lua"))),+),
            sha: LazyLock::new(|| redis::Script::new($name.source).get_hash().into()),
        };
    )+};
}

// Writing a metric's data.
scripts! {
    INCREMENT: writes ["lib/common", "lib/once", "lib/cells", "lib/draft", "increment"];
    OBSERVE: writes ["lib/common", "lib/once", "lib/cells", "lib/draft", "observe"];
    SET_LEVEL: writes ["lib/common", "lib/once", "lib/cells", "lib/draft", "set_level"];
    APPEND: writes ["lib/common", "lib/once", "append"];
    #[cfg(feature = "contract")]
    PLANT: writes ["lib/common", "plant"];
}

// Shipping.
scripts! {
    /// The same code as [`SET_LEVEL`], for a batch that has only holds. A hold copies a gauge's value into
    /// a window that had no write, which is a step of shipping.
    HOLD_LEVEL: writes_even_when_full ["lib/common", "lib/once", "lib/cells", "lib/draft", "set_level"];
    DROP_LEVELS: writes_even_when_full ["lib/common", "lib/once", "drop_levels"];
    CLAIM: writes_even_when_full ["lib/common", "lib/once", "lib/claims", "claim"];
    CLAIM_RECORDS: writes_even_when_full ["lib/common", "lib/once", "lib/claims", "claim_records"];
    SETTLE: writes_even_when_full
        ["lib/common", "lib/once", "lib/cells", "lib/claims", "lib/settling", "settle"];
    RECOVER: writes_even_when_full
        ["lib/common", "lib/once", "lib/cells", "lib/claims", "lib/settling", "recover"];
    TAKE_TURN: writes_even_when_full ["lib/common", "lib/once", "take_turn"];
    RETURN_TURN: writes_even_when_full ["lib/common", "lib/once", "return_turn"];
    ANNOUNCE: writes_even_when_full ["lib/common", "announce"];
    WITHDRAW: writes_even_when_full ["lib/common", "withdraw"];
}

// Upkeep, which no caller's data depends on.
scripts! {
    CHECK_IN: writes_even_when_full ["lib/common", "lib/once", "check_in"];
    SWEEP: writes_even_when_full ["lib/common", "sweep"];
    SCHEDULE_SWEEP: writes_even_when_full ["lib/common", "schedule_sweep"];
}

// Reading, and checking the format of the namespace, which is all the keys of one store. `FORMAT` is not
// read-only, because it stores the format's version in a namespace that has none yet.
scripts! {
    READ_WINDOWS: read_only ["lib/common", "lib/cells", "lib/claims", "read_windows"];
    READ_RECORDS: read_only ["lib/common", "lib/claims", "read_records"];
    READ_LEVELS: read_only ["lib/common", "read_levels"];
    READ_LEVEL: read_only ["lib/common", "read_level"];
    COUNT_PENDING: read_only ["lib/common", "count_pending"];
    LIST_WINDOWS: read_only ["lib/common", "list_windows"];
    IS_EMPTY: read_only ["lib/common", "is_empty"];
    READ_ANNOUNCEMENTS: read_only ["lib/common", "read_announcements"];
    NOW: read_only ["now"];
    LANDING: read_only ["lib/common", "landing"];
    FORMAT: writes_even_when_full ["format"];
}

// The usage ledger.
scripts! {
    LEDGER_POST: writes ["lib/common", "lib/once", "lib/ledger", "lib/months", "ledger/post"];
    LEDGER_SET_INSTANCE: writes_even_when_full
        ["lib/common", "lib/once", "lib/ledger", "ledger/set_instance"];
    LEDGER_AUDIT: writes_even_when_full
        ["lib/common", "lib/once", "lib/ledger", "lib/months", "ledger/audit"];
    LEDGER_UPDATE_MONTHS: writes_even_when_full
        ["lib/common", "lib/ledger", "lib/months", "ledger/update_months"];
    LEDGER_EXPIRE_MONTHS: writes_even_when_full
        ["lib/common", "lib/ledger", "lib/months", "ledger/expire_months"];
    LEDGER_SET_LAST_RECONCILED: writes_even_when_full
        ["lib/common", "lib/ledger", "ledger/set_last_reconciled"];
    LEDGER_REMOVE: writes_even_when_full
        ["lib/common", "lib/once", "lib/ledger", "lib/months", "ledger/remove"];
    LEDGER_LEASE: writes_even_when_full ["lib/common", "lib/once", "lib/ledger", "ledger/lease"];
    LEDGER_HEAD: read_only ["lib/common", "lib/ledger", "ledger/head"];
    LEDGER_TENANT_NAMES: read_only ["lib/common", "lib/ledger", "lib/months", "ledger/tenant_names"];
    LEDGER_CHANGED_TENANTS: read_only ["lib/common", "lib/ledger", "ledger/changed_tenants"];
    LEDGER_TOTALS: read_only ["lib/common", "lib/ledger", "lib/months", "ledger/totals"];
    LEDGER_BREAKDOWN: read_only ["lib/common", "lib/ledger", "lib/months", "ledger/breakdown"];
}
