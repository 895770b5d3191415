//! The text of a whole conf, as `shmeter -T` prints it.
//!
//! People paste this text into bug reports, so the secrets that a conf may hold are masked. The files that hold
//! keys and tokens are not conf files, and are never listed.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::error::SourceFile;

/// Matches a URL's login.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"://[^\s/]*@").expect("the pattern is a valid constant"));

/// Matches the other secrets. In each alternative, the one group is the text that comes before the
/// secret and is kept.
static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        // The query of a store's or a sink's URL.
        r#"(\b(?:url|sink|push)\s[^;?]*://[^\s;?]*\?)[^\s"';]*"#,
        // The value of a sink's header, with or without quotes.
        r#"("header=[^:"]*:)(?:\\.|[^"\\])*"#,
        r"('header=[^:']*:)(?:\\.|[^'\\])*",
        r"(\sheader=[^\s:]*:)[^\s;]*",
        // Credentials that are written out, as in `proxy_set_header Authorization "Bearer TOKEN"`.
        r#"((?i:["']Bearer +|authorization["']?\s+["']Basic +))[\w.~+/=-]+"#,
        // A private key in PEM.
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]*",
    ];
    Regex::new(&alternatives.join("|")).expect("the pattern is a valid constant")
});

/// Returns the text of each file once, under a heading that is the same as nginx's.
pub(super) fn list_files(files: &[SourceFile]) -> String {
    let mut listed = BTreeSet::new();
    let mut listing = String::new();
    for file in files.iter().filter(|file| listed.insert(&file.path)) {
        let text = mask_secrets(&file.text);
        listing.push_str(&format!("# configuration file {}:\n{text}\n", file.path.display()));
    }
    listing
}

fn mask_secrets(text: &str) -> String {
    let mask = |groups: &Captures<'_>| {
        let kept = groups.iter().skip(1).flatten().next().map_or("", |group| group.as_str());
        format!("{kept}***")
    };
    let without_logins = LOGIN.replace_all(text, "://***@");
    SECRETS.replace_all(&without_logins, mask).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_the_rest_of_their_line_is_kept() {
        for (text, expected) in [
            ("url redis://me:p@ss@db:6379/0; keep 1h;", "url redis://***@db:6379/0; keep 1h;"),
            ("sink http http://db/?key=k every=1m;", "sink http http://db/?*** every=1m;"),
            ("sink http https://me:p@db/?key=k;", "sink http https://***@db/?***;"),
            (r#"sink http x "header=X-Key: a\"b" every=1m;"#, r#"sink http x "header=X-Key:***" every=1m;"#),
            (
                "proxy_set_header Authorization 'Basic dXNlcg==';",
                "proxy_set_header Authorization 'Basic ***';",
            ),
            (r#"map $a $b { "Bearer t0.k-en" 1; }"#, r#"map $a $b { "Bearer ***" 1; }"#),
        ] {
            assert_eq!(mask_secrets(text), expected);
        }
    }

    #[test]
    fn text_without_a_secret_is_unchanged() {
        let text = r#"auth_basic "Basic area"; return 301 https://a/?b=$c; add_header A "Bearer $token";"#;
        assert_eq!(mask_secrets(text), text);
    }
}
