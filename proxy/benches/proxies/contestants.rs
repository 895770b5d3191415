//! Starting each proxy, and asking what it has used and counted.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A counter, a histogram and a gauge, which the Lua has too.
pub const THREE_METRICS: &str = "builtin off;
    counter requests_total { label tenant $http_x_tenant; label status $status; }
    histogram latency_seconds { label tenant $http_x_tenant; value $request_time; }
    gauge response_bytes { label tenant $http_x_tenant; value $body_bytes_sent; }";

pub struct Running {
    pub address: SocketAddr,
    /// Where shmeter has `record off`.
    pub unrecorded: SocketAddr,
    metrics: SocketAddr,
    process: Child,
    folder: TempDir,
}

fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|bound| bound.local_addr().unwrap())
}

/// Runs `command` beside a file `conf`. In both, `LISTEN`, `UNRECORDED` and `METRICS` stand for free addresses.
fn start(command: &[&str], conf: &str) -> Running {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let addresses @ [address, unrecorded, metrics] = free_addresses();
    let fill = |text: &str| {
        let names = ["LISTEN", "UNRECORDED", "METRICS"].into_iter().zip(addresses);
        names.fold(text.to_owned(), |text, (name, address)| text.replace(name, &address.to_string()))
    };
    std::fs::write(folder.path().join("conf"), fill(conf)).unwrap();
    let mut process = Command::new("env");
    process.args(command.iter().map(|word| fill(word))).current_dir(&folder).stdout(Stdio::null());
    let mut process =
        process.stderr(std::fs::File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
    while TcpStream::connect(address).is_err() {
        let log = std::fs::read_to_string(folder.path().join("log")).unwrap();
        assert!(
            process.try_wait().unwrap().is_none(),
            "{command:?} failed; scripts/bench installs the peers\n{log}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    Running { address, unrecorded, metrics, process, folder }
}

fn nginx(top: &str, http: &str) -> Running {
    let temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let conf = format!(
        "{top} daemon off; pid pid; error_log stderr; events {{ }}
        http {{ {temp} access_log off; keepalive_requests 1000000000; keepalive_timeout 1h; {http} }}"
    );
    start(&["/usr/sbin/nginx", "-e", "stderr", "-p", "./", "-c", "conf"], &conf)
}

pub fn upstream() -> Running {
    nginx(
        "",
        "server { listen LISTEN; location / { return 200 ok; } } server { listen METRICS; location / { stub_status; } }",
    )
}

fn nginx_passing(upstream: &Running, hook: &str) -> String {
    format!(
        "upstream app {{ server {}; keepalive 128; keepalive_requests 1000000000; }}
        server {{
            listen LISTEN;
            location / {{ proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ''; {hook} }}
        }}",
        upstream.address
    )
}

pub fn nginx_bare(upstream: &Running) -> Running {
    nginx("", &nginx_passing(upstream, ""))
}

pub fn nginx_with_lua(upstream: &Running, checkout: &str) -> Running {
    let modules = ["ndk_http", "ngx_http_lua"]
        .map(|name| format!("load_module /usr/lib/nginx/modules/{name}_module.so;"));
    let hook = "log_by_lua_block {
        local tenant = ngx.var.http_x_tenant
        requests:inc(1, {tenant, ngx.var.status})
        latency:observe(tonumber(ngx.var.request_time), {tenant})
        bytes:set(tonumber(ngx.var.body_bytes_sent), {tenant})
    }";
    let http = format!(
        "lua_package_path '{checkout}/?.lua;;'; lua_shared_dict metrics 32m;
        init_worker_by_lua_block {{
            registry = require('prometheus').init('metrics')
            requests = registry:counter('requests_total', 'Requests.', {{'tenant', 'status'}})
            latency = registry:histogram('latency_seconds', 'Latency.', {{'tenant'}})
            bytes = registry:gauge('response_bytes', 'Bytes.', {{'tenant'}})
        }}
        server {{ listen METRICS; location / {{ content_by_lua_block {{ registry:collect() }} }} }} {}",
        nginx_passing(upstream, hook)
    );
    nginx(&modules.concat(), &http)
}

pub fn haproxy(upstream: &Running) -> Running {
    let conf = format!(
        "global\n nbthread 1\n maxconn 256
        defaults\n mode http\n timeout connect 60s\n timeout client 1h\n timeout server 60s\n http-reuse always
        listen app\n bind LISTEN\n server one {}
        frontend metrics\n bind METRICS\n http-request use-service prometheus-exporter\n",
        upstream.address
    );
    start(&["/usr/sbin/haproxy", "-f", "conf"], &conf)
}

pub fn pingora(upstream: &Running) -> Running {
    let addresses = format!("{}=LISTEN {}", crate::bare::CHILD, upstream.address);
    start(&[&addresses, std::env::current_exe().unwrap().to_str().unwrap()], "")
}

/// `zone` is its size in MiB.
pub fn shmeter(upstream: &Running, writers: u32, zone: u64, metrics: &str) -> Running {
    let conf = format!(
        "pid pid; shm_zone size={zone}m path=zone; worker_processes {writers}; metrics {{ listen METRICS; {metrics} }}
        http {{
            keepalive_timeout 1h;
            server {{ listen LISTEN; location / {{ proxy_pass http://{0}; }} }}
            server {{ listen UNRECORDED; record off; location / {{ proxy_pass http://{0}; }} }}
        }}",
        upstream.address
    );
    let running = start(&[env!("CARGO_BIN_EXE_shmeter"), "-c", "conf"], &conf);
    while running.fetch("/-/ready").is_err() {
        std::thread::sleep(Duration::from_millis(20));
    }
    running
}

impl Running {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn fetch(&self, path: &str) -> Result<String, ureq::Error> {
        let request = ureq::get(format!("http://{}{path}", self.metrics)).config().proxy(None).build();
        request.call()?.body_mut().with_config().read_to_string()
    }

    /// The sum of the series of a scrape that start with `start`.
    pub fn sum(&self, start: &str) -> usize {
        let text = self.fetch("/metrics").unwrap();
        let lines = text.lines().filter(|line| line.starts_with(start));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    /// The folders in `/proc` of every thread of every process.
    pub fn threads(&self) -> Vec<PathBuf> {
        let (mut processes, mut threads) = (vec![self.process.id().to_string()], Vec::new());
        while let Some(pid) = processes.pop() {
            for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
                let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                processes.extend(children.split_whitespace().map(String::from));
                threads.push(thread.path());
            }
        }
        threads
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::INT);
        let _ = self.process.wait();
    }
}
