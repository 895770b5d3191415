//! `shmeter man`.

use std::io;

use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::examples;

/// The page, with a line of `@NAME@` for each part that comes from the command line's definition.
const PAGE: &str = include_str!("manual.roff");

pub(super) fn page(program: clap::Command) -> io::Result<String> {
    let commands: String = program.get_subcommands().map(command).collect::<io::Result<_>>()?;
    Ok(PAGE
        .replace("@VERSION@", crate::VERSION)
        .replace("@OPTIONS@\n", &options(program)?)
        .replace("@COMMANDS@\n", &commands)
        .replace("@EXAMPLES@\n", &examples()))
}

fn command(command: &clap::Command) -> io::Result<String> {
    let mut command = command.clone().disable_help_flag(true);
    let usage = command.render_usage().to_string();
    let about = command.get_long_about().or(command.get_about()).unwrap_or_default().to_string();
    let mut roff = Roff::new();
    roff.control("SS", [usage.replace("Usage:", "shmeter").as_str()]);
    for paragraph in about.split("\n\n") {
        roff.control("PP", []).text([roman(format!("{}.", paragraph.trim_end_matches('.')))]);
    }
    Ok(body(&roff.render()) + &options(command)?)
}

fn options(command: clap::Command) -> io::Result<String> {
    let mut section = Vec::new();
    Man::new(command).render_options_section(&mut section)?;
    Ok(body(&String::from_utf8_lossy(&section)))
}

fn examples() -> String {
    let mut roff = Roff::new();
    for (args, does) in examples::all() {
        roff.control("TP", []).text([bold(format!("shmeter {args}"))]).text([roman(format!("{does}."))]);
    }
    body(&roff.render())
}

/// Leaves out the preamble and the heading that each part comes with, since the page has its own.
fn body(part: &str) -> String {
    let is_kept = |line: &&str| ![".ie ", ".el ", ".SH "].iter().any(|start| line.starts_with(start));
    part.split_inclusive('\n').filter(is_kept).collect()
}
