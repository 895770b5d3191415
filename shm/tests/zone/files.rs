use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use shmeter_shm::{Dict, Error, OpenOptions, Origin, View, Zone, verify};

use crate::{MIB, passes, scratch};

fn fill(path: &Path, size: u64, keys: u32) -> Zone {
    let zone = Zone::open(path, size).unwrap();
    let dict = Dict::open(&zone, "d", None).unwrap();
    (0..keys).for_each(|key| dict.set(format!("key-{key}"), key.into()).unwrap());
    zone
}

fn contents(zone: &Zone) -> (usize, i64) {
    let entries = Dict::open(zone, "d", None).unwrap().entries();
    (entries.len(), entries.iter().map(|(_, value)| value).sum())
}

fn refusal(path: &Path, size: u64) -> String {
    Zone::open(path, size).unwrap_err().to_string()
}

#[test]
fn a_new_zone_is_private_and_has_its_space_reserved() {
    let (folder, path) = scratch();
    assert_eq!(OpenOptions::new(MIB).open(&path).unwrap().1, Origin::Created);
    let metadata = path.metadata().unwrap();
    assert_eq!((metadata.permissions().mode() & 0o777, metadata.len()), (0o600, MIB));
    assert!(metadata.blocks() * 512 >= MIB);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn racing_openers_all_get_the_same_zone() {
    let (_folder, path) = scratch();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                Dict::open(&Zone::open(&path, MIB).unwrap(), "d", None).unwrap().incr("k", 1).unwrap()
            });
        }
    });
    assert_eq!(contents(&Zone::open(&path, MIB).unwrap()), (1, 8));
}

#[test]
fn any_size_within_the_limits_works_and_others_are_refused() {
    for size in [MIB, MIB + 1, MIB + 4096, 3 * MIB - 1, 17 * MIB + 12_345] {
        let (_folder, path) = scratch();
        assert_eq!(contents(&fill(&path, size, 10)), (10, 45));
    }
    let (_folder, path) = scratch();
    for size in [0, MIB - 1, (64 << 30) + 1, u64::MAX] {
        assert!(refusal(&path, size).contains("1m to 64g"));
    }
}

#[test]
fn another_size_carries_the_contents_and_the_identity_over() {
    let (_folder, path) = scratch();
    let uuid = fill(&path, 2 * MIB, 1000).uuid();
    for (from, to) in [(2 * MIB, 8 * MIB), (8 * MIB, MIB)] {
        let (zone, origin) = OpenOptions::new(to).open(&path).unwrap();
        assert!(matches!(origin, Origin::Resized { from: was, .. } if was == from));
        assert_eq!((contents(&zone), zone.uuid(), zone.usage().size), ((1000, 499_500), uuid, to));
    }
    assert_eq!(verify(&path).unwrap().records, 1000);
}

#[test]
fn a_size_that_is_too_small_or_a_zone_in_use_is_refused_and_kept() {
    let (folder, path) = scratch();
    let zone = fill(&path, 4 * MIB, 30_000);
    assert!(matches!(Zone::open(&path, 8 * MIB), Err(Error::InUseAtSize { .. })));
    assert!(matches!(verify(&path), Err(Error::InUse { .. })));
    drop(zone);
    assert!(matches!(Zone::open(&path, MIB), Err(Error::DoesNotFit { .. })));
    assert_eq!((verify(&path).unwrap().records, folder.path().read_dir().unwrap().count()), (30_000, 1));
}

#[test]
fn a_second_instance_is_told_the_pid_of_the_first() {
    let (_folder, path) = scratch();
    let instance = OpenOptions::new(MIB).instance(true);
    let first = instance.open(&path).unwrap().0.renew().unwrap();
    assert!(matches!(instance.open(&path), Err(Error::Instance { pid, .. }) if pid == std::process::id()));
    let _guest = Zone::open(&path, MIB).unwrap();
    drop(first);
    instance.open(&path).unwrap();
}

#[test]
fn what_is_not_a_zone_is_refused_and_left_alone() {
    let (folder, path) = scratch();
    fs::write(&path, "my thesis").unwrap();
    assert!(refusal(&path, MIB).contains("holds something else"));
    assert_eq!(fs::read(&path).unwrap(), b"my thesis");

    let (zone, link) = (folder.path().join("real"), folder.path().join("link"));
    fill(&zone, MIB, 1);
    std::os::unix::fs::symlink(&zone, &link).unwrap();
    assert!(refusal(&link, MIB).contains("symlink"));
    assert!(refusal(folder.path(), MIB).contains("directory"));
    assert!(refusal(&folder.path().join("no/such"), MIB).contains("No such file"));
}

fn assert_set_aside(path: &Path, damaged: &[u8]) {
    fs::write(path, damaged).unwrap();
    assert!(matches!(verify(path), Err(Error::Damaged { .. })));
    let (zone, origin) = OpenOptions::new(MIB).open(path).unwrap();
    let Origin::Replaced { set_aside, .. } = origin else { panic!("{origin:?}") };
    assert!(fs::read(set_aside).unwrap() == damaged);
    assert_eq!(contents(&zone), (0, 0));
}

#[test]
fn a_zone_cut_short_or_without_its_magic_is_set_aside() {
    let (_folder, path) = scratch();
    fill(&path, MIB, 100);
    let mut whole = fs::read(&path).unwrap();
    for length in [0, 5, 100, 5000, whole.len() - 1] {
        assert_set_aside(&path, &whole[..length]);
    }
    whole[..64].fill(0xaa);
    assert_set_aside(&path, &whole);
}

#[test]
fn a_changed_value_is_noticed_in_a_zone_that_was_closed() {
    let (_folder, path) = scratch();
    let zone = fill(&path, MIB, 0);
    Dict::open(&zone, "d", None).unwrap().set("k", i64::from_le_bytes(*b"a needle")).unwrap();
    zone.close().unwrap();
    verify(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let value = bytes.windows(8).position(|window| window == b"a needle").unwrap();
    bytes[value] ^= 1;
    assert_set_aside(&path, &bytes);
}

#[test]
fn random_damage_never_breaks_opening_reading_or_using_a_zone() {
    let (_folder, path) = scratch();
    fill(&path, MIB, 300);
    let whole = fs::read(&path).unwrap();
    let written: Vec<usize> = (0..whole.len()).filter(|&at| whole[at] != 0).collect();
    let mut random = fastrand::Rng::with_seed(2);
    let mut noticed = 0;
    for _ in 0..60 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.choice(&written).unwrap() + random.usize(..4)] = random.u8(..);
        }
        fs::write(&path, bytes).unwrap();
        let outside =
            View::open(&path).and_then(|view| view.tables().and(view.holds()).and(view.for_each(|_| ())));
        let verified = verify(&path);
        assert!(outside.is_ok() || verified.is_err());
        noticed += usize::from(verified.is_err());

        let zone = fill(&path, MIB, 300);
        passes(&mut zone.reclaimer().unwrap().unwrap(), 2);
        let dict = Dict::open(&zone, "d", None).unwrap();
        assert!((0..300).all(|key| dict.get(format!("key-{key}")) == Some(key)));
        drop((zone, dict));
        assert_eq!(verify(&path).unwrap().leaked, 0);
    }
    assert!(noticed > 15, "only {noticed} were noticed");
}

#[test]
fn an_outside_view_follows_a_zone_in_use_and_leaves_no_trace() {
    let (_folder, path) = scratch();
    let zone = fill(&path, MIB, 10);
    let view = View::open(&path).unwrap();
    let count = || {
        let mut count = 0;
        view.for_each(|_| count += 1).unwrap();
        count
    };
    assert_eq!(count(), 10);
    Dict::open(&zone, "d", None).unwrap().set("late", 1).unwrap();
    let before = fs::read(&path).unwrap();
    assert_eq!((count(), view.tables().unwrap().len()), (11, 1));
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn what_a_killed_builder_left_is_removed() {
    let (folder, path) = scratch();
    fs::write(folder.path().join(".shmeter-unfinished-abc123"), "").unwrap();
    Zone::open(&path, MIB).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_damaged_zone_is_never_joined_because_it_is_being_verified() {
    for _ in 0..20 {
        let (_folder, path) = scratch();
        fill(&path, MIB, 5000).close().unwrap();
        let mut bytes = fs::read(&path).unwrap();
        let key = bytes.windows(6).position(|window| window == b"key-77").unwrap();
        bytes[key + 6] ^= 1;
        fs::write(&path, bytes).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..3).for_each(|_| drop(verify(&path))));
            std::thread::yield_now();
            assert!(matches!(OpenOptions::new(MIB).open(&path).unwrap().1, Origin::Replaced { .. }));
        });
    }
}
