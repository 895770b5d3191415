//! A map that finds the longest of its keys that a path starts with, in logarithmic time.

/// Values by their prefixes.
pub(super) struct PrefixMap<T> {
    /// Sorted by prefix.
    entries: Vec<(Box<str>, T)>,
}

impl<T> Default for PrefixMap<T> {
    fn default() -> Self {
        PrefixMap { entries: Vec::new() }
    }
}

impl<T> PrefixMap<T> {
    /// Adds `value`, unless the map has `prefix` already. Returns whether the value was added.
    pub(super) fn insert(&mut self, prefix: &str, value: T) -> bool {
        let Err(index) = self.entries.binary_search_by(|(other, _)| (**other).cmp(prefix)) else {
            return false;
        };
        self.entries.insert(index, (prefix.into(), value));
        true
    }

    /// Finds the longest prefix that `path` starts with.
    pub(super) fn longest_prefix(&self, mut path: &[u8]) -> Option<(&str, &T)> {
        loop {
            // Every prefix of a path sorts before the path or equals it, and a longer prefix sorts later.
            let count = self.entries.partition_point(|(prefix, _)| prefix.as_bytes() <= path);
            let (candidate, value) = self.entries[..count].last()?;
            let shared = candidate.bytes().zip(path).take_while(|(left, right)| left == *right).count();
            if shared == candidate.len() {
                return Some((candidate, value));
            }
            // A prefix of the path that was longer than the shared part would sort after the candidate.
            path = &path[..shared];
        }
    }

    /// Finds the prefix that is `path` plus a slash.
    pub(super) fn with_slash_added(&self, path: &[u8]) -> Option<(&str, &T)> {
        let compare = |(prefix, _): &(Box<str>, T)| prefix.as_bytes().iter().cmp(path.iter().chain(b"/"));
        let index = self.entries.binary_search_by(compare).ok()?;
        let (prefix, value) = &self.entries[index];
        Some((prefix, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_path(random: &mut fastrand::Rng) -> String {
        (0..random.usize(..6)).map(|_| random.choice(['-', '/', 'a']).unwrap()).collect()
    }

    #[test]
    fn lookups_agree_with_trying_every_prefix() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut map = PrefixMap::default();
            let mut prefixes = Vec::new();
            for _ in 0..random.usize(..30) {
                let prefix = random_path(&mut random);
                assert_eq!(map.insert(&prefix, ()), !prefixes.contains(&prefix));
                prefixes.push(prefix);
            }
            for _ in 0..30 {
                let path = random_path(&mut random);
                let matching = prefixes.iter().map(String::as_str).filter(|prefix| path.starts_with(prefix));
                let longest = map.longest_prefix(path.as_bytes()).map(|(prefix, ())| prefix);
                assert_eq!(longest, matching.max_by_key(|prefix| prefix.len()));
                let with_slash = map.with_slash_added(path.as_bytes());
                assert_eq!(with_slash.is_some(), prefixes.contains(&format!("{path}/")));
            }
        }
    }
}
