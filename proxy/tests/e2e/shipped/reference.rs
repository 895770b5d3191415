//! The manual's tables, against what the program has.

use std::collections::BTreeSet;

use super::{first_captures, read_repo_file, start_demo};
use crate::harness::*;

/// What is under a `##` heading.
fn section(page: &str, heading: &str) -> String {
    let text = read_repo_file(page);
    let section = text.split("\n## ").find(|section| section.lines().next() == Some(heading));
    section.unwrap_or_else(|| panic!("{page} has no section {heading}")).into()
}

/// The cells of each row of every table.
fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().filter_map(|line| Some(line.strip_prefix("| ")?.split(" |").map(str::trim).collect()))
}

/// The first word of each piece of code in a cell.
fn names(cell: &str) -> Vec<&str> {
    first_captures(r"`([^` ]+)[^`]*`", cell)
}

/// Where the directives of a context of `block.rs` are listed.
fn reference_for(context: &str) -> (&'static str, &'static str) {
    match context {
        "TOP" => ("docs/conf.md", "Top level"),
        "METRICS" => ("docs/conf.md", "`metrics`"),
        "HTTP" | "UPSTREAM" | "SERVER" | "LOCATION" => ("docs/conf.md", "`http`"),
        "COUNTER" | "GAUGE" | "HISTOGRAM" | "SUMMARY" | "EVENT" | "METER" => {
            ("docs/metrics.md", "Declaring one")
        }
        "STORE" => ("docs/flush.md", "The `store` block"),
        "USAGE" => ("docs/usage.md", "The `usage` block"),
        _ => panic!("no page is known for the context {context}"),
    }
}

#[test]
fn every_directive_is_in_the_table_for_its_block() {
    let source = read_repo_file("proxy/src/conf/block.rs");
    let definition = |name: &str| first_captures(&format!(r"const {name}: [^=]+=([^;]*);"), &source)[0];
    let contexts = first_captures(r"const (\w+): Context\b", &source);
    assert!(contexts.contains(&"TOP"));
    for context in contexts {
        let own = definition(context).split_once("names:").unwrap().1;
        let lists = first_captures(r"\b([A-Z_]+)\b", own).into_iter().map(definition).chain([own]);
        let directives: Vec<&str> = lists.flat_map(|list| first_captures(r"\b([a-z]\w*)", list)).collect();
        assert!(!directives.is_empty(), "{context}");

        let (page, heading) = reference_for(context);
        let section = section(page, heading);
        let listed: BTreeSet<&str> = rows(&section).flat_map(|row| names(row[0])).collect();
        let missing: Vec<_> = directives.into_iter().filter(|name| !listed.contains(name)).collect();
        assert!(missing.is_empty(), "{page} lacks {missing:?} under {heading}");
    }
}

#[test]
fn the_variables_in_the_manual_are_those_that_the_program_has() {
    let (fixed, families) =
        (read_repo_file("proxy/src/vars/mod.rs"), read_repo_file("proxy/src/vars/names.rs"));
    let fixed = first_captures(r#"\("(\w+)", Var::"#, &fixed).into_iter().map(|name| format!("${name}"));
    let families = first_captures(r#"(?:header|after)\("(\w+_)"\)"#, &families);
    let known: BTreeSet<String> = fixed.chain(families.iter().map(|start| format!("${start}NAME"))).collect();

    let page = read_repo_file("docs/variables.md");
    // The rest are the groups of regular expressions.
    let listed = rows(&page).flat_map(|row| first_captures(r"`(\$[a-z]\w*)`", row[0]));
    assert_eq!(listed.map(String::from).collect::<BTreeSet<_>>(), known);
}

#[test]
fn the_built_in_metrics_in_the_manual_are_those_of_a_scrape_with_the_same_types() {
    let sandbox = Sandbox::new();
    let _instance = start_demo(&sandbox);
    let scrape = sandbox.scrape();
    let scraped: BTreeSet<String> =
        first_captures(r"(?m)^# TYPE shmeter_(.*)$", &scrape.text).into_iter().map(String::from).collect();
    assert!(!scraped.is_empty());

    let page = read_repo_file("docs/builtin.md");
    let metrics = rows(&page).filter(|row| ["counter", "gauge", "histogram", "summary"].contains(&row[1]));
    let listed =
        metrics.flat_map(|row| names(row[0]).into_iter().map(move |name| format!("{name} {}", row[1])));
    assert_eq!(listed.collect::<BTreeSet<_>>(), scraped);
}
