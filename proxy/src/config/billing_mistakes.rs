//! Finding the mistakes in a conf that would cost its owner money, and that are no errors. Each gets a warning.

use shmeter_pingora::syntax::{Block, Directive, Word};

/// The directives that can give a variable of the conf's own a name such as `$llm_model`.
const DEFINING_DIRECTIVES: [&str; 4] = ["auth_request_set", "json_value", "map", "set"];

/// Returns the warnings for a conf that shmeter's own proxy serves.
pub(super) fn find(usage: Block<'_>, http: Block<'_>) -> Vec<String> {
    let in_usage = all_directives(usage);
    let in_http = all_directives(http);
    // Without an `http` block, other programs write the flows and check the quotas.
    if in_http.is_empty() {
        return Vec::new();
    }

    let mut warnings = Vec::new();
    for directive in &in_usage {
        let Some(argument) = directive.arguments.first() else { continue };
        match directive.name.text() {
            "quota" if !has_argument(&in_http, &["enforce_quota"], argument.text()) => {
                warnings
                    .push(format!("no \"enforce_quota\" names the quota {argument}, so it refuses nobody"));
            }
            "value" if is_unset_llm_variable(argument, &in_http) => {
                warnings.push(format!("{argument} is always empty, because no block has \"llm_usage on\""));
            }
            "limit" => {
                for value in mapped_values(argument, http).filter(|value| !may_be_limit(value)) {
                    warnings.push(format!(
                        "the limit {argument} can be {value}, which is neither plain digits nor \"off\"; such a \
                        request gets 500"
                    ));
                }
            }
            _ => {}
        }
    }
    warnings
}

/// Lists the directives in `block` and in the blocks inside it.
fn all_directives(block: Block<'_>) -> Vec<&Directive> {
    block.directives().iter().chain(block.inner_blocks().flat_map(all_directives)).collect()
}

/// Returns whether one of `directives` has one of `names`, and has `text` among its arguments.
fn has_argument(directives: &[&Directive], names: &[&str], text: &str) -> bool {
    let named = directives.iter().filter(|directive| names.contains(&directive.name.text()));
    named
        .flat_map(|directive| &directive.arguments)
        .any(|argument| argument.text().eq_ignore_ascii_case(text))
}

fn is_unset_llm_variable(word: &Word, in_http: &[&Directive]) -> bool {
    word.text().starts_with("$llm_")
        && !has_argument(in_http, &["llm_usage"], "on")
        && !has_argument(in_http, &DEFINING_DIRECTIVES, word.text())
}

/// Lists the values of the `map` that defines `variable`, if a `map` does.
fn mapped_values<'a>(variable: &'a Word, http: Block<'a>) -> impl Iterator<Item = &'a Word> {
    let defines_variable =
        |map: &&Directive| map.arguments.get(1).is_some_and(|name| name.text() == variable.text());
    let lines = http.all("map").filter(defines_variable).flat_map(|map| map.body.iter().flatten());
    lines.filter_map(|line| line.arguments.first())
}

fn may_be_limit(value: &Word) -> bool {
    let is_digits = !value.text().is_empty() && value.text().bytes().all(|byte| byte.is_ascii_digit());
    is_digits || value.text() == "off" || value.has_variable()
}
