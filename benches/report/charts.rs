//! Draws the two bar charts of `docs/benchmarks.md`. A *row* is the result of one benchmark, and its *peers*
//! are the other libraries or proxies that it compares shmeter with. Each blue bar is the ratio of shmeter's
//! cost to the cheapest peer's in one row. A grey bar of length 1 stands for that peer.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::row::Row;
use super::samples::format_number;

const SHMETER_BLUE: RGBColor = RGBColor(0x1f, 0x6f, 0xb2);
const PEER_GREY: RGBColor = RGBColor(0xa8, 0xb0, 0xb8);

// The layout, in pixels. Labels are to the left of `BARS_LEFT`, and each value is to the right of its bar.
const WIDTH: i32 = 800;
const FONT_SIZE: i32 = 17;
const TITLE_Y: i32 = 20;
const FIRST_BAR_Y: i32 = 58;
const BAR_SPACING: i32 = 28;
const BAR_HALF_HEIGHT: i32 = 10;
const BARS_LEFT: i32 = 360;
const LONGEST_BAR: f64 = 380.0;
const TEXT_GAP: i32 = 8;

struct Bar<'a> {
    label: &'a str,
    value: f64,
    color: RGBColor,
}

/// Writes `library.svg` and `proxies.svg` into `folder`. The first charts the rows that have the `prometheus`
/// crate as a peer, and the second the rows of the proxy's CPU time for each kind of traffic.
pub fn draw_all(rows: &[Row], folder: &Path) -> Result<(), Box<dyn Error>> {
    let mut library_bars = vec![Bar { label: "the best of the three crates", value: 1.0, color: PEER_GREY }];
    let mut proxy_bars = vec![Bar { label: "the better of the two proxies", value: 1.0, color: PEER_GREY }];
    for row in rows {
        let Some(ratios) = row.ratios() else { continue };
        let value = ratios.median();
        if row.peers.iter().any(|peer| peer.name == "prometheus") {
            library_bars.push(Bar { label: &row.name, value, color: SHMETER_BLUE });
        }
        if let Some(traffic) = row.name.strip_prefix("CPU by traffic: ") {
            proxy_bars.push(Bar { label: traffic, value, color: SHMETER_BLUE });
        }
    }

    let library_title = "Cost against prometheus, prometheus-client and measured (less is better)";
    draw(&folder.join("library.svg"), library_title, &library_bars)?;
    let proxy_title = "CPU per request against nginx and HAProxy with no metrics (less is better)";
    draw(&folder.join("proxies.svg"), proxy_title, &proxy_bars)
}

fn draw(path: &Path, title: &str, bars: &[Bar<'_>]) -> Result<(), Box<dyn Error>> {
    let height = FIRST_BAR_Y + BAR_SPACING * bars.len() as i32;
    let canvas = SVGBackend::new(path, (WIDTH as u32, height as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    canvas.draw_text(title, &text_style(HPos::Center), (WIDTH / 2, TITLE_Y))?;

    let largest_value = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
    for (index, bar) in bars.iter().enumerate() {
        let y = FIRST_BAR_Y + BAR_SPACING * index as i32;
        let right = BARS_LEFT + (LONGEST_BAR * bar.value / largest_value) as i32;
        let corners = [(BARS_LEFT, y - BAR_HALF_HEIGHT), (right, y + BAR_HALF_HEIGHT)];
        canvas.draw_text(bar.label, &text_style(HPos::Right), (BARS_LEFT - TEXT_GAP, y))?;
        canvas.draw(&Rectangle::new(corners, bar.color.filled()))?;
        canvas.draw_text(&format_number(bar.value), &text_style(HPos::Left), (right + TEXT_GAP, y))?;
    }
    canvas.present()?;
    Ok(())
}

/// `anchor` is the side of the text that sits at the position where the text is drawn.
fn text_style(anchor: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", FONT_SIZE)).pos(Pos::new(anchor, VPos::Center))
}
