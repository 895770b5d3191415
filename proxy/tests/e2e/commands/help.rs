//! The program's own documentation: `--help`, shell completions and the man page.

use shmeter_test_kit::{required_program, stdout_of};

use crate::harness::{Sandbox, assert_contains};

/// Every command for users. The master starts its workers with one more command, `worker`, which is hidden.
const COMMANDS: [&str; 8] = ["status", "top", "query", "usage", "dump", "verify", "completions", "man"];

#[test]
fn the_help_of_every_command_ends_in_examples() {
    let sandbox = Sandbox::new();
    assert_contains(&sandbox.run(&["--help"]), "Examples:\n  # Run in the foreground\n  shmeter -c ");
    for command in COMMANDS {
        let help = sandbox.run(&[command, "--help"]);
        let (_, examples) = help.split_once("Examples:").unwrap();
        assert_contains(examples, &format!("\n  shmeter {command}"));
    }
}

#[test]
fn completions_offer_every_command_but_the_hidden_one() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.run(&["completions", shell]);
        for command in COMMANDS {
            assert_contains(&script, command);
        }
        // Some descriptions mention "workers", which is not the hidden command.
        assert!(!script.replace("workers", "").contains("worker"), "{script}");
    }

    // This calls the completion function as bash would for `shmeter query --ev<Tab>`.
    let press_tab =
        "COMP_WORDS=(shmeter query --ev) COMP_CWORD=2; _shmeter shmeter --ev query; echo $COMPREPLY";
    let script = sandbox.run(&["completions", "bash"]) + press_tab;
    let debian_package = "bash";
    assert_eq!(stdout_of(required_program("bash", debian_package).args(["-c", &script])), "--events\n");
}

#[test]
fn the_man_page_has_every_command_but_the_hidden_one() {
    let page = Sandbox::new().run(&["man"]);

    // In roff, `.SH` starts a section and `.SS` a subsection.
    let sections: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix(".SH ")).collect();
    assert_eq!(
        sections.join(", "),
        "NAME, SYNOPSIS, DESCRIPTION, OPTIONS, COMMANDS, SIGNALS, EXIT STATUS, ENVIRONMENT, FILES, \
        EXAMPLES, SEE ALSO"
    );
    let commands: Vec<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix(".SS \"shmeter "))
        .filter_map(|heading| heading.split([' ', '"']).next())
        .collect();
    assert_eq!(commands, COMMANDS);

    // The commands' options are in the page too, such as this one of `usage`. Roff escapes each hyphen.
    assert_contains(&page, r"\-\-changed\-since");
    // The placeholders in the man page's template are marked with `@`.
    assert!(!page.contains('@'), "a placeholder of the page's template is left in:\n{page}");
}
