//! Checks that the links in the Markdown pages lead somewhere, and that the manual's index is complete.
//!
//! A *link* here is the target of a Markdown link or image, or the `src` of an HTML tag. An *anchor* is
//! the part of a link after `#`, which names a heading. Links to other sites are not checked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{RepoFile, first_captures, markdown_pages, read_repo_file, repo_files, repo_path};

/// Parses a page as GitHub does, with tables.
fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES)
}

/// Returns the links of a page that point into this repository, as they are written.
fn local_links(markdown: &str) -> Vec<String> {
    let mut links = Vec::new();
    for event in parse(markdown) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push(dest_url.into_string());
            }
            Event::Html(html) | Event::InlineHtml(html) => {
                let sources = first_captures(r#"src="([^"]*)""#, &html);
                links.extend(sources.into_iter().map(String::from));
            }
            _ => {}
        }
    }
    links.retain(|link| !link.contains("://"));
    links
}

/// Returns the anchor that GitHub gives a heading: its text in lower case, with hyphens for spaces and
/// without punctuation.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|character| character.is_alphanumeric() || matches!(character, '-' | '_'));
    anchor
}

/// Returns the anchors of all the headings in a page.
fn anchors(markdown: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut heading = String::new();
    for event in parse(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                anchors.insert(anchor_of(&heading));
            }
            _ => {}
        }
    }
    anchors
}

/// Returns the path of the file that `file` means when it is written in `page`. An empty `file`, as in
/// the link `#anchor`, means the page itself.
fn resolve(page: &RepoFile, file: &str) -> PathBuf {
    let page_path = repo_path(&page.name);
    if file.is_empty() {
        return page_path;
    }
    page_path.with_file_name(file)
}

/// Returns whether the file that `link` names exists and, if the link has an anchor, has that heading.
fn leads_somewhere(page: &RepoFile, link: &str) -> bool {
    match link.split_once('#') {
        None => resolve(page, link).exists(),
        Some((file, anchor)) => {
            let target = resolve(page, file);
            target.is_file() && anchors(&read_repo_file(target)).contains(anchor)
        }
    }
}

#[test]
fn every_link_leads_to_an_existing_file_and_heading() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in markdown_pages() {
        for link in local_links(&page.text) {
            checked += 1;
            if !leads_somewhere(&page, &link) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "these links are broken: {broken:#?}");
    // The pages have more links than this, so a low count means that the search for links is broken.
    assert!(checked > 100, "only {checked} links were found");
}

#[test]
fn a_link_to_a_missing_file_or_heading_is_found_to_be_broken() {
    let page = RepoFile::read("docs/README.md");
    assert!(leads_somewhere(&page, "glossary.md#zone"));
    assert!(!leads_somewhere(&page, "glossary.md#no-such-heading"));
    assert!(!leads_somewhere(&page, "no-such-page.md"));
    assert!(!leads_somewhere(&page, "#no-such-heading"));
}

#[test]
fn the_index_links_to_every_page_of_the_manual() {
    let index = RepoFile::read("docs/README.md");
    let links = local_links(&index.text);
    for page in repo_files("docs/**/*.md") {
        let is_listed = links.iter().any(|link| Path::new("docs").join(link) == Path::new(&page.name));
        assert!(is_listed || page.name == index.name, "{} does not link to {}", index.name, page.name);
    }
}
