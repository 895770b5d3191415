//! The table of a `geo` block, which gives a value to networks or to ranges of addresses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;

use crate::syntax::{Result, Word, address};

pub(super) enum AddressTable {
    /// The longest network that holds an address decides its value.
    Networks {
        values: HashMap<IpNet, Box<str>>,
        /// The lengths of the networks' prefixes, so that a lookup tries no other length.
        prefix_lengths: BTreeSet<u8>,
    },
    /// The last range in the conf that holds an address decides its value. Ranges are IPv4 only.
    Ranges {
        /// The ranges by their first address. A new range takes its addresses away from the older ones, so
        /// no two overlap.
        ranges: BTreeMap<u32, Range>,
        default: Box<str>,
    },
}

#[derive(Clone)]
pub(super) struct Range {
    last: u32,
    value: Arc<str>,
}

impl AddressTable {
    pub(super) fn for_networks() -> AddressTable {
        AddressTable::Networks { values: HashMap::new(), prefix_lengths: BTreeSet::new() }
    }

    pub(super) fn for_ranges() -> AddressTable {
        AddressTable::Ranges { ranges: BTreeMap::new(), default: Box::default() }
    }

    /// Sets the value of the addresses that match no entry.
    pub(super) fn set_default(&mut self, value: &str) {
        match self {
            AddressTable::Networks { values, prefix_lengths } => {
                prefix_lengths.insert(0);
                for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
                    values.insert(IpNet::new_assert(any, 0), value.into());
                }
            }
            AddressTable::Ranges { default, .. } => *default = value.into(),
        }
    }

    /// Gives `value` to the network or range `key`.
    pub(super) fn insert(&mut self, key: &Word, value: &str) -> Result<()> {
        match self {
            AddressTable::Networks { values, prefix_lengths } => {
                let network = parse_network(key)?;
                prefix_lengths.insert(network.prefix_len());
                values.insert(network, value.into());
            }
            AddressTable::Ranges { ranges, .. } => {
                let (first, last) = parse_range(key)?;
                clear_range(ranges, first, last);
                ranges.insert(first, Range { last, value: value.into() });
            }
        }
        Ok(())
    }

    /// Removes the entry for exactly the network or range `key`, if there is one.
    pub(super) fn delete(&mut self, key: &Word) -> Result<()> {
        match self {
            AddressTable::Networks { values, .. } => {
                values.remove(&parse_network(key)?);
            }
            AddressTable::Ranges { ranges, .. } => {
                let (first, last) = parse_range(key)?;
                if ranges.get(&first).is_some_and(|range| range.last == last) {
                    ranges.remove(&first);
                }
            }
        }
        Ok(())
    }

    /// Returns the value for `address`, which is empty if nothing matches and there is no default.
    pub(super) fn find(&self, address: IpAddr) -> &str {
        match self {
            AddressTable::Networks { values, prefix_lengths } => {
                let longest_first = prefix_lengths.iter().rev();
                // A length of over 32 bits makes no network of an IPv4 address.
                let mut networks = longest_first.filter_map(|&length| IpNet::new(address, length).ok());
                networks.find_map(|network| values.get(&network.trunc())).map_or("", |value| value)
            }
            AddressTable::Ranges { ranges, default } => {
                let IpAddr::V4(address) = address else { return default };
                let address = address.to_bits();
                match ranges.range(..=address).next_back() {
                    Some((_, range)) if address <= range.last => &range.value,
                    _ => default,
                }
            }
        }
    }
}

/// Takes the addresses from `first` to `last` out of `ranges`, and keeps what is left of each range.
fn clear_range(ranges: &mut BTreeMap<u32, Range>, first: u32, last: u32) {
    while let Some((&start, range)) = ranges.range(..=last).next_back()
        && range.last >= first
    {
        let range = range.clone();
        ranges.remove(&start);
        if range.last > last {
            ranges.insert(last + 1, range.clone());
        }
        if start < first {
            ranges.insert(start, Range { last: first - 1, value: range.value });
        }
    }
}

/// Parses a network. As in nginx, any bits beyond its prefix are dropped.
pub(super) fn parse_network(word: &Word) -> Result<IpNet> {
    let network = address::network(word);
    let network = network.ok_or_else(|| word.expected("an address, or a network such as 10.0.0.0/8"))?;
    Ok(network.trunc())
}

/// Parses `FIRST-LAST`.
fn parse_range(word: &Word) -> Result<(u32, u32)> {
    let parse = |text: &str| text.parse().ok().map(Ipv4Addr::to_bits);
    let ends = word.text().split_once('-').and_then(|(first, last)| parse(first).zip(parse(last)));
    match ends {
        Some((first, last)) if first <= last => Ok((first, last)),
        _ => Err(word.expected("a range of IPv4 addresses, such as 10.0.0.1-10.0.0.99")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_network_wins_whatever_the_order() {
        let mut table = AddressTable::for_networks();
        for (key, value) in [("10.1.0.9/16", "inner"), ("10.0.0.0/8", "outer"), ("2001:db8::/48", "six")] {
            table.insert(&Word::builtin(key), value).unwrap();
        }
        assert_eq!(table.find("10.1.2.3".parse().unwrap()), "inner");
        assert_eq!(table.find("2001:db8::1".parse().unwrap()), "six");
        assert_eq!(table.find("192.0.2.1".parse().unwrap()), "");
        table.delete(&Word::builtin("10.1.0.0/16")).unwrap();
        assert_eq!(table.find("10.1.2.3".parse().unwrap()), "outer");
    }

    #[test]
    fn random_ranges_give_each_address_the_value_of_the_last_that_holds_it() {
        let mut random = fastrand::Rng::with_seed(1);
        // The two bases put ranges at both ends of the address space.
        for base in [0, u32::MAX - 63] {
            let mut table = AddressTable::for_ranges();
            let mut expected = vec![String::new(); 64];
            let address = |offset: usize| Ipv4Addr::from_bits(base + offset as u32);
            for round in 0..300 {
                let first = random.usize(..64);
                let last = random.usize(first..64);
                let key = Word::builtin(&format!("{}-{}", address(first), address(last)));
                table.insert(&key, &round.to_string()).unwrap();
                expected[first..=last].fill(round.to_string());
                for (offset, value) in expected.iter().enumerate() {
                    assert_eq!(table.find(address(offset).into()), value);
                }
            }
        }
    }

    #[test]
    fn a_mangled_key_is_taken_or_refused_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut tables = [AddressTable::for_networks(), AddressTable::for_ranges()];
        for _ in 0..5000 {
            let key = random.choice(["10.0.0.0/8", "0.0.0.0-255.255.255.255", "::1/128"]).unwrap();
            let mut key: Vec<char> = key.chars().collect();
            let position = random.usize(..key.len());
            key[position] = random.choice(['0', '2', '9', '.', ':', '/', '-', 'é']).unwrap();
            let key = Word::builtin(&String::from_iter(key));
            for table in &mut tables {
                assert_eq!(table.insert(&key, "x").is_ok(), table.delete(&key).is_ok());
            }
        }
    }
}
