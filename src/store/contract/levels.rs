//! The rules of levels.

use super::probe::*;

super::rules! {
    fn l1_a_write_starts_a_series_even_among_leftover_cells(p) {
        p.play("add 20 5");
        p.expect("20:5w", "5@20 5@20 from 20");
        p.play("set 30 7");
        p.drop_levels(M, &[K], None).unwrap();
        p.play("add 20 1");
        p.expect("20:6w 30:8w", "1@20 1@20 from 20");
    }

    fn l2_a_set_replaces_carried_cells_up_to_the_next_write(p) {
        p.play("set 10 1, hold 20 0, hold 30 0, set 40 9, hold 40 0, hold 50 0, set 20 2");
        p.expect("10:1w 20:2w 30:2c 40:9w 50:9c", "9@40 9@50 from 40");
        p.play("set 40 3");
        p.expect("10:1w 20:2w 30:2c 40:3w 50:3c", "3@40 3@50 from 40");
    }

    fn l3_an_add_shifts_every_later_cell(p) {
        p.play("set 10 1, hold 20 0, set 50 9, add 30 2");
        p.expect("10:1w 20:1c 30:3w 50:11w", "11@50 1@20 from 10");
        p.play("add 40 1, add 10 10");
        p.expect("10:11w 20:11c 30:13w 40:14w 50:22w", "22@50 11@20 from 10");
    }

    fn l4_carried_follows_a_write_up_to_the_pointer(p) {
        p.play("set 10 1, hold 20 0, hold 30 0, add 20 2");
        p.expect("10:1w 20:3w 30:3c", "3@20 3@30 from 20");
        p.play("set 10 7");
        p.expect("10:7w 20:3w 30:3c", "3@20 3@30 from 20");
        p.play("set 40 9, set 30 4");
        p.expect("10:7w 20:3w 30:4w 40:9w", "9@40 4@30 from 30");
    }

    fn l5_writes_leave_the_pointer_and_holds_leave_the_value(p) {
        p.play("set 10 1, set 30 2");
        p.expect("10:1w 30:2w", "2@30 1@10 from 10");
        p.play("hold 20 0, add 10 0");
        p.expect("10:1w 20:1c 30:2w", "2@30 1@20 from 10");
    }

    fn l6_a_write_before_the_series_takes_the_pointer_back(p) {
        p.play("set 30 5, add 10 2");
        p.expect("10:2w 30:7w", "7@30 2@10 from 10");
    }

    fn l7_an_add_after_a_lapse_starts_from_zero(p) {
        p.play("set 10 5, add 30 1 20");
        p.expect("10:5w 30:6w", "6@30 5@10 from 10");
        p.play("add 90 1 20");
        p.expect("10:5w 30:6w 90:1w", "1@90 5@10 from 10");
        // The series has not lapsed, but had at this window.
        p.play("add 60 2 20");
        p.expect("10:5w 30:6w 60:2w 90:3w", "3@90 5@10 from 10");
        // A lapsed add onto a cell, at the pointer, still builds on that cell.
        p.play("hold 100 0, hold 120 0, add 120 4 20");
        p.expect("10:5w 30:6w 60:2w 90:3w 100:3c 120:7w", "4@120 7@120 from 120");
    }

    fn l8_a_moved_write_gives_way_to_a_written_cell(p) {
        p.close_below(20);
        p.play("set 0 1");
        p.expect("20:1m", "1@20 1@20 from 20");
        p.play("add 20 1, add 0 1, set 0 9");
        p.expect("20:3w", "3@20 3@20 from 20");
        p.drop_levels(M, &[K], None).unwrap();
        p.play("set 0 9");
        p.expect("20:3w", "");
    }

    fn l9_a_hold_carries_what_came_before(p) {
        p.play("set 10 1, set 20 2, hold 30 99, hold 30 98");
        p.expect("10:1w 20:2w 30:2c", "2@20 2@30 from 20");
        p.play("set 40 4, hold 40 99");
        p.expect("10:1w 20:2w 30:2c 40:4w", "4@40 4@40 from 40");
    }

    fn l10_a_hold_starts_no_series(p) {
        p.inc(20, 1.0);
        p.play("hold 10 1, hold 20 1");
        p.expect("20:1", "");
    }

    fn l11_a_hold_below_the_watermark_only_moves_the_pointer(p) {
        p.play("set 10 1, set 30 3");
        p.close_below(60);
        p.play("hold 20 7");
        p.expect("", "3@30 7@20 from 20");
        p.play("hold 50 8, hold 40 9");
        p.expect("", "3@30 8@50 from 30");
    }

    fn l12_a_hold_before_the_pointer_only_fills(p) {
        p.play("set 10 1, hold 30 0, hold 20 7, hold 10 8");
        p.expect("10:1w 20:7c 30:1c", "1@10 1@30 from 10");
    }

    fn l13_claims_and_acks_leave_the_series(p) {
        p.play("set 10 1");
        let claim = p.take(20);
        p.expect("", "1@10 1@10 from 10");
        p.ack(&claim.ticket).unwrap();
        p.expect("", "1@10 1@10 from 10");
    }

    fn l14_dropping_keeps_cells_and_spares_fresh_series(p) {
        p.play("set 20 1");
        p.drop_levels(M, &[K, "unknown"], Some(Millis(20))).unwrap();
        p.expect("20:1w", "1@20 1@20 from 20");
        p.drop_levels(M, &[K], Some(Millis(21))).unwrap();
        p.expect("20:1w", "");
    }

    fn l15_a_claim_is_refused_if_a_series_has_started_inside_it(p) {
        let start = |window, key| drop(p.other.set_level(&[LevelWrite::new(keyed(window, key), LevelMode::Set, 1.0)], None).unwrap());
        let cut = |up_to| ClaimRange::up_to(Millis(up_to)).levels_as_of(p.read_levels(M).unwrap().version);
        let refused = |cut| assert_eq!(p.claim(M, cut).err(), Some(StoreError::LevelsChanged { metric: M.into() }));
        start(30, "a");
        let stale = cut(50);
        start(20, "b");
        start(60, "c");
        refused(stale);
        let stale = cut(50);
        start(10, "c");
        refused(stale);
        assert_eq!((p.watermark(), p.rows().len()), (0, 4));

        // Series that start after the cut, as they do all the time, are no reason to refuse.
        let (fresh, longer) = (cut(50), cut(70));
        start(50, "d");
        start(40, "a");
        assert_eq!(windows(&p.claim(M, fresh).unwrap().rows), [10, 20, 30, 40]);
        refused(longer);
    }
}
