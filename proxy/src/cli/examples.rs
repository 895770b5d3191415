//! The examples that `--help` and the manual page show.

/// Arguments, and what they do.
pub(super) type Example = (&'static str, &'static str);

const GENERAL: &[Example] = &[
    ("-c shop.conf", "Run in the foreground"),
    ("-t", "Check the conf"),
    ("-s reload", "Take up a changed conf, and drop no request"),
    ("status", "See how full the zone is, and which metrics fill it"),
    ("top", "Watch the traffic"),
];

const OF_COMMANDS: &[Example] = &[
    ("status api_requests_total", "Which label gives a metric its series"),
    ("status --json | jq .zone", "The zone's size and use, for a script"),
    ("top --sort latency --interval 5s", "The slowest routes, over five seconds at a time"),
    ("top --once --interval 1m", "One minute's traffic, as plain text"),
    ("query api_requests_total --by tenant --step all --top 5", "The five busiest tenants"),
    ("query api_requests_total --label status=500 --step 5m", "Failures, five minutes to a row"),
    ("query logins --events --limit 20", "Events that wait to be shipped"),
    ("usage", "What every tenant has used today"),
    ("usage acme --day 2026-01-31", "One tenant's day, by resource"),
    ("dump | grep ^api_", "Some metrics, even after a crash"),
    ("verify -c shop.conf", "Check the zone of an instance that has stopped"),
    ("completions bash > /etc/bash_completion.d/shmeter", "Install completions for bash"),
    ("completions fish | source", "Load them in a running fish"),
    ("man | man -l -", "Read the manual page"),
];

pub(super) fn all() -> impl Iterator<Item = &'static Example> {
    GENERAL.iter().chain(OF_COMMANDS)
}

/// Ends the help of the program, and of each command, with its examples.
pub(super) fn add_to(program: clap::Command) -> clap::Command {
    let help = section(&program, GENERAL.iter());
    program.after_help(help).mut_subcommands(|command| {
        let is_own = |(args, _): &&Example| args.split(' ').next() == Some(command.get_name());
        let help = section(&command, OF_COMMANDS.iter().filter(is_own));
        command.after_help(help)
    })
}

fn section<'a>(command: &clap::Command, examples: impl Iterator<Item = &'a Example>) -> String {
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let shown: Vec<String> =
        examples.map(|(args, does)| format!("  # {does}\n  {literal}shmeter {args}{literal:#}")).collect();
    format!("{header}Examples:{header:#}\n{}", shown.join("\n\n"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    #[test]
    fn every_example_is_a_valid_command_line() {
        for (args, _) in super::all() {
            let args = args.split(' ').take_while(|word| !matches!(*word, "|" | ">"));
            crate::cli::Cli::try_parse_from(["shmeter"].into_iter().chain(args)).unwrap();
        }
    }
}
