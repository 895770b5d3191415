//! Bar charts of the rows.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::row::{Row, short};

const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xb2);
const THEIRS: RGBColor = RGBColor(0xa8, 0xb0, 0xb8);

pub fn draw(rows: &[Row], folder: &Path) -> Result<(), Box<dyn Error>> {
    let against_crates = rows.iter().filter(|row| row.figures.iter().any(|each| each.name == "prometheus"));
    let ratios = against_crates.filter_map(|row| Some((&*row.name, row.ratio()?.median(), OURS)));
    let all = [("the better of the two crates", 1.0, THEIRS)].into_iter().chain(ratios);
    bars(
        &folder.join("library.svg"),
        "Cost against prometheus and prometheus-client (less is better)",
        all.collect(),
    )?;

    let of_proxies = rows.iter().filter(|row| row.name.starts_with("CPU per request"));
    let color = |name: &str| if name.starts_with("shmeter") { OURS } else { THEIRS };
    let mut all: Vec<(&str, f64, RGBColor)> = of_proxies
        .flat_map(|row| &row.figures)
        .map(|each| (&*each.name, each.median(), color(&each.name)))
        .collect();
    all.sort_by(|a, b| a.1.total_cmp(&b.1));
    all.dedup_by_key(|bar| bar.0);
    bars(&folder.join("proxies.svg"), "Microseconds of CPU per proxied request (less is better)", all)
}

fn bars(path: &Path, title: &str, bars: Vec<(&str, f64, RGBColor)>) -> Result<(), Box<dyn Error>> {
    const LEFT: i32 = 360;
    let area = SVGBackend::new(path, (800, 60 + 28 * bars.len() as u32)).into_drawing_area();
    let style = |side: HPos| TextStyle::from(("sans-serif", 17)).pos(Pos::new(side, VPos::Center));
    area.fill(&WHITE)?;
    area.draw_text(title, &style(HPos::Center), (400, 20))?;
    let longest = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
    for ((name, value, color), y) in bars.into_iter().zip((58..).step_by(28)) {
        let right = LEFT + (380.0 * value / longest) as i32;
        area.draw_text(name, &style(HPos::Right), (LEFT - 8, y))?;
        area.draw(&Rectangle::new([(LEFT, y - 10), (right, y + 10)], color.filled()))?;
        area.draw_text(&short(value), &style(HPos::Left), (right + 6, y))?;
    }
    Ok(area.present()?)
}
