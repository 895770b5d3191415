//! `autoindex`: listing a folder that has no index file, in nginx's layouts.

use std::os::fd::OwnedFd;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use rustix::fs::{self, AtFlags, Dir, FileType};
use rustix::io;
use shmeter_pingora::syntax::{Block, Result, Word, values};

use super::conditions::http_time;

/// The characters that are escaped in a link. These include `:`, so that no name is taken for a scheme.
const ESCAPED_IN_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The width of the column of names in the HTML layout, in characters.
const NAME_WIDTH: usize = 50;

/// The settings of `autoindex` and its companions.
#[derive(Clone, Copy, Default)]
pub(super) struct Autoindex {
    pub(super) is_on: bool,
    format: Format,
    /// `autoindex_exact_size off`.
    rounds_sizes: bool,
}

#[derive(Clone, Copy, Default)]
enum Format {
    #[default]
    Html,
    Json,
    Xml,
}

/// One name in a folder.
struct Entry {
    name: Vec<u8>,
    kind: FileType,
    size: i64,
    modified: i64,
}

impl Autoindex {
    pub(super) fn merge(&mut self, block: Block<'_>) -> Result<()> {
        block.merge_value("autoindex", &mut self.is_on, values::switch)?;
        block.merge_value("autoindex_format", &mut self.format, parse_format)?;
        // Times are in UTC with either setting, as they are in the logs.
        block.value("autoindex_localtime", values::switch)?;
        block.merge_value("autoindex_exact_size", &mut self.rounds_sizes, |word| Ok(!values::switch(word)?))
    }

    pub(super) fn content_type(self) -> &'static str {
        match self.format {
            Format::Html => "text/html",
            Format::Json => "application/json",
            Format::Xml => "text/xml; charset=utf-8",
        }
    }

    /// Returns the listing of `folder`, which the client knows as `request_path`. This waits for the disk.
    pub(super) fn list(self, folder: &OwnedFd, request_path: &[u8]) -> io::Result<String> {
        let entries = read_entries(folder)?;
        Ok(match self.format {
            Format::Html => {
                let title = format!("Index of {}", escape_markup(&String::from_utf8_lossy(request_path)));
                let rows: String = entries.iter().map(|entry| entry.html(self.rounds_sizes)).collect();
                format!(
                    "<html>\r\n<head><title>{title}</title></head>\r\n<body>\r\n<h1>{title}</h1><hr><pre>\
                    <a href=\"../\">../</a>\r\n{rows}</pre><hr></body>\r\n</html>\r\n"
                )
            }
            Format::Json => entries.iter().map(Entry::json).collect::<serde_json::Value>().to_string(),
            Format::Xml => {
                let rows: String = entries.iter().map(Entry::xml).collect();
                format!("<?xml version=\"1.0\"?>\r\n<list>\r\n{rows}</list>\r\n")
            }
        })
    }
}

fn parse_format(word: &Word) -> Result<Format> {
    match word.text() {
        "html" => Ok(Format::Html),
        "json" => Ok(Format::Json),
        "xml" => Ok(Format::Xml),
        _ => Err(word.expected("html, json or xml")),
    }
}

/// Returns the entries whose names do not start with a dot, with folders first and then by name.
fn read_entries(folder: &OwnedFd) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for item in Dir::read_from(folder)? {
        let item = item?;
        let name = item.file_name().to_bytes();
        if name.starts_with(b".") {
            continue;
        }
        // A link that points nowhere is listed as itself. A file that has just been removed is left out.
        let followed = fs::statat(folder, name, AtFlags::empty());
        let Ok(stat) = followed.or_else(|_| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)) else {
            continue;
        };
        let kind = FileType::from_raw_mode(stat.st_mode);
        entries.push(Entry { name: name.to_vec(), kind, size: stat.st_size, modified: stat.st_mtime });
    }
    entries.sort_by(|a, b| b.is_folder().cmp(&a.is_folder()).then_with(|| a.name.cmp(&b.name)));
    Ok(entries)
}

impl Entry {
    fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    fn kind_name(&self) -> &'static str {
        match self.kind {
            FileType::Directory => "directory",
            FileType::RegularFile => "file",
            _ => "other",
        }
    }

    fn timestamp(&self) -> Timestamp {
        Timestamp::from_second(self.modified).unwrap_or_default()
    }

    fn html(&self, rounds_sizes: bool) -> String {
        let slash = if self.is_folder() { "/" } else { "" };
        let link = percent_encode(&self.name, ESCAPED_IN_LINK);

        let mut label = format!("{}{slash}", String::from_utf8_lossy(&self.name));
        if label.chars().count() > NAME_WIDTH {
            label = label.chars().take(NAME_WIDTH - "..>".len()).chain("..>".chars()).collect();
        }
        let padding = " ".repeat(NAME_WIDTH - label.chars().count());
        let label = escape_markup(&label);

        let time = self.timestamp().strftime("%d-%b-%Y %H:%M");
        let size = match (self.is_folder(), rounds_sizes) {
            (true, true) => format!("{:>7}", "-"),
            (true, false) => format!("{:>19}", "-"),
            (false, true) => format!("{:>7}", rounded_size(self.size)),
            (false, false) => format!("{:>19}", self.size),
        };
        format!("<a href=\"{link}{slash}\">{label}</a>{padding} {time} {size}\r\n")
    }

    fn json(&self) -> serde_json::Value {
        let mut object = serde_json::json!({
            "name": String::from_utf8_lossy(&self.name),
            "type": self.kind_name(),
            "mtime": httpdate::fmt_http_date(http_time(self.modified)),
        });
        if self.kind == FileType::RegularFile {
            object["size"] = self.size.into();
        }
        object
    }

    fn xml(&self) -> String {
        let kind = self.kind_name();
        let time = self.timestamp();
        let size = if self.kind == FileType::RegularFile {
            format!(" size=\"{}\"", self.size)
        } else {
            String::new()
        };
        let name = escape_markup(&String::from_utf8_lossy(&self.name));
        format!("<{kind} mtime=\"{time}\"{size}>{name}</{kind}>\r\n")
    }
}

/// Rounds a size to whole gibibytes, mebibytes or kibibytes. Sizes under 10,000 bytes stay exact.
fn rounded_size(size: i64) -> String {
    let (unit, letter): (i64, char) = match size {
        ..10_000 => return size.to_string(),
        10_000..0x10_0000 => (1 << 10, 'K'),
        0x10_0000..0x4000_0000 => (1 << 20, 'M'),
        _ => (1 << 30, 'G'),
    };
    format!("{}{letter}", size.saturating_add(unit / 2) / unit)
}

fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
