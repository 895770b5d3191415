//! Tests of reading `rewrite`, `if`, `set`, `error_page` and named locations.

use super::Conf;

/// Loads a conf whose only server has `directives`.
fn load_server(directives: &str) -> Result<Conf, String> {
    let conf = format!("http {{ server {{ {directives} }} }}");
    Conf::from_bytes(conf.as_bytes()).map_err(|error| error.to_string())
}

#[test]
fn mistakes_name_their_cause() {
    let cases = [
        ("rewrite ^;", "takes 2 to 3 arguments"),
        ("rewrite ( /a;", "not a valid regular expression"),
        ("rewrite ^ '';", "the replacement is empty"),
        ("rewrite ^ /a forever;", "is not last, break"),
        ("if $host { }", "write the condition as"),
        ("if () { }", "write the condition as"),
        ("if ($host=a) { }", "write the condition as"),
        ("if (host = a) { }", "not a variable"),
        ("if ($host == a) { }", "not one of ="),
        ("if (-z /a) { }", "not a file test"),
        ("if ($host);", "needs a block"),
        ("if ($host) { add_header A b; }", "not allowed in a server's \"if\""),
        ("location / { if ($host) { deny all; } }", "not allowed in a location's \"if\""),
        ("location / { if ($host) { if ($uri) { } } }", "not allowed in a location's \"if\""),
        ("location / { if ($host) { proxy_pass http://127.0.0.1/a; } }", "cannot have a URI"),
        ("set a b;", "not a variable's name"),
        ("set $uri /a;", "cannot be set"),
        ("set $a $nothing;", "unknown variable"),
        ("error_page 404;", "write \"error_page"),
        ("error_page = /a;", "not a status from 300"),
        ("error_page 200 /a;", "not a status from 300"),
        ("error_page 404 =x /a;", "not a status from 200"),
        ("location @a { } location @a { }", "given twice"),
        ("location / { location @a { } }", "directly in a \"server\""),
        ("location @a { location /a { } }", "inside a named one"),
        ("location @a { proxy_pass http://127.0.0.1/a; }", "cannot have a URI"),
    ];
    for (directives, cause) in cases {
        let error = load_server(directives).err().unwrap_or_default();
        assert!(error.contains(cause), "{directives} gave {error:?}");
    }
}

#[test]
fn a_mangled_script_is_read_or_refused_without_a_panic() {
    const SCRIPT: &str = r#"if ($uri ~* "^/(é)") { set $a $1; } rewrite ^/(.*) /é$1?a=${a}? last;
        error_page 404 =200 @a; location @a { if (!-f /é) { break; } return 200 $a; }"#;
    const INSERTED: [char; 12] = ['(', ')', '?', '$', '=', '"', ' ', ';', '{', '}', '@', 'é'];
    assert_eq!(load_server(SCRIPT).err(), None);

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut script: Vec<char> = SCRIPT.chars().collect();
        for _ in 0..random.usize(1..4) {
            let position = random.usize(..script.len());
            match random.choice(INSERTED) {
                Some(c) if random.bool() => script.insert(position, c),
                _ => drop(script.remove(position)),
            }
        }
        let _ = load_server(&String::from_iter(script));
    }
}
