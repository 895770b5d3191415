//! What a flush to a real Redis costs, and what it adds to a write.

use std::time::{Duration, Instant};

use shmeter::{Flush, Metrics, Reclaim, ReclaimHandle, store};

use crate::report::{Figures, Report, Target};
use crate::subjects::*;
use crate::writing::time;
use shmeter_test_kit::Redis;

const MINUTE: Duration = Duration::from_secs(60);

/// The least that one write needs to land once, in a window that has not been claimed.
const ONE_WRITE: &str = "
    if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then return 0 end
    local window = math.max(tonumber(ARGV[2]), tonumber(redis.call('GET', KEYS[2]) or 0))
    local cells = KEYS[3] .. window
    local total = tonumber(redis.call('HGET', cells, ARGV[3]) or 0) + ARGV[4]
    redis.call('HSET', cells, ARGV[3], string.format('%.17g', total))
    redis.call('ZADD', KEYS[3], window, window)
    redis.call('SET', KEYS[1], ARGV[1], 'EX', 3600)
    return 1";
/// What a write costs with none of those guarantees.
const BARE_WRITE: &str = "return redis.call('HINCRBYFLOAT', KEYS[3] .. ARGV[2], ARGV[3], ARGV[4])";

fn flushing(metrics: &Metrics, redis: &Redis, interval: Duration) -> ReclaimHandle {
    let flush = Flush::new(store::open(&redis.url(), "bench").unwrap()).interval(interval);
    Reclaim::new(metrics).flush(flush).spawn().unwrap()
}

fn thousands_a_second(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    MANY as f64 / began.elapsed().as_secs_f64() / 1e3
}

pub fn rate(report: &Report) {
    for (peer, script, target) in [
        ("a script per write", ONE_WRITE, Target::RatioAtLeast(3.0)),
        ("a bare script per write", BARE_WRITE, Target::None),
    ] {
        let row = format!("flush {MANY} changed counters, against {peer}");
        if !report.wants(&row) {
            continue;
        }
        let [ours, theirs] =
            [(); 2].map(|()| Redis::start("save \"\"\nslowlog-log-slower-than 500\nslowlog-max-len 100000"));
        let (metrics, work) = (zone(96), workload(MANY, 0));
        let counter = metrics.counter(spec(None).flush(1440 * MINUTE)).unwrap();
        let reclaiming = flushing(&metrics, &ours, 60 * MINUTE);
        let mut flush = || {
            work.iter().for_each(|values| counter.inc(values));
            thousands_a_second(|| assert!(reclaiming.flushing().unwrap().flush_now(MINUTE)))
        };

        let mut connection = redis::Client::open(theirs.url()).unwrap().get_connection().unwrap();
        let (sha, mut sequence): (String, u64) =
            (redis::cmd("SCRIPT").arg("LOAD").arg(script).query(&mut connection).unwrap(), 0);
        let mut one_by_one = || {
            thousands_a_second(|| {
                for writes in work.chunks(1000) {
                    let mut pipeline = redis::pipe();
                    for values in writes {
                        sequence += 1;
                        let call =
                            pipeline.cmd("EVALSHA").arg(&sha).arg(3).arg(&["writer", "watermark", "windows"]);
                        call.arg(sequence).arg(1_800_000_000_000_u64).arg(values.join(",")).arg(1);
                    }
                    pipeline.exec(&mut connection).unwrap();
                }
            })
        };
        report.compare(&row, "k/s", target, &mut [("shmeter", &mut flush), (peer, &mut one_by_one)]);
        if script == ONE_WRITE {
            let figures = vec![Figures::new("shmeter", vec![ours.longest_script().as_secs_f64() * 1e3])];
            report.record("longest Redis call of a flush", "ms", Target::AtMost(10.0), figures);
        }
    }
}

pub fn cost_to_writers(report: &Report) {
    for series in [FEW, MANY] {
        let row = format!("counter add with flush, {series} series");
        if !report.wants(&row) {
            continue;
        }
        let (redis, metrics, work) = (Redis::start("save \"\""), zone(32), workload(series, 10_000));
        let (flushed, plain) =
            (metrics.counter(spec(None).flush(MINUTE)).unwrap(), zone(32).counter(spec(None)).unwrap());
        let _reclaiming = flushing(&metrics, &redis, Duration::from_secs(1));
        report.compare(
            &row,
            "ns",
            Target::None,
            &mut [
                ("shmeter, flush on", &mut || time(&work, |values| flushed.inc(values))),
                ("flush off", &mut || time(&work, |values| plain.inc(values))),
            ],
        );
    }
}
