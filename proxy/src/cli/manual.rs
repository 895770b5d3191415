//! `shmeter man`: generates the manual page, in roff.
//!
//! The page's prose is in `manual.roff`. The options, commands and examples are filled in from the same
//! definitions that `--help` uses, so the two cannot disagree.

use std::io;

use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::examples;

/// The page, with a placeholder of the form `@NAME@` for each generated part.
const TEMPLATE: &str = include_str!("manual.roff");

/// The starts of the lines that are removed from a generated part. `.ie` and `.el` lines are the preamble
/// that the `roff` crate adds, and `.SH` is a section heading. The template already has a preamble and the
/// section headings.
const UNWANTED_LINE_STARTS: [&str; 3] = [".ie ", ".el ", ".SH "];

/// Returns the manual page for `definition`, which is clap's description of the command line.
pub(super) fn page(definition: clap::Command) -> io::Result<String> {
    let mut commands = String::new();
    for subcommand in definition.get_subcommands() {
        commands.push_str(&render_subcommand(subcommand)?);
    }
    let options = render_options(definition)?;
    Ok(TEMPLATE
        .replace("@VERSION@", shmeter_pingora::builtin::VERSION)
        .replace("@OPTIONS@\n", &options)
        .replace("@COMMANDS@\n", &commands)
        .replace("@EXAMPLES@\n", &render_examples()))
}

/// Renders a subsection: the subcommand's usage as the heading, then its description and its options.
fn render_subcommand(subcommand: &clap::Command) -> io::Result<String> {
    // Without this, every subsection would list `--help` again.
    let mut subcommand = subcommand.clone().disable_help_flag(true);
    // clap renders the usage as `Usage: status [OPTIONS]`, without the program's name, because the subcommand
    // is detached from its parent here. The heading should read `shmeter status [OPTIONS]`.
    let heading = subcommand.render_usage().to_string().replace("Usage:", "shmeter");
    let description = subcommand.get_long_about().or(subcommand.get_about()).unwrap_or_default().to_string();

    let mut roff = Roff::new();
    roff.control("SS", [heading.as_str()]);
    for paragraph in description.split("\n\n") {
        // Help text may lack its final full stop, so each paragraph is given exactly one.
        let sentence = format!("{}.", paragraph.trim_end_matches('.'));
        roff.control("PP", []).text([roman(sentence)]);
    }
    let introduction = strip_preamble_and_heading(&roff.render());
    Ok(introduction + &render_options(subcommand)?)
}

fn render_options(command: clap::Command) -> io::Result<String> {
    let mut section = Vec::new();
    Man::new(command).render_options_section(&mut section)?;
    Ok(strip_preamble_and_heading(&String::from_utf8_lossy(&section)))
}

fn render_examples() -> String {
    let mut roff = Roff::new();
    for example in examples::all() {
        // `.TP` starts a paragraph whose first line is its tag.
        roff.control("TP", []);
        roff.text([bold(format!("shmeter {}", example.arguments))]);
        roff.text([roman(format!("{}.", example.purpose))]);
    }
    strip_preamble_and_heading(&roff.render())
}

fn strip_preamble_and_heading(roff: &str) -> String {
    let is_unwanted = |line: &str| UNWANTED_LINE_STARTS.iter().any(|start| line.starts_with(start));
    roff.split_inclusive('\n').filter(|line| !is_unwanted(line)).collect()
}
