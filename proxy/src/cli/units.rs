//! Formats numbers, sizes, durations and percentages for the commands' tables.

/// Formats a number with two decimals below 10, one decimal below 100, and none from there on.
pub(super) fn number(number: f64) -> String {
    // Each limit is where rounding would add a digit: 9.995 would otherwise become "10.00".
    match number {
        0.0 => "0".to_owned(),
        ..9.995 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => format!("{number:.0}"),
    }
}

/// Formats a size in the smallest binary unit in which it needs at most three digits: `999 B`, `32.0 MiB`.
pub(super) fn bytes(bytes: f64) -> String {
    /// The smallest amount that rounds to four digits.
    const FOUR_DIGITS: f64 = 999.5;

    if bytes < FOUR_DIGITS {
        return format!("{bytes:.0} B");
    }
    let mut amount = bytes / 1024.0;
    for unit in ["KiB", "MiB", "GiB"] {
        if amount < FOUR_DIGITS {
            return format!("{} {unit}", number(amount));
        }
        amount /= 1024.0;
    }
    format!("{} TiB", number(amount))
}

/// Formats a duration as `12.3ms` or `1.23s`.
pub(super) fn duration(seconds: f64) -> String {
    // From this limit on, milliseconds would round to "1000ms".
    if seconds < 0.9995 { format!("{}ms", number(seconds * 1e3)) } else { format!("{}s", number(seconds)) }
}

/// Formats a ratio from 0 to 1 as a percentage. Only exactly 0 gives `0%`, and only 1 or more gives `100%`,
/// so that rounding never hides a few errors or a few successes.
pub(super) fn percent(ratio: f64) -> String {
    match ratio {
        0.0 => "0%".to_owned(),
        ..0.001 => "<0.1%".to_owned(),
        ..1.0 => format!("{:.1}%", (ratio * 100.0).min(99.9)),
        _ => "100%".to_owned(),
    }
}

/// Formats how much of some space is in use: `25.0% full, 8.00 MiB of 32.0 MiB`.
pub(super) fn fullness(used_bytes: u64, size_bytes: u64) -> String {
    let used = used_bytes as f64;
    let size = size_bytes as f64;
    format!("{} full, {} of {}", percent(used / size), bytes(used), bytes(size))
}

/// Formats a count with its noun: `1 connection`, `2 connections`.
pub(super) fn count(count: u64, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_rounds_up_moves_to_the_next_precision_or_unit() {
        assert_eq!([0.0, 9.996, 99.96, 12345.6].map(number), ["0", "10.0", "100", "12346"]);
        assert_eq!([999.0, 1024.0, 33554432.0].map(bytes), ["999 B", "1.00 KiB", "32.0 MiB"]);
        assert_eq!([0.00042, 0.9996].map(duration), ["0.42ms", "1.00s"]);
    }

    #[test]
    fn a_percentage_is_never_rounded_to_none_or_all() {
        assert_eq!([0.0, 1e-9, 0.25, 0.99999, 1.0].map(percent), ["0%", "<0.1%", "25.0%", "99.9%", "100%"]);
    }
}
