//! The periods for which the ledger gives flows, and when those flows can be invoiced.
//!
//! The ledger keeps each flow by day for a short time, and by calendar month for a long time. A period is
//! read from the whole months in it, and from the days that are left at either end.

use std::time::Duration;

use crate::store::Millis;
use crate::store::ledger::{Day, Gap, Month, Spans};

/// The UTC days over which flows are added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// One day, which must be within [`keep`](crate::usage::LedgerConfig::keep).
    Day(Day),
    /// A calendar month, which must be within [`keep_months`](crate::usage::LedgerConfig::keep_months).
    Month(Month),
    /// A range of days. Each must be within `keep`, unless the range includes the day's whole month.
    Days {
        /// The first day.
        from: Day,
        /// The last day, which is included. It may be in the future.
        to: Day,
    },
}

impl Period {
    /// Returns the first day of the period.
    pub fn first_day(self) -> Day {
        match self {
            Period::Day(day) => day,
            Period::Month(month) => month.first_day(),
            Period::Days { from, .. } => from,
        }
    }

    /// Returns the last day of the period.
    pub fn last_day(self) -> Day {
        match self {
            Period::Day(day) => day,
            Period::Month(month) => month.last_day(),
            Period::Days { to, .. } => to,
        }
    }
}

/// The period of some flows that have been read, and whether they can be invoiced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The period that was read.
    pub period: Period,
    /// Whether the flows have stopped growing: the period is over, and every host has flushed past its end.
    ///
    /// This is `false` if the ledger has no host, or lacks one that is
    /// [expected](crate::usage::LedgerConfig::expect_instances).
    pub is_final: bool,
    /// If this is set, the flows may lack usage from before this day. The first release of shmeter kept no
    /// months, so whatever days it had dropped before the upgrade are missing from them.
    pub incomplete_before: Option<Day>,
}

impl Coverage {
    /// Judges a period at the time `now`. `flush_times` has the time through which each host has flushed.
    pub(super) fn new(
        period: Period,
        now: Millis,
        flush_times: impl Iterator<Item = Millis>,
        gaps: &[Gap],
    ) -> Coverage {
        let end = period.last_day().end();
        let have_all_flushed = flush_times.min().is_some_and(|earliest| earliest >= end);
        let gaps_in_period =
            gaps.iter().filter(|gap| gap.first <= period.last_day() && gap.last >= period.first_day());
        Coverage {
            period,
            is_final: now >= end && have_all_flushed,
            incomplete_before: gaps_in_period.map(|gap| gap.last.next()).max(),
        }
    }
}

/// Why the ledger cannot give a period.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum PeriodError {
    #[error(
        "that day is past the limit of keep; the oldest is {oldest}, but whole months are kept for longer"
    )]
    DayTooOld { oldest: Day },

    #[error("that month is past the limit of keep_months; the oldest is {oldest}")]
    MonthTooOld { oldest: Month },

    #[error("that day is in the future")]
    DayInFuture,

    #[error("that month is in the future")]
    MonthInFuture,

    #[error("the range of days ends before it starts")]
    Reversed,
}

/// The days and months that the ledger keeps at some moment.
#[derive(Clone, Copy)]
pub(super) struct Retention {
    pub(super) today: Day,
    pub(super) first_day: Day,
    pub(super) first_month: Month,
}

impl Retention {
    pub(super) fn new(now: Millis, keep: Duration, keep_months: u32) -> Retention {
        let today = Day::from(now);
        let first_month = Month(Month::from(today).0 - i64::from(keep_months));
        // Nothing was metered before 1970, and this bounds the number of spans in a period.
        Retention {
            today,
            first_day: Day::from(now.minus(keep)).max(Day(0)),
            first_month: first_month.max(Month(0)),
        }
    }

    /// Returns the days and months that make up `period`, leaving out those that have not begun.
    pub(super) fn spans(self, period: Period) -> Result<Spans, PeriodError> {
        // Tomorrow is allowed, because the poller's clock may be a little ahead.
        let tomorrow = self.today.next();
        match period {
            Period::Month(month) if month < self.first_month => {
                Err(PeriodError::MonthTooOld { oldest: self.first_month })
            }
            Period::Month(month) if month > Month::from(tomorrow) => Err(PeriodError::MonthInFuture),
            _ if period.first_day() > period.last_day() => Err(PeriodError::Reversed),
            _ if period.first_day() > tomorrow => Err(PeriodError::DayInFuture),
            _ => self.split(period.first_day(), period.last_day()),
        }
    }

    /// Splits the days from `first` to `last` into whole months where it can, and otherwise into days.
    fn split(self, first: Day, last: Day) -> Result<Spans, PeriodError> {
        let mut spans = Spans::default();
        let mut day = first;
        while day <= last.min(self.today.next()) {
            let month = Month::from(day);
            let has_whole_month = day == month.first_day() && month.last_day() <= last;
            if has_whole_month && month >= self.first_month {
                spans.months.push(month);
                day = month.last_day().next();
            } else if day >= self.first_day {
                spans.days.push(day);
                day = day.next();
            } else {
                return Err(PeriodError::DayTooOld { oldest: self.first_day });
            }
        }
        Ok(spans)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ledger::DAY;

    const OCTOBER: Month = Month(681);
    const NOVEMBER: Month = Month(682);
    const DECEMBER: Month = Month(683);

    fn day_in(month: Month, day_of_month: i64) -> Day {
        Day(month.first_day().0 + day_of_month - 1)
    }

    /// Returns the spans of `period` on 10 December, with days from 29 November and months from October.
    fn spans(period: Period) -> Result<Spans, PeriodError> {
        Retention::new(day_in(DECEMBER, 10).start(), 11 * DAY, 2).spans(period)
    }

    #[test]
    fn a_range_is_read_from_its_whole_months_and_the_days_that_are_left() {
        let days = vec![day_in(DECEMBER, 1), day_in(DECEMBER, 2)];
        let range = Period::Days { from: OCTOBER.first_day(), to: day_in(DECEMBER, 2) };
        assert_eq!(spans(range), Ok(Spans { days, months: vec![OCTOBER, NOVEMBER] }));

        let endless = Period::Days { from: day_in(NOVEMBER, 30), to: Day(i64::MAX) };
        assert_eq!(spans(endless), Ok(Spans { days: vec![day_in(NOVEMBER, 30)], months: vec![DECEMBER] }));
    }

    #[test]
    fn a_period_that_the_ledger_cannot_have_is_refused() {
        let oldest = day_in(NOVEMBER, 29);
        for (period, error) in [
            (Period::Day(oldest.previous()), PeriodError::DayTooOld { oldest }),
            (Period::Days { from: day_in(NOVEMBER, 2), to: oldest }, PeriodError::DayTooOld { oldest }),
            (Period::Days { from: Day(i64::MIN), to: oldest }, PeriodError::DayTooOld { oldest }),
            (Period::Days { from: oldest.next(), to: oldest }, PeriodError::Reversed),
            (Period::Day(day_in(DECEMBER, 12)), PeriodError::DayInFuture),
            (Period::Month(OCTOBER.previous()), PeriodError::MonthTooOld { oldest: OCTOBER }),
            (Period::Month(Month(DECEMBER.0 + 1)), PeriodError::MonthInFuture),
        ] {
            assert_eq!(spans(period), Err(error), "{period:?}");
        }
    }

    #[test]
    fn a_period_is_final_once_it_is_over_and_every_host_has_flushed_past_its_end() {
        let end = DECEMBER.first_day().start();
        let just_before = Millis(end.0 - 1);
        let is_final = |now, flush_times: &[Millis]| {
            Coverage::new(Period::Month(NOVEMBER), now, flush_times.iter().copied(), &[]).is_final
        };
        assert!(is_final(end, &[end, end]));
        assert!(!is_final(end, &[end, just_before]));
        assert!(!is_final(end, &[]));
        assert!(!is_final(just_before, &[end]));
    }

    #[test]
    fn only_a_period_that_touches_a_gap_is_incomplete() {
        let gaps = [Gap { first: day_in(NOVEMBER, 1), last: day_in(NOVEMBER, 30) }];
        let incomplete_before = |month| {
            Coverage::new(Period::Month(month), Millis(0), std::iter::empty(), &gaps).incomplete_before
        };
        assert_eq!(
            [OCTOBER, NOVEMBER, DECEMBER].map(incomplete_before),
            [None, Some(DECEMBER.first_day()), None]
        );
    }
}
