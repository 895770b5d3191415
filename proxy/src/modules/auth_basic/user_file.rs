//! Finding a user in an htpasswd file, which has a line `NAME:HASH` or `NAME:HASH:COMMENT` for each user.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// The size of the largest file that is searched. A path with variables could name a file of any size.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// What some editors put at the start of a UTF-8 file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The hash against which a login is checked.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) hash: String,
    /// False if the file lacks the user, in which case `hash` is that of the file's first user. Checking the
    /// password against that takes as long as usual, so timing does not reveal which names exist.
    pub(super) is_own: bool,
}

/// Reads the file at `path`, and returns the entry for the user `name`. This blocks.
pub(super) fn read_entry(path: &Path, name: &[u8]) -> io::Result<Entry> {
    let metadata = path.metadata()?;
    // Opening a named pipe would wait for a writer.
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    find_entry(BufReader::new(File::open(path)?.take(MAX_FILE_BYTES)), name)
}

/// Returns the entry for the user `name` in the text of a `file`.
pub(super) fn find_entry(mut file: impl BufRead, name: &[u8]) -> io::Result<Entry> {
    if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        file.consume(BYTE_ORDER_MARK.len());
    }
    let mut first_hash = None;
    for line in file.split(b'\n') {
        let line = line?;
        if line.starts_with(b"#") {
            continue;
        }
        let mut fields = line.strip_suffix(b"\r").unwrap_or(&line).split(|&byte| byte == b':');
        let (Some(user), Some(hash)) = (fields.next(), fields.next()) else { continue };
        // An empty hash matches no password.
        let hash = std::str::from_utf8(hash).unwrap_or_default();
        if user == name {
            return Ok(Entry { hash: hash.into(), is_own: true });
        }
        first_hash.get_or_insert_with(|| hash.to_owned());
    }
    Ok(Entry { hash: first_hash.unwrap_or_default(), is_own: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &[u8] = b"#eve:old\n\nann:one:a comment\r\nbob:two\r\nann:again\nzoe:last";

    #[test]
    fn a_user_has_the_hash_of_the_first_line_with_that_whole_name() {
        let find = |name: &str| find_entry(FILE, name.as_bytes()).unwrap();
        for (name, hash) in [("ann", "one"), ("bob", "two"), ("zoe", "last")] {
            assert_eq!(find(name), Entry { hash: hash.into(), is_own: true });
        }
        for name in ["#eve", "eve", "an", "Ann", ""] {
            assert_eq!(find(name), Entry { hash: "one".into(), is_own: false });
        }
    }

    #[test]
    fn a_byte_order_mark_is_not_part_of_the_first_name() {
        let entry = find_entry("\u{feff}ann:one\r\n".as_bytes(), b"ann").unwrap();
        assert_eq!(entry, Entry { hash: "one".into(), is_own: true });
    }

    #[test]
    fn a_file_that_is_too_large_is_an_error_and_is_not_cut_short() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        let error = read_entry(file.path(), b"ann").unwrap_err();
        assert_eq!(error.to_string(), "larger than the limit of 64 MiB");
    }

    #[test]
    fn a_mangled_file_never_gives_a_hash_that_runs_past_its_field() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut file = FILE.to_vec();
            for _ in 0..4 {
                file[random.usize(..FILE.len())] = random.choice(*b":\n\r#\0\xff").unwrap();
            }
            assert!(!find_entry(&file[..], b"bob").unwrap().hash.contains([':', '\n']));
        }
    }
}
