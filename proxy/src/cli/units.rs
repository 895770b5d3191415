//! Numbers as people read them.

/// Three significant digits, or as many as the whole part has.
pub(super) fn number(number: f64) -> String {
    match number {
        0.0 => "0".into(),
        ..9.995 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => format!("{number:.0}"),
    }
}

pub(super) fn bytes(bytes: f64) -> String {
    let (mut amount, mut unit) = (bytes, None);
    for larger in ["KiB", "MiB", "GiB", "TiB"] {
        if amount >= 999.5 {
            (amount, unit) = (amount / 1024.0, Some(larger));
        }
    }
    unit.map_or_else(|| format!("{bytes:.0} B"), |unit| format!("{} {unit}", number(amount)))
}

pub(super) fn seconds(seconds: f64) -> String {
    if seconds < 0.9995 { format!("{}ms", number(seconds * 1e3)) } else { format!("{}s", number(seconds)) }
}

/// Rounding never makes some look like none, or most like all.
pub(super) fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".into(),
        ..0.001 => "<0.1%".into(),
        ..1.0 => format!("{:.1}%", (share * 100.0).min(99.9)),
        _ => "100%".into(),
    }
}

pub(super) fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_up_moves_to_the_next_unit() {
        assert_eq!([0.0, 9.996, 99.96, 12345.6].map(number), ["0", "10.0", "100", "12346"]);
        assert_eq!([999.0, 1024.0, 33554432.0].map(bytes), ["999 B", "1.00 KiB", "32.0 MiB"]);
        assert_eq!([0.00042, 0.9996].map(seconds), ["0.42ms", "1.00s"]);
        assert_eq!([0.0, 1e-9, 0.25, 0.99999, 1.0].map(percent), ["0%", "<0.1%", "25.0%", "99.9%", "100%"]);
    }
}
