//! Floats as Prometheus spells them.

/// Writes the shortest text that reads back as `number`, and `1` rather than `1.0`.
pub(crate) fn write_float(out: &mut Vec<u8>, number: f64) {
    let mut buffer = zmij::Buffer::new();
    let text = match number {
        f64::INFINITY => "+Inf",
        f64::NEG_INFINITY => "-Inf",
        _ => buffer.format(number),
    };
    out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
}

pub(crate) fn float_to_string(number: f64) -> String {
    let mut text = Vec::new();
    write_float(&mut text, number);
    String::from_utf8_lossy(&text).into_owned()
}

#[cfg(test)]
mod tests {
    /// A bound's spelling is part of its metric's identity, in the zone and in Prometheus.
    #[test]
    fn floats_keep_their_spelling() {
        let numbers =
            [1.0, 0.005, -2.5, 0.00001, 1e-7, 1e15, 1e21, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        assert_eq!(
            numbers.map(super::float_to_string),
            ["1", "0.005", "-2.5", "0.00001", "1e-7", "1000000000000000", "1e+21", "+Inf", "-Inf", "NaN"]
        );
    }
}
