use std::sync::atomic::AtomicU32;
use std::sync::mpsc;

use shmeter::ship::FileSink;

use crate::*;

#[test]
fn rows_that_a_sink_fails_or_panics_on_come_again_the_same() {
    on_both(|world, store| {
        let (mut seen, tries) = (world.clone(), Arc::new(AtomicU32::new(0)));
        let tried = tries.clone();
        let sink = move |rows: &[Row]| {
            seen.write(rows)?;
            match tried.fetch_add(1, Relaxed) {
                0 => Err("it is full".into()),
                1 => panic!("it is broken"),
                _ => Ok(()),
            }
        };
        let host = Host::start(world.keeping(store).sink(sink, BRIEF));
        host.metrics.counter(flushed("c")).unwrap().inc(());
        world.go_to(60, &host);
        wait_until("the sink takes it", || host.scraped("shmeter_shipped_rows_total{metric=\"c\"}") == 1.0);
        assert_eq!((tries.load(Relaxed), world.series("c", "value")), (3, vec![(0, 1.0)]));
        assert_eq!(host.scraped("shmeter_sink_errors_total{metric=\"c\"}"), 2.0);
    });
}

#[test]
fn a_sink_that_hangs_stops_neither_the_flush_nor_the_reader_and_its_rows_go_back() {
    let (world, redis) = (World::default(), Redis::start(""));
    let ((entered, inside), (_keep, never)) = (mpsc::channel(), mpsc::channel::<()>());
    let sink = move |_: &[Row]| -> Result<(), SinkError> {
        entered.send(())?;
        Ok(never.recv()?)
    };
    let mut host = Host::start(world.keeping(open(&redis)).sink(sink, BRIEF));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    counter.inc(());
    world.go_to(60, &host);
    inside.recv().unwrap();
    counter.inc(());
    world.go_to(120, &host);
    host.finish();
    host.read(world.shipping(open(&redis)));
    world.expect("c", "value", 2.0);
}

#[test]
fn a_slow_sink_gets_all_of_a_memory_store_through_handovers_and_at_the_end() {
    let (world, redis, file) = (World::default(), Redis::start(""), tempfile::tempfile().unwrap());
    let mut host = Host::new(MB);
    let read = |host: &mut Host, store| {
        let mut seen = world.clone();
        let slow = move |rows: &[Row]| (std::thread::sleep(Duration::from_millis(300)), seen.write(rows)).1;
        host.read(world.keeping(store).sink(slow, BRIEF).hand_over_through(file.try_clone().unwrap()));
    };
    let names: Vec<String> = (0..12).map(|index| format!("c{index}")).collect();
    names.iter().for_each(|name| host.metrics.counter(flushed(name)).unwrap().inc(()));
    for store in [world.memory(), open(&redis)] {
        read(&mut host, store);
        host.reclaiming.take().unwrap().hand_over().unwrap();
    }
    read(&mut host, open(&redis));
    host.finish();
    assert_eq!(names.iter().map(|name| world.total(name, "value")).sum::<f64>(), 12.0);
}

#[test]
fn a_last_shipment_that_fails_is_an_error() {
    let world = World::default();
    let mut host =
        Host::start(world.keeping(world.memory()).sink(FileSink::new("/no/such/folder/rows"), MINUTE));
    host.metrics.counter(flushed("c")).unwrap().inc(());
    let error = host.reclaiming.take().unwrap().finish().unwrap_err().to_string();
    assert!(error.contains("rows are lost") && error.contains("/no/such/folder/rows"), "{error}");
}

#[test]
fn the_file_sink_removes_half_a_row_and_nothing_else() {
    let (world, mut host) = (World::default(), Host::new(MB));
    let (path, counter) = (host.folder.path().join("rows"), host.metrics.counter(flushed("c")).unwrap());
    for (before, kept) in [("", ""), ("a\n{\"id\":\"12", "a\n"), ("{\"i", ""), ("a\nnotes", "a\nnotes\n")] {
        std::fs::write(&path, before).unwrap();
        host.read(world.keeping(world.memory()).sink(FileSink::new(&path), MINUTE));
        counter.inc(());
        host.finish();
        let after = std::fs::read_to_string(&path).unwrap();
        assert_eq!(serde_json::from_str::<Value>(after.strip_prefix(kept).unwrap()).unwrap()["value"], 1);
    }
}
