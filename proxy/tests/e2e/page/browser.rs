//! A headless Chromium, which the tests control through `chromedriver` with the WebDriver protocol.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, geteuid, kill_process_group};
use serde_json::{Value, json};
use shmeter_test_kit::{KillOnDrop, Signal, required_program, wait_for, wait_until};

use super::viewer::Viewer;
use crate::harness::Sandbox;

/// These flags run Chromium without a display, and keep it from using the network by itself.
const CHROMIUM_FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--remote-debugging-pipe",
    "--window-size=1280,1400",
];

/// How long a WebDriver command may take. The command that starts Chromium can be very slow while the other
/// tests load the machine.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);

/// Only one browser runs at a time, since several would starve the other tests.
static ONE_BROWSER_AT_A_TIME: Mutex<()> = Mutex::new(());

/// The kinds of screen on which the page is tested.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Screen {
    Desktop,
    Phone,
}

/// A browser that can reach only the sandbox's address. Dropping it ends all of its processes.
pub struct Browser<'a> {
    sandbox: &'a Sandbox,
    /// `chromedriver`, which leads the process group that Chromium is in.
    driver: KillOnDrop,
    /// The start of the URL of every WebDriver command.
    session_url: String,
    /// Keeps other tests from starting a browser until this one is dropped.
    _lock: MutexGuard<'static, ()>,
}

impl<'a> Browser<'a> {
    /// Waits until no other test has a browser, and starts one with its files in the sandbox.
    pub fn start(sandbox: &'a Sandbox) -> Browser<'a> {
        let lock = ONE_BROWSER_AT_A_TIME.lock();
        let debian_package = "chromium-driver";
        let driver = KillOnDrop::spawn(
            required_program("chromedriver", debian_package)
                .arg("--port=0")
                .env("HOME", sandbox.folder())
                .env("TMPDIR", sandbox.folder())
                .process_group(0)
                .stdout(File::create(sandbox.path("driver.log")).unwrap())
                .stderr(Stdio::null()),
        );
        // `Browser` is built before the steps that can panic, so that its `Drop` still ends the processes.
        let mut browser = Browser { sandbox, driver, session_url: String::new(), _lock: lock };

        let port = wait_for("chromedriver listens", || driver_port(&sandbox.read_or_empty("driver.log")));
        browser.session_url = format!("http://127.0.0.1:{port}/session");
        // A command with no path goes to `/session` itself, which starts Chromium and a new session.
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": capabilities(sandbox)}}));
        browser.session_url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Loads the page at `url`.
    pub fn open(&self, url: &str) {
        self.command("/url", json!({"url": url}));
    }

    /// Runs `check` at a phone's width and then at a desktop's, which the page keeps. It also asserts that
    /// the page does not scroll sideways at either.
    #[track_caller]
    pub fn at_both_widths(&self, check: impl Fn()) {
        for screen in [Screen::Phone, Screen::Desktop] {
            self.use_screen(screen);
            check();
            let excess = self.run_script("return document.documentElement.scrollWidth - screen.width");
            assert!(excess.as_i64().unwrap() <= 0, "the page is {excess} pixels too wide for a {screen:?}");
        }
    }

    /// Waits until the visible text of `selector` contains `part`, at both widths.
    #[track_caller]
    pub fn wait_for_text_at_both_widths(&self, selector: &str, part: &str) {
        self.at_both_widths(|| self.wait_for_text(selector, part));
    }

    pub fn use_screen(&self, screen: Screen) {
        println!("the screen is that of a {screen:?}");
        let (width, height) = match screen {
            Screen::Desktop => (1280, 900),
            Screen::Phone => (360, 740),
        };
        let metrics = json!({
            "width": width,
            "height": height,
            "screenWidth": width,
            "screenHeight": height,
            "deviceScaleFactor": 1,
            "mobile": screen == Screen::Phone,
        });
        self.command(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}),
        );
    }

    /// Taps the element that matches `selector` with a finger, at `fraction` of its width from the left.
    #[track_caller]
    pub fn tap(&self, selector: &str, fraction: f64) {
        let place = self.run_script(&format!(
            "const element = document.querySelector({selector:?});
            element.scrollIntoView({{block: 'center'}});
            const box = element.getBoundingClientRect();
            return [box.left + box.width * {fraction}, box.top + box.height / 2].map(Math.floor)"
        ));
        let finger = json!({
            "type": "pointer",
            "id": "finger",
            "parameters": {"pointerType": "touch"},
            "actions": [
                {"type": "pointerMove", "x": place[0], "y": place[1]},
                {"type": "pointerDown", "button": 0},
                {"type": "pointerUp", "button": 0},
            ],
        });
        self.command("/actions", json!({"actions": [finger]}));
    }

    /// Asserts that the browser's console has no warning or error, other than about failed requests.
    #[track_caller]
    pub fn assert_console_is_clean(&self) {
        let entries = self.command("/se/log", json!({"type": "browser"}));
        assert!(entries.as_array().unwrap().iter().all(|entry| entry["source"] == "network"), "{entries:#}");
    }

    /// Sends a WebDriver command, asserts that it succeeds, and returns its result.
    #[track_caller]
    fn command(&self, path: &str, parameters: Value) -> Value {
        let request = ureq::post(format!("{}{path}", self.session_url))
            .config()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(COMMAND_TIMEOUT))
            .build();
        let mut response = request.content_type("application/json").send(parameters.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path}: {answer}");
        answer["value"].take()
    }
}

impl Viewer for Browser<'_> {
    #[track_caller]
    fn run_script(&self, script: &str) -> Value {
        self.command("/execute/sync", json!({"script": script, "args": []}))
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        // This fails only if the processes have already gone.
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        // Chromium's crash handlers leave the process group, and exit by themselves after the browser.
        let folder = self.sandbox.folder().display().to_string();
        wait_until("the browser is gone", || !is_chromium_running_in(&folder));
    }
}

/// Returns the port that `chromedriver` has chosen, once its output has announced it.
fn driver_port(driver_output: &str) -> Option<String> {
    let (_, rest) = driver_output.split_once("successfully on port ")?;
    let (port, _) = rest.split_once('.')?;
    Some(port.to_owned())
}

/// Returns the WebDriver capabilities, which say how to start Chromium and what it should log.
fn capabilities(sandbox: &Sandbox) -> Value {
    let mut flags = CHROMIUM_FLAGS.map(String::from).to_vec();
    flags.push(format!("--user-data-dir={}", sandbox.path("profile").display()));
    flags.push(format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", sandbox.ip));
    // Chromium refuses to run as root with its own sandbox on.
    if geteuid().is_root() {
        flags.push("--no-sandbox".into());
    }
    json!({
        "goog:chromeOptions": {"binary": find_chromium(), "args": flags},
        "goog:loggingPrefs": {"browser": "WARNING"},
    })
}

/// Returns the full path of `chromium`, which `chromedriver` needs.
fn find_chromium() -> PathBuf {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path)
        .map(|folder| folder.join("chromium"))
        .find(|path| path.is_file())
        .expect("this test needs chromium: run scripts/test, or apt-get install chromium")
}

/// Returns whether any process of Chromium has `folder` in its command line, as every process of a test's
/// browser has its sandbox's folder.
fn is_chromium_running_in(folder: &str) -> bool {
    std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
        // The read fails for an entry that is not a process, and for a process that has just exited.
        let command_line = std::fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        // The programs' names have either `chrome` or `chromium` in them.
        command_line.contains("chrom") && command_line.contains(folder)
    })
}
