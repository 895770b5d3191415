//! The `split_clients` directive, which defines a variable by dividing the hashes of a key into shares.
//!
//! The hash and the shares' bounds are nginx's, so a client keeps its value when a site moves from nginx.

use super::scope::Scope;
use super::template::Template;
use super::variable::{DerivedVariable, Requirements, Text};
use crate::syntax::{Directive, Result, Word};

/// 100%, in the hundredths of a percent in which shares are counted.
const WHOLE: u64 = 10_000;

/// A compiled `split_clients KEY $NAME { PERCENT VALUE; ... }`.
pub(super) struct SplitClients {
    key: Template,
    shares: Vec<Share>,
}

struct Share {
    /// The share has the hashes below this bound that no earlier share has.
    bound: u64,
    value: Box<str>,
}

impl SplitClients {
    /// Reads a `split_clients` block. `compile` turns its key into a template.
    pub(super) fn read(
        directive: &Directive,
        compile: impl FnOnce(&Word) -> Result<Template>,
    ) -> Result<SplitClients> {
        let [key, _name] = directive.block_args()?;
        let mut shares = Vec::new();
        let mut total = 0;
        let mut bound = 0;
        for line in directive.required_body()? {
            let [value] = line.args()?;
            let size = match line.name.text() {
                "*" => WHOLE - total,
                text => parse_percentage(text)
                    .ok_or_else(|| line.name.expected("a percentage from 0.01% to 100%, or \"*\""))?,
            };
            total += size;
            if total > WHOLE {
                return Err(line.error("the percentages add up to more than 100%"));
            }
            bound += size * u64::from(u32::MAX) / WHOLE;
            // The share that completes 100% also gets the few hashes that rounding has left over.
            let bound = if total == WHOLE { u64::MAX } else { bound };
            shares.push(Share { bound, value: value.text().into() });
        }
        Ok(SplitClients { key: compile(key)?, shares })
    }
}

impl DerivedVariable for SplitClients {
    fn requirements(&self) -> Requirements {
        let mut requirements = self.key.requirements();
        requirements.map_depth += 1;
        requirements
    }

    fn append(&self, scope: &Scope<'_>, output: &mut Text) {
        let seed = 0;
        let hash = u64::from(murmur2::murmur2(&self.key.render(scope), seed));
        if let Some(share) = self.shares.iter().find(|share| hash < share.bound) {
            output.extend_from_slice(share.value.as_bytes());
        }
    }
}

/// Parses a percentage with up to two decimals, such as `0.5%`, into hundredths of a percent.
fn parse_percentage(text: &str) -> Option<u64> {
    let number = text.strip_suffix('%')?;
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    if decimals.len() > 2 || number.starts_with('+') {
        return None;
    }
    let hundredths = format!("{whole}{decimals:0<2}").parse().ok()?;
    (1..=WHOLE).contains(&hundredths).then_some(hundredths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_has_up_to_two_decimals() {
        let parsed = ["0.01%", ".5%", "51.2%", "100%"].map(parse_percentage);
        assert_eq!(parsed, [1, 50, 5120, 10_000].map(Some));
        for text in ["0%", "%", "5", "0.001%", "100.01%", "-1%", "1e1%"] {
            assert_eq!(parse_percentage(text), None, "{text}");
        }
    }

    #[test]
    fn a_mangled_percentage_is_refused_or_has_the_value_that_it_shows() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let length = random.usize(..7);
            let characters = ['0', '1', '9', '.', '%', '-', 'é'];
            let number: String = (0..length).map(|_| random.choice(characters).unwrap()).collect();
            if let Some(hundredths) = parse_percentage(&format!("{number}%")) {
                assert_eq!(hundredths, (number.parse::<f64>().unwrap() * 100.0).round() as u64);
            }
        }
    }
}
