//! Runs the contenders of a benchmark in turn, so that a change in the machine's speed affects them alike.

use super::samples::Samples;

/// How many rounds are measured. One more round runs first, to warm up.
pub const MEASURED_ROUNDS: usize = 9;

/// One of the things that a benchmark compares.
pub struct Contender<'a> {
    name: String,
    measure: Box<dyn FnMut() -> f64 + 'a>,
}

impl<'a> Contender<'a> {
    /// `measure` does one round of the work and returns its measurement.
    pub fn new(name: &str, measure: impl FnMut() -> f64 + 'a) -> Contender<'a> {
        Contender { name: name.into(), measure: Box::new(measure) }
    }
}

/// Runs every contender once per round, and returns their samples in the order of `contenders`.
pub fn run_in_turn(mut contenders: Vec<Contender<'_>>) -> Vec<Samples> {
    // The warm-up round's measurements are discarded.
    for contender in &mut contenders {
        (contender.measure)();
    }

    let mut results: Vec<Samples> =
        contenders.iter().map(|contender| Samples::new(&contender.name, Vec::new())).collect();
    for _ in 0..MEASURED_ROUNDS {
        for (contender, samples) in contenders.iter_mut().zip(&mut results) {
            samples.values.push((contender.measure)());
        }
    }
    results
}
