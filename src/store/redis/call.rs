//! One run of a Lua script on Redis, built up argument by argument.
//!
//! A call is kept in this form, rather than as a finished command, because it may have to be sent twice: by
//! the script's hash at first, and with the script's source if the server does not have the script.

use super::script::Script;

/// A script with its key and its arguments.
pub(super) struct Call {
    script: &'static Script,
    /// The script's `KEYS[1]`. For most scripts, this is the prefix of all the keys that the script touches.
    /// In a cluster, it decides which node runs the call. It is empty if the script takes no key.
    pub(super) key: String,
    /// The script's `ARGV`. The `Cmd` only serves as a buffer of encoded arguments, and has no command name.
    args: redis::Cmd,
    /// The call's sequence number, if its script uses `scripts/lib/once.lua`.
    pub(super) sequence: Option<u64>,
}

/// How a command refers to its script.
#[derive(Clone, Copy)]
pub(super) enum ScriptForm {
    /// By its hash, with `EVALSHA`. A server that has not cached the script answers `NOSCRIPT`.
    Hash,
    /// By its whole source, with `EVAL`, which also makes the server cache the script.
    Source,
}

impl Call {
    pub(super) fn new(script: &'static Script, key: String) -> Call {
        Call { script, key, args: redis::Cmd::new(), sequence: None }
    }

    /// Starts a call that uses no key, and so can run on any node of a cluster.
    pub(super) fn without_key(script: &'static Script) -> Call {
        Call::new(script, String::new())
    }

    pub(super) fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Appends to `ARGV`. A slice adds one argument per item, `None` adds nothing, and a `bool` adds `1` or
    /// `0`. A string or a vector of bytes is a single argument.
    pub(super) fn arg(mut self, arg: impl redis::ToRedisArgs) -> Call {
        self.args.arg(arg);
        self
    }

    /// Appends the call to `out`, as a command in Redis's wire protocol.
    pub(super) fn write_command(&self, form: ScriptForm, out: &mut Vec<u8>) {
        let mut command = redis::Cmd::new();
        match form {
            ScriptForm::Hash => command.arg("EVALSHA").arg(self.script.sha.as_str()),
            ScriptForm::Source => command.arg("EVAL").arg(self.script.source),
        };
        let key_count = u32::from(self.has_key());
        command.arg(key_count);
        if self.has_key() {
            command.arg(&self.key);
        }
        for arg in self.args.args_iter() {
            // The other kind of argument is a scan cursor, which `Call::arg` never adds.
            if let redis::Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
        command.write_packed_command(out);
    }
}
