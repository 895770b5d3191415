//! UTC days and calendar months, by which the usage ledger adds up flows.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::util::millis::Millis;

pub(crate) const DAY: Duration = Duration::from_secs(86_400);
const MILLIS_PER_DAY: i64 = DAY.as_millis() as i64;
/// The date from which days and months are counted.
const EPOCH: Date = Date::constant(1970, 1, 1);

/// A UTC day, as the number of days since 1970-01-01. It displays as `YYYY-MM-DD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Day(pub i64);

impl Day {
    /// Returns the midnight at which the day begins.
    pub(crate) fn start(self) -> Millis {
        Millis(self.0.saturating_mul(MILLIS_PER_DAY))
    }

    /// Returns the midnight at which the next day begins.
    pub(crate) fn end(self) -> Millis {
        self.next().start()
    }

    pub(crate) fn next(self) -> Day {
        Day(self.0.saturating_add(1))
    }

    pub(crate) fn previous(self) -> Day {
        Day(self.0.saturating_sub(1))
    }

    /// Returns the day's date. A day outside the years -9999 to 9999 gives the nearest date within them.
    fn date(self) -> Date {
        EPOCH.saturating_add(SignedDuration::from_millis(self.start().0))
    }
}

impl From<Millis> for Day {
    /// Returns the day in which `time` falls.
    fn from(time: Millis) -> Day {
        Day(time.0.div_euclid(MILLIS_PER_DAY))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.date())
    }
}

/// A calendar month in UTC, as the number of months since January 1970. It displays as `YYYY-MM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Month(pub i64);

impl Month {
    /// Returns the month before this one.
    pub fn previous(self) -> Month {
        Month(self.0.saturating_sub(1))
    }

    /// Returns the first day of the month.
    pub fn first_day(self) -> Day {
        day_of(self.first_date())
    }

    /// Returns the last day of the month.
    pub fn last_day(self) -> Day {
        day_of(self.first_date().last_of_month())
    }

    /// Returns the month's first date. A month outside the years -9999 to 9999 gives one in the nearest year.
    fn first_date(self) -> Date {
        let year = (1970 + self.0.div_euclid(12)).clamp(-9999, 9999);
        let month_of_year = self.0.rem_euclid(12) + 1;
        // Both numbers are within their ranges, so the date exists.
        Date::new(year as i16, month_of_year as i8, 1).unwrap_or(EPOCH)
    }
}

impl From<Day> for Month {
    /// Returns the month in which `day` falls.
    fn from(day: Day) -> Month {
        let date = day.date();
        Month((i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1)
    }
}

impl fmt::Display for Month {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let date = self.first_date();
        write!(formatter, "{:04}-{:02}", date.year(), date.month())
    }
}

fn day_of(date: Date) -> Day {
    Day(date.duration_since(EPOCH).as_hours() / 24)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_has_the_days_that_the_calendar_gives_it() {
        for (day, month, first, last) in [
            (0, "1970-01", "1970-01-01", "1970-01-31"),
            (-1, "1969-12", "1969-12-01", "1969-12-31"),
            (19_782, "2024-02", "2024-02-01", "2024-02-29"),
            (20_818, "2026-12", "2026-12-01", "2026-12-31"),
            (20_819, "2027-01", "2027-01-01", "2027-01-31"),
        ] {
            let found = Month::from(Day(day));
            assert_eq!(found.to_string(), month);
            assert_eq!(found.first_day().to_string(), first);
            assert_eq!(found.last_day().to_string(), last);
        }
    }

    #[test]
    fn days_and_months_beyond_the_calendar_stop_at_its_ends() {
        assert_eq!(Day(i64::MAX).to_string(), "9999-12-31");
        assert_eq!(Month::from(Day(i64::MAX)).to_string(), "9999-12");
        assert_eq!(Month::from(Day(i64::MIN)), Month((-9999 - 1970) * 12));
        assert!(Month(i64::MIN).first_day() < Month(i64::MAX).last_day());
    }
}
