//! Choosing among an upstream's servers. The order is Pingora's, and which are available is as in nginx.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use pingora::lb::Backend;
use pingora::lb::selection::{BackendIter, BackendSelection, Consistent, FNVHash, RoundRobin};
use shmeter::{Gauge, GaugeSeries};
use smallvec::SmallVec;

use crate::conf::upstream::{MAX_SERVERS, Server, Upstream};
use crate::vars::Scope;

/// How many of Pingora's choices are looked at for each server, before any that is available will do.
const STEPS: usize = 20;

/// An upstream, as all the threads of one writer see it.
pub(super) struct Pool {
    pub(super) conf: &'static Upstream,
    up: Option<Gauge>,
    /// The others, and then the backups.
    groups: RwLock<[Group; 2]>,
}

#[derive(Default)]
struct Group {
    members: BTreeMap<SocketAddr, Arc<Member>>,
    /// Neither is there with only one member.
    in_turn: Option<Arc<RoundRobin>>,
    by_key: Option<Hashed>,
}

enum Hashed {
    Plain(Arc<FNVHash>),
    Consistent(Arc<Consistent>),
}

pub(super) struct Member {
    pub(super) address: SocketAddr,
    conf: &'static Server,
    /// Its series of `upstream_server_up`.
    up: Option<GaugeSeries>,
    fails: AtomicU32,
    has_just_failed: AtomicBool,
    /// When it last failed, or was last given a try in spite of that.
    doubted: Mutex<Instant>,
    /// By its last health check.
    is_healthy: AtomicBool,
}

/// Where one request stands among a pool's servers.
#[derive(Default)]
pub(super) struct Turn {
    pub(super) current: Option<Arc<Member>>,
    tried: SmallVec<[SocketAddr; 2]>,
    has_repeated: bool,
}

impl Turn {
    /// Makes the next try go to the same server, unless that has been done before.
    pub(super) fn repeat(&mut self) -> bool {
        !std::mem::replace(&mut self.has_repeated, true)
    }

    pub(super) fn tries(&self) -> usize {
        self.tried.len()
    }
}

impl Member {
    /// One that has failed too often gets one try each `fail_timeout`, and taking that is part of this.
    fn admits(&self, is_alone: bool) -> bool {
        let &Server { max_fails, fail_timeout, is_down, .. } = self.conf;
        if is_down || !self.is_healthy.load(Relaxed) {
            return false;
        } else if is_alone || max_fails == 0 || self.fails.load(Relaxed) < max_fails {
            return true;
        }
        let mut doubted = self.doubted.lock();
        let has_rested = doubted.elapsed() >= fail_timeout;
        *doubted = if has_rested { Instant::now() } else { *doubted };
        has_rested
    }

    fn show(&self) {
        let is_up =
            !self.conf.is_down && self.is_healthy.load(Relaxed) && !self.has_just_failed.load(Relaxed);
        self.up.iter().for_each(|up| up.set(is_up.into()));
    }

    /// Fails add up within `fail_timeout` whatever succeeds between them, so it takes a later one to clear them.
    pub(super) fn succeed(&self) {
        let fails = self.fails.load(Relaxed);
        if fails > 0
            && (fails >= self.conf.max_fails || self.doubted.lock().elapsed() >= self.conf.fail_timeout)
        {
            self.fails.store(0, Relaxed);
        }
        self.has_just_failed.store(false, Relaxed);
        self.show();
    }

    pub(super) fn fail(&self) {
        let mut doubted = self.doubted.lock();
        let fails = self.fails.load(Relaxed);
        let are_old = fails < self.conf.max_fails && doubted.elapsed() >= self.conf.fail_timeout;
        self.fails.store(if are_old { 1 } else { fails.saturating_add(1) }, Relaxed);
        *doubted = Instant::now();
        self.has_just_failed.store(true, Relaxed);
        self.show();
    }

    /// Takes in a health check, and says whether that is news.
    pub(super) fn note_health(&self, is_healthy: bool) -> bool {
        let is_news = self.is_healthy.swap(is_healthy, Relaxed) != is_healthy;
        if is_news && is_healthy {
            self.fails.store(0, Relaxed);
            self.has_just_failed.store(false, Relaxed);
        }
        self.show();
        is_news
    }
}

impl Group {
    fn new(members: BTreeMap<SocketAddr, Arc<Member>>, conf: &Upstream) -> Group {
        let backend = |member: &Arc<Member>| Backend {
            addr: member.address.into(),
            weight: member.conf.weight as usize,
            ext: Default::default(),
        };
        let backends: BTreeSet<Backend> = members.values().map(backend).collect();
        let has_choice = members.len() > 1;
        let by_key =
            conf.hash.as_ref().filter(|_| has_choice).map(|(_, is_consistent)| match is_consistent {
                false => Hashed::Plain(FNVHash::build(&backends).into()),
                true => Hashed::Consistent(Consistent::build(&backends).into()),
            });
        Group { members, in_turn: has_choice.then(|| RoundRobin::build(&backends).into()), by_key }
    }

    /// Requests with an empty key are taken in turn, as in nginx.
    fn choose(&self, key: &[u8], admits: impl Fn(&&Arc<Member>) -> bool) -> Option<&Arc<Member>> {
        let first = |order: &mut dyn BackendIter| {
            let addresses = std::iter::from_fn(|| order.next()?.addr.as_inet().copied());
            addresses
                .take(STEPS * self.members.len())
                .find_map(|address| self.members.get(&address).filter(&admits))
        };
        let chosen = match self.by_key.as_ref().filter(|_| !key.is_empty()) {
            Some(Hashed::Plain(order)) => first(&mut order.iter(key)),
            Some(Hashed::Consistent(order)) => first(&mut order.iter(key)),
            // Only the first choice of each turn goes by weight.
            None => self.in_turn.as_ref().and_then(|order| {
                (0..self.members.values().map(|member| member.conf.weight).sum()).find_map(|_: u32| {
                    self.members.get(order.iter(key).next()?.addr.as_inet()?).filter(&admits)
                })
            }),
        };
        chosen.or_else(|| self.members.values().find(&admits))
    }
}

impl Pool {
    pub(super) fn new(conf: &'static Upstream, up: Option<Gauge>) -> Pool {
        let pool = Pool { conf, up, groups: RwLock::default() };
        pool.set_addresses(&conf.servers.iter().map(|server| server.addresses.clone()).collect::<Vec<_>>());
        pool
    }

    /// Takes the addresses of each of the conf's servers. One that stays keeps what is known of it.
    pub(super) fn set_addresses(&self, addresses: &[Vec<SocketAddr>]) {
        let known: BTreeMap<SocketAddr, Arc<Member>> =
            self.members().into_iter().map(|member| (member.address, member)).collect();
        let mut groups: [BTreeMap<SocketAddr, Arc<Member>>; 2] = Default::default();
        let all = self
            .conf
            .servers
            .iter()
            .zip(addresses)
            .flat_map(|(conf, own)| own.iter().map(move |&address| (conf, address)));
        for (conf, address) in all.take(MAX_SERVERS) {
            let kept = known.get(&address).filter(|member| std::ptr::eq(member.conf, conf)).cloned();
            groups[usize::from(conf.is_backup)]
                .entry(address)
                .or_insert_with(|| kept.unwrap_or_else(|| self.member(conf, address)));
        }
        *self.groups.write() = groups.map(|members| Group::new(members, self.conf));
    }

    fn member(&self, conf: &'static Server, address: SocketAddr) -> Arc<Member> {
        let labels = [&*self.conf.name, &address.to_string()];
        let up = self.up.as_ref().map(|up| {
            if conf.is_down || up.get(labels).is_none() {
                up.set(labels, f64::from(!conf.is_down));
            }
            up.series(labels)
        });
        Arc::new(Member {
            address,
            conf,
            up,
            fails: 0.into(),
            has_just_failed: false.into(),
            doubted: Instant::now().into(),
            is_healthy: true.into(),
        })
    }

    pub(super) fn members(&self) -> Vec<Arc<Member>> {
        self.groups.read().iter().flat_map(|group| group.members.values()).cloned().collect()
    }

    /// Moves `turn` on to a server that it has not tried, and says whether there was one.
    pub(super) fn advance(&self, turn: &mut Turn, scope: &Scope<'_>) -> bool {
        let key = self.conf.hash.as_ref().map(|(key, _)| key.render(scope)).unwrap_or_default();
        let groups = self.groups.read();
        let is_alone = groups.iter().map(|group| group.members.len()).sum::<usize>() == 1;
        let admits = |member: &&Arc<Member>| !turn.tried.contains(&member.address) && member.admits(is_alone);
        let Some(member) = groups.iter().find_map(|group| group.choose(&key, admits)) else { return false };
        turn.tried.push(member.address);
        turn.current = Some(member.clone());
        true
    }
}
