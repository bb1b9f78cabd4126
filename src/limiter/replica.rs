//! What all threads of one process share.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hashbrown::HashMap;

use super::Overrides;
use super::metrics::Metrics;
use super::record::{Now, Record};
use super::upkeep::Watchlist;
use crate::clock::Clock;
use crate::rules::{Domain, Rules};
use crate::store::Fleet;
use crate::store::memory::Table;
use crate::telemetry::{RuleCounters, RuleMetrics};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The longest that a call waits for Redis.
    pub store_timeout: Duration,
    /// The most buckets kept in this process.
    pub max_buckets: usize,
    /// The number of replicas to assume until they have been counted.
    pub instances: u32,
    /// Hits beyond this part of a limit are counted as near it.
    pub near_limit_ratio: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { store_timeout: Duration::from_millis(250), max_buckets: 1_000_000, instances: 1, near_limit_ratio: 0.8 }
    }
}

pub struct Replica {
    pub(super) settings: Settings,
    pub(super) clock: Clock,
    pub(super) served: ArcSwap<Served>,
    pub(super) overrides: ArcSwap<Overrides>,
    pub(super) table: Table<Record>,
    pub(super) watchlist: Watchlist,
    pub(super) metrics: Metrics,
    fleet: Arc<Fleet>,
}

#[derive(Default)]
pub(super) struct Served {
    rules: Arc<Rules>,
    pub domains: HashMap<Box<[u8]>, ServedDomain>,
}

pub(super) struct ServedDomain {
    pub domain: Arc<Domain>,
    /// Counts the descriptors that no rule matches.
    pub unmatched: Arc<RuleCounters>,
}

impl Replica {
    pub fn new(rules: Arc<Rules>, settings: Settings, clock: Clock) -> Arc<Self> {
        let replica = Self {
            clock,
            served: ArcSwap::default(),
            overrides: ArcSwap::default(),
            table: Table::new(settings.max_buckets),
            watchlist: Watchlist::default(),
            metrics: Metrics::default(),
            fleet: Arc::new(Fleet::new(settings.instances)),
            settings,
        };
        replica.set_rules(rules);
        Arc::new(replica)
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.served.load().rules.clone()
    }

    /// Takes effect with the next call. Usage is kept, since no bucket's name depends on its amount.
    pub fn set_rules(&self, rules: Arc<Rules>) {
        let counters = &self.metrics.rules;
        let labels = rules.domains().flat_map(|domain| domain.rules().iter().map(|rule| (domain.name(), &rule.label)));
        counters.retain(rules.domains().map(|domain| domain.name()), labels);
        let served = rules.domains().map(|domain| {
            let served = ServedDomain { domain: domain.clone(), unmatched: counters.unmatched(domain.name()) };
            (domain.name().as_bytes().into(), served)
        });
        let domains = served.collect();
        replace(&self.served, Served { rules, domains });
    }

    pub fn set_overrides(&self, overrides: Overrides) {
        replace(&self.overrides, overrides);
    }

    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.fleet
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn rule_metrics(&self) -> &Arc<RuleMetrics> {
        &self.metrics.rules
    }

    pub(super) fn now(&self) -> Now {
        Now { wall: self.clock.wall(), tick: self.clock.tick() }
    }
}

/// Freeing a large table is slow, so this thread outwaits the calls that still read the old one.
fn replace<T>(current: &ArcSwap<T>, new: T) {
    let old = current.swap(Arc::new(new));
    while Arc::strong_count(&old) > 1 {
        std::thread::yield_now();
    }
}
