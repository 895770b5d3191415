//! A damaged zone can be dumped, verified, opened, written and reclaimed.
//!
//! Random bytes would never get past the preamble, so the input is damage to a real zone: a byte of
//! options, then patches of seven bytes each.

#![no_main]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use shmeter::{Metrics, Scrape, Scraper, Spec, shm};

const SIZE: u64 = 1 << 20;

/// The zone, and the offsets of its 32-bit words that are in use or beside one that is.
static ZONE: LazyLock<(Vec<u8>, Vec<usize>)> = LazyLock::new(|| {
    let (mut bytes, folder) = (Vec::new(), tempfile::tempdir().unwrap());
    let packed = include_bytes!("../../proxy/tests/e2e/fixtures/zone-v1.gz");
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    // Opening it takes off the checksum, which would catch every patch before any other check.
    let path = folder.path().join("zone");
    fs::write(&path, bytes).unwrap();
    drop(shm::Zone::open(&path, SIZE).unwrap());
    let bytes = fs::read(&path).unwrap();
    let is_near_data = |&at: &usize| bytes[at / 16 * 16..][..16] != [0; 16];
    let offsets = (0..bytes.len()).step_by(4).filter(is_near_data).collect();
    (bytes, offsets)
});

fn damage(path: &Path, patches: &[u8]) {
    let (file, offsets) = (File::options().write(true).open(path).unwrap(), &ZONE.1);
    for &[low, high, how, a, b, c, d] in patches.as_chunks().0 {
        let at = offsets[usize::from(u16::from_le_bytes([low, high])) % offsets.len()];
        let word = |at: usize| u32::from_le_bytes(*ZONE.0[at..].first_chunk().unwrap());
        let given = u32::from_le_bytes([a, b, c, d]);
        let new = match how % 4 {
            0 => given,
            1 => word(at) ^ 1 << (a % 32),
            // Links that lead to real records make cycles and crossed chains.
            2 => word(offsets[given as usize % offsets.len()]),
            _ => given % 600,
        };
        file.write_all_at(&new.to_le_bytes(), at as u64).unwrap();
    }
}

fn exercise(metrics: &Metrics) {
    let spec = Spec::new("spent_total").labels(["tenant", "status"]).expire(Duration::from_nanos(1));
    if let Ok(counter) = metrics.counter(spec) {
        ["acme", "new"].iter().for_each(|tenant| counter.inc([tenant, "200"]));
    }
    let _flight = metrics.in_flight(Spec::new("open").labels(["uri"])).map(|open| open.enter(["/"]));
    let _ = metrics.delete("costs", &[]);
    if let Ok(Some(mut reclaimer)) = metrics.zone().reclaimer() {
        (0..3).for_each(|_| _ = reclaimer.pass(Duration::ZERO, |_| ()));
    }
    metrics.scraper().write(&Scrape::default(), io::sink()).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&options, patches)) = input.split_first() else { return };
    let (while_open, resized, cut_short) = (options & 3 == 0, options & 12 == 0, options > 250);
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().join("zone");
    fs::write(&path, &ZONE.0).unwrap();
    if while_open {
        let metrics = Metrics::open(&path, SIZE).unwrap();
        damage(&path, patches);
        return exercise(&metrics);
    }
    damage(&path, patches);
    if cut_short {
        File::options().write(true).open(&path).unwrap().set_len(patches.len().pow(2) as u64).unwrap();
    }
    let _ = Scraper::open(&path).and_then(|mut scraper| scraper.write(&Scrape::default(), io::sink()));
    let _ = shm::verify(&path);
    if let Ok(metrics) = Metrics::open(&path, if resized { 2 * SIZE } else { SIZE }) {
        exercise(&metrics);
        drop(metrics);
        shm::verify(&path).expect("using a zone that passed its check keeps it sound");
    }
});
