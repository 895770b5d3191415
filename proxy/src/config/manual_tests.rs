//! Checks that the manual's reference tables list every directive and variable that a conf can use.

use std::collections::BTreeSet;
use std::path::Path;

use shmeter_pingora::syntax::Context;
use shmeter_pingora::vars::VariableRegistry;

use super::conf::{fixed_variables, grammar_with_effect};

fn read_reference_page(name: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference").join(name);
    std::fs::read_to_string(path).unwrap()
}

/// Returns the `##` heading under which `directives.md` describes a kind of block.
fn heading_for(context: Context) -> &'static str {
    use Context::*;
    match context {
        Top | Events => "The top level",
        Metrics => "The `metrics` block",
        Counter | Gauge | Histogram | Summary | Event => "A metric's block",
        Store => "The `store` block",
        Usage | Meter | Quota => "The `usage` block",
        Http | Upstream | Server | Location | ServerIf | LocationIf | LimitExcept => "The `http` block",
    }
}

/// Returns the first word of each piece of code in the first column of the tables in `markdown`. For example,
/// the cell `` `pid FILE` `` gives `pid`.
fn names_in_first_column(markdown: &str) -> BTreeSet<&str> {
    let rows = markdown.lines().filter_map(|line| line.strip_prefix("| "));
    let first_cells = rows.filter_map(|row| row.split(" |").next());
    // After a split at backticks, every second piece is one that was between two backticks.
    let pieces_of_code = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    pieces_of_code.filter_map(|code| code.split(' ').next()).collect()
}

#[test]
fn every_directive_is_in_the_table_for_its_block() {
    let page = read_reference_page("directives.md");
    for (context, directive) in grammar_with_effect().directives() {
        let heading = heading_for(context);
        let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading)).unwrap();
        assert!(
            names_in_first_column(section).contains(directive),
            "the manual lacks {directive} under {heading:?}"
        );
    }
}

#[test]
fn the_variables_in_the_manual_are_those_that_a_conf_has() {
    let mut known: BTreeSet<String> =
        fixed_variables().fixed_names().map(|name| format!("${name}")).collect();
    // A family of variables, such as those for request headers, is a prefix that any name may follow. The
    // manual lists `http_` as `$http_NAME`.
    known.extend(VariableRegistry::FAMILIES.map(|prefix| format!("${prefix}NAME")));

    let page = read_reference_page("variables.md");
    // The page also has `$1` and `$NAME`, which stand for the groups of a regular expression.
    let is_fixed_variable =
        |name: &&str| name.strip_prefix('$').is_some_and(|name| name.starts_with(char::is_lowercase));
    let listed: BTreeSet<String> =
        names_in_first_column(&page).into_iter().filter(is_fixed_variable).map(String::from).collect();
    assert_eq!(listed, known);
}
