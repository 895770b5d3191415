//! The rules of reading.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::probe::*;

super::rules! {
    fn r1_windows_come_in_order_and_in_range(p) {
        assert_eq!(p.rows(), []);
        let addresses = [keyed(100, "a"), keyed(20, "é"), keyed(20, "a"), keyed(20, "Z"), keyed(20, ""), keyed(10, "a")];
        p.increment(&addresses.map(|at| Increment::new(at, 1.0)), None).unwrap();
        let read = |from, to, key| p.read_windows(M, Millis(from)..Millis(to), key).unwrap();
        assert_eq!(read(20, 100, None), ["", "Z", "a", "é"].map(|key| row(20, key, Cell::Total(1.0))));
        assert_eq!((windows(&read(0, 101, Some("a"))), read(100, 20, None)), (vec![10, 20, 100], vec![]));
    }

    fn r1_any_number_of_windows_and_cells_is_read_whole(p) {
        let keys: Vec<String> = (0..3000).map(|key| format!("{key:04}")).collect();
        let addresses: Vec<Address<'_>> = keys.iter().map(|key| keyed(0, key)).chain((1..1500).map(|window| at(window * 10))).collect();
        p.increment(&addresses.iter().map(|&at| Increment::new(at, 1.0)).collect::<Vec<_>>(), None).unwrap();
        assert!(p.rows() == addresses.iter().map(|at| row(at.window.0, at.key, Cell::Total(1.0))).collect::<Vec<Row>>());
        assert_eq!(p.read_windows(M, Millis::ALL, Some(K)).unwrap().len(), 1499);
        assert_eq!(p.sum_windows(M, Millis::ALL).unwrap(), Some(4499.0));
    }

    fn r2_records_come_in_queue_order(p) {
        p.push([30, 10, 20, 10, 40]);
        let read = |from, to, limit| times(&p.read_pending(M, Millis(from)..Millis(to), limit).unwrap());
        assert_eq!([read(10, 40, None), read(0, 30, Some(2)), read(0, 99, Some(0))], [vec![30, 10, 20, 10], vec![10, 20], vec![]]);
    }

    fn r2_a_read_skips_and_repeats_nothing_while_others_claim(p) {
        p.push(0..3000);
        let (done, other) = (AtomicBool::new(false), p.other);
        let reads: Vec<Result<Vec<Record>>> = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    other.release(&other.claim_records(M, Some(300)).unwrap().ticket).unwrap();
                }
            });
            let reads = (0..20).map(|_| p.read_pending(M, Millis::ALL, None)).collect();
            done.store(true, Relaxed);
            reads
        });
        for read in reads {
            let read = times(&read.unwrap());
            assert!(read.is_sorted_by(|a, b| a < b) && read.ends_with(&(300..3000).collect::<Vec<i64>>()));
        }
    }

    fn r3_records_count_until_they_are_acked(p) {
        assert_eq!(p.count_pending(M).unwrap(), 0);
        p.push(0..5);
        let [first, second] = [2, 1].map(|limit| p.claim_records(M, Some(limit)).unwrap());
        assert_eq!(p.count_pending(M).unwrap(), 5);
        p.ack(&first.ticket).unwrap();
        p.release(&second.ticket).unwrap();
        assert_eq!(p.count_pending(M).unwrap(), 3);
    }

    fn r4_level_series_come_in_order_of_key(p) {
        let keys: Vec<String> = (0..1500).map(|key| format!("é{key:04}")).collect();
        let sets: Vec<LevelWrite<'_>> = keys.iter().rev().map(|key| LevelWrite::new(keyed(10, key), LevelMode::Set, 1.0)).collect();
        p.set_level(&sets, None).unwrap();
        let all = p.read_levels(M).unwrap().series;
        assert!(all.iter().map(|series| &series.key).eq(&keys));
        assert_eq!([p.read_level(M, &keys[7]).unwrap(), p.read_level(M, K).unwrap()], [Some(all[7].clone()), None]);
    }

    fn r5_a_sum_is_given_only_if_it_is_exact(p) {
        [(10, MAX_WHOLE), (20, -MAX_WHOLE), (30, 1.0), (40, 0.5)].into_iter().for_each(|(window, delta)| p.inc(window, delta));
        p.try_observe(50, 1.0).unwrap();
        p.play("set 60 1");
        let sums = [(0, 10), (10, 30), (20, 40), (10, 40), (40, 50), (50, 60), (60, 70)].map(|(from, to)| p.sum_windows(M, Millis(from)..Millis(to)).unwrap());
        assert_eq!(sums, [Some(0.0), Some(0.0), Some(1.0 - MAX_WHOLE), None, None, None, None]);
    }

    fn r6_landing_says_where_a_write_would_go(p) {
        let landing = |window, resolution| p.landing(M, Millis(window), ms(resolution)).unwrap().0;
        assert_eq!(landing(-10, 10), -10);
        p.close_below(-15);
        assert_eq!([landing(-20, 10), landing(-20, 5), landing(-12, 10)], [-10, -15, -12]);
    }

    fn r7_reads_see_earlier_writes_and_consume_nothing(p) {
        p.inc(10, 1.0);
        p.push([1]);
        for _ in 0..2 {
            assert_eq!((&*p.cells(), p.pending(), p.watermark()), ("10:1", vec![1], 0));
        }
    }
}
