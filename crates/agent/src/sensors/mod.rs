//! What the agent reads. Each sensor publishes its latest sample and fails by itself, and the topology, the report,
//! the estimate and relief subscribe to those that they need.

mod allocations;
mod kubelet_settings;
mod node;
mod pods;
mod rescan;
pub(crate) mod usage;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allocations::Managers;
pub(crate) use node::NodeFacts;
use plimsoll_core::topology::{NodePods, Observation};
use plimsoll_kube::{ApiError, Connection, ThrottledWarning};
pub use pods::read_pods;
pub(crate) use rescan::Rescan;
use tokio::sync::{Notify, watch};
pub(crate) use usage::Usage;

use crate::config::Settings;
use crate::host::{Host, SysfsError};
use crate::kubelet::{KubeletAccess, KubeletSettings, ResourcesError, SettingsError};

/// How long a sensor waits for another's first sample, before it does without.
const FIRST_SAMPLE_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum SensorError {
    #[error(transparent)]
    Machine(#[from] SysfsError),
    #[error(transparent)]
    Resources(#[from] ResourcesError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API server has not listed this node's pods yet")]
    PodsNotListed,
    #[error("the kubelet does not list all its running pods yet")]
    KubeletStarting,
    #[error("there is no Node of this name; if the kubelet has registered, check --node-name")]
    NoNode,
    #[error("{0:?} has no cgroup for pods, so the estimate stays at 1; mount the host's there, or see --cgroup-root")]
    NoPodCgroups(PathBuf),
}

/// What a sensor last read, and whether that is current. Both are `None` until its first attempt has ended.
pub(crate) struct Sample<T> {
    /// It stays through a failure.
    pub(crate) value: Option<Arc<T>>,
    pub(crate) error: Option<Arc<SensorError>>,
}

/// A subscription to a sensor.
pub(crate) type Feed<T> = watch::Receiver<Sample<T>>;

/// The subscriptions to all of them.
#[derive(Clone)]
pub(crate) struct Feeds {
    pub(crate) pods: Feed<NodePods>,
    pub(crate) node: Feed<NodeFacts>,
    /// The zones and what pods hold in them. Every scan is announced, whether or not it found a change.
    pub(crate) allocations: Feed<Observation>,
    pub(crate) managers: Feed<Managers>,
    pub(crate) kubelet_settings: Feed<KubeletSettings>,
    pub(crate) usage: Feed<Usage>,
    /// Has the usage sampled again in a second.
    pub(crate) resample: Arc<Notify>,
}

/// Where the sensors look.
pub struct SensorSetup {
    pub node: String,
    pub host: Host,
    pub kubelet: KubeletAccess,
    /// Without one, pods are known only from the kubelet.
    pub cluster: Option<Connection>,
    pub role: Role,
    /// Whether a change of the kubelet's checkpoints starts a scan.
    pub watch_checkpoints: bool,
}

/// What the API server allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// All that `docs/security.md` lists.
    Plimsoll,
    /// One of NFD's. None may watch the Node, and each lacks some verb on pods or on the NodeResourceTopology.
    Nfd,
}

/// Makes the sensors, which work while the returned future is polled. Usage is read only with `live` settings.
pub(crate) fn start(
    setup: SensorSetup,
    rescan: Rescan,
    live: Option<watch::Receiver<Settings>>,
) -> (Feeds, impl Future<Output = ()>) {
    let pods = Sensor::new("the pods");
    let node = Sensor::new("the Node");
    let allocations = Sensor::new("the kubelet's allocations");
    let managers = Sensor::new("the kubelet's managers");
    let kubelet_settings = Sensor::new("the kubelet's settings");
    let usage = Sensor::new("the pods' usage");
    let feeds = Feeds {
        pods: pods.subscribe(),
        node: node.subscribe(),
        allocations: allocations.subscribe(),
        managers: managers.subscribe(),
        kubelet_settings: kubelet_settings.subscribe(),
        usage: usage.subscribe(),
        resample: Arc::default(),
    };
    let inputs = feeds.clone();
    let resample = feeds.resample.clone();
    let work = async move {
        let client = setup.cluster.as_ref().map(|cluster| &cluster.client);
        let scanner = allocations::Scanner::new(&setup, inputs.pods.clone(), allocations, managers);
        tokio::join!(
            pods::follow(client, &setup, pods),
            node::follow(client.filter(|_| setup.role == Role::Plimsoll), &setup.node, node),
            scanner.run(rescan.clone()),
            kubelet_settings::follow(&setup, inputs, rescan, kubelet_settings),
            usage::measure(&setup.host, live, &resample, usage),
        );
    };
    (feeds, work)
}

impl<T> Sample<T> {
    pub(crate) fn is_pending(&self) -> bool {
        self.value.is_none() && self.error.is_none()
    }

    /// Whether every attempt so far has failed.
    pub(crate) fn is_missing(&self) -> bool {
        self.value.is_none() && self.error.is_some()
    }
}

impl<T> Clone for Sample<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), error: self.error.clone() }
    }
}

/// Returns at once if the sensor is not running.
async fn until_first_sample<T>(feed: &mut Feed<T>) {
    let _ = tokio::time::timeout(FIRST_SAMPLE_WAIT, feed.wait_for(|sample| !sample.is_pending())).await;
}

/// The publishing end of a feed. It also logs the sensor's failures and its recovery.
struct Sensor<T> {
    subject: &'static str,
    samples: watch::Sender<Sample<T>>,
    warning: ThrottledWarning,
}

impl<T> Sensor<T> {
    fn new(subject: &'static str) -> Self {
        Self {
            subject,
            samples: watch::Sender::new(Sample { value: None, error: None }),
            warning: ThrottledWarning::default(),
        }
    }

    fn subscribe(&self) -> Feed<T> {
        self.samples.subscribe()
    }

    fn last(&self) -> Option<Arc<T>> {
        self.samples.borrow().value.clone()
    }

    fn publish(&mut self, value: T) {
        self.warning.resolve(format_args!("{} can be read again", self.subject));
        self.send(Some(value), None);
    }

    /// Wakes the subscribers only for news.
    fn publish_change(&mut self, value: T)
    where
        T: PartialEq,
    {
        let known = self.samples.borrow().clone();
        if known.error.is_some() || known.value.as_deref() != Some(&value) {
            self.publish(value);
        }
    }

    fn fail(&mut self, error: impl Into<SensorError>) {
        let error = error.into();
        self.warning.warn(&error);
        self.send(None, Some(error));
    }

    /// Logs nothing. With no `value`, the last one stays.
    fn send(&self, value: Option<T>, error: Option<SensorError>) {
        self.samples.send_modify(|sample| {
            sample.value = value.map(Arc::new).or(sample.value.take());
            sample.error = error.map(Arc::new);
        });
    }
}
