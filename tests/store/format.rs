//! A namespace of format 1, spelt out byte by byte. Every later version must read it whole.

use crate::*;
use shmeter_test_kit::Redis;

fn bytes(start: &[u8], numbers: &[f64]) -> Vec<u8> {
    start.iter().copied().chain(numbers.iter().flat_map(|number| number.to_le_bytes())).collect()
}

#[test]
fn a_namespace_of_format_1_opens_whole() {
    const CLAIM: &str = "01900000-0000-7000-8000-000000000001";
    const TOKEN: &str = "01900000-0000-7000-8000-000000000002";
    let key = |name: &str| format!("shmeter:{{m:a%7Bb%7D}}:{name}");
    // One field, `f`: a list of null, true, "é", the time -1, an empty map and 0.5.
    let fields = bytes(b"\x01\x01f\x05\x06\x00\x01\x01\x03\x02\xc3\xa9\x04\x01\x06\x00\x02", &[0.5]);
    let record = |serial: f64| [bytes(b"", &[serial, 77.0]), vec![9; 16], fields.clone()].concat();
    let state = [
        ("watermark", "11"),
        ("appended", "2"),
        ("claimed_records", "1"),
        ("turn_at", "50"),
        ("turn_token", TOKEN),
    ];
    let cells = [("fold", bytes(b"f", &[2.0, 1.0, 3.0, 6.0, 3.0])), ("level", bytes(b"m", &[4.0]))];

    let redis = Redis::start("");
    let mut fill = redis::pipe();
    fill.set("shmeter:format", 1).hset_multiple(key("state"), &state);
    fill.zadd(key("windows"), 20, 20).hset_multiple(key("window:20"), &cells);
    fill.hset(key("levels"), "level", bytes(b"", &[4.0, 20.0, 10.0, 3.0, 0.0, 20.0]));
    fill.zadd(key("records"), record(2.0), 2);
    fill.zadd(key("claims"), CLAIM, 1000).hset(key(&format!("claim:{CLAIM}")), "fate", "open");
    fill.zadd(key(&format!("claim:{CLAIM}:windows")), 10, 10).zadd(
        key(&format!("claim:{CLAIM}:records")),
        record(1.0),
        1,
    );
    fill.hset(key(&format!("claim:{CLAIM}:window:10")), "total", bytes(b"t", &[1.5]));
    fill.hset(key(&format!("writer:{TOKEN}")), "sequence", "0000000000000010");
    fill.exec(&mut redis::Client::open(redis.url()).unwrap().get_connection().unwrap()).unwrap();

    let (store, metric) = (patient(&redis.url()), "a{b}");
    let late = Address::new(metric, Millis(0), Duration::from_millis(10), "total");
    for sequence in [15, 17] {
        store
            .increment(
                &[Increment::new(late, 1.0)],
                Some(BatchId { writer: TOKEN.parse().unwrap(), sequence }),
            )
            .unwrap();
    }
    assert_eq!(
        (store.count_pending(metric), store.recover(metric, RECOVER_AFTER).unwrap().oldest),
        (Ok(2), Some(Millis(1000)))
    );
    let cells: Vec<(i64, Cell)> = store
        .read_windows(metric, Millis::ALL, None)
        .unwrap()
        .iter()
        .map(|row| (row.window.0, row.cell))
        .collect();
    let fold = Cell::Fold(SummaryStats { last: 2.0, min: 1.0, max: 3.0, sum: 6.0, count: 3 });
    assert_eq!(
        cells,
        [(10, Cell::Total(1.5)), (20, fold), (20, Cell::Level(4.0, Origin::Moved)), (20, Cell::Total(1.0))]
    );

    let (written_at, held_through, carried_from) = (Millis(20), Millis(10), Millis(0));
    let series =
        LevelSeries { key: "level".into(), value: 4.0, written_at, held_through, carried: 3.0, carried_from };
    assert_eq!(store.read_levels(metric).unwrap().series, [series]);
    let list = vec![
        Field::Null,
        Field::Bool(true),
        Field::Text("é".into()),
        Field::Timestamp(Millis(-1)),
        Field::Map([].into()),
        Field::Number(0.5),
    ];
    let record = Record {
        id: Uuid::from_bytes([9; 16]),
        ts: Millis(77),
        fields: [("f".into(), Field::List(list))].into(),
    };
    assert_eq!(store.read_pending(metric, Millis::ALL, None).unwrap(), [record.clone(), record]);
    assert_eq!(
        store.take_turn(metric, Millis(55), Duration::from_secs(1)),
        Ok(TurnAnswer::Refused(Millis(50)))
    );
}
