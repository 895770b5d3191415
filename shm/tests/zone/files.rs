//! Tests of the zone as a file: creating, resizing and checking it, and refusing or replacing bad files.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use shmeter_shm::{Dict, Error, OpenOptions, Origin, View, Zone, verify};
use tempfile::TempDir;

use crate::support::{MIB, new_reclaimer, run_passes, temporary_path};

/// Opens the one dictionary that these tests use. With `None`, its keys never expire.
fn open_dict(zone: &Zone) -> Dict {
    Dict::open(zone, "dict", None).unwrap()
}

/// Opens a zone, and sets `key-0` to 0, `key-1` to 1, and so on, for `key_count` keys.
fn open_and_fill(path: &Path, size: u64, key_count: i64) -> Zone {
    let zone = Zone::open(path, size).unwrap();
    let dict = open_dict(&zone);
    for key in 0..key_count {
        dict.set(format!("key-{key}"), key).unwrap();
    }
    zone
}

/// A summary of what the dictionary contains.
#[derive(Debug, PartialEq)]
struct Contents {
    key_count: usize,
    sum_of_values: i64,
}

fn contents(zone: &Zone) -> Contents {
    let entries = open_dict(zone).entries();
    Contents { key_count: entries.len(), sum_of_values: entries.iter().map(|(_, value)| value).sum() }
}

/// Returns the message with which opening a zone fails.
fn open_error(path: &Path, size: u64) -> String {
    Zone::open(path, size).unwrap_err().to_string()
}

/// Counts the files in `folder`, which shows whether a temporary file was left behind.
fn file_count(folder: &TempDir) -> usize {
    folder.path().read_dir().unwrap().count()
}

/// Returns where `needle` first occurs in `bytes`.
fn offset_of(needle: &[u8], bytes: &[u8]) -> usize {
    bytes.windows(needle.len()).position(|window| window == needle).unwrap()
}

#[test]
fn a_new_zone_is_private_and_has_its_space_reserved() {
    let (folder, path) = temporary_path();

    let (_zone, origin) = OpenOptions::new(MIB).open(&path).unwrap();

    assert_eq!(origin, Origin::Created);
    let metadata = path.metadata().unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    assert_eq!(metadata.len(), MIB);
    // `stat` counts blocks of 512 bytes.
    let allocated_bytes = metadata.blocks() * 512;
    assert!(allocated_bytes >= MIB);
    assert_eq!(file_count(&folder), 1);
}

#[test]
fn threads_that_race_to_create_a_zone_all_get_the_same_one() {
    let (_folder, path) = temporary_path();

    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let zone = Zone::open(&path, MIB).unwrap();
                open_dict(&zone).incr("key", 1).unwrap();
            });
        }
    });

    let zone = Zone::open(&path, MIB).unwrap();
    assert_eq!(contents(&zone), Contents { key_count: 1, sum_of_values: 8 });
}

#[test]
fn any_size_within_the_limits_works_and_others_are_refused() {
    for size in [MIB, MIB + 1, MIB + 4096, 3 * MIB - 1, 17 * MIB + 12_345] {
        let (_folder, path) = temporary_path();
        let zone = open_and_fill(&path, size, 10);
        assert_eq!(contents(&zone), Contents { key_count: 10, sum_of_values: 45 });
    }

    let (_folder, path) = temporary_path();
    for size in [0, MIB - 1, (64 << 30) + 1, u64::MAX] {
        assert!(open_error(&path, size).contains("1m to 64g"));
    }
}

#[test]
fn resizing_keeps_the_contents_and_the_uuid() {
    let (_folder, path) = temporary_path();
    let uuid = open_and_fill(&path, 2 * MIB, 1000).uuid();

    for (old_size, new_size) in [(2 * MIB, 8 * MIB), (8 * MIB, MIB)] {
        let (zone, origin) = OpenOptions::new(new_size).open(&path).unwrap();
        assert!(matches!(origin, Origin::Resized { from, .. } if from == old_size));
        assert_eq!(contents(&zone), Contents { key_count: 1000, sum_of_values: 499_500 });
        assert_eq!(zone.uuid(), uuid);
        assert_eq!(zone.usage().size, new_size);
    }
    assert_eq!(verify(&path).unwrap().records, 1000);
}

#[test]
fn a_zone_that_is_in_use_or_would_not_fit_is_not_resized() {
    let (folder, path) = temporary_path();
    let zone = open_and_fill(&path, 4 * MIB, 30_000);

    assert!(matches!(Zone::open(&path, 8 * MIB), Err(Error::InUseAtSize { .. })));
    assert!(matches!(verify(&path), Err(Error::InUse { .. })));

    drop(zone);
    assert!(matches!(Zone::open(&path, MIB), Err(Error::DoesNotFit { .. })));
    assert_eq!(verify(&path).unwrap().records, 30_000);
    assert_eq!(file_count(&folder), 1);
}

#[test]
fn a_second_instance_is_refused_with_the_pid_of_the_first() {
    let (_folder, path) = temporary_path();
    let as_instance = OpenOptions::new(MIB).instance(true);
    // `instance(true)` takes a lock that keeps a second instance of the program out. `renew` opens the same
    // zone again. The new handle must share the lock, and keep it after the original handle is dropped.
    let (original, _) = as_instance.open(&path).unwrap();
    let first_instance = original.renew().unwrap();
    drop(original);

    let second_instance = as_instance.open(&path);
    assert!(matches!(second_instance, Err(Error::Instance { pid, .. }) if pid == std::process::id()));

    // An open without `instance(true)` succeeds while an instance runs, and does not keep the next instance
    // out.
    let _other_user = Zone::open(&path, MIB).unwrap();
    drop(first_instance);
    as_instance.open(&path).unwrap();
}

#[test]
fn a_path_that_is_not_a_zone_is_refused_and_left_alone() {
    let (folder, path) = temporary_path();
    fs::write(&path, "my thesis").unwrap();
    assert!(open_error(&path, MIB).contains("holds something else"));
    assert_eq!(fs::read(&path).unwrap(), b"my thesis");

    let real_zone = folder.path().join("real");
    let link = folder.path().join("link");
    open_and_fill(&real_zone, MIB, 1);
    std::os::unix::fs::symlink(&real_zone, &link).unwrap();
    assert!(open_error(&link, MIB).contains("symlink"));

    assert!(open_error(folder.path(), MIB).contains("directory"));
    assert!(open_error(&folder.path().join("no/such"), MIB).contains("No such file"));
}

/// Writes `damaged_bytes` to `path`, and checks that opening it renames it and creates an empty zone.
fn assert_replaced_as_damaged(path: &Path, damaged_bytes: &[u8]) {
    fs::write(path, damaged_bytes).unwrap();
    assert!(matches!(verify(path), Err(Error::Damaged { .. })));

    let (zone, origin) = OpenOptions::new(MIB).open(path).unwrap();

    let Origin::Replaced { set_aside, .. } = origin else {
        panic!("the zone was not replaced: {origin:?}");
    };
    assert!(fs::read(set_aside).unwrap() == damaged_bytes, "the damaged file was changed");
    assert_eq!(contents(&zone), Contents { key_count: 0, sum_of_values: 0 });
}

#[test]
fn a_zone_that_is_truncated_or_has_lost_its_header_is_replaced() {
    let (_folder, path) = temporary_path();
    open_and_fill(&path, MIB, 100);
    let mut bytes = fs::read(&path).unwrap();

    // The file is empty, or ends within the magic bytes, the first page, the second page or the last
    // page.
    for length in [0, 5, 100, 5000, bytes.len() - 1] {
        assert_replaced_as_damaged(&path, &bytes[..length]);
    }

    bytes[..64].fill(0xaa);
    assert_replaced_as_damaged(&path, &bytes);
}

#[test]
fn a_changed_value_is_noticed_in_a_zone_that_was_closed() {
    // This value is easy to find among the bytes of the file.
    const VALUE: [u8; 8] = *b"a needle";
    let (_folder, path) = temporary_path();
    let zone = Zone::open(&path, MIB).unwrap();
    open_dict(&zone).set("key", i64::from_le_bytes(VALUE)).unwrap();
    // Unlike dropping the zone, `close` stores a checksum, which covers the values too.
    zone.close().unwrap();
    verify(&path).unwrap();

    let mut bytes = fs::read(&path).unwrap();
    let value_offset = offset_of(&VALUE, &bytes);
    bytes[value_offset] ^= 1;

    assert_replaced_as_damaged(&path, &bytes);
}

/// Reads everything in the zone at `path` through a read-only view.
fn read_through_view(path: &Path) -> Result<(), Error> {
    let view = View::open(path)?;
    // All three walks run even if one of them finds damage. `holds` walks the counts of open requests, and
    // the like, that each process keeps for in-flight gauges.
    let tables = view.tables();
    let holds = view.holds();
    let records = view.for_each(|_| ());
    tables.and(holds).and(records)
}

#[test]
fn random_damage_never_breaks_opening_reading_or_using_a_zone() {
    const KEY_COUNT: i64 = 300;
    let (_folder, path) = temporary_path();
    open_and_fill(&path, MIB, KEY_COUNT);
    let undamaged = fs::read(&path).unwrap();
    // Most of the file is unused zeros, so the damage is aimed at or just after the other bytes.
    let nonzero_offsets: Vec<usize> = (0..undamaged.len()).filter(|&offset| undamaged[offset] != 0).collect();
    let mut random = fastrand::Rng::with_seed(2);
    let mut times_noticed = 0;

    for _ in 0..60 {
        let mut damaged = undamaged.clone();
        for _ in 0..random.usize(1..4) {
            let new_byte = random.u8(..);
            let offset = random.choice(&nonzero_offsets).unwrap() + random.usize(..4);
            damaged[offset] = new_byte;
        }
        fs::write(&path, damaged).unwrap();

        let view_found_damage = read_through_view(&path).is_err();
        let verify_found_damage = verify(&path).is_err();
        if view_found_damage {
            assert!(verify_found_damage, "verify missed damage that a view found");
        }
        times_noticed += usize::from(verify_found_damage);

        // Whether opening replaces the zone or accepts it, the result must work.
        let zone = open_and_fill(&path, MIB, KEY_COUNT);
        // Two reclaim passes are enough to remove a record that has expired. These keys have no time to live,
        // so the passes must remove none of them.
        run_passes(&mut new_reclaimer(&zone), 2);
        let dict = open_dict(&zone);
        for key in 0..KEY_COUNT {
            assert_eq!(dict.get(format!("key-{key}")), Some(key));
        }
        drop(dict);
        drop(zone);
        assert_eq!(verify(&path).unwrap().leaked, 0);
    }
    // The zone was not closed, so it has no checksum, and damage to a value or to padding cannot be noticed.
    // This bound only shows that much of the damage hit something that is checked.
    assert!(times_noticed > 15, "the damage was noticed only {times_noticed} times");
}

fn count_entries(view: &View) -> usize {
    let mut count = 0;
    view.for_each(|_| count += 1).unwrap();
    count
}

#[test]
fn a_read_only_view_sees_later_writes_and_does_not_change_the_file() {
    let (_folder, path) = temporary_path();
    let zone = open_and_fill(&path, MIB, 10);
    let view = View::open(&path).unwrap();
    assert_eq!(count_entries(&view), 10);

    open_dict(&zone).set("late", 1).unwrap();
    let bytes_before = fs::read(&path).unwrap();

    assert_eq!(count_entries(&view), 11);
    assert_eq!(view.tables().unwrap().len(), 1);
    assert!(fs::read(&path).unwrap() == bytes_before, "the view changed the file");
}

#[test]
fn creating_a_zone_removes_the_temporary_file_of_a_killed_process() {
    let (folder, path) = temporary_path();
    fs::write(folder.path().join(".shmeter-unfinished-abc123"), "").unwrap();

    Zone::open(&path, MIB).unwrap();

    assert_eq!(file_count(&folder), 1);
}

/// An open checks a zone for damage only if nobody else has the zone open, which file locks show. `verify`
/// also locks the file. If an open mistook that lock for another open's, it would use the damaged zone
/// without a check.
#[test]
fn a_damaged_zone_is_replaced_even_while_it_is_being_verified() {
    // The two threads overlap in only some of the rounds.
    for _ in 0..20 {
        let (_folder, path) = temporary_path();
        open_and_fill(&path, MIB, 5000).close().unwrap();
        let mut bytes = fs::read(&path).unwrap();
        // Any key will do. Changing a bit of one makes the file differ from the checksum that `close` stored.
        let byte_after_prefix = offset_of(b"key-77", &bytes) + b"key-77".len();
        bytes[byte_after_prefix] ^= 1;
        fs::write(&path, bytes).unwrap();

        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..3 {
                    // The result depends on how far the other thread has got.
                    let _ = verify(&path);
                }
            });
            std::thread::yield_now();
            let (_, origin) = OpenOptions::new(MIB).open(&path).unwrap();
            assert!(matches!(origin, Origin::Replaced { .. }));
        });
    }
}
