//! What the soak test's instance runs against: its conf, a Redis, a sink, a Prometheus and a pipe for its access log.

use shmeter_test_kit::Redis;

use super::log_pipe::LogPipe;
use crate::harness::{MockSink, Prometheus, Sandbox, SinkReply, TestConf};

const HTTP: &str = "
    access_log access.pipe;
    limit_req_zone $arg_tenant zone=rate:1m rate=10000r/s;
    limit_conn_zone $arg_tenant zone=connections:1m;";

/// The limits and the quota refuse no request, unless they fail to forget the requests that have ended.
const SERVER: &str = "
    limit_req zone=rate burst=1000 nodelay;
    limit_conn connections 16;
    enforce_quota calls;
    location /v1/ { route llm; llm_usage on; proxy_ignore_client_abort on; proxy_pass http://app; }";

pub(super) struct Testbed {
    pub(super) sandbox: Sandbox,
    pub(super) sink: MockSink,
    pub(super) log: LogPipe,
    redis: Redis,
}

/// Something that the instance depends on, and that can be out of order for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outage {
    FullRedis,
    FailingSink,
    BlockedLog,
}

impl Testbed {
    /// Starts the servers and writes the first conf, but does not start the instance.
    pub(super) fn new() -> Testbed {
        let sandbox = Sandbox::new();
        let log = LogPipe::create(&sandbox.path("access.pipe"));
        let redis = Redis::start("maxmemory-policy noeviction");
        let testbed = Testbed { sandbox, sink: MockSink::start(), log, redis };
        testbed.configure(0);
        testbed
    }

    /// Writes the conf that is in force after `reload_count` reloads. Each reload changes the number of
    /// writers, and the buckets of the histogram `shifting`. Every request creates a series of `brief_total`
    /// and of `open`, which soon expire.
    pub(super) fn configure(&self, reload_count: u32) {
        let redis_url = self.redis.url();
        let sink_url = &self.sink.url;
        let top = format!(
            "reader_processes 2;
            store {{
                url {redis_url};
                interval 100ms;
                grace 100ms;
                recover_after 2s;
                sink http {sink_url} every=200ms;
            }}
            usage {{
                tenant $arg_tenant;
                flow requests;
                flow tokens {{ value $llm_total_tokens; }}
                quota calls {{ flow requests; limit 1000000000000; period month; }}
            }}"
        );
        let metrics = format!(
            "reclaim_interval 50ms;
            push remote_write http://@:19090/api/v1/write every=1s;
            counter lasting_total {{ label tenant $arg_tenant; flush 1s; }}
            histogram sizes {{ value $arg_tenant; label tenant $arg_tenant; buckets 10 20; flush 1s; }}
            counter brief_total {{ label id $arg_id; expire 200ms; }}
            gauge open {{ in_flight; label id $arg_id; expire 100ms; }}
            histogram shifting {{ value 1; label tenant $arg_tenant; buckets {reload_count}; }}"
        );
        self.sandbox.configure(TestConf {
            zone: "32m",
            writers: 2 + reload_count % 3,
            top: &top,
            metrics: &metrics,
            http: HTTP,
            server: SERVER,
        });
    }

    /// Starts the Prometheus to which the instance pushes.
    pub(super) fn start_prometheus(&self) -> Prometheus<'_> {
        Prometheus::with_settings(&self.sandbox, "", &["--web.enable-remote-write-receiver"])
    }

    /// Starts or ends an outage.
    pub(super) fn set_outage(&self, outage: Outage, is_out: bool) {
        match (outage, is_out) {
            // Redis always uses more than one byte. A `maxmemory` of 0 is no limit.
            (Outage::FullRedis, true) => self.redis.execute("CONFIG SET maxmemory 1"),
            (Outage::FullRedis, false) => self.redis.execute("CONFIG SET maxmemory 0"),
            (Outage::FailingSink, true) => self.sink.set_reply(SinkReply::Fail),
            (Outage::FailingSink, false) => self.sink.set_reply(SinkReply::Accept),
            (Outage::BlockedLog, _) => self.log.set_paused(is_out),
        }
    }
}

/// Returns a target with one of 50 tenants, and a new id. The ids are padded to varying lengths, so
/// that their series take blocks of many sizes in the zone. One request in three is for the LLM API.
pub(super) fn request_target(number: u32) -> String {
    let tenant = number % 50;
    let id_width = (number % 150) as usize;
    let path = if number.is_multiple_of(3) { "/v1/messages" } else { "/" };
    format!("{path}?tenant={tenant}&id={number:0id_width$}")
}
