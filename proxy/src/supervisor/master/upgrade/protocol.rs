//! What the old and the new program tell each other in an upgrade.
//!
//! A later version must be able to take over from every earlier one. So these types may gain fields that
//! have defaults, and any other change needs a new [`PROTOCOL`], with the old one still understood. The same
//! goes for the other things that pass between two versions:
//!
//! - the messages in `control/messages.rs`, by which the new master commands the old workers;
//! - the contents of the *handover file*, in which the old reader saves the in-memory store for the new one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use shmeter_pingora::admin::Role;

use super::transfer::FileId;
use crate::net::Address;
use crate::supervisor::pid_file::{LatestOutcomes, MonotonicTime};
use crate::supervisor::pool::ExitMode;

/// The version of the protocol that this program speaks when it is the old program.
pub(crate) const PROTOCOL: u32 = 1;

/// The environment variable that tells a program which [`Step`] it has been started for. The program then has
/// a Unix socket as its stdin, on which the step's message arrives.
pub(crate) const STEP_VARIABLE: &str = "SHMETER_UPGRADE";

/// The two reasons for which an upgrade runs a program.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// The program is a child of the master. It writes a [`Hello`] as a line of JSON, receives [`Resources`],
    /// loads the conf, and writes a `Result<(), String>` as another line.
    Trial,
    /// The program has replaced the master's program, and receives a [`Handoff`].
    Handoff,
}

impl Step {
    /// Returns the step that this process has been started for, or `None` after an ordinary start.
    pub(crate) fn of_this_process() -> Option<Step> {
        let value = std::env::var_os(STEP_VARIABLE)?;
        [Step::Trial, Step::Handoff].into_iter().find(|step| value == step.as_str())
    }

    /// Returns the step's value of [`STEP_VARIABLE`].
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Step::Trial => "trial",
            Step::Handoff => "handoff",
        }
    }
}

/// The first thing that a program says in a trial.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) pid: u32,
    /// The versions of the protocol through which the program can take over.
    pub(crate) protocols: Vec<u32>,
}

/// The settings that are fixed for the life of a master, across reloads and upgrades.
#[derive(Serialize, Deserialize)]
pub(crate) struct FixedSettings {
    /// The path of the *zone*, the shared-memory file that holds the metrics.
    pub(crate) zone_path: PathBuf,
    pub(crate) zone_size: u64,
    pub(crate) pid_file: PathBuf,
    /// The user that the workers run as and that owns the zone, unless that is the master's user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) worker_uid: Option<u32>,
}

/// What a program needs in order to load a conf for the running instance.
#[derive(Serialize, Deserialize)]
pub(crate) struct Resources {
    /// The version of the protocol that the old program has chosen.
    pub(crate) protocol: u32,
    pub(crate) conf_path: PathBuf,
    pub(crate) fixed: FixedSettings,
    pub(crate) zone: FileId,
    pub(crate) handover_file: FileId,
    pub(crate) sockets: BTreeMap<Address, FileId>,
}

/// All that a master keeps when it executes another program.
///
/// For a rollback, the new program passes the same message back, with `workers`, the requests and `failure`
/// brought up to date.
#[derive(Serialize, Deserialize)]
pub(crate) struct Handoff {
    pub(crate) resources: Resources,
    /// When the upgrade began.
    pub(crate) began: MonotonicTime,
    /// The path at which the program is installed.
    pub(crate) program: PathBuf,
    /// The command line with which the instance was started, as the bytes of each argument.
    pub(crate) arguments: Vec<Vec<u8>>,
    /// The old program's environment, as the bytes of each `NAME=VALUE`. A script that starts the new program
    /// may change the environment, and a rollback undoes that.
    pub(crate) environment: Vec<Vec<u8>>,
    /// The open file whose lock keeps a second instance out of the zone.
    pub(crate) zone_lock: Option<FileId>,
    /// The pid file, which is locked.
    pub(crate) pid_file: FileId,
    /// The socket on which `shmeter -s` asks for `outcomes`.
    pub(crate) outcome_socket: Option<FileId>,
    pub(crate) outcomes: LatestOutcomes,
    pub(crate) workers: Vec<WorkerRecord>,
    /// Whether a `SIGHUP` waits for this upgrade to end.
    pub(crate) is_reload_requested: bool,
    /// Whether another `SIGUSR2` waits for this upgrade to end.
    pub(crate) is_upgrade_requested: bool,
    /// The old program's file, which may no longer have a path.
    pub(crate) old_program: FileId,
    /// The conf that the old workers run, in a form that only the old program reads.
    pub(crate) old_conf: FileId,
    /// Why the new program has given up. `Some` makes this message a rollback.
    pub(crate) failure: Option<String>,
}

/// One of the master's workers.
#[derive(Serialize, Deserialize)]
pub(crate) struct WorkerRecord {
    pub(crate) pid: u32,
    pub(crate) role: Role,
    /// The master's end of the worker's control socket.
    pub(crate) control_socket: FileId,
    /// `None` if the worker is serving the old conf.
    pub(crate) exit: Option<WorkerExit>,
}

/// How a worker has been told to exit.
#[derive(Serialize, Deserialize)]
pub(crate) struct WorkerExit {
    pub(crate) mode: ExitMode,
    pub(crate) millis_left: u64,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Asserts that `json` can be read as a `T`, which is then written as the same JSON.
    #[track_caller]
    fn assert_round_trip<T: Serialize + serde::de::DeserializeOwned>(json: Value) {
        let message: T = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(serde_json::to_value(message).unwrap(), json);
    }

    /// Released programs send and expect this JSON, so it must never change.
    #[test]
    fn the_messages_of_protocol_1_keep_their_form() {
        assert_round_trip::<Hello>(json!({"pid": 7, "protocols": [1]}));
        assert_round_trip::<Handoff>(json!({
            "resources": {
                "protocol": 1,
                "conf_path": "/etc/a.conf",
                "fixed": {"zone_path": "/run/a.zone", "zone_size": 1048576, "pid_file": "/run/a.pid"},
                "zone": 0,
                "handover_file": 1,
                "sockets": {"127.0.0.1:80": 2, "[::]:443": 3},
            },
            "began": [12, 34],
            "program": "/usr/bin/a",
            "arguments": [[97]],
            "environment": [[65, 61, 66]],
            "zone_lock": 4,
            "pid_file": 5,
            "outcome_socket": 6,
            "outcomes": {"reload": {"began": [1, 2], "result": {"Ok": null}}, "upgrade": null},
            "workers": [
                {"pid": 8, "role": "reader", "control_socket": 7, "exit": null},
                {"pid": 9, "role": "writer", "control_socket": 8, "exit": {"mode": "Drain", "millis_left": 5}},
                {"pid": 10, "role": "writer", "control_socket": 9, "exit": {"mode": "Stop", "millis_left": 0}},
            ],
            "is_reload_requested": false,
            "is_upgrade_requested": true,
            "old_program": 10,
            "old_conf": 11,
            "failure": "no room",
        }));
    }
}
