//! The example command lines that `--help` and the manual page show.

/// One example of how to run `shmeter`.
pub(super) struct Example {
    /// What follows `shmeter` in a shell. It may end with a pipe or a redirection.
    pub(super) arguments: &'static str,
    /// What the example is for, without a full stop.
    pub(super) purpose: &'static str,
}

/// The examples in `shmeter --help`.
const GENERAL_EXAMPLES: &[Example] = &[
    Example { arguments: "-c shop.conf", purpose: "Run in the foreground" },
    Example { arguments: "-t", purpose: "Check the conf" },
    Example { arguments: "-s reload", purpose: "Take up a changed conf, and drop no request" },
    Example { arguments: "-s upgrade", purpose: "Move to a newly installed version, and drop no request" },
    Example { arguments: "status", purpose: "See how full the zone is, and which metrics fill it" },
    Example { arguments: "top", purpose: "Watch the traffic" },
];

/// The examples in `shmeter COMMAND --help`. Each belongs to the command that its first word names.
const COMMAND_EXAMPLES: &[Example] = &[
    Example { arguments: "status api_requests_total", purpose: "Which label gives a metric its series" },
    Example { arguments: "status --json | jq .zone", purpose: "The zone's size and use, for a script" },
    Example {
        arguments: "top --sort latency --interval 5s",
        purpose: "The slowest routes, over five seconds at a time",
    },
    Example { arguments: "top --once --interval 1m", purpose: "One minute's traffic, as plain text" },
    Example {
        arguments: "query api_requests_total --by tenant --step all --top 5",
        purpose: "The five busiest tenants",
    },
    Example {
        arguments: "query api_requests_total --label status=500 --step 5m",
        purpose: "Failures, five minutes to a row",
    },
    Example { arguments: "query logins --events --limit 20", purpose: "Events that wait to be shipped" },
    Example { arguments: "usage", purpose: "What every tenant has used today" },
    Example { arguments: "usage acme --day 2026-01-31", purpose: "One tenant's day, by resource" },
    Example { arguments: "usage --month 2026-01 --csv", purpose: "A month's totals, to invoice" },
    Example { arguments: "dump | grep ^api_", purpose: "Some metrics, even after a crash" },
    Example { arguments: "verify -c shop.conf", purpose: "Check the zone of an instance that has stopped" },
    Example {
        arguments: "completions bash > /etc/bash_completion.d/shmeter",
        purpose: "Install completions for bash",
    },
    Example { arguments: "completions fish | source", purpose: "Load them in a running fish" },
    Example { arguments: "man | man -l -", purpose: "Read the manual page" },
];

/// Returns every example, in the order of the manual page.
pub(super) fn all() -> impl Iterator<Item = &'static Example> {
    GENERAL_EXAMPLES.iter().chain(COMMAND_EXAMPLES)
}

/// Ends the help of the program, and of each of its subcommands, with an "Examples" section.
pub(super) fn add_to_help(definition: clap::Command) -> clap::Command {
    let section = help_section(&definition, GENERAL_EXAMPLES.iter());
    definition.after_help(section).mut_subcommands(add_to_subcommand_help)
}

fn add_to_subcommand_help(subcommand: clap::Command) -> clap::Command {
    let name = subcommand.get_name();
    let examples =
        COMMAND_EXAMPLES.iter().filter(|example| example.arguments.split(' ').next() == Some(name));
    let section = help_section(&subcommand, examples);
    subcommand.after_help(section)
}

/// Renders an "Examples" section in the same colours as the rest of `command`'s help.
fn help_section<'a>(command: &clap::Command, examples: impl Iterator<Item = &'a Example>) -> String {
    // Formatting a style with `{}` turns the style on, and formatting it with `{:#}` turns it off.
    let header = command.get_styles().get_header();
    let literal = command.get_styles().get_literal();
    let mut entries = Vec::new();
    for Example { arguments, purpose } in examples {
        entries.push(format!("  # {purpose}\n  {literal}shmeter {arguments}{literal:#}"));
    }
    format!("{header}Examples:{header:#}\n{}", entries.join("\n\n"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::args::Cli;

    #[test]
    fn every_example_is_a_valid_command_line() {
        for example in super::all() {
            let words_before_redirection =
                example.arguments.split(' ').take_while(|word| !matches!(*word, "|" | ">"));
            let command_line = ["shmeter"].into_iter().chain(words_before_redirection);
            if let Err(error) = Cli::try_parse_from(command_line) {
                panic!("shmeter {}: {error}", example.arguments);
            }
        }
    }
}
