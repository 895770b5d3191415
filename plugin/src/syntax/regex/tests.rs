//! Tests of compiling and matching regular expressions.

use super::*;

fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(&Word::builtin(pattern), Case::Sensitive)
}

#[test]
fn syntax_that_only_pcre_has_is_matched_without_backtracking() {
    // Each case has a pattern, a text that it matches, and a text that it does not.
    let cases = [
        (r"^\Qa.b\E+$", "a.bb", "axb"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[a-c-e[]+$", "b-e[", "d"),
        (r"^[][:digit:]-x[]+$", "]1-x", "w"),
        (r"^/{id}/a{2}$", "/{id}/aa", "/id/aa"),
        (r"^\p{N}\pL[\P{L}]$", "1a-", "1ab"),
        (r"^a\hb\e\040(?#note)$", "a\tb\x1b ", "a1b\x1b "),
        (r"^(?'name'a)\N$", "ab", "a\n"),
        (r"^[é]+$", "é", "e"),
    ];
    for (pattern, matching, other) in cases {
        let regex = compile(pattern).unwrap_or_else(|reason| panic!("{pattern}: {reason}"));
        assert!(matches!(regex.engine, Engine::Linear(_)), "{pattern}");
        assert_eq!(regex.is_match(matching.as_bytes()), Ok(true), "{pattern}");
        assert_eq!(regex.is_match(other.as_bytes()), Ok(false), "{pattern}");
    }
}

#[test]
fn a_backtracking_match_works_on_bytes_and_has_groups() {
    let regex = compile(r"^(?!x)(?<first>.)(b)?(.*)(?<!y)$").unwrap();
    assert_eq!(Vec::from_iter(regex.group_names()), [None, Some("first"), None, None]);
    let captures = regex.captures(b"\xC3\xFFz").unwrap().unwrap();
    assert_eq!([captures.get(1), captures.get(2), captures.get(3)], [&b"\xC3"[..], b"", b"\xFFz"]);
}

#[test]
fn a_costly_match_is_given_up() {
    let regex = compile(r"^(a|aa)+\1(?=b)").unwrap();
    assert_eq!(regex.is_match(b"aaab"), Ok(true));
    for length in [100, 5_000, 100_000] {
        assert_eq!(regex.is_match(&b"a".repeat(length)), Err(TooCostly), "{length}");
    }
}

#[test]
fn an_invalid_pattern_is_refused_for_its_real_mistake() {
    assert_eq!(compile("(").err().unwrap(), "unclosed group");
    let reason = compile("(?=a").err().unwrap();
    assert!(reason.contains("parenthesis"), "{reason}");
}

#[test]
fn a_mangled_pattern_is_compiled_or_refused_without_a_panic() {
    let pieces = Vec::from_iter(
        r"\ \Q \E \p \x \0 \1 \k \g \K \Z \w ( (?= (?<! (?> (?' (?# (?i) ) [ [: :] ] ^ $ - { 2 , } * + ? | . a é"
            .split(' '),
    );
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let length = random.usize(1..8);
        let pattern: String = (0..length).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(regex) = compile(&pattern) {
            for text in [&b"aa\xC3\xA9-2"[..], b"\xFFa\xC3"] {
                if let Ok(Some(captures)) = regex.captures(text) {
                    assert!(captures.get(0).len() <= text.len());
                }
            }
        }
    }
}
