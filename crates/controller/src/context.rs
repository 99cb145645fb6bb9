use std::sync::{Mutex, MutexGuard};

use kube::Client;
use kube::api::{PatchParams, PostParams};
use plimsoll_kube::{Connection, Events, Health, RateLimiter, WorkQueue, lock, publish};
use tokio::sync::watch;

use crate::Options;
use crate::admission::{Admission, Enforcement};
use crate::cache::{Cache, Dirty};
use crate::metrics::Metrics;

/// The name under which the controller writes. The admission step lets those writes pass untouched.
pub(crate) const FIELD_MANAGER: &str = "plimsoll-controller";

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub(crate) fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

/// What the parts of one replica share.
pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) health: Health,
    pub(crate) metrics: Metrics,
    pub(crate) pacer: RateLimiter,
    pub(crate) events: Events,
    pub(crate) admission: Admission,
    pub(crate) node_queue: WorkQueue,
    pub(crate) config_queue: WorkQueue,
    pub(crate) report_queue: WorkQueue,
    pub(crate) node_config_queue: WorkQueue,
    pub(crate) orphan_queue: WorkQueue,
    cache: Mutex<Cache>,
    cache_is_complete: watch::Sender<bool>,
}

impl Context {
    pub(crate) fn new(options: Options, Connection { client, config }: Connection, health: Health) -> Self {
        Self {
            namespace: options.namespace.clone().unwrap_or(config.default_namespace),
            metrics: Metrics::new(&health),
            pacer: RateLimiter::new(options.kube_api_qps),
            events: Events::new(client.clone(), FIELD_MANAGER),
            admission: Admission::default(),
            node_queue: WorkQueue::default(),
            config_queue: WorkQueue::default(),
            report_queue: WorkQueue::default(),
            node_config_queue: WorkQueue::default(),
            orphan_queue: WorkQueue::default(),
            cache: Mutex::default(),
            cache_is_complete: watch::Sender::new(false),
            options,
            client,
            health,
        }
    }

    pub(crate) fn cache(&self) -> MutexGuard<'_, Cache> {
        lock(&self.cache)
    }

    /// Changes the cache, and queues what that affects.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Cache, &mut Dirty)) {
        let mut dirty = Dirty::default();
        change(&mut self.cache(), &mut dirty);
        dirty.nodes.iter().for_each(|name| self.node_queue.add(name));
        dirty.configs.iter().for_each(|name| self.config_queue.add_after(name, crate::overcommit::STATUS_DELAY));
        dirty.reports.iter().for_each(|name| self.report_queue.add(name));
        dirty.node_configs.iter().for_each(|name| self.node_config_queue.add(name));
        dirty.orphans.iter().for_each(|name| self.orphan_queue.add_after(name, crate::orphans::GRACE));
    }

    pub(crate) fn set_cache_is_complete(&self, complete: bool) {
        publish(&self.cache_is_complete, complete);
    }

    pub(crate) async fn until_cache_is_complete(&self) {
        let _ = self.cache_is_complete.subscribe().wait_for(|&complete| complete).await;
    }

    pub(crate) fn set_enforcement(&self, enforcement: Enforcement) {
        self.metrics.admission_working.set(enforcement.works().into());
        if self.admission.set_enforcement(enforcement) {
            self.update(|cache, dirty| cache.touch_all(dirty));
        }
    }

    pub(crate) fn begin_term(&self) {
        self.metrics.leader.set(1);
        self.update(|cache, dirty| cache.touch_all(dirty));
    }

    /// Forgets what this term concluded: another leader may act before the next.
    pub(crate) fn end_term(&self) {
        self.set_enforcement(Enforcement::Untested);
        self.cache().outcomes.clear();
        self.metrics.leader.set(0);
        self.metrics.held_up_nodes.set(0);
        self.metrics.config_targets.clear();
        self.metrics.config_nodes.clear();
        self.metrics.pool_nodes.clear();
        self.metrics.pool_allocatable.clear();
    }
}
