//! A headless Chromium, driven over WebDriver.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, geteuid, kill_process_group};
use serde_json::{Value, json};

use shmeter_test_kit::*;

use crate::harness::*;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server \
    --remote-debugging-pipe --window-size=1280,1400";

pub struct Browser<'a> {
    sandbox: &'a Sandbox,
    driver: KillOnDrop,
    /// What the address of every command starts with.
    url: String,
    /// Several at once would starve the other tests.
    _turn: MutexGuard<'static, ()>,
}

#[track_caller]
fn on_path(program: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!("this test needs {program}: run scripts/test, or apt-get install {program}")
    })
}

impl<'a> Browser<'a> {
    pub fn start(sandbox: &'a Sandbox) -> Browser<'a> {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (log, mut driver) =
            (sandbox.path("driver.log"), required_program("chromedriver", "chromium-driver"));
        driver.arg("--port=0").env("HOME", sandbox.path("")).env("TMPDIR", sandbox.path("")).process_group(0);
        let driver = KillOnDrop::spawn(driver.stdout(File::create(&log).unwrap()).stderr(Stdio::null()));
        let mut browser = Browser { sandbox, driver, url: String::new(), _turn };
        let port = || {
            let log = std::fs::read_to_string(&log).ok()?;
            Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        wait_until("chromedriver listens", || port().is_some());
        browser.url = format!("http://127.0.0.1:{}/session", port().unwrap());

        let mut flags: Vec<String> = FLAGS.split(' ').map(Into::into).collect();
        flags.push(format!("--user-data-dir={}", sandbox.path("profile").display()));
        flags.push(format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", sandbox.ip));
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({
            "goog:chromeOptions": {"binary": on_path("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": options}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        let request =
            ureq::post(format!("{}{path}", self.url)).config().proxy(None).http_status_as_error(false);
        let request = request.timeout_global(Some(Duration::from_secs(180))).build();
        let mut response = request.content_type("application/json").send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.command("/url", json!({"url": url}));
    }

    /// Runs the body of a function in the page.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.command("/execute/sync", json!({"script": script, "args": []}))
    }

    /// This takes one step, so the page cannot move the element from under it.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.run(&format!("document.querySelector({selector:?}).click()"));
    }

    /// What the visible elements that match say, with one space between words.
    pub fn text(&self, selector: &str) -> String {
        let texts = self.run(&format!(
            "const visible = [...document.querySelectorAll({selector:?})].filter(each => each.checkVisibility());
            return visible.map(each => each.innerText).join(' ')"
        ));
        texts.as_str().unwrap().split_whitespace().collect::<Vec<&str>>().join(" ")
    }

    #[track_caller]
    pub fn expect(&self, selector: &str, part: &str) {
        self.expect_that(selector, |text| text.contains(part));
    }

    /// Waits until the text of `selector` `holds`.
    #[track_caller]
    pub fn expect_that(&self, selector: &str, mut holds: impl FnMut(&str) -> bool) {
        let mut last = String::new();
        wait_until(&format!("{selector} reads as expected"), || {
            let text = self.text(selector);
            if text != last {
                println!("{selector} reads {text:?}");
                last = text;
            }
            std::thread::sleep(Duration::from_millis(50));
            holds(&last)
        });
    }

    /// The console has shown no warning or error, but for requests that failed.
    #[track_caller]
    pub fn assert_no_complaints(&self) {
        let entries = self.command("/se/log", json!({"type": "browser"}));
        assert!(entries.as_array().unwrap().iter().all(|entry| entry["source"] == "network"), "{entries:#}");
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        // The crash handlers leave the group, and exit when the browser has. All name the sandbox's folder.
        let folder = self.sandbox.path("").display().to_string();
        let is_ours = |line: String| line.contains("chrom") && line.contains(&folder);
        wait_until("the browser is gone", || {
            let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
            !processes
                .any(|process| std::fs::read_to_string(process.path().join("cmdline")).is_ok_and(is_ours))
        });
    }
}
