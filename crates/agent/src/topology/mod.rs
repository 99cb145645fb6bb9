//! Keeps this node's NodeResourceTopology current, from the allocations and the kubelet's settings.

mod metrics;
mod owner;
mod taint;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use metrics::Metrics;
pub use owner::Owner;
use plimsoll_core::placement::KubeletFacts;
use plimsoll_core::topology::{Settings, Topology};
use plimsoll_kube::{ApiError, Backoff, Check, Health, ThrottledWarning};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
pub(crate) use writer::TopologyWriter;

use crate::config;
use crate::sensors::{self, Feeds, Rescan, SensorError, SensorSetup};

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// How long the zones wait for the policy. A scheduler's cache can keep an object as it first saw it.
const WAIT_FOR_POLICY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    Sensor(#[from] Arc<SensorError>),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(
        "the Node is gone, so its zones are not published until the kubelet registers; if it has, check --node-name"
    )]
    NodeGone,
}

/// Where the zones go.
pub enum Destination {
    Cluster {
        owner: Owner,
        startup_taint: Option<String>,
    },
    /// They are only shown in the metrics and to the caller.
    Nowhere,
}

/// Turns the sensors' samples into zones, and hands those to the writer.
pub struct Publisher {
    feeds: Feeds,
    settings: Settings,
    /// The exclusions come from here, where there is a dynamic configuration.
    live: Option<watch::Receiver<config::Settings>>,
    rescan: Rescan,
    writer: Option<TopologyWriter>,
    /// Until then nothing is published without the policy. It starts at the first failure to read that.
    policy_deadline: Option<Instant>,
    last: Option<Topology>,
    ready: Check,
    metrics: Metrics,
}

impl Publisher {
    /// For a program that publishes nothing else. Its sensors work while the returned future is polled.
    pub fn standalone(
        setup: SensorSetup,
        interval: Option<Duration>,
        settings: Settings,
        destination: Destination,
        health: &Health,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let writer = TopologyWriter::new(&setup, destination);
        let (feeds, sensing) = sensors::start(setup, Rescan::every(interval), None);
        (Self::new(feeds, settings, None, Rescan::every(interval), writer, health), sensing)
    }

    pub(crate) fn new(
        feeds: Feeds,
        settings: Settings,
        live: Option<watch::Receiver<config::Settings>>,
        rescan: Rescan,
        writer: Option<TopologyWriter>,
        health: &Health,
    ) -> Self {
        let ready = health.readiness("topology");
        Self {
            feeds,
            settings,
            live,
            rescan,
            writer,
            policy_deadline: None,
            last: None,
            ready,
            metrics: Metrics::new(health),
        }
    }

    /// Publishes now and after every change, for ever, and shows each attempt to `observe`.
    pub async fn run(&mut self, mut observe: impl FnMut(Result<&Topology, &PublishError>)) {
        let mut backoff = RETRY;
        let mut failure_log = ThrottledWarning::default();
        loop {
            let mut pause = Duration::MAX;
            if let Some(result) = self.publish().await.transpose() {
                observe(result.as_ref());
                self.metrics.count_scan(result.is_ok());
                match result {
                    Ok(_) => {
                        self.ready.pass();
                        failure_log.resolve("the topology is current again");
                        backoff.reset();
                    }
                    // The sensor logs it, and announces its next attempt.
                    Err(PublishError::Sensor(error)) => self.ready.fail(error),
                    Err(error) => {
                        let is_race =
                            matches!(&error, PublishError::Api(api) if api.is_conflict() || api.is_not_found());
                        if !is_race || backoff.is_at_its_limit() {
                            self.ready.fail(&error);
                            failure_log.warn(error);
                        }
                        pause = backoff.next_delay();
                    }
                }
            }
            self.until_changed(pause).await;
        }
    }

    /// `None` while a sensor has yet to give its first sample.
    async fn publish(&mut self) -> Result<Option<Topology>, PublishError> {
        if let Some(live) = &mut self.live {
            self.settings.excluded_resources.clone_from(&live.borrow_and_update().excluded_resources);
        }
        let allocations = self.feeds.allocations.borrow_and_update().clone();
        let kubelet = self.feeds.kubelet_settings.borrow_and_update().clone();
        if let Some(error) = allocations.error {
            return Err(error.into());
        }
        let Some(observation) = allocations.value.filter(|_| !kubelet.is_pending()) else { return Ok(None) };
        // An agent that publishes no topology has no need of the policy.
        let needs_policy = self.writer.is_some() || self.live.is_none();
        let missing_policy = kubelet.error.clone().filter(|_| kubelet.is_missing() && needs_policy);
        if let Some(error) = &missing_policy
            && Instant::now() < *self.policy_deadline.get_or_insert(Instant::now() + WAIT_FOR_POLICY)
        {
            return Err(error.clone().into());
        }
        let rules = kubelet.value.as_ref().and_then(|kubelet| kubelet.rules.clone());
        let topology = Topology {
            facts: rules.zip(observation.kubelet.clone()).and_then(|(rules, state)| KubeletFacts::new(rules, state)),
            ..observation.topology(kubelet.value.as_ref().map(|kubelet| &kubelet.policy), &self.settings)
        };
        if self.last.as_ref() != Some(&topology) {
            self.describe_news(&topology);
            self.metrics.show(&topology);
            self.last = Some(topology.clone());
        }
        if let Some(writer) = &mut self.writer
            && writer.publish(&topology).await?
        {
            self.metrics.writes.inc();
        }
        missing_policy.map_or(Ok(Some(topology)), |error| Err(error.into()))
    }

    fn describe_news(&self, topology: &Topology) {
        let is_new = |warning: &&_| self.last.as_ref().is_none_or(|last| !last.warnings.contains(warning));
        for warning in topology.warnings.iter().filter(is_new) {
            tracing::warn!("{warning}");
        }
        let pods: Vec<_> = topology.hashed_pods.iter().map(ToString::to_string).collect();
        tracing::debug!("the fingerprint covers [{}]", pods.join(" "));
    }

    async fn until_changed(&mut self, longest: Duration) {
        tokio::select! {
            Ok(()) = self.feeds.allocations.changed() => {}
            Ok(()) = self.feeds.kubelet_settings.changed() => {}
            Some(()) = async { self.writer.as_mut()?.object.edited().await; Some(()) } => {}
            Some(()) = async { self.live.as_mut()?.changed().await.ok() } => {}
            () = sleep(longest) => {}
            () = self.rescan.due() => {
                if let Some(writer) = &mut self.writer {
                    writer.object.invalidate_unless_watching();
                }
            }
        }
    }
}
