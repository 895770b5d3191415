//! A run of log lines in one buffer.

/// Lines, stored one after another so that many can be written in one system call.
///
/// The end of each line is recorded, and is not searched for. A datagram has no line break at its end, and a
/// `log_format` may have line breaks in its middle.
#[derive(Default)]
pub(super) struct Lines {
    bytes: Vec<u8>,
    /// The offset in `bytes` just past each line.
    ends: Vec<usize>,
}

/// Some consecutive lines of a [`Lines`].
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) line_count: usize,
}

impl Lines {
    /// Adds the line that consists of `header` and then `text`.
    pub(super) fn push(&mut self, header: &[u8], text: &[u8]) {
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
    }

    pub(super) fn line_count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Removes every line, and keeps the memory for the next ones.
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    /// Returns as many whole lines as fit in `max_bytes`, starting with the line at index `first`. That may
    /// be no lines at all.
    pub(super) fn within(&self, first: usize, max_bytes: usize) -> Piece<'_> {
        let limit = self.start_of(first).saturating_add(max_bytes);
        let line_count = self.ends[first..].partition_point(|&end| end <= limit);
        self.piece(first, line_count)
    }

    /// Returns `line_count` lines, starting with the line at index `first`.
    pub(super) fn piece(&self, first: usize, line_count: usize) -> Piece<'_> {
        let range = self.start_of(first)..self.start_of(first + line_count);
        Piece { bytes: &self.bytes[range], line_count }
    }

    fn start_of(&self, index: usize) -> usize {
        if index == 0 { 0 } else { self.ends[index - 1] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_has_only_whole_lines() {
        let mut lines = Lines::default();
        for line in ["one\n", "two\nlines\n", "three\n"] {
            lines.push(b"", line.as_bytes());
        }
        assert_eq!(lines.within(0, 3).line_count, 0);
        assert_eq!(lines.within(0, 13).bytes, b"one\n");
        assert_eq!(lines.within(0, 14).bytes, b"one\ntwo\nlines\n");
        assert_eq!(lines.within(1, usize::MAX).line_count, 2);
        assert_eq!(lines.piece(2, 1).bytes, b"three\n");
    }
}
