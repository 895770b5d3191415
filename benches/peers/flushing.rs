//! Measures *flushing*, in which a background thread sends what has changed in the zone to a store, here a
//! real Redis. One benchmark measures the rate of a flush, and another what flushing adds to a write.

use std::time::Duration;

use shmeter::{Flush, Metrics, Reclaim, ReclaimHandle, store};
use shmeter_test_kit::Redis;

use crate::fixtures::{LARGE, LabelValues, SMALL, each_series, new_zone, redis_with_slow_log, spec};
use crate::report::{Contender, Report, Samples, Target};
use crate::timing::{WriteTimer, milliseconds, time_in_milliseconds};
use crate::writing::writes_over;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A minimal Redis script that gives one write the same guarantees as a flush. It applies the write only
/// once, puts it in a window that has not been claimed for shipping, and adds that window to the list of
/// windows to ship.
///
/// The three keys hold the sequence number of the last write that was applied, the earliest unclaimed window,
/// and the list of windows. `cells` is the key of one window's hash, which has a total for each series. The
/// arguments are the write's sequence number, its window, its series and its amount.
const EXACTLY_ONCE_SCRIPT: &str = "
    if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then return 0 end
    local window = math.max(tonumber(ARGV[2]), tonumber(redis.call('GET', KEYS[2]) or 0))
    local cells = KEYS[3] .. window
    local total = tonumber(redis.call('HGET', cells, ARGV[3]) or 0) + ARGV[4]
    redis.call('HSET', cells, ARGV[3], string.format('%.17g', total))
    redis.call('ZADD', KEYS[3], window, window)
    redis.call('SET', KEYS[1], ARGV[1], 'EX', 3600)
    return 1";

/// A script with the same keys and arguments that only adds, and has none of those guarantees.
const BARE_SCRIPT: &str = "return redis.call('HINCRBYFLOAT', KEYS[3] .. ARGV[2], ARGV[3], ARGV[4])";

pub fn run(report: &Report) {
    let peer = ScriptPeer { name: "a script per write", script: EXACTLY_ONCE_SCRIPT };
    if let Some(longest_call) = flush_rate(report, &peer, Target::RatioAtLeast(3.0)) {
        let samples = vec![Samples::new("shmeter", vec![milliseconds(longest_call)])];
        report.record("longest Redis call of a flush", "ms", Target::AtMost(10.0), samples);
    }
    flush_rate(report, &ScriptPeer { name: "a bare script per write", script: BARE_SCRIPT }, Target::None);

    counter_add_with_flush(report, SMALL);
    counter_add_with_flush(report, LARGE);
}

/// The usual alternative to a flush, which is to call a script in Redis for every write. A *peer* here is a
/// design that shmeter is compared with.
struct ScriptPeer {
    name: &'static str,
    script: &'static str,
}

/// Compares the rates at which a flush and `peer` get changed counters into Redis. Returns the longest time
/// for which a call of the flush kept Redis busy, or `None` if this row of the report was not asked for.
fn flush_rate(report: &Report, peer: &ScriptPeer, target: Target) -> Option<Duration> {
    let row = format!("flush {LARGE} changed counters, against {}", peer.name);
    if !report.wants(&row) {
        return None;
    }
    let series = each_series(LARGE);
    // Series per millisecond are thousands per second.
    let rate = |elapsed_milliseconds: f64| series.len() as f64 / elapsed_milliseconds;

    let shmeter_redis = redis_with_slow_log();
    // The size is in MiB.
    let zone = new_zone(96);
    let counter = zone.counter(spec().flush(24 * HOUR)).unwrap();
    // The interval is so long that only the flushes that are timed take place.
    let reclaim = start_flushing(&zone, &shmeter_redis, HOUR);
    let flush = reclaim.flushing().unwrap();

    let peer_redis = redis_with_slow_log();
    let mut script_caller = ScriptCaller::load(&peer_redis, peer.script);

    let contenders = vec![
        Contender::new("shmeter", || {
            for values in &series {
                counter.inc(values);
            }
            rate(time_in_milliseconds(|| assert!(flush.flush_now(MINUTE))))
        }),
        Contender::new(peer.name, || rate(time_in_milliseconds(|| script_caller.add_one_to_each(&series)))),
    ];
    report.compare(&row, "k/s", target, contenders);
    Some(shmeter_redis.longest_script())
}

/// A connection that calls one of the scripts above.
struct ScriptCaller {
    connection: redis::Connection,
    script_hash: String,
    last_sequence_number: u64,
}

impl ScriptCaller {
    const CALLS_PER_PIPELINE: usize = 1000;
    /// The start of the window that every write goes to, in milliseconds since 1970. The date is arbitrary.
    const WINDOW: u64 = 1_800_000_000_000;

    fn load(redis: &Redis, script: &str) -> ScriptCaller {
        let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
        let script_hash = redis::cmd("SCRIPT").arg("LOAD").arg(script).query(&mut connection).unwrap();
        ScriptCaller { connection, script_hash, last_sequence_number: 0 }
    }

    fn add_one_to_each(&mut self, series: &[LabelValues]) {
        let keys = ["writer", "watermark", "windows"];
        for chunk in series.chunks(Self::CALLS_PER_PIPELINE) {
            let mut pipeline = redis::pipe();
            for values in chunk {
                self.last_sequence_number += 1;
                pipeline.cmd("EVALSHA").arg(&self.script_hash).arg(keys.len()).arg(&keys);
                pipeline.arg(self.last_sequence_number).arg(Self::WINDOW).arg(values.join(",")).arg(1);
            }
            pipeline.exec(&mut self.connection).unwrap();
        }
    }
}

/// Compares a counter that is being flushed every second to one that is not flushed.
fn counter_add_with_flush(report: &Report, series_count: usize) {
    let row = format!("counter add with flush, {series_count} series");
    if !report.wants(&row) {
        return;
    }
    let writes = writes_over(series_count);
    let plain = new_zone(32).counter(spec()).unwrap();
    // `save ""` keeps Redis from writing snapshots to disk.
    let redis = Redis::start("save \"\"");
    let flushed_zone = new_zone(32);
    let flushed = flushed_zone.counter(spec().flush(MINUTE)).unwrap();
    let _reclaim = start_flushing(&flushed_zone, &redis, Duration::from_secs(1));

    let contenders = vec![
        Contender::new("shmeter, flush on", || {
            WriteTimer::default().nanoseconds_per_write(&writes, |values| flushed.inc(values))
        }),
        Contender::new("flush off", || {
            WriteTimer::default().nanoseconds_per_write(&writes, |values| plain.inc(values))
        }),
    ];
    report.compare(&row, "ns", Target::None, contenders);
}

/// Starts the background thread that flushes `zone` to `redis`, until the handle is dropped.
fn start_flushing(zone: &Metrics, redis: &Redis, interval: Duration) -> ReclaimHandle {
    let flush = Flush::new(store::open(&redis.url(), "bench").unwrap()).interval(interval);
    Reclaim::new(zone).flush(flush).spawn().unwrap()
}
