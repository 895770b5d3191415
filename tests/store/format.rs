//! Checks that the store can read a Redis namespace in version 1 of its storage format.
//!
//! The keys and values here are spelt out byte by byte, without any of the store's code, so that a change to
//! the format cannot go unnoticed. Every later version must still pass this test.
//! `docs/internals/redis-keys.md` describes the layout.
//!
//! - A *cell* is what one series holds in one window: a counter's *total*, a summary's *fold*, or a gauge's
//!   *level*.
//! - A *record* is one event.
//! - A *claim* hides windows or records while they are being shipped. It is *settled* when they are deleted,
//!   or are put back because the shipment failed.

use std::collections::BTreeMap;
use std::time::Duration;

use shmeter::store::{
    Address, BatchId, Cell, Field, Increment, LevelSeries, Millis, Origin, RECOVER_AFTER, Record, Store,
    SummaryStats, TurnAnswer, Uuid,
};
use shmeter_test_kit::Redis;

use crate::support::open_store;

/// A metric whose name has to be escaped in keys.
const METRIC: &str = "a{b}";
const CLAIM_ID: &str = "01900000-0000-7000-8000-000000000001";
const TURN_TOKEN: &str = "01900000-0000-7000-8000-000000000002";
const WRITER_ID: &str = "01900000-0000-7000-8000-000000000003";

/// Returns the full name of one of the metric's keys.
fn key(name: &str) -> String {
    format!("shmeter:{{m:a%7Bb%7D}}:{name}")
}

/// Encodes numbers as little-endian f64s.
fn encode_f64s(numbers: &[f64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// Encodes a cell: a letter for its kind, and then its numbers.
fn encode_cell(kind: u8, numbers: &[f64]) -> Vec<u8> {
    let mut bytes = vec![kind];
    bytes.extend(encode_f64s(numbers));
    bytes
}

/// Encodes [`expected_record`] as it is stored in a queue, with the given serial number.
fn encode_record(serial: f64) -> Vec<u8> {
    let time = 77.0;
    let id = [9; 16];
    let mut bytes = encode_f64s(&[serial, time]);
    bytes.extend(id);
    // The fields follow, in postcard's wire format. Each value starts with the index of its `Field` variant.
    bytes.extend(b"\x01\x01f"); // One field, whose name is the one byte "f".
    bytes.extend(b"\x05\x06"); // A list of six items:
    bytes.extend(b"\x00"); // null,
    bytes.extend(b"\x01\x01"); // true,
    bytes.extend(b"\x03\x02\xc3\xa9"); // the two bytes of "é",
    bytes.extend(b"\x04\x01"); // the timestamp -1, in zigzag encoding,
    bytes.extend(b"\x06\x00"); // an empty map,
    bytes.extend(b"\x02"); // and the number 0.5.
    bytes.extend(encode_f64s(&[0.5]));
    bytes
}

fn expected_record() -> Record {
    let list = vec![
        Field::Null,
        Field::Bool(true),
        Field::Text("é".into()),
        Field::Timestamp(Millis(-1)),
        Field::Map(BTreeMap::new()),
        Field::Number(0.5),
    ];
    Record {
        id: Uuid::from_bytes([9; 16]),
        ts: Millis(77),
        fields: BTreeMap::from([("f".into(), Field::List(list))]),
    }
}

/// Fills Redis with a metric that has each kind of cell, a gauge's state, records, an abandoned claim, and
/// the number of the latest batch of writes.
fn write_version_1_namespace(redis: &Redis) {
    let mut pipeline = redis::pipe();
    pipeline.set("shmeter:format", 1);
    // - `watermark`: windows that start before this time are closed to writes, because a claim reached them.
    // - `appended`: the serial number of the latest record.
    // - `claimed_records`: the number of records in unsettled claims.
    // - `turn_at`, `turn_token`: the time and id of the latest turn, one host's right to ship the metric.
    let state = [
        ("watermark", "11"),
        ("appended", "2"),
        ("claimed_records", "1"),
        ("turn_at", "50"),
        ("turn_token", TURN_TOKEN),
    ];
    pipeline.hset_multiple(key("state"), &state);

    // The unclaimed data: window 20 with a fold and a moved level, the gauge's state, and record 2.
    pipeline.zadd(key("windows"), 20, 20);
    // A fold's numbers are last, min, max, sum and count. A level is moved if its write was aimed at an
    // earlier, closed window.
    pipeline.hset(key("window:20"), "fold", encode_cell(b'f', &[2.0, 1.0, 3.0, 6.0, 3.0]));
    pipeline.hset(key("window:20"), "level", encode_cell(b'm', &[4.0]));
    // A gauge's state outlasts its cells, so that a shipper can carry its level into windows with no write.
    // This gauge was set to 3 in window 0, which was carried into window 10, and is 4 since window 20:
    // - `value` (4) and `written_at` (20): the current level, and the window of its write.
    // - `held_through` (10): the newest window that the carrying has reached.
    // - `carried` (3) and `carried_from` (0): the level in that window, and the window of its write.
    // - `newest_cell` (20): no later window has a cell of this series, so searches can stop there.
    pipeline.hset(key("levels"), "level", encode_f64s(&[4.0, 20.0, 10.0, 3.0, 0.0, 20.0]));
    pipeline.zadd(key("records"), encode_record(2.0), 2);

    // A claim that was taken at the time 1000 and never settled. It holds window 10 and record 1.
    let claim_key = key(&format!("claim:{CLAIM_ID}"));
    pipeline.zadd(key("claims"), CLAIM_ID, 1000);
    pipeline.hset(&claim_key, "fate", "open");
    pipeline.zadd(format!("{claim_key}:windows"), 10, 10);
    pipeline.hset(format!("{claim_key}:window:10"), "total", encode_cell(b't', &[1.5]));
    pipeline.zadd(format!("{claim_key}:records"), encode_record(1.0), 1);

    // A "writer" here is not a worker process, but any source of numbered batches of writes. This one's
    // latest batch had the sequence number 16, which is stored in hex.
    pipeline.hset(key(&format!("writer:{WRITER_ID}")), "sequence", "0000000000000010");

    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    pipeline.exec(&mut connection).unwrap();
}

#[test]
fn everything_in_a_namespace_of_format_1_is_read() {
    // The server needs no extra lines in its `redis.conf`.
    let redis = Redis::start("");
    write_version_1_namespace(&redis);
    let store = open_store(&redis.url());

    // Batch 15 is older than the writer's latest and is ignored. Batch 17 counts, and since window 0 is below
    // the watermark of 11, it lands in the first open window. Windows are 10 ms long, so that is window 20.
    let late_increment =
        Increment::new(Address::new(METRIC, Millis(0), Duration::from_millis(10), "total"), 1.0);
    let writer = WRITER_ID.parse().unwrap();
    for sequence in [15, 17] {
        store.increment(&[late_increment], Some(BatchId { writer, sequence })).unwrap();
    }

    // The count includes the claimed record as well as the unclaimed one.
    assert_eq!(store.count_pending(METRIC), Ok(2));
    // The recovery puts the abandoned claim's contents back, so the reads below see them too.
    assert_eq!(store.recover(METRIC, RECOVER_AFTER).unwrap().oldest, Some(Millis(1000)));

    let rows = store.read_windows(METRIC, Millis::ALL, None).unwrap();
    let cells: Vec<(i64, Cell)> = rows.iter().map(|row| (row.window.0, row.cell)).collect();
    let expected_cells = [
        (10, Cell::Total(1.5)),
        (20, Cell::Fold(SummaryStats { last: 2.0, min: 1.0, max: 3.0, sum: 6.0, count: 3 })),
        (20, Cell::Level(4.0, Origin::Moved)),
        (20, Cell::Total(1.0)),
    ];
    assert_eq!(cells, expected_cells);

    let expected_series = LevelSeries {
        key: "level".into(),
        value: 4.0,
        written_at: Millis(20),
        held_through: Millis(10),
        carried: 3.0,
        carried_from: Millis(0),
    };
    assert_eq!(store.read_levels(METRIC).unwrap().series, [expected_series]);

    let records = store.read_pending(METRIC, Millis::ALL, None).unwrap();
    assert_eq!(records, [expected_record(), expected_record()]);

    // The stored turn was taken at the time 50, which is less than the required gap of one second before the
    // time 55.
    let answer = store.take_turn(METRIC, Millis(55), Duration::from_secs(1));
    assert_eq!(answer, Ok(TurnAnswer::Refused(Millis(50))));
}
