//! `/api/v1/tenants`: who has used the most.
//!
//! The ledger is in order of name, so this reads all of it, a page at a time, and ranks every meter at
//! once. Those who ask share the ranking.

use std::cmp::Reverse;
use std::time::Duration;

use http::StatusCode;
use serde::Serialize;
use serde_json::json;
use shmeter::usage::{Day, Tenant, UsageQuery};
use shmeter::{Error, FlushHandle};

use super::api::{DEFAULT_TOP, MAX_TOP, bad_request};
use super::recent::unix_millis;
use super::usage::date;
use super::{Parameters, Reader, Reply};
use crate::conf::usage::UsageConf;

pub(super) const LONGEST_AGE: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 2000;

pub(super) struct Ranking {
    time_ms: u64,
    day: Day,
    tenants: usize,
    meters: Vec<Meter>,
}

#[derive(Serialize)]
struct Meter {
    name: String,
    kind: &'static str,
    #[serde(skip)]
    total: u64,
    #[serde(skip)]
    top: Vec<Ranked>,
}

#[derive(Serialize)]
struct Ranked {
    tenant: String,
    amount: u64,
}

impl Meter {
    /// Flows come first, and otherwise the order is the conf's.
    fn all(conf: &UsageConf) -> Vec<Meter> {
        let of = |kind, names: Vec<String>| {
            names.into_iter().map(move |name| Meter { name, kind, total: 0, top: Vec::new() })
        };
        of("flow", conf.names(false)).chain(of("stock", conf.names(true))).collect()
    }

    /// Pages come in order of name, and the sort keeps that among equals.
    fn add(&mut self, page: &[Tenant]) {
        for Tenant { tenant, flows, stocks, .. } in page {
            if let Some(&amount @ 1..) = flows.get(&self.name).or_else(|| stocks.get(&self.name)) {
                self.total = self.total.saturating_add(amount);
                self.top.push(Ranked { tenant: tenant.clone(), amount });
            }
        }
        self.top.sort_by_key(|ranked| Reverse(ranked.amount));
        self.top.truncate(MAX_TOP);
    }
}

impl Ranking {
    fn read(store: &FlushHandle, mut meters: Vec<Meter>) -> Result<Ranking, Error> {
        let (time_ms, mut tenants, mut poll) = (unix_millis(), 0, UsageQuery::new().page_size(PAGE_SIZE));
        loop {
            let page = store.usage(&poll)?;
            tenants += page.tenants.len();
            meters.iter_mut().for_each(|meter| meter.add(&page.tenants));
            match page.tenants.last() {
                Some(last) if page.more => poll = poll.day(page.day).after(&last.tenant),
                _ => return Ok(Ranking { time_ms, day: page.day, tenants, meters }),
            }
        }
    }
}

impl Reader {
    pub(super) async fn top_tenants(&self, mut parameters: Parameters) -> Result<Reply, Reply> {
        let meters = Meter::all(self.usage_conf()?);
        let place = |name: &str| meters.iter().position(|meter| meter.name == name);
        let by = parameters.parsed("by", "a flow or a stock of the conf", place)?.unwrap_or(0);
        let top = parameters.count("top", 1..=MAX_TOP)?.unwrap_or(DEFAULT_TOP);
        parameters.finish("by or top")?;
        let rankings = self.rankings.clone();
        self.read_store(move |store| {
            let ranking = rankings.get(|| Ranking::read(store, meters))?;
            let Some(meter) = ranking.meters.get(by) else { return Ok(bad_request("the conf has no meter")) };
            let answer = json!({
                "time_ms": ranking.time_ms,
                "day": date(ranking.day),
                "count": ranking.tenants,
                "meters": ranking.meters,
                "by": meter.name,
                "total": meter.total,
                "tenants": meter.top.iter().take(top).collect::<Vec<&Ranked>>(),
            });
            Ok(Reply::json(StatusCode::OK, &answer))
        })
        .await
    }
}
