//! The built-in gauge of when a conf's certificates expire.

use std::collections::BTreeMap;

use shmeter::Gauge;

use crate::config::Conf;

/// Gives each certificate that `conf` presents its series in `gauge`, and removes the series of all others.
pub(super) fn publish_expiries(conf: &Conf, gauge: &Gauge) {
    let mut earliest: BTreeMap<[&str; 2], i64> = BTreeMap::new();
    for expiry in conf.certificate_expiries() {
        // One file may have two certificates for the same subject, which then share a series.
        let time = earliest.entry([&expiry.file, &expiry.subject]).or_insert(i64::MAX);
        *time = expiry.unix_seconds.min(*time);
    }
    gauge.retain(|labels| match labels {
        [file, subject] => earliest.keys().any(|key| *key == [file.as_str(), subject.as_str()]),
        _ => false,
    });
    for (labels, time) in earliest {
        gauge.set(labels, time as f64);
    }
}
