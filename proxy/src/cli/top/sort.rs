//! The orders in which `shmeter top` can list its routes and upstreams.

use std::cmp::Ordering;

use super::rates::Row;

/// What the rows are sorted by. The variants' doc comments are the text of `--help`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum SortOrder {
    /// The most requests a second
    Rate,
    /// The most server errors a second
    Errors,
    /// The highest p99
    Latency,
    /// The first name in the alphabet
    Name,
}

/// Sorts `rows` by the measure that `order` names, greatest first. Rows that tie are sorted by name, so that
/// they keep their places on screen.
pub(super) fn sort_rows<Totals>(rows: &mut [Row<'_, Totals>], order: SortOrder) {
    rows.sort_by(|left, right| {
        let greatest_first = compare(right, left, order).unwrap_or(Ordering::Equal);
        greatest_first.then(left.name_key.cmp(&right.name_key))
    });
}

/// Compares two rows by the measure that `order` names, and then by related measures to break a tie. An
/// unknown rate counts as 0, and an unknown latency is less than any known latency.
fn compare<Totals>(left: &Row<'_, Totals>, right: &Row<'_, Totals>, order: SortOrder) -> Option<Ordering> {
    match order {
        SortOrder::Rate => {
            let key = |row: &Row<'_, Totals>| (row.rates.unwrap_or_default().requests, row.total_requests);
            key(left).partial_cmp(&key(right))
        }
        SortOrder::Errors => {
            let key = |row: &Row<'_, Totals>| {
                let rates = row.rates.unwrap_or_default();
                [rates.server_errors, rates.client_errors, rates.requests]
            };
            key(left).partial_cmp(&key(right))
        }
        SortOrder::Latency => {
            let key = |row: &Row<'_, Totals>| row.latency.map(|latency| (latency.p99, latency.mean_seconds));
            key(left).partial_cmp(&key(right))
        }
        // `sort_rows` breaks ties by name, so making every row tie sorts them by name.
        SortOrder::Name => Some(Ordering::Equal),
    }
}
