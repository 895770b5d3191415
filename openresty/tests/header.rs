//! Generates the C header and the Lua module's declarations from the crate's source, and checks that the files in
//! the checkout are the same. After a change to the ABI, rewrite the files with:
//!
//! ```sh
//! UPDATE_HEADER=1 cargo test -p shmeter-ffi --test header
//! ```

use std::path::{Path, PathBuf};

use cbindgen::{Builder, Config, DocumentationStyle, ItemType, Language, RenameRule, Style};

const NOTICE: &str = "Generated from the Rust source by tests/header.rs. Do not edit.";

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns the declarations of the ABI in C. `adjust` changes the settings that both files share.
fn generate(adjust: impl FnOnce(&mut Config)) -> String {
    let mut config = Config {
        language: Language::C,
        style: Style::Both,
        usize_is_size_t: true,
        line_length: 110,
        documentation_style: DocumentationStyle::C99,
        ..Config::default()
    };
    config.enumeration.rename_variants = RenameRule::QualifiedScreamingSnakeCase;
    config.export.item_types =
        vec![ItemType::Enums, ItemType::Structs, ItemType::OpaqueItems, ItemType::Functions];
    adjust(&mut config);

    let mut text = Vec::new();
    Builder::new().with_config(config).with_src(in_crate("src/lib.rs")).generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

#[track_caller]
fn assert_is_current(path: &str, expected: &str) {
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(in_crate(path), expected).unwrap();
    }
    let actual = std::fs::read_to_string(in_crate(path)).unwrap();
    assert!(actual == expected, "{path} is out of date; run this test with UPDATE_HEADER=1");
}

#[test]
fn the_c_header_matches_the_source() {
    let header = generate(|config| {
        config.header = Some(format!("// {NOTICE}"));
        config.include_guard = Some("SHMETER_H".into());
    });
    assert_is_current("include/shmeter.h", &header);
}

#[test]
fn the_declarations_for_lua_match_the_source() {
    // LuaJIT's parser has no preprocessor.
    let declarations = generate(|config| {
        config.no_includes = true;
        config.documentation = false;
    });
    let version = shmeter_ffi::ABI_VERSION;
    let lua =
        format!("-- {NOTICE}\n\nreturn {{ abi_version = {version}, declarations = [[\n{declarations}]] }}\n");
    assert_is_current("lib/resty/shmeter/cdef.lua", &lua);
}
