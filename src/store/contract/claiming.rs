//! The rules of claims and turns.

use std::time::{Duration, SystemTime};

use super::probe::*;

#[track_caller]
fn turn(store: &dyn Store, now: i64, gap: u64) -> Result<Lease, i64> {
    match store.take_turn(M, Millis(now), ms(gap)).unwrap() {
        TurnAnswer::Granted(turn) => Ok(turn),
        TurnAnswer::Refused(last) => Err(last.0),
    }
}

super::rules! {
    fn c1_a_claim_takes_windows_before_and_ahead(p) {
        assert_eq!(p.take(100).rows, []);
        [50, 40, 30, 20, 10].into_iter().for_each(|window| p.inc(window, 1.0));
        let ahead = |up_to, from| windows(&p.claim(M, ClaimRange::up_to(Millis(up_to)).ahead_from(Millis(from))).unwrap().rows);
        assert_eq!([ahead(20, 50), ahead(40, 0)], [vec![10, 50], vec![20, 30, 40]]);
    }

    fn c2_what_is_claimed_is_hidden(p) {
        p.inc(10, 1.0);
        p.push([1]);
        let _held = (p.take(20), p.claim_records(M, None).unwrap());
        assert_eq!((p.rows(), p.pending(), p.sum_windows(M, Millis::ALL).unwrap()), (vec![], vec![], Some(0.0)));
        assert_eq!(p.other.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap().rows, []);
        assert_eq!(p.other.claim_records(M, None).unwrap().records, []);
    }

    fn c3_the_watermark_rises_with_claims_and_never_falls(p) {
        let after = |claim: Claim| p.release(&claim.ticket).map(|()| p.watermark()).unwrap();
        assert_eq!(after(p.take(100)), 0);
        p.inc(30, 1.0);
        assert_eq!([after(p.take(20)), after(p.take(100)), after(p.take(10))], [20, 31, 31]);
        p.inc(90, 1.0);
        assert_eq!(after(p.claim(M, ClaimRange::up_to(Millis(0)).ahead_from(Millis(90))).unwrap()), 91);
    }

    fn c4_records_are_claimed_from_the_head(p) {
        p.push([30, 10, 20, 5]);
        let taken = [Some(0), Some(1), None, Some(9)].map(|limit| times(&p.claim_records(M, limit).unwrap().records));
        assert_eq!(taken, [vec![], vec![30], vec![10, 20, 5], vec![]]);
    }

    fn c5_a_claim_has_a_new_uuid_and_the_stores_time(p) {
        let (first, second) = (p.take(10), p.claim_records(M, None).unwrap());
        assert!(first.ticket != second.ticket && [&first, &second].iter().all(|claim| claim.ticket.id.get_version_num() == 7));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        assert!([first.at, second.at].iter().all(|at| at.0.abs_diff(now) < 3_600_000));
    }

    fn c6_an_ack_deletes_only_what_was_claimed(p) {
        [10, 20, 30].into_iter().for_each(|window| p.inc(window, 1.0));
        p.push([1, 2]);
        let (acked, released, records) = (p.take(20), p.take(30), p.claim_records(M, Some(1)).unwrap());
        p.inc(10, 5.0);
        [&acked, &records].into_iter().for_each(|claim| p.ack(&claim.ticket).unwrap());
        p.release(&released.ticket).unwrap();
        assert_eq!((&*p.cells(), p.pending()), ("20:1 30:6", vec![2]));
    }

    fn c7_a_release_merges_with_what_is_there(p) {
        p.inc(10, 1.0);
        p.try_observe(20, 1.0).unwrap();
        p.play("set 30 1, hold 40 0");
        let claim = p.take(50);
        let residents = [(10, K, Cell::Total(2.0)), (20, K, Cell::Fold(2.0.into())), (30, K, Cell::Level(2.0, Origin::Moved)), (40, "z", Cell::Total(2.0))];
        residents.into_iter().for_each(|(window, key, cell)| (p.plant)(M, &row(window, key, cell)));
        p.release(&claim.ticket).unwrap();
        assert_eq!(p.cells(), "10:3 20:2,1,2,3,2 30:2m 40:1c 40:2");
    }

    fn c7_a_release_that_is_stopped_keeps_the_rest_claimed(p) {
        [10, 20, 30].into_iter().for_each(|window| p.inc(window, 1.0));
        let claim = p.take(50);
        (p.plant)(M, &row(20, K, Cell::Fold(2.0.into())));
        for _ in 0..2 {
            assert_eq!(refusal(p.release(&claim.ticket)), Refusal::WrongKind);
        }
        (p.plant)(M, &row(20, K, Cell::Total(2.0)));
        p.release(&claim.ticket).unwrap();
        assert_eq!(p.cells(), "10:1 20:3 30:1");
    }

    fn c8_released_records_regain_their_places(p) {
        p.push(1..=5);
        let [first, second, third] = [1, 2, 1].map(|limit| p.claim_records(M, Some(limit)).unwrap());
        p.push([6]);
        [first, third].iter().for_each(|claim| p.release(&claim.ticket).unwrap());
        let gapped = p.claim_records(M, Some(2)).unwrap();
        [second, gapped].iter().for_each(|claim| p.release(&claim.ticket).unwrap());
        assert_eq!(p.pending(), [1, 2, 3, 4, 5, 6]);
    }

    fn c9_a_claim_is_settled_once(p) {
        for settle in [Store::ack, Store::release] {
            p.inc(10, 1.0);
            for claim in [p.take(0), p.take(100), p.claim_records(M, None).unwrap()] {
                settle(p.store, &claim.ticket).unwrap();
                let settled = Err(StoreError::Settled(claim.ticket.clone()));
                assert_eq!([p.ack(&claim.ticket), p.other.release(&claim.ticket)], [settled.clone(), settled]);
            }
        }
    }

    fn c10_old_claims_are_recovered_once(p) {
        [10, 20].into_iter().for_each(|window| p.inc(window, 1.0));
        p.push(1..=3);
        let mut claims = vec![p.take(30), p.claim_records(M, None).unwrap()];
        claims.extend((0..300).map(|_| p.take(30)));
        assert_eq!(p.recover(M, RECOVER_AFTER).unwrap(), Recovery::default());
        let [a, b] = std::thread::scope(|scope| {
            [p.store, p.other].map(|store| scope.spawn(|| store.recover(M, Duration::ZERO).unwrap())).map(|thread| thread.join().unwrap())
        });
        if !p.capabilities().durable {
            return assert_eq!([a, b], [Recovery::default(); 2]);
        }
        assert_eq!([a.claims + b.claims, a.windows + b.windows, a.records + b.records], [302, 2, 3]);
        assert_eq!(a.oldest.into_iter().chain(b.oldest).min(), Some(claims[0].at));
        assert_eq!((&*p.cells(), p.pending(), p.count_pending(M).unwrap()), ("10:1 20:1", vec![1, 2, 3], 3));
        assert!(matches!(p.ack(&claims[0].ticket), Err(StoreError::Settled(_))));
    }

    fn c11_a_backlog_of_any_length_is_claimed_and_settled_whole(p) {
        p.increment(&(0..1700).map(|window| Increment::new(at(window * 10), 1.0)).collect::<Vec<_>>(), None).unwrap();
        p.push(0..1700);
        for settle in [Store::release, Store::ack] {
            let (rows, records) = (p.take(16_000), p.claim_records(M, Some(1600)).unwrap());
            assert!(windows(&rows.rows).into_iter().eq((0..1600).map(|window| window * 10)));
            assert!(times(&records.records).into_iter().eq(0..1600));
            [rows, records].iter().for_each(|claim| settle(p.store, &claim.ticket).unwrap());
        }
        assert_eq!((p.rows().len(), p.count_pending(M).unwrap()), (100, 100));
    }

    fn t1_turns_keep_a_gap_in_both_directions(p) {
        let answers = [(100, 1000), (109, 10), (91, 10), (90, 10), (100, 10), (100, 0)].map(|(now, gap)| turn(p.store, now, gap).map(drop));
        assert_eq!(answers, [Ok(()), Err(100), Err(100), Ok(()), Ok(()), Ok(())]);
    }

    fn t2_of_two_requests_at_once_one_is_granted(p) {
        let mut last = None;
        for now in (0..30).map(|round| round * 10) {
            let answers = std::thread::scope(|scope| {
                [p.store, p.other].map(|store| scope.spawn(move || turn(store, now, 10))).map(|thread| thread.join().unwrap())
            });
            let ([Ok(granted), Err(in_the_way)] | [Err(in_the_way), Ok(granted)]) = answers else { panic!("{answers:?}") };
            assert_eq!((granted.replaced, granted.stamp.at.0, in_the_way), (last, now, now));
            assert_eq!(granted.stamp.token.get_version_num(), 7);
            last = Some(granted.stamp);
        }
    }

    fn t3_only_the_latest_turn_is_returned(p) {
        let [first, second, third] = [10, 20, 20].map(|now| turn(p.store, now, 0).unwrap());
        let after_returning = |returned: &Lease| p.return_turn(returned).map(|()| turn(p.store, 0, 1000).map(drop)).unwrap();
        assert_eq!([&second, &third, &second, &first].map(after_returning), [Err(20), Err(20), Err(10), Ok(())]);
    }

    fn a1_metrics_are_listed_until_their_latest_announcement_is_withdrawn(p) {
        let names: Vec<String> = (0..600).map(|index| format!("{{m}} {index:03}")).collect();
        let before = p.now().unwrap();
        names.iter().rev().for_each(|name| p.announce(name, "first\n 1").unwrap());
        let listed = p.other.announcements().unwrap();
        assert!(listed.iter().map(|each| &each.metric).eq(&names));
        assert!(listed.iter().all(|each| each.description == "first\n 1" && each.at >= before));
        p.announce(&names[0], "second").unwrap();
        let handle = p.handle();
        listed.iter().for_each(|each| handle.withdraw(each).unwrap());
        let left: Vec<String> = p.announcements().unwrap().into_iter().map(|each| each.description).collect();
        assert_eq!((left, p.identity()), (vec!["second".to_owned()], p.other.identity()));
    }

    fn a2_a_metric_is_empty_only_once_its_claims_are_acked(p) {
        assert!(p.is_empty(M).unwrap());
        p.increment(&[10, 20, 30].map(|window| Increment::new(at(window), 1.0)), None).unwrap();
        let listed = |windows, limit| p.list_windows(M, windows, limit).unwrap();
        assert_eq!((listed(Millis::ALL, 2), listed(Millis(20)..Millis(30), 9)), (vec![Millis(10), Millis(20)], vec![Millis(20)]));
        let claim = p.store.claim(M, ClaimRange::up_to(Millis::MAX)).unwrap();
        assert_eq!((listed(Millis::ALL, 9), p.is_empty(M).unwrap()), (vec![], false));
        p.ack(&claim.ticket).unwrap();
        assert!(p.is_empty(M).unwrap());
    }
}
