//! Formats floats the way that Prometheus's text formats spell them.
//!
//! The spelling must never change. A histogram's bounds are stored as this text, and Prometheus sees them in
//! the `le` label, so with another spelling both shmeter and Prometheus would take a histogram for a
//! different one.

/// Appends the shortest text that parses back to `number`. A whole number has no `.0`, and the
/// infinities are `+Inf` and `-Inf`.
pub(crate) fn write_float(out: &mut Vec<u8>, number: f64) {
    let mut buffer = zmij::Buffer::new();
    let text = match number {
        f64::INFINITY => "+Inf",
        f64::NEG_INFINITY => "-Inf",
        _ => buffer.format(number),
    };
    let text = text.strip_suffix(".0").unwrap_or(text);
    out.extend_from_slice(text.as_bytes());
}

/// Returns the text that [`write_float`] writes for `number`.
pub(crate) fn float_to_string(number: f64) -> String {
    let mut text = Vec::new();
    write_float(&mut text, number);
    String::from_utf8_lossy(&text).into_owned()
}

#[cfg(test)]
mod tests {
    use super::float_to_string;

    #[test]
    fn floats_keep_their_spelling() {
        let spellings = [
            (1.0, "1"),
            (0.005, "0.005"),
            (-2.5, "-2.5"),
            (0.00001, "0.00001"),
            (1e-7, "1e-7"),
            (1e15, "1000000000000000"),
            (1e21, "1e+21"),
            (f64::INFINITY, "+Inf"),
            (f64::NEG_INFINITY, "-Inf"),
            (f64::NAN, "NaN"),
        ];
        for (number, spelling) in spellings {
            assert_eq!(float_to_string(number), spelling);
        }
    }
}
