//! Removing the series of the built-in metrics that describe upstreams and peers which no longer exist.
//!
//! The zone outlives a conf, and the built-in metrics do not expire. Without this, each address that a server
//! ever had would stay in the scrape.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. Each upstream has one `LoadBalancer`.

use std::collections::HashSet;
use std::sync::Arc;

use shmeter::Error;
use shmeter_pingora::builtin;

use super::balancer::LoadBalancer;
use crate::http::ServiceContext;

/// Removes the series of the upstreams and servers that are not in the conf. The master calls this at the
/// start and after a reload.
pub(super) fn remove_unconfigured(
    context: &ServiceContext,
    balancers: &[Arc<LoadBalancer>],
    dynamic_labels: &[Arc<str>],
) -> Result<(), Error> {
    if !context.has_builtin_metrics {
        return Ok(());
    }
    let mut upstreams = HashSet::new();
    let mut peers = HashSet::new();
    let mut disabled = HashSet::new();
    // Only the writers know the current addresses of an upstream that has host names, so the writers remove
    // the series of its old addresses, in `remove_departed_peers`.
    let mut upstreams_with_host_names = HashSet::new();
    for balancer in balancers {
        let name = &*balancer.conf.name;
        upstreams.insert(name);
        if balancer.conf.has_host_names() {
            upstreams_with_host_names.insert(name);
        }
        for server in &balancer.conf.servers {
            peers.extend(server.addresses.iter().map(|address| (name, address.to_string())));
            if server.policy.is_down {
                disabled
                    .extend(server.addresses.iter().map(|address| [name.to_owned(), address.to_string()]));
            }
        }
    }

    for label in dynamic_labels {
        upstreams.insert(&**label);
        peers.insert((&**label, builtin::DYNAMIC_SERVER.to_owned()));
    }

    retain_peers(context, |upstream, address| {
        upstreams_with_host_names.contains(upstream) || peers.contains(&(upstream, address.into()))
    })?;
    let buckets = context.builtin_buckets.as_deref();
    let durations =
        context.metrics.histogram(builtin::UPSTREAM_DURATION.histogram_spec(&context.metrics, buckets))?;
    durations.retain(|labels| matches!(labels, [upstream] if upstreams.contains(upstream.as_str())));
    publish_disabled_peers(context, &disabled, |_| true)
}

/// Gives each of the `disabled` peers its series of `upstream_server_disabled`, and removes the other series of
/// the upstreams for which `is_affected` holds. A conf without such peers does not declare the metric.
fn publish_disabled_peers(
    context: &ServiceContext,
    disabled: &HashSet<[String; 2]>,
    is_affected: impl Fn(&str) -> bool,
) -> Result<(), Error> {
    if disabled.is_empty() {
        return Ok(());
    }
    let gauge = context.metrics.overridable_gauge(builtin::UPSTREAM_DISABLED.spec(&context.metrics))?;
    let Some(gauge) = gauge.get() else { return Ok(()) };
    gauge.retain(|labels| match labels {
        [upstream, address] => {
            !is_affected(upstream) || disabled.contains(&[upstream.clone(), address.clone()])
        }
        _ => false,
    });
    for [upstream, address] in disabled {
        gauge.set([upstream.as_str(), address.as_str()], 1.0);
    }
    Ok(())
}

/// Removes the series of the peers that have left the upstream called `name`. A writer calls this when a host
/// name has resolved to new addresses.
pub(super) fn remove_departed_peers(
    context: &ServiceContext,
    balancers: &[Arc<LoadBalancer>],
    name: &str,
) -> Result<(), Error> {
    if !context.has_builtin_metrics {
        return Ok(());
    }
    // `http://app` and `https://app` are two upstreams with one name, so their series have the same
    // `upstream` label. A series must stay if either of them still has the peer.
    let with_this_name = balancers.iter().filter(|balancer| &*balancer.conf.name == name);
    let mut addresses = HashSet::new();
    let mut disabled = HashSet::new();
    for balancer in with_this_name {
        for peer in balancer.peers().all() {
            addresses.insert(peer.address.to_string());
            if peer.policy.is_down {
                disabled.insert([name.to_owned(), peer.address.to_string()]);
            }
        }
    }
    publish_disabled_peers(context, &disabled, |upstream| upstream == name)?;
    retain_peers(context, |upstream, address| upstream != name || addresses.contains(address))
}

/// In the metrics that have a series for each peer, keeps only the series for which `keep(upstream, address)`
/// holds.
fn retain_peers(context: &ServiceContext, keep: impl Fn(&str, &str) -> bool) -> Result<(), Error> {
    let metrics = &context.metrics;
    let keep_series =
        |labels: &[String]| matches!(labels, [upstream, address, ..] if keep(upstream, address));
    metrics.gauge(builtin::UPSTREAM_UP.spec(metrics))?.retain(keep_series);
    metrics.counter(builtin::UPSTREAM_REQUESTS.spec(metrics))?.retain(keep_series);
    let spec = builtin::UPSTREAM_SERVER_DURATION.histogram_spec(metrics, context.builtin_buckets.as_deref());
    if let Some(durations) = metrics.overridable_histogram(spec)?.get() {
        durations.retain(keep_series);
    }
    Ok(())
}
