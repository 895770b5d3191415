//! The layers of each library crate in this workspace, and the test that holds the source to them.
//!
//! If the test fails, move the imported item into a module that all of its users may import, which is one
//! further left in `LAYERS`. Change `LAYERS` only when the design changes or a top-level module is added.

use std::fmt::Write;
use std::path::Path;

/// Each crate's source folder, and the order of its top-level modules.
///
/// `a < b` means that `b` may import `a`, and all that `a` may import. Modules with a comma between
/// them may not import each other, unless another line says so.
const LAYERS: &[(&str, &[&str])] = &[
    (
        "shm/src",
        &[
            "limits, pages, slot_cache, sync < error, fork, raw < entry, file, shared_slot, table_info < attachment",
            "file < read_only, usage",
            "attachment, usage < thread_slot, zone < open, pin < table < dict, hold, record_handle",
            "raw < key_buffer < table",
            "hold < semaphore",
            "pin, read_only < chain_index, reclaimer, view",
        ],
    ),
    (
        "src",
        &[
            "util < error < format < metrics < scrape < push < reader",
            "error < http_client < push, ship",
            "metrics < limits",
            "error < store",
            "metrics, store < flush < ship < usage < query < reader",
        ],
    ),
    ("plugin/src", &["syntax < request < vars < config < plugin < admin < embedded", "builtin < config"]),
    (
        "proxy/src",
        &[
            "json, logs, net < http < upstream < modules < config < supervisor < cli < program",
            "modules < fuzzing",
        ],
    ),
];

#[test]
fn imports_follow_the_layers_and_form_no_cycle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut report = String::new();
    for (source_folder, rules) in LAYERS {
        let violations = match shmeter_layers::check(&workspace.join(source_folder), rules) {
            Ok(violations) => violations,
            Err(error) => panic!("{error}"),
        };
        for violation in violations {
            writeln!(report, "in {source_folder}/, {violation}").unwrap();
        }
    }
    assert!(report.is_empty(), "\n{report}");
}
