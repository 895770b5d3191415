//! Finding the day or the month in which a moment falls.

use std::time::Duration;

use crate::format::quota::QuotaPeriod;
use crate::store::Millis;
use crate::store::ledger::{Day, Month};

/// One particular day or month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PeriodSpan {
    /// The number of days, or of months, since the start of 1970.
    pub(super) number: i64,
    start: Millis,
    /// The start of the next period.
    pub(super) end: Millis,
}

impl PeriodSpan {
    /// Returns the day or the month in which `time` falls.
    pub(super) fn containing(time: Millis, period: QuotaPeriod) -> PeriodSpan {
        let day = Day::from(time);
        match period {
            QuotaPeriod::Day => PeriodSpan { number: day.0, start: day.start(), end: day.end() },
            QuotaPeriod::Month => {
                let month = Month::from(day);
                PeriodSpan { number: month.0, start: month.first_day().start(), end: month.last_day().end() }
            }
        }
    }

    pub(super) fn length(self) -> Duration {
        self.end.since(self.start)
    }

    /// Returns the time from `now` to the period's end. It is rounded up to whole seconds, so that a client which
    /// waits that long does not come back too early.
    pub(super) fn time_left(self, now: Millis) -> Duration {
        let millis = self.end.since(now).as_millis() as u64;
        Duration::from_secs(millis.div_ceil(1000))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ledger::DAY;

    fn at(time: &str) -> Millis {
        Millis(time.parse::<jiff::Timestamp>().unwrap().as_millisecond())
    }

    #[test]
    fn a_month_has_its_calendar_length_and_ends_at_midnight() {
        let last_moment = at("2028-02-29T23:59:59.999Z");
        let february = PeriodSpan::containing(last_moment, QuotaPeriod::Month);
        assert_eq!(february.length(), 29 * DAY);
        assert_eq!(february.time_left(last_moment), Duration::from_secs(1));

        let march = PeriodSpan::containing(at("2028-03-01T00:00:00Z"), QuotaPeriod::Month);
        assert_eq!(march.number, february.number + 1);
        assert_eq!(march.length(), 31 * DAY);
    }

    #[test]
    fn a_day_has_all_of_its_time_left_at_midnight() {
        let midnight = at("2026-12-31T00:00:00Z");
        assert_eq!(PeriodSpan::containing(midnight, QuotaPeriod::Day).time_left(midnight), DAY);
    }
}
