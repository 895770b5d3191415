//! Running contenders in turn, and printing how they compare.

const ROUNDS: usize = 9;

/// A name, and a round of work that returns its figure.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

pub struct Report {
    filter: Option<String>,
}

impl Report {
    pub fn new(filter: Option<String>) -> Report {
        println!("Medians of {ROUNDS} interleaved rounds, with the lowest and highest.");
        Report { filter }
    }

    pub fn wants(&self, row: &str) -> bool {
        self.filter.as_ref().is_none_or(|word| row.contains(word))
    }

    /// Prints each contender's figure, and the ratio of the first to the best of the others.
    pub fn compare(&self, row: &str, unit: &str, contenders: &mut [Contender<'_>]) {
        let mut figures = vec![Vec::new(); contenders.len()];
        // One more round goes first, to warm up.
        for round in 0..=ROUNDS {
            for ((_, work), figures) in contenders.iter_mut().zip(&mut figures) {
                figures.extend(Some(work()).filter(|_| round > 0));
            }
        }
        println!("\n{row}");
        for ((name, _), figures) in contenders.iter().zip(&figures) {
            print_line(name, unit, figures.clone());
        }
        if let [ours, others @ ..] = &figures[..]
            && let Some(best) = others.iter().min_by(|a, b| median(a).total_cmp(&median(b)))
        {
            print_line("ratio", "x", ours.iter().zip(best).map(|(ours, best)| ours / best).collect());
        }
    }
}

fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

pub fn print_line(name: &str, unit: &str, mut figures: Vec<f64>) {
    figures.sort_by(f64::total_cmp);
    let (low, high) = (figures[0], figures[figures.len() - 1]);
    println!("  {name:<28}{:>10.2} {unit:<6}({low:.2} to {high:.2})", median(&figures));
}
