//! Keeps the history of this node's pods, and puts it in the node's report with the ratio that the node can bear by that
//! alone. The controller knows the workloads too, and goes by its own estimate where it can.
//!
//! ```text
//! usage, pods, pinned CPUs ─▶ history ─┬─▶ core::estimate ─▶ publisher
//!          usage, the Node ─▶ signs ───┘
//! ```

mod history;
mod publisher;
mod signs;

use std::time::Duration;

use history::History;
use plimsoll_core::estimate::{Figures, Hundredths, Method, PodReport, SharedPool, Summary, Tick};
use plimsoll_core::topology::{NodePods, PinnedCpus};
use plimsoll_core::{DEFAULT_WARM_UP, Pace, PerResource, Resource};
use plimsoll_kube::{Checkpoint, Health, now};
use publisher::{Estimate, EstimatePublisher};
pub(crate) use signs::SignWatch;
use tokio::sync::watch;

use crate::config::Settings;
use crate::options::{EstimatorOptions, Options};
use crate::report::Reporter;
use crate::sensors::{Feeds, NodeFacts, Usage};

/// After a longer break the controller has let the estimate expire, and the node is back at 1.
const LAPSE: Duration = Duration::from_secs(300);

/// Turns each sample of usage into an estimate.
pub(crate) struct Estimation {
    feeds: Feeds,
    publisher: EstimatePublisher,
    checkpoint: Checkpoint,
    history: History,
    signs: SignWatch,
    is_overloaded: watch::Receiver<PerResource<bool>>,
}

/// What one estimate rests on.
struct Inputs<'a> {
    usage: &'a Usage,
    pods: &'a NodePods,
    node: &'a NodeFacts,
    pinned: &'a PinnedCpus,
    /// Something is stale or unknown, so the ratio must not rise.
    is_blind: bool,
}

impl Estimation {
    pub(crate) fn new(
        options: &Options,
        feeds: Feeds,
        is_overloaded: watch::Receiver<PerResource<bool>>,
        reporter: &Reporter,
        health: &Health,
    ) -> Self {
        Self {
            feeds,
            publisher: EstimatePublisher::new(reporter, health),
            is_overloaded,
            checkpoint: Checkpoint::new(options.state_dir().join("usage.json"), history::VERSION),
            history: History::default(),
            signs: SignWatch::default(),
        }
    }

    pub(crate) async fn run(mut self, mut settings: watch::Receiver<Settings>) {
        let live = settings.clone();
        loop {
            if !settings.borrow().estimator.is_on() {
                self.publisher.withdraw();
            }
            if settings.wait_for(|settings| settings.estimator.is_on()).await.is_err() {
                return;
            }
            tokio::select! {
                () = self.keep_estimating(&live) => return,
                true = async { settings.wait_for(|settings| !settings.estimator.is_on()).await.is_ok() } => {}
            }
        }
    }

    async fn keep_estimating(&mut self, settings: &watch::Receiver<Settings>) {
        self.history = self.checkpoint.load(History::is_sound).unwrap_or_default();
        self.signs = SignWatch::starting_from(self.history.oom_counters());
        self.feeds.usage.mark_unchanged();
        loop {
            if now().since(self.history.sampled_at) > LAPSE {
                self.history.node = PerResource::default();
                self.signs = SignWatch::default();
                self.publisher.hold_at_one();
            }
            if self.feeds.usage.changed().await.is_err() {
                return;
            }
            let options = settings.borrow().estimator.clone();
            let Some(estimate) = self.estimate(&options) else { continue };
            self.publisher.report_hour(self.history.hours.last.as_ref());
            if self.publisher.offer(estimate) {
                self.checkpoint.save_in_background(&self.history).await;
            }
        }
    }

    /// `None` while the pods' requests or the node's size are unknown. Their sensors say why.
    fn estimate(&mut self, options: &EstimatorOptions) -> Option<Estimate> {
        let usage = self.feeds.usage.borrow().value.clone()?;
        let managers = self.feeds.managers.borrow().value.clone()?;
        let pods = self.feeds.pods.borrow().clone();
        let node = self.feeds.node.borrow().clone();
        let pinned = managers.pinning.cpus.as_ref();
        let none = PinnedCpus::default();
        let inputs = Inputs {
            usage: &usage,
            pods: pods.value.as_ref()?,
            node: node.value.as_ref()?,
            pinned: pinned.unwrap_or(&none),
            is_blind: pods.error.is_some() || node.error.is_some() || pinned.is_none(),
        };
        Some(self.step(&inputs, options))
    }

    fn step(&mut self, inputs: &Inputs<'_>, options: &EstimatorOptions) -> Estimate {
        let &Inputs { usage, pods, node, pinned, is_blind } = inputs;
        let tick = Tick::new(usage.elapsed, options.warm_up);
        let mut signs = self.signs.signs(usage, node.physical, pinned);
        signs.has_memory_pressure = node.has_memory_pressure;
        self.history.hours.advance(now(), Pace::of(options.warm_up), *self.is_overloaded.borrow());
        self.history.record(pods, pinned, usage, tick);
        self.history.sampled_at = now();
        let hold = options.warm_up.min(DEFAULT_WARM_UP);
        let pressure = self.history.note_pressure(signs.pressure(options.pressure_limits()), hold);
        let pinned = PerResource { cpu: pinned.total as f64, memory: 0.0 };
        let mut ratios = PerResource::from_fn(|_| Hundredths::ONE);
        let figures = PerResource::from_fn(|resource| {
            let stopped_by = pressure[resource];
            let allocatable = (node.physical[resource].approximate() - pinned[resource]).max(0.0);
            let pool = SharedPool { resource, allocatable, is_under_pressure: stopped_by.is_some(), is_blind };
            let prediction = self.history.predict(pods, resource, tick);
            ratios[resource] = self.history.node[resource].step(options.method(resource).0, pool, &prediction, tick);
            let used = resource.rounded(usage.pods.values().filter_map(|pod| pod[resource]).sum());
            let load = Some((signs.in_use[resource] * 100.0).round() as u16);
            Figures {
                used,
                load,
                peak: resource.rounded(prediction.peak),
                unmeasured: prediction.unmeasured,
                stopped_by,
            }
        });
        let (method, name) = options.method(Resource::Cpu);
        let pods =
            PodReport::new(self.history.tagged(pods), options.warm_up, is_blind).filter(|_| method == Method::Peak);
        Estimate { ratios, summary: Summary::new(name, figures), pods, physical: node.physical }
    }
}

impl Drop for Estimation {
    fn drop(&mut self) {
        if !self.history.pods.is_empty() {
            self.checkpoint.save(&self.history);
        }
    }
}
