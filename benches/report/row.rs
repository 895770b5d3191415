//! One finished comparison of shmeter with its peers, and its two forms: text for the terminal, and a line
//! of the Markdown table that `docs/benchmarks.md` is made from.
//!
//! A *peer* is what shmeter is compared with: other software, or shmeter in another configuration. A
//! benchmark runs in *rounds*, each of which gives one sample for shmeter and one for each peer.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::samples::{Samples, format_number};

/// The result that the project aims at in a row. A miss is shown in the terminal, and fails nothing.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    /// The row is for information only.
    None,
    /// A limit on shmeter's own median, in the row's unit.
    AtMost(f64),
    /// A limit on the ratio of shmeter's cost to the cheapest peer's.
    RatioAtMost(f64),
    /// A minimum for the ratio of shmeter's rate to the peer's rate, in a row that has only one peer.
    RatioAtLeast(f64),
}

/// The measurements of shmeter and its peers for one kind of work.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    /// The unit of all the row's samples, such as `ns`.
    pub unit: String,
    pub target: Target,
    /// The samples of shmeter, in the configuration that the row is about.
    pub subject: Samples,
    /// What the subject is compared with: other software, or shmeter in another configuration.
    pub peers: Vec<Samples>,
}

impl Row {
    /// Returns, for each round, the subject's sample divided by that of the cheapest peer, which is the one
    /// peer whose values are lowest when all rounds are considered. Returns `None` if the row has no peers.
    pub fn ratios(&self) -> Option<Samples> {
        let cheapest = self.subject.cheapest_peer(&self.peers)?;
        Some(self.subject.ratios_to(cheapest))
    }

    /// Returns the subject's samples, followed by those of the peers.
    pub fn contenders(&self) -> impl Iterator<Item = &Samples> {
        std::iter::once(&self.subject).chain(&self.peers)
    }

    /// States the target and whether it is met, or returns `None` if the row has no target.
    fn verdict(&self) -> Option<String> {
        let ratio = self.ratios().map_or(f64::NAN, |ratios| ratios.median());
        let (target, is_met) = match self.target {
            Target::None => return None,
            Target::AtMost(max) => (format!("≤ {max} {}", self.unit), self.subject.median() <= max),
            Target::RatioAtMost(max) => (format!("≤ {max}×"), ratio <= max),
            Target::RatioAtLeast(min) => (format!("≥ {min}×"), ratio >= min),
        };
        let outcome = if is_met { "met" } else { "missed" };
        Some(format!("{target}, {outcome}"))
    }

    fn markdown_line(&self) -> String {
        let subject = format!("{} {}", format_number(self.subject.median()), self.unit);
        let peers: Vec<String> = self
            .peers
            .iter()
            .map(|peer| format!("{}: {}", peer.name, format_number(peer.median())))
            .collect();
        let ratio = self.ratios().map(|ratios| ratios.summary()).unwrap_or_default();
        format!("| {} | {subject} | {} | {ratio} |\n", self.name, peers.join("; "))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}, in {}", self.name, self.unit)?;
        for samples in self.contenders() {
            writeln!(out, "  {:<32}{}", samples.name, samples.summary())?;
        }
        if let Some(ratios) = self.ratios() {
            writeln!(out, "  {:<32}{}", "ratio", ratios.summary())?;
        }
        if let Some(verdict) = self.verdict() {
            writeln!(out, "  {:<32}{verdict}", "target")?;
        }
        Ok(())
    }
}

/// Formats the rows as a Markdown table.
pub fn markdown_table(rows: &[Row]) -> String {
    let mut table = String::from("| Work | shmeter | Against | Ratio |\n|---|--:|---|---|\n");
    for row in rows {
        table.push_str(&row.markdown_line());
    }
    table
}
