//! The rules of writing.

use std::collections::BTreeMap;

use super::probe::*;

super::rules! {
    fn w1_increments_add_up_apart_from_each_other(p) {
        p.increment(&[], None).unwrap();
        let elsewhere = ["", "m}{", "{m}", "%7Bm%7D", "mé"].map(|metric| Address::new(metric, Millis(10), ms(10), K));
        let here = [(at(10), 2.0), (at(20), 5.0), (keyed(10, "é"), 1.0), (at(10), -2.5), (at(-10), 1.0)];
        let all = here.into_iter().chain(elsewhere.map(|at| (at, 9.0))).map(|(at, delta)| Increment::new(at, delta));
        p.increment(&all.collect::<Vec<_>>(), None).unwrap();
        assert_eq!(p.cells(), "-10:1 10:-0.5 10:1 20:5");
        for at in elsewhere {
            assert_eq!(p.read_windows(at.metric, Millis::ALL, None).unwrap(), [row(10, K, Cell::Total(9.0))]);
        }
    }

    fn w1_writers_at_the_same_time_lose_nothing(p) {
        std::thread::scope(|scope| {
            for store in [p.store, p.other, p.store] {
                scope.spawn(|| (0..100).for_each(|_| drop(store.increment(&[Increment::new(at(10), 1.0)], None).unwrap())));
            }
        });
        assert!(p.cells() == "10:300" || !p.capabilities().atomic_merge);
    }

    fn w2_values_and_whole_folds_merge(p) {
        [3.0, -1.0, 2.0].into_iter().for_each(|value| drop(p.try_observe(10, value).unwrap()));
        assert_eq!(p.cells(), "10:2,-1,3,4,3");
        p.try_observe(10, SummaryStats { last: 0.5, min: 0.5, max: 9.0, sum: 10.0, count: 3 }).unwrap();
        assert_eq!(p.cells(), "10:0.5,-1,9,14,6");
        assert_eq!(refusal(p.try_observe(10, SummaryStats { count: 0, ..1.0.into() })), Refusal::OutOfRange);
    }

    fn w3_arithmetic_is_exact_and_in_batch_order(p) {
        let deltas = [(10, 0.1), (10, 0.2), (20, 1e-310), (30, -0.0), (40, 1e17), (40, 1.0), (40, -1e17)];
        p.increment(&deltas.map(|(window, delta)| Increment::new(at(window), delta)), None).unwrap();
        p.try_observe(50, -0.0).unwrap();
        p.play("set 60 -0");
        assert_eq!(p.cells(), format!("10:0.30000000000000004 20:{} 30:0 40:0 50:0,0,0,0,1 60:0w", 1e-310));
    }

    fn w4_results_must_be_finite_and_if_asked_whole(p) {
        for number in [f64::NAN, f64::INFINITY] {
            let tries = [p.try_inc(10, number), p.try_observe(10, number), p.try_level(LevelMode::Set, 10, number)];
            assert_eq!(tries.map(refusal), [Refusal::NotFinite; 3]);
        }
        p.inc(10, f64::MAX);
        p.try_observe(20, f64::MAX).unwrap();
        assert_eq!([p.try_inc(10, f64::MAX), p.try_observe(20, f64::MAX)].map(refusal), [Refusal::NotFinite; 2]);

        let whole = |delta| p.increment(&[Increment::new(at(30), delta).integer(true)], None);
        whole(-MAX_WHOLE).unwrap();
        assert_eq!([whole(-1.0), whole(2.0 * MAX_WHOLE + 2.0)].map(refusal), [Refusal::NotWhole; 2]);
        p.play("set 40 1, set 50 0.5, set 60 1");
        let add = LevelWrite::new(at(40), LevelMode::Add, 1.0).integer(true);
        assert_eq!(refusal(p.set_level(&[add], None)), Refusal::NotWhole);
        assert!(p.cells().ends_with(" 40:1w 50:0.5w 60:1w"));
        let unusable = [Address::new(M, Millis::MAX, ms(10), K), Address::new(M, Millis(0), ms(0), K)];
        assert_eq!(unusable.map(|at| refusal(p.increment(&[Increment::new(at, 1.0)], None))), [Refusal::OutOfRange; 2]);
    }

    fn w5_no_kind_of_cell_is_written_over_another(p) {
        p.inc(20, 1.0);
        p.try_observe(30, 1.0).unwrap();
        p.play("set 10 1");
        let before = p.rows();
        let levels = [LevelMode::Set, LevelMode::Add, LevelMode::Hold].map(|mode| [20, 30].map(|window| p.try_level(mode, window, 1.0)));
        let others = [p.try_inc(10, 1.0), p.try_inc(30, 1.0), p.try_observe(10, 1.0), p.try_observe(20, 1.0)];
        assert!(levels.into_iter().flatten().chain(others).all(|result| refusal(result) == Refusal::WrongKind));
        assert_eq!(p.rows(), before);
    }

    fn w6_a_refusal_undoes_its_neighbours(p) {
        let keys: Vec<String> = (0..1600).map(|key| key.to_string()).collect();
        let place = |index: usize| (keyed(if index < 600 { 10 } else { 20 }, &keys[index]), if index == 1599 { f64::NAN } else { 1.0 });
        let increments: Vec<Increment<'_>> = (0..1600).map(place).map(|(at, delta)| Increment::new(at, delta)).collect();
        assert_eq!(refusal(p.increment(&increments, None)), Refusal::NotFinite);
        let sets: Vec<LevelWrite<'_>> = (600..1600).map(place).map(|(at, value)| LevelWrite::new(at, LevelMode::Set, value)).collect();
        assert_eq!(refusal(p.set_level(&sets, None)), Refusal::NotFinite);
        assert!(!windows(&p.rows()).contains(&20) && p.read_levels(M).unwrap().series.is_empty());
        // An undone write leaves no window behind for the watermark to pass.
        drop(p.take(100));
        assert!(p.watermark() <= 11);
    }

    fn w7_a_late_write_moves_to_its_own_resolution(p) {
        p.close_below(21);
        let coarse = Address::new(M, Millis(0), ms(100), K);
        let late = [(at(0), 1.0), (at(30), 2.0), (at(20), 3.0), (coarse, 4.0)];
        p.observe(&late.map(|(at, value)| Observation::new(at, value)), None).unwrap();
        assert_eq!(p.cells(), "30:3,1,3,6,3 100:4,4,4,4,1");
    }

    fn w8_records_are_queued_as_they_are_given(p) {
        let map = |fields: &[(&str, Field)]| -> BTreeMap<String, Field> {
            fields.iter().map(|(name, field)| (name.to_string(), field.clone())).collect()
        };
        let list = vec![Field::Null, Field::Bool(false), Field::Number(1e-310), Field::Number(f64::INFINITY), Field::List(vec![])];
        let fields = map(&[
            ("", Field::Text("1 \0 é".into())),
            ("timestamp", Field::Timestamp(Millis(-1))),
            ("map", Field::Map(map(&[("timestamp", Field::Number(5.0)), ("Text", Field::List(list))]))),
        ]);
        let (rich, plain) = (Record { id: Uuid::now_v7(), fields, ..record(9) }, record(3));
        let queue = [&rich, &plain, &plain, &rich];
        p.append(&queue.map(|record| Append::new(M, record)), None).unwrap();
        assert_eq!(p.read_pending(M, Millis::ALL, None).unwrap(), queue.map(Record::clone));

        let deep = (0..33).fold(Field::Null, |inner, _| Field::List(vec![inner]));
        let deep = Record { fields: map(&[("deep", deep)]), ..record(0) };
        assert_eq!(refusal(p.append(&[Append::new(M, &deep)], None)), Refusal::OutOfRange);
    }

    fn w9_a_named_batch_takes_effect_once_and_skips_refusals(p) {
        let batch: Vec<Increment<'_>> = (0..2500).map(|index| Increment::new(at(10), if index % 1200 == 7 { f64::NAN } else { 1.0 })).collect();
        for store in [p.store, p.other] {
            let skipped = store.increment(&batch, batch_id(1, 5)).unwrap().skipped;
            assert_eq!(skipped, [7, 1207, 2407].map(|index| (index, Refusal::NotFinite)));
        }
        assert_eq!(p.cells(), "10:2497");
        for (writer, sequence) in [(1, 4), (2, 4), (1, u64::MAX), (1, u64::MAX - 1), (1, 5)] {
            p.increment(&batch[..1], batch_id(writer, sequence)).unwrap();
        }
        assert_eq!(p.cells(), "10:2499");

        // Each metric has its own sequence, and may be sent again without the others.
        let last = Increment::new(Address::new("last", Millis(10), ms(10), K), 1.0);
        p.increment(&[&batch[..], &[last]].concat(), batch_id(3, 0)).unwrap();
        p.increment(&[last], batch_id(3, 0)).unwrap();
        assert_eq!(p.sum_windows("last", Millis::ALL).unwrap(), Some(1.0));
        let elsewhere = |window| Address::new("other", Millis(window), ms(10), K);
        for store in [p.store, p.other] {
            store.observe(&[Observation::new(elsewhere(10), 1.0)], batch_id(1, 0)).unwrap();
            store.set_level(&[LevelWrite::new(elsewhere(20), LevelMode::Add, 1.0)], batch_id(1, 1)).unwrap();
            store.append(&[Append::new("other", &record(1))], batch_id(1, 2)).unwrap();
        }
        let once = [row(10, K, Cell::Fold(1.0.into())), row(20, K, Cell::Level(1.0, Origin::Written))];
        assert_eq!((p.read_windows("other", Millis::ALL, None).unwrap(), p.count_pending("other").unwrap()), (once.into(), 1));
    }

    fn w10_calls_take_effect_in_order(p) {
        for round in 1..=50 {
            p.try_observe(10, f64::from(round)).unwrap();
            p.push([round.into()]);
        }
        assert_eq!((&*p.cells(), p.pending()), ("10:50,1,50,1275,50", (1..=50).collect()));
    }
}
