//! Checks that the manual's reference tables list every directive, variable and built-in metric that the
//! program has.
//!
//! The built-in metrics come from a real scrape. The program cannot list its directives or variables, so
//! [`directives_in_source`] and [`variables_in_source`] read them out of its source code.

use std::collections::BTreeSet;

use super::{first_captures, read_repo_file, start_demo};
use crate::harness::*;

const DIRECTIVES_PAGE: &str = "docs/reference/directives.md";
const VARIABLES_PAGE: &str = "docs/reference/variables.md";
const METRICS_PAGE: &str = "docs/reference/builtin-metrics.md";

/// The directives that one kind of block accepts.
struct BlockDirectives {
    /// The name that the source code gives the kind of block, such as `TOP` or `LOCATION`.
    block: String,
    directives: Vec<String>,
}

/// Reads each block's directives from the conf parser's source.
///
/// The source has a `Context` constant for each kind of block. Its `names` field lists strings of
/// space-separated directives, and the names of other constants that hold such strings.
fn directives_in_source() -> Vec<BlockDirectives> {
    let source = read_repo_file("proxy/src/conf/block.rs");
    let value_of = |constant: &str| first_captures(&format!(r"const {constant}: [^=]+=([^;]*);"), &source)[0];

    let mut blocks = Vec::new();
    for block in first_captures(r"const (\w+): Context\b", &source) {
        let (_, names_field) = value_of(block).split_once("names:").unwrap();
        let mut lists = vec![names_field];
        for constant in first_captures(r"\b([A-Z_]+)\b", names_field) {
            lists.push(value_of(constant));
        }
        let directives = lists.into_iter().flat_map(|list| first_captures(r"\b([a-z]\w*)", list));
        blocks.push(BlockDirectives {
            block: block.into(),
            directives: directives.map(String::from).collect(),
        });
    }
    blocks
}

/// Reads the variables from the program's source, spelt as in the manual: `$status` for a single
/// variable, and `$http_NAME` for a family of variables that share a prefix.
fn variables_in_source() -> BTreeSet<String> {
    let mut variables = BTreeSet::new();
    let singles_source = read_repo_file("proxy/src/vars/mod.rs");
    for name in first_captures(r#"\("(\w+)", Var::"#, &singles_source) {
        variables.insert(format!("${name}"));
    }
    let families_source = read_repo_file("proxy/src/vars/names.rs");
    for prefix in first_captures(r#"(?:header|after)\("(\w+_)"\)"#, &families_source) {
        variables.insert(format!("${prefix}NAME"));
    }
    variables
}

/// Returns the heading in [`DIRECTIVES_PAGE`] under which a kind of block is described.
fn heading_for(block: &str) -> &'static str {
    match block {
        "TOP" => "The top level",
        "METRICS" => "The `metrics` block",
        "COUNTER" | "GAUGE" | "HISTOGRAM" | "SUMMARY" | "EVENT" => "A metric's block",
        "STORE" => "The `store` block",
        "USAGE" | "METER" => "The `usage` block",
        "HTTP" | "UPSTREAM" | "SERVER" | "LOCATION" => "The `http` block",
        _ => panic!("this test does not know which section describes the block {block}"),
    }
}

/// Returns the text from a `##` heading of a page up to the next such heading.
fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading));
    section.unwrap_or_else(|| panic!("the page has no section {heading:?}"))
}

/// Returns the cells of each row of every table in `markdown`.
fn table_rows(markdown: &str) -> Vec<Vec<&str>> {
    let rows = markdown.lines().filter_map(|line| line.strip_prefix("| "));
    rows.map(|row| row.split(" |").map(str::trim).collect()).collect()
}

/// Returns the first word of each piece of code in a table cell, such as `pid` from `` `pid FILE` ``.
fn names_in_cell(cell: &str) -> Vec<&str> {
    first_captures(r"`([^` ]+)[^`]*`", cell)
}

#[test]
fn every_directive_is_in_the_table_for_its_block() {
    let page = read_repo_file(DIRECTIVES_PAGE);
    let blocks = directives_in_source();
    assert!(blocks.iter().any(|found| found.block == "TOP"), "the top level was not found in the source");

    for BlockDirectives { block, directives } in blocks {
        assert!(!directives.is_empty(), "no directive of {block} was found in the source");
        let heading = heading_for(&block);
        let rows = table_rows(section(&page, heading));
        let listed: BTreeSet<&str> = rows.iter().flat_map(|row| names_in_cell(row[0])).collect();
        let missing: Vec<&String> =
            directives.iter().filter(|name| !listed.contains(name.as_str())).collect();
        assert!(missing.is_empty(), "{DIRECTIVES_PAGE} lacks {missing:?} under {heading:?}");
    }
}

#[test]
fn the_variables_in_the_manual_are_those_that_the_program_has() {
    let page = read_repo_file(VARIABLES_PAGE);
    let mut listed = BTreeSet::new();
    for row in table_rows(&page) {
        // Requiring a lower-case letter skips `$1` and `$NAME`, which stand for a regular expression's groups.
        let variables = first_captures(r"`(\$[a-z]\w*)`", row[0]);
        listed.extend(variables.into_iter().map(String::from));
    }
    assert_eq!(listed, variables_in_source());
}

#[test]
fn the_built_in_metrics_in_the_manual_are_those_of_a_scrape_with_the_same_types() {
    let sandbox = Sandbox::new();
    let _instance = start_demo(&sandbox);
    let scrape = sandbox.scrape();
    // Both sets hold strings of the form "NAME TYPE".
    let type_lines = first_captures(r"(?m)^# TYPE shmeter_(.*)$", &scrape.text);
    let scraped: BTreeSet<String> = type_lines.into_iter().map(String::from).collect();
    assert!(!scraped.is_empty());

    let page = read_repo_file(METRICS_PAGE);
    let mut listed = BTreeSet::new();
    for row in table_rows(&page) {
        let metric_type = row[1];
        if ["counter", "gauge", "histogram", "summary"].contains(&metric_type) {
            for name in names_in_cell(row[0]) {
                listed.insert(format!("{name} {metric_type}"));
            }
        }
    }
    assert_eq!(listed, scraped);
}
