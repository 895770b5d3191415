//! `shmeter completions`: generates a shell's tab-completion script.

use clap_complete::Shell;

/// Returns the script that completes the options and commands of `definition` in `shell`.
pub(super) fn script(mut definition: clap::Command, shell: Shell) -> String {
    // `generate` panics if a write fails, as on a closed pipe, so it is given a buffer to write to.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "shmeter", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
