//! Running `shmeter top` in a real terminal, which tmux provides, and reading its screen.

use std::process::Command;

use shmeter_test_kit::{required_program, stdout_of, wait_for};
use tempfile::TempDir;

use crate::harness::Sandbox;

/// The shell script that the terminal runs, with the path of `shmeter` as `$0`.
///
/// It prints a line that must be back on the screen once `top` has exited, and runs `shmeter top` with its
/// pid in `top.pid`. The script then compares the terminal's settings with those from before, and prints the
/// exit status only if they match. The final `read` keeps the terminal open.
const SCRIPT: &str = r#"
    echo earlier output
    settings=$(stty -g)
    sh -c 'echo $$ > top.pid; exec "$0" -c test.conf top --interval 200ms' "$0"
    status=$?
    [ "$settings" = "$(stty -g)" ] && echo "exit $status, settings restored"
    read line"#;

/// A terminal of 160 columns and 20 rows that runs `shmeter top`. Dropping it closes the terminal.
pub struct Terminal {
    /// Holds the socket of this terminal's own tmux server. Terminals cannot share a socket's path,
    /// because a server that is exiting still has its socket for a moment.
    folder: TempDir,
}

impl Terminal {
    /// Starts `shmeter top` with the sandbox's conf, and waits until it has drawn the screen.
    pub fn run_top(sandbox: &Sandbox) -> Terminal {
        let terminal = Terminal { folder: tempfile::tempdir().unwrap() };
        let mut tmux = terminal.tmux_command();
        tmux.current_dir(sandbox.folder());
        tmux.args(["new-session", "-d", "-x", "160", "-y", "20"]);
        tmux.args(["sh", "-c", SCRIPT, env!("CARGO_BIN_EXE_shmeter")]);
        stdout_of(&mut tmux);
        // This is part of the list of keys that `top` shows.
        terminal.wait_for_text("q quit");
        terminal
    }

    /// Presses a key, given by its name in tmux, such as `q`, `Up` or `C-c`.
    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// Waits until the text on the screen meets `condition`, and returns that text.
    #[track_caller]
    pub fn wait_for_screen(&self, description: &str, condition: impl Fn(&str) -> bool) -> String {
        wait_for(description, || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            condition(&screen).then_some(screen)
        })
    }

    /// Waits until the screen shows `text`, and returns all of the screen.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) -> String {
        self.wait_for_screen(&format!("the screen shows {text:?}"), |screen| screen.contains(text))
    }

    /// Returns whether the alternate screen is in use, the cursor is shown, and long lines wrap, in
    /// the form `alternate 0, cursor 1, wrap 1`.
    pub fn modes(&self) -> String {
        self.tmux(&["display", "-p", "alternate #{alternate_on}, cursor #{cursor_flag}, wrap #{wrap_flag}"])
    }

    /// Waits until `shmeter top` has exited, and asserts that it left the terminal as it found it.
    #[track_caller]
    pub fn assert_restored(&self) {
        assert_eq!(self.wait_for_text("exit ").trim_end(), "earlier output\nexit 0, settings restored");
        assert_eq!(self.modes(), "alternate 0, cursor 1, wrap 1\n");
    }

    /// Runs a tmux command against this terminal, and returns its output.
    fn tmux(&self, args: &[&str]) -> String {
        stdout_of(self.tmux_command().args(args))
    }

    fn tmux_command(&self) -> Command {
        let debian_package = "tmux";
        let mut tmux = required_program("tmux", debian_package);
        // The terminal uses UTF-8, and ignores the user's settings and any tmux that the tests run in.
        tmux.args(["-u", "-f", "/dev/null"]).env_remove("TMUX");
        tmux.arg("-S").arg(self.folder.path().join("socket"));
        tmux
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(screen) = self.tmux_command().args(["capture-pane", "-p"]).output()
        {
            eprintln!("The screen:\n{}", String::from_utf8_lossy(&screen.stdout));
        }
        // An error is ignored, since a second panic while a test is failing would abort the test program.
        let _ = self.tmux_command().arg("kill-server").output();
    }
}
