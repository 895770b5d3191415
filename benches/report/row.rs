//! One comparison, and how it is written.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Figures {
    pub name: String,
    pub rounds: Vec<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    None,
    /// For our own figure.
    AtMost(f64),
    RatioAtMost(f64),
    RatioAtLeast(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub unit: String,
    pub target: Target,
    /// Ours first.
    pub figures: Vec<Figures>,
}

/// To three figures or so.
pub fn short(number: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| number.abs() < bound).count();
    format!("{number:.decimals$}")
}

impl Figures {
    pub fn new(name: &str, rounds: Vec<f64>) -> Figures {
        Figures { name: name.into(), rounds }
    }

    fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.rounds.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    fn with_spread(&self) -> String {
        let [median, low, high] = [0.5, 0.0, 1.0].map(|share| short(self.quantile(share)));
        format!("{median} ({low} to {high})")
    }
}

impl Row {
    /// Of each round, against the other with the lowest median.
    pub fn ratio(&self) -> Option<Figures> {
        let (ours, others) = self.figures.split_first()?;
        let best = others.iter().min_by(|a, b| a.median().total_cmp(&b.median()))?;
        Some(Figures::new(
            &best.name,
            ours.rounds.iter().zip(&best.rounds).map(|(ours, best)| ours / best).collect(),
        ))
    }

    fn verdict(&self) -> String {
        let ratio = self.ratio().map_or(f64::NAN, |ratio| ratio.median());
        let (target, is_met) = match self.target {
            Target::None => return String::new(),
            Target::AtMost(most) => (format!("≤ {most} {}", self.unit), self.figures[0].median() <= most),
            Target::RatioAtMost(most) => (format!("≤ {most}×"), ratio <= most),
            Target::RatioAtLeast(least) => (format!("≥ {least}×"), ratio >= least),
        };
        target + if is_met { ", met" } else { ", **missed**" }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}, in {}", self.name, self.unit)?;
        for figures in &self.figures {
            writeln!(out, "  {:<32}{}", figures.name, figures.with_spread())?;
        }
        self.ratio().map_or(Ok(()), |ratio| writeln!(out, "  {:<32}{}", "ratio", ratio.with_spread()))?;
        write!(out, "  {}", self.verdict())
    }
}

/// In Markdown.
pub fn table(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let others =
            row.figures[1..].iter().map(|other| format!("{}: {}", other.name, short(other.median())));
        let (ours, others) = (short(row.figures[0].median()), others.collect::<Vec<String>>().join("; "));
        let ratio = row.ratio().map(|ratio| ratio.with_spread()).unwrap_or_default();
        format!("| {} | {ours} {} | {others} | {ratio} | {} |\n", row.name, row.unit, row.verdict())
    };
    rows.iter().map(line).fold(
        "| Work | shmeter | Against | Ratio | Target |\n|---|--:|---|---|---|\n".into(),
        |table, line| table + &line,
    )
}
