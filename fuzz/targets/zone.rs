//! Checks that a damaged zone can be scraped, verified, opened, written and reclaimed without a panic or
//! a hang.
//!
//! A file of random bytes would be refused at its header, and so would test very little. Instead, the
//! input describes damage to do to a real zone:
//!
//! ```text
//! | options (1 byte) | patch (7 bytes) | patch (7 bytes) | ...
//! ```
//!
//! The options say when the damage is done and how the zone is then opened. See [`Options`]. Each patch
//! overwrites one 32-bit word of the file. See [`apply_patches`].

#![no_main]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use shmeter::{Metrics, Scrape, Scraper, Spec, shm};

/// The size of the sample zone.
const ZONE_SIZE: u64 = 1 << 20;

static SAMPLE: LazyLock<SampleZone> = LazyLock::new(SampleZone::load);

/// The undamaged zone from which every run starts. It is the end-to-end tests' fixture, whose metrics are
/// declared in `zone-v1.conf`.
struct SampleZone {
    bytes: Vec<u8>,
    /// The offsets of the 32-bit words that a patch may overwrite. Most of the file is unused zeros, so
    /// these are only the words that are in use or are near a word that is.
    patch_offsets: Vec<usize>,
}

impl SampleZone {
    fn load() -> SampleZone {
        let compressed = include_bytes!("../../proxy/tests/e2e/fixtures/zone-v1.gz");
        let mut fixture = Vec::new();
        flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut fixture).unwrap();

        // The fixture has a checksum, which would catch every patch and hide the other checks. Opening
        // the zone removes the checksum, and dropping the zone does not write a new one.
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("zone");
        fs::write(&path, fixture).unwrap();
        let zone = shm::Zone::open(&path, ZONE_SIZE).unwrap();
        drop(zone);
        let bytes = fs::read(&path).unwrap();

        let word_offsets = (0..bytes.len()).step_by(size_of::<u32>());
        let patch_offsets = word_offsets.filter(|&offset| is_near_data(&bytes, offset)).collect();
        SampleZone { bytes, patch_offsets }
    }

    /// Turns any number into one of the offsets that may be patched.
    fn pick_offset(&self, choice: usize) -> usize {
        self.patch_offsets[choice % self.patch_offsets.len()]
    }

    fn word_at(&self, offset: usize) -> u32 {
        u32::from_le_bytes(*self.bytes[offset..].first_chunk().unwrap())
    }
}

/// Returns whether any byte is nonzero in the aligned group of 16 bytes that `offset` is in.
fn is_near_data(bytes: &[u8], offset: usize) -> bool {
    let group_start = offset / 16 * 16;
    bytes[group_start..group_start + 16] != [0; 16]
}

/// The choices that the first byte of the input makes.
struct Options {
    /// Whether the zone is damaged while it is open, so that no check stands between the damage and the
    /// code that uses the zone. The other options then do not apply.
    damage_while_open: bool,
    /// Whether the damaged zone is opened with another size, which copies its records into a new zone.
    resize: bool,
    /// Whether the file is also given a wrong length.
    truncate: bool,
}

impl Options {
    fn decode(byte: u8) -> Options {
        // The first two options are each on for a quarter of the inputs. The third is rare, because a
        // file of the wrong length is refused at its header.
        Options { damage_while_open: byte & 0b0011 == 0, resize: byte & 0b1100 == 0, truncate: byte > 250 }
    }
}

/// Damages the zone at `path`. Each seven bytes of `patches` overwrite one word:
///
/// ```text
/// | which word (2 bytes) | kind of damage (1 byte) | operand (4 bytes) |
/// ```
fn apply_patches(path: &Path, patches: &[u8]) {
    let file = File::options().write(true).open(path).unwrap();
    let (whole_patches, _incomplete_patch) = patches.as_chunks::<7>();
    for &[target_low, target_high, kind, operand @ ..] in whole_patches {
        let offset = SAMPLE.pick_offset(u16::from_le_bytes([target_low, target_high]).into());
        let operand = u32::from_le_bytes(operand);
        let new_word = match kind % 4 {
            // Any value at all.
            0 => operand,
            // One flipped bit.
            1 => SAMPLE.word_at(offset) ^ (1 << (operand % 32)),
            // A copy of another word. Records point to each other by *links*, and a copied link leads to a
            // real record. So this can make a hash chain circular, or join two chains.
            2 => SAMPLE.word_at(SAMPLE.pick_offset(operand as usize)),
            // A small number, which is plausible as a link or a count.
            _ => operand % 600,
        };
        file.write_all_at(&new_word.to_le_bytes(), offset as u64).unwrap();
    }
}

/// Writes to a counter, raises an in-flight gauge, deletes series, reclaims and scrapes. The metrics are
/// those of the sample zone, so this uses the damaged records. Because of the damage, declaring a metric or
/// deleting its series is allowed to fail.
fn use_zone(metrics: &Metrics) {
    // The series expire at once, which gives the reclaim passes below something to remove.
    let spec = Spec::new("spent_total").labels(["tenant", "status"]).expire(Duration::from_nanos(1));
    if let Ok(counter) = metrics.counter(spec) {
        counter.inc(["acme", "200"]);
        counter.inc(["new", "200"]);
    }
    let in_flight = metrics.in_flight(Spec::new("open").labels(["uri"]));
    let _in_flight_guard = in_flight.map(|gauge| gauge.enter(["/"]));
    // With no labels to match, this deletes every series of the histogram `costs`.
    let _ = metrics.delete("costs", &[]);

    if let Ok(Some(mut reclaimer)) = metrics.zone().reclaimer() {
        for _ in 0..3 {
            // With a timeout of zero, a pass does not wait for other threads.
            reclaimer.pass(Duration::ZERO, |_| ());
        }
    }
    metrics.scraper().write(&Scrape::default(), io::sink()).unwrap();
}

fn damage_open_zone(path: &Path, patches: &[u8]) {
    let metrics = Metrics::open(path, ZONE_SIZE).unwrap();
    apply_patches(path, patches);
    use_zone(&metrics);
}

fn damage_closed_zone(path: &Path, patches: &[u8], options: &Options) {
    apply_patches(path, patches);
    if options.truncate {
        // The file's new length is the square of the number of patch bytes, so that inputs of up to 1 KiB can
        // cut the 1 MiB file near its start, its middle or its end.
        let new_length = patches.len().pow(2) as u64;
        File::options().write(true).open(path).unwrap().set_len(new_length).unwrap();
    }

    // A read-only scrape and `verify` may both return an error for the damage, but they must not panic.
    if let Ok(mut scraper) = Scraper::open(path) {
        let _ = scraper.write(&Scrape::default(), io::sink());
    }
    let _ = shm::verify(path);

    let size = if options.resize { 2 * ZONE_SIZE } else { ZONE_SIZE };
    if let Ok(metrics) = Metrics::open(path, size) {
        use_zone(&metrics);
        drop(metrics);
        shm::verify(path).expect("a zone that passed its check is still undamaged after use");
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&options_byte, patches)) = input.split_first() else {
        return;
    };
    let options = Options::decode(options_byte);
    // Every run writes a whole zone, so the file is kept in memory.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().join("zone");
    fs::write(&path, &SAMPLE.bytes).unwrap();

    if options.damage_while_open {
        damage_open_zone(&path, patches);
    } else {
        damage_closed_zone(&path, patches, &options);
    }
});
