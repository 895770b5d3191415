//! Reading the repository's own files, and picking names out of them.

use std::path::{Path, PathBuf};

use regex::Regex;

/// Returns the full path of a file, given its path from the root of the repository.
pub fn repo_path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(name)
}

/// Returns the text of a file, given its path from the root of the repository.
pub fn read_repo_file(name: impl AsRef<Path>) -> String {
    let path = repo_path(name);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// A text file of the repository.
pub struct RepoFile {
    /// The file's path from the repository's root.
    pub name: String,
    pub text: String,
}

impl RepoFile {
    pub fn read(name: &str) -> RepoFile {
        RepoFile { name: name.into(), text: read_repo_file(name) }
    }
}

/// Reads the files that match a glob pattern, which starts at the repository's root. Panics if there
/// are none, so that a test cannot pass by checking nothing.
#[track_caller]
pub fn repo_files(pattern: &str) -> Vec<RepoFile> {
    let root = repo_path("");
    let absolute_pattern = glob::Pattern::escape(root.to_str().unwrap()) + pattern;
    let mut files = Vec::new();
    for found in glob::glob(&absolute_pattern).unwrap() {
        let path = found.unwrap();
        let name = path.strip_prefix(&root).unwrap();
        files.push(RepoFile::read(name.to_str().unwrap()));
    }
    assert!(!files.is_empty(), "nothing matches {pattern}");
    files
}

/// Reads the manual, and the Markdown files in the repository's root, such as the README.
pub fn markdown_pages() -> Vec<RepoFile> {
    let mut pages = repo_files("*.md");
    pages.extend(repo_files("docs/**/*.md"));
    pages
}

/// Returns what the first group of `pattern` captures, for each match in `text`.
pub fn first_captures<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let regex = Regex::new(pattern).unwrap();
    regex.captures_iter(text).map(|captures| captures.get(1).unwrap().as_str()).collect()
}
