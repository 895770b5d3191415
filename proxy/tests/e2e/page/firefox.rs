//! A headless Firefox, which the tests control with its own Marionette protocol.
//!
//! Marionette is JSON over TCP. Each message is its length, a colon, and an array. A command is
//! `[0, ID, NAME, PARAMETERS]`, and its answer is `[1, ID, ERROR, RESULT]`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, kill_process_group};
use serde_json::{Value, json};
use shmeter_test_kit::{KillOnDrop, Signal, required_program, wait_for, wait_until};

use super::viewer::Viewer;
use crate::harness::Sandbox;

/// Marionette picks a free port. The other settings keep Firefox from using the network by itself, and from
/// starting processes that the test does not need.
const PREFERENCES: &str = r#"
    user_pref("marionette.port", 0);
    user_pref("network.dns.disabled", true);
    user_pref("network.trr.mode", 5);
    user_pref("network.proxy.type", 0);
    user_pref("network.captive-portal-service.enabled", false);
    user_pref("network.connectivity-service.enabled", false);
    user_pref("services.settings.server", "data:,#remote-settings-dummy/v1");
    user_pref("dom.ipc.processPrelaunch.enabled", false);
    user_pref("fission.autostart", false);
"#;

/// Makes Firefox's own window fill in each sign-in dialog that opens, and count them. Marionette runs no
/// command while such a dialog is open.
const ANSWER_SIGN_IN_DIALOGS: &str = r#"
    const [password] = arguments;
    window.signInCount = 0;
    const signIn = ({document}) => {
        window.signInCount += 1;
        document.getElementById("loginTextbox").value = "anyone";
        document.getElementById("password1Textbox").value = password;
        document.querySelector("dialog").acceptDialog();
    };
    Services.obs.addObserver((dialog) => window.setTimeout(() => signIn(dialog)), "common-dialog-loaded");
"#;

/// How long a command may take. The first one waits for Firefox to finish starting.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);

/// A running Firefox. Dropping it ends all of its processes.
pub struct Firefox {
    connection: RefCell<BufReader<TcpStream>>,
    _processes: ProcessGroup,
}

struct ProcessGroup(KillOnDrop);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // This fails only if the processes have already gone.
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
    }
}

impl Firefox {
    /// Starts Firefox with its files in the sandbox.
    pub fn start(sandbox: &Sandbox) -> Firefox {
        std::fs::create_dir(sandbox.path("firefox")).unwrap();
        sandbox.write("firefox/user.js", PREFERENCES);
        let processes = ProcessGroup(KillOnDrop::spawn(
            required_program("firefox-esr", "firefox-esr")
                .args([
                    "--headless",
                    "--no-remote",
                    "--marionette",
                    "--remote-allow-system-access",
                    "--profile",
                ])
                .arg(sandbox.path("firefox"))
                .env("HOME", sandbox.folder())
                .env("TMPDIR", sandbox.folder())
                .env("MOZ_DISABLE_NONLOCAL_CONNECTIONS", "1")
                .env("MOZ_CRASHREPORTER_DISABLE", "1")
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        ));
        let read_port = || sandbox.read_or_empty("firefox/MarionetteActivePort").trim().parse::<u16>().ok();
        let stream =
            TcpStream::connect((Ipv4Addr::LOCALHOST, wait_for("Firefox listens", read_port))).unwrap();
        stream.set_read_timeout(Some(COMMAND_TIMEOUT)).unwrap();

        let firefox = Firefox { connection: RefCell::new(BufReader::new(stream)), _processes: processes };
        let _greeting = firefox.receive();
        let capabilities = json!({"pageLoadStrategy": "none", "unhandledPromptBehavior": "ignore"});
        firefox.command("WebDriver:NewSession", capabilities);
        firefox
    }

    /// Loads the page at `url`, and gives `password` to the sign-in dialog that it causes.
    pub fn open_and_sign_in(&self, url: &str, password: &str) {
        self.run_in_firefoxs_window(ANSWER_SIGN_IN_DIALOGS, json!([password]));
        self.command("WebDriver:Navigate", json!({"url": url}));
        let script =
            json!({"script": "return document.readyState === 'complete' && document.URL", "args": []});
        wait_until("the page has loaded", || {
            self.try_command("WebDriver:ExecuteScript", &script).is_ok_and(|result| result["value"] == url)
        });
    }

    /// Returns how many sign-in dialogs have opened.
    pub fn sign_in_count(&self) -> Value {
        self.run_in_firefoxs_window("return window.signInCount", json!([]))
    }

    /// Puts a new tab in front of the page. Scripts still run in the page.
    pub fn cover_page(&self) {
        self.command("WebDriver:NewWindow", json!({"type": "tab", "focus": true}));
    }

    /// Brings the page's tab to the front.
    pub fn uncover_page(&self) {
        let handle = self.command("WebDriver:GetWindowHandle", json!({}))["value"].take();
        self.command("WebDriver:SwitchToWindow", json!({"handle": handle, "focus": true}));
    }

    fn run_in_firefoxs_window(&self, script: &str, args: Value) -> Value {
        self.command("Marionette:SetContext", json!({"value": "chrome"}));
        let mut result = self.command("WebDriver:ExecuteScript", json!({"script": script, "args": args}));
        self.command("Marionette:SetContext", json!({"value": "content"}));
        result["value"].take()
    }

    #[track_caller]
    fn command(&self, name: &str, parameters: Value) -> Value {
        self.try_command(name, &parameters).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn try_command(&self, name: &str, parameters: &Value) -> Result<Value, Value> {
        // Only one command is open at a time, so all can have the same id.
        let command = json!([0, 1, name, parameters]).to_string();
        let message = format!("{}:{command}", command.len());
        self.connection.borrow_mut().get_mut().write_all(message.as_bytes()).unwrap();
        let mut answer = self.receive();
        if answer[2].is_null() { Ok(answer[3].take()) } else { Err(answer[2].take()) }
    }

    fn receive(&self) -> Value {
        let mut connection = self.connection.borrow_mut();
        let mut prefix = Vec::new();
        connection.read_until(b':', &mut prefix).unwrap();
        let length: usize = String::from_utf8(prefix).unwrap().trim_end_matches(':').parse().unwrap();
        let mut message = vec![0; length];
        connection.read_exact(&mut message).unwrap();
        serde_json::from_slice(&message).unwrap()
    }
}

impl Viewer for Firefox {
    #[track_caller]
    fn run_script(&self, script: &str) -> Value {
        self.command("WebDriver:ExecuteScript", json!({"script": script, "args": []}))["value"].take()
    }
}
