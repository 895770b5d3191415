//! The Lua scripts, each put together from its common parts.

use std::sync::LazyLock;

pub(super) struct Script {
    pub(super) source: &'static str,
    pub(super) sha: LazyLock<String>,
}

macro_rules! scripts {
    ($($(#[$attribute:meta])* $name:ident: $flags:literal, $($part:literal)+;)+) => {$(
        $(#[$attribute])*
        pub(super) static $name: Script = Script {
            source: concat!("#!lua", $flags, "\n", $(include_str!(concat!("scripts/", $part, ".lua"))),+),
            sha: LazyLock::new(|| redis::Script::new($name.source).get_hash().into()),
        };
    )+};
}

// A full Redis refuses a script without flags before it starts, so none is left half done. Those
// that ship may still run, since they are what makes room.
scripts! {
    INCREMENT: "", "common" "once" "cells" "draft" "increment";
    OBSERVE: "", "common" "once" "cells" "draft" "observe";
    SET_LEVEL: "", "common" "once" "cells" "draft" "set_level";
    APPEND: "", "common" "once" "append";

    HOLD_LEVEL: " flags=allow-oom", "common" "once" "cells" "draft" "set_level";
    DROP_LEVELS: " flags=allow-oom", "common" "once" "drop_levels";
    CLAIM: " flags=allow-oom", "common" "once" "claims" "claim";
    CLAIM_RECORDS: " flags=allow-oom", "common" "once" "claims" "claim_records";
    SETTLE: " flags=allow-oom", "common" "once" "cells" "claims" "settling" "settle";
    RECOVER: " flags=allow-oom", "common" "once" "cells" "claims" "settling" "recover";
    TAKE_TURN: " flags=allow-oom", "common" "once" "take_turn";
    RETURN_TURN: " flags=allow-oom", "common" "once" "return_turn";
    ANNOUNCE: " flags=allow-oom", "common" "announce";
    WITHDRAW: " flags=allow-oom", "common" "withdraw";
    FORMAT: " flags=allow-oom", "format";

    READ_WINDOWS: " flags=no-writes", "common" "cells" "claims" "read_windows";
    READ_RECORDS: " flags=no-writes", "common" "claims" "read_records";
    READ_LEVELS: " flags=no-writes", "common" "read_levels";
    READ_LEVEL: " flags=no-writes", "common" "read_level";
    COUNT_PENDING: " flags=no-writes", "common" "count_pending";
    LIST_WINDOWS: " flags=no-writes", "common" "list_windows";
    IS_EMPTY: " flags=no-writes", "common" "is_empty";
    READ_ANNOUNCEMENTS: " flags=no-writes", "common" "read_announcements";
    NOW: " flags=no-writes", "common" "now";
    LANDING: " flags=no-writes", "common" "landing";

    POST: "", "common" "once" "ledger/keys" "ledger/post";
    NOTE_INSTANCE: " flags=allow-oom", "common" "once" "ledger/keys" "ledger/note_instance";
    AUDIT: " flags=allow-oom", "common" "once" "ledger/keys" "ledger/audit";
    SET_PLACE: " flags=allow-oom", "common" "ledger/keys" "ledger/set_place";
    REMOVE: " flags=allow-oom", "common" "once" "ledger/keys" "ledger/remove";
    LEASE: " flags=allow-oom", "common" "once" "ledger/keys" "ledger/lease";
    HEAD: " flags=no-writes", "common" "ledger/keys" "ledger/head";
    NAMES: " flags=no-writes", "common" "ledger/keys" "ledger/names";
    CHANGED: " flags=no-writes", "common" "ledger/keys" "ledger/changed";
    TOTALS: " flags=no-writes", "common" "ledger/keys" "ledger/totals";
    BREAKDOWN: " flags=no-writes", "common" "ledger/keys" "ledger/breakdown";

    #[cfg(feature = "contract")]
    PLANT: "", "common" "plant";
}

/// One run of a script, on the keys that start with `key`.
pub(super) struct Call {
    pub(super) script: &'static Script,
    pub(super) key: String,
    args: redis::Cmd,
}

impl Call {
    pub(super) fn new(script: &'static Script, key: String) -> Call {
        Call { script, key, args: redis::Cmd::new() }
    }

    pub(super) fn arg(mut self, arg: impl redis::ToRedisArgs) -> Call {
        self.args.arg(arg);
        self
    }

    /// Appends the command to `out`. `with_source` is for a server that lacks the script.
    pub(super) fn pack(&self, with_source: bool, out: &mut Vec<u8>) {
        let mut command = redis::cmd(if with_source { "EVAL" } else { "EVALSHA" });
        command.arg(if with_source { self.script.source } else { &self.script.sha }).arg(1).arg(&self.key);
        for arg in self.args.args_iter() {
            if let redis::Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
        command.write_packed_command(out);
    }
}
