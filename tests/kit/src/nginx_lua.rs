//! A real nginx with its Lua module, which runs shmeter's own Lua module.
//!
//! Each nginx has a temporary folder as its prefix, and a loopback address of its own. If the tests run as root,
//! its workers run as `nobody`, as they would in production. They may be unable to read the checkout, so the Lua
//! files and the shared library are copied into the folder.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::addresses::unique_loopback_ip;
use crate::commands::{required_program, stdout_of};
use crate::http::{Client, Response};
use crate::processes::{children_of, is_alive, send_signal};
use crate::scrape::ParsedScrape;
use crate::waiting::{wait_for, wait_until};

const NGINX: &str = "/usr/sbin/nginx";
const MODULES: &str = "/usr/lib/nginx/modules";
const PORT: u16 = 18_080;

/// The parts of an `nginx.conf` that differ between tests.
///
/// Every conf has these locations:
///
/// - `/metrics` calls `collect()` on the global `prometheus`.
/// - `/eval` runs the request's body as Lua. See [`LuaNginx::eval`].
#[derive(Clone, Copy)]
pub struct LuaConf<'a> {
    /// The number of worker processes.
    pub workers: u32,
    /// The size of the shared dict `prometheus_metrics`.
    pub dict_size: &'a str,
    /// The body of `init_worker_by_lua_block`.
    pub init_worker: &'a str,
    /// Further directives of the `http` block.
    pub http: &'a str,
    /// Further directives of the `server` block.
    pub server: &'a str,
}

impl LuaConf<'_> {
    /// One worker, with a global `prometheus` that has no metrics. Its zone is [`LuaNginx::zone_path`].
    pub const DEFAULT: LuaConf<'static> = LuaConf {
        workers: 1,
        dict_size: "4m",
        init_worker: r#"prometheus = require("prometheus").init("prometheus_metrics", {zone_path = "test.zone"})"#,
        http: "",
        server: "",
    };
}

/// An nginx, which is stopped when this value is dropped.
pub struct LuaNginx {
    /// The address that the server listens on.
    pub address: SocketAddr,
    folder: TempDir,
}

/// Starting and stopping.
impl LuaNginx {
    /// Prepares an nginx's folder, and starts nothing.
    ///
    /// The shared library is taken from beside the running program, which is where Cargo puts it for the tests
    /// and benchmarks of any crate that depends on `shmeter-ffi`.
    pub fn prepare() -> LuaNginx {
        let has_lua_module = Path::new(MODULES).join("ngx_http_lua_module.so").exists();
        assert!(
            has_lua_module,
            "this test needs nginx's Lua module: run scripts/test, or apt-get install libnginx-mod-http-lua"
        );

        let nginx =
            LuaNginx { address: (unique_loopback_ip(), PORT).into(), folder: tempfile::tempdir().unwrap() };
        // The workers create the zone in the folder.
        fs::set_permissions(nginx.folder.path(), Permissions::from_mode(0o777)).unwrap();
        let lua_files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../openresty/lib");
        let library = std::env::current_exe().unwrap().with_file_name("libshmeter_ffi.so");
        stdout_of(Command::new("cp").arg("-r").arg(lua_files).arg(library).arg(nginx.folder.path()));
        stdout_of(Command::new("chmod").args(["-R", "a+rX"]).arg(nginx.folder.path()));
        nginx
    }

    /// Prepares and starts an nginx.
    pub fn start(conf: LuaConf<'_>) -> LuaNginx {
        let nginx = LuaNginx::prepare();
        nginx.configure(conf);
        nginx.launch();
        nginx
    }

    /// Writes `nginx.conf`. This does not make a running nginx reload it.
    pub fn configure(&self, conf: LuaConf<'_>) {
        let LuaConf { workers, dict_size, init_worker, http, server } = conf;
        let address = self.address;
        let text = format!(
            r#"
            load_module {MODULES}/ndk_http_module.so;
            load_module {MODULES}/ngx_http_lua_module.so;
            worker_processes {workers};
            pid nginx.pid;
            error_log error.log notice;
            events {{ }}
            http {{
                access_log off;
                client_body_buffer_size 1m;
                client_body_temp_path temp;
                proxy_temp_path temp;
                fastcgi_temp_path temp;
                uwsgi_temp_path temp;
                scgi_temp_path temp;
                lua_package_path "${{prefix}}lib/?.lua;;";
                lua_package_cpath "${{prefix}}?.so;;";
                lua_shared_dict prometheus_metrics {dict_size};
                init_worker_by_lua_block {{
                    {init_worker}
                }}
                {http}
                server {{
                    listen {address} reuseport;
                    location = /metrics {{ content_by_lua_block {{ prometheus:collect() }} }}
                    location = /eval {{
                        content_by_lua_block {{
                            ngx.req.read_body()
                            local result = assert(loadstring(ngx.req.get_body_data(), "=eval"))()
                            ngx.print(tostring(result))
                        }}
                    }}
                    {server}
                }}
            }}
            "#
        );
        fs::write(self.path("nginx.conf"), text).unwrap();
    }

    /// Returns the command that starts nginx in the background.
    pub fn command(&self) -> Command {
        let mut command = required_program(NGINX, "nginx");
        command.arg("-p").arg(self.folder.path()).args(["-c", "nginx.conf", "-e", "error.log"]);
        command.stdin(Stdio::null());
        command
    }

    /// Starts nginx with the conf that has been written, and waits until a worker answers.
    pub fn launch(&self) {
        let status = self.command().status().unwrap();
        assert!(status.success(), "nginx has not started: {}", self.log());
        self.master();
        self.eval("return true");
    }

    /// Writes a new conf, has nginx reload it, and waits until the old workers have exited.
    pub fn reload(&self, conf: LuaConf<'_>) {
        self.configure(conf);
        let old_workers = self.workers();
        send_signal(self.master(), Signal::HUP);
        wait_until("the old workers have exited", || !old_workers.iter().any(|&pid| is_alive(pid)));
    }

    /// Stops nginx gracefully, and waits until it has exited.
    pub fn quit(&self) {
        let master = self.master();
        send_signal(master, Signal::QUIT);
        wait_until("nginx has exited", || !is_alive(master));
    }
}

/// Processes and files.
impl LuaNginx {
    /// Returns the pid of the master, once it has written its pid file.
    pub fn master(&self) -> u32 {
        wait_for("nginx has written its pid file", || self.read_pid("nginx.pid"))
    }

    fn read_pid(&self, name: &str) -> Option<u32> {
        fs::read_to_string(self.path(name)).ok()?.trim().parse().ok()
    }

    /// Returns the pids of the master's living children.
    pub fn workers(&self) -> Vec<u32> {
        children_of(self.master()).into_iter().filter(|&pid| is_alive(pid)).collect()
    }

    /// Returns the path of a file in nginx's prefix.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the path of the zone that [`LuaConf::DEFAULT`] opens.
    pub fn zone_path(&self) -> PathBuf {
        self.path("test.zone")
    }

    /// Returns the error log.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("error.log")).unwrap_or_default()).into_owned()
    }

    /// Waits until `text` appears in the error log.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    /// Asserts that the error log has no line of the level `error` or worse.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let log = self.log();
        assert!(
            !["[error]", "[crit]", "[alert]", "[emerg]"].iter().any(|level| log.contains(level)),
            "{log}"
        );
    }
}

/// Requests, each on a connection of its own.
impl LuaNginx {
    /// Sends a `GET` request.
    #[track_caller]
    pub fn get(&self, target: &str) -> Response {
        Client::new(self.address).get(target)
    }

    /// Runs a chunk of Lua in the content phase of some worker, and returns the chunk's result as text. The test
    /// fails if the chunk throws an error.
    #[track_caller]
    pub fn eval(&self, lua: &str) -> String {
        let response = Client::new(self.address).request("POST", "/eval", &[], lua.as_bytes());
        assert_eq!(response.status, 200, "{}", self.log());
        response.text()
    }

    /// Scrapes `/metrics`. Parsing the scrape also checks it.
    #[track_caller]
    pub fn scrape(&self) -> ParsedScrape {
        let response = self.get("/metrics");
        assert_eq!(response.status, 200, "{}", self.log());
        ParsedScrape::parse(&response.text())
    }
}

impl Drop for LuaNginx {
    fn drop(&mut self) {
        // During a binary upgrade there are two masters.
        for master in ["nginx.pid", "nginx.pid.oldbin"].into_iter().filter_map(|name| self.read_pid(name)) {
            // The master is stopped first, so that it cannot replace the workers that are killed.
            send_signal(master, Signal::STOP);
            for pid in children_of(master).into_iter().chain([master]) {
                send_signal(pid, Signal::KILL);
            }
        }
        if std::thread::panicking() {
            eprintln!("nginx's error log:\n{}", self.log());
        }
    }
}
