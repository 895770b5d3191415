//! The traffic with which the packaged program is optimised.

use std::process::Command;

use shmeter_test_kit::stdout_of;

use super::repo_path;

/// The script fails unless its conf loads and every one of its requests succeeds.
#[test]
fn the_training_script_gets_an_answer_to_every_kind_of_request() {
    let mut script = Command::new(repo_path("scripts/train"));
    stdout_of(script.args([env!("CARGO_BIN_EXE_shmeter"), "800"]));
}
