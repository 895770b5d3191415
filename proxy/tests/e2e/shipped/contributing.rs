//! Checks that each Rust snippet in `CONTRIBUTING.md` appears, word for word, in one of the proxy's feature
//! modules in `proxy/src/modules/`.

use super::{first_captures, read_repo_file, repo_files};

#[test]
fn every_rust_snippet_is_copied_from_a_module() {
    let page = read_repo_file("CONTRIBUTING.md");
    let snippets = first_captures(r"(?s)```rust\n(.*?)\n```", &page);
    assert!(!snippets.is_empty());

    let modules = repo_files("proxy/src/modules/*.rs");
    for snippet in snippets {
        let is_real = modules.iter().any(|module| module.text.contains(snippet));
        assert!(is_real, "no module has this code:\n{snippet}");
    }
}
