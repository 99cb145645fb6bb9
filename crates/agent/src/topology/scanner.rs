//! One look at the machine, the kubelet and the pods.

use std::time::{Duration, SystemTime};

use plimsoll_core::topology::{ManagerPolicy, Observation, Settings, Topology};
use plimsoll_kube::{ApiError, Complaint, Connection, publish};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::kubelet::ConfigError;
use crate::pods::Pods;
use crate::{Host, KubeletAccess, ResourcesError, SysfsError};

/// A kubelet that has started answers before it has its pods back, which would show every zone as free. It gets this
/// long for that from when the API server can be reached, which covers its own longest backoff.
const KUBELET_START_UP: Duration = Duration::from_secs(90);
const RETRY_POLICY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Machine(#[from] SysfsError),
    #[error(transparent)]
    Resources(#[from] ResourcesError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the kubelet does not list all its running pods yet")]
    KubeletStarting,
    #[error(
        "the Node is gone, so its zones are not published until the kubelet registers; if it has, check --node-name"
    )]
    NodeGone,
}

impl ScanError {
    pub(super) fn passes_by_itself(&self) -> bool {
        match self {
            Self::Api(error) => error.is_conflict() || error.is_not_found(),
            other => matches!(other, Self::KubeletStarting | Self::Resources(ResourcesError::RateLimited)),
        }
    }
}

pub(super) struct Scanner {
    node: String,
    host: Host,
    kubelet: KubeletAccess,
    pub(super) settings: Settings,
    cluster: Option<kube::Config>,
    pub(super) pods: Option<Pods>,
    policy: Option<ManagerPolicy>,
    reread_policy_at: Option<Instant>,
    policy_complaint: Complaint,
    kubelet_started: Option<SystemTime>,
    /// Until when to wait for the kubelet to list every running pod. `None` once it has.
    start_up_ends: Option<Instant>,
    /// `None` while the kubelet cannot be read.
    pub(super) observations: watch::Sender<Option<Observation>>,
}

impl Scanner {
    pub(super) fn new(
        node: String,
        host: Host,
        kubelet: KubeletAccess,
        settings: Settings,
        connection: Option<Connection>,
    ) -> Self {
        Self {
            pods: connection.as_ref().map(|connection| Pods::new(connection.client.clone(), &node)),
            cluster: connection.map(|connection| connection.config),
            policy: None,
            reread_policy_at: None,
            policy_complaint: Complaint::default(),
            kubelet_started: None,
            start_up_ends: None,
            observations: watch::Sender::default(),
            node,
            host,
            kubelet,
            settings,
        }
    }

    /// Also returns whether the kubelet and the API server agree on the pods.
    pub(super) async fn scan(&mut self) -> Result<(Topology, bool), ScanError> {
        let machine = self.host.read_machine()?;
        if let Some(pods) = &mut self.pods {
            pods.until_started().await;
        }
        let (allocatable, listed) = self.host.read_allocations().await.inspect_err(|error| {
            if !matches!(error, ResourcesError::RateLimited) {
                publish(&self.observations, None);
            }
        })?;
        let started = std::fs::metadata(&self.host.pod_resources_socket).and_then(|socket| socket.modified()).ok();
        if std::mem::replace(&mut self.kubelet_started, started) != started {
            self.doubt_policy();
            self.start_up_ends = Some(Instant::now() + KUBELET_START_UP);
        }
        let pods = match &mut self.pods {
            Some(pods) => pods.given(&listed).await.inspect_err(|_| {
                self.start_up_ends = self.start_up_ends.map(|_| Instant::now() + KUBELET_START_UP);
            })?,
            None => None,
        };
        let observation = Observation { machine, allocatable, listed, pods, policy: Some(self.policy().await?) };
        self.start_up_ends.take_if(|ends| *ends <= Instant::now() || !observation.misses_a_running_pod());
        if self.start_up_ends.is_some() {
            return Err(ScanError::KubeletStarting);
        }
        let outcome = (observation.topology(&self.settings), observation.is_consistent());
        publish(&self.observations, Some(observation));
        Ok(outcome)
    }

    pub(super) fn doubt_policy(&mut self) {
        self.reread_policy_at = Some(Instant::now());
    }

    pub(super) fn recheck_at(&self) -> Option<Instant> {
        self.pods.as_ref().and_then(Pods::recheck_at).into_iter().chain(self.reread_policy_at).min()
    }

    /// The last known policy stands in while the kubelet's settings cannot be read.
    async fn policy(&mut self) -> Result<ManagerPolicy, ConfigError> {
        if let Some(known) = self.policy.as_ref().filter(|_| self.reread_policy_at.is_none_or(|at| Instant::now() < at))
        {
            return Ok(known.clone());
        }
        match (self.kubelet.read_policy(&self.node, self.cluster.as_ref()).await, &self.policy) {
            (Ok(policy), _) => {
                self.policy_complaint.settle("the kubelet's settings can be read again");
                self.reread_policy_at = None;
                Ok(self.policy.insert(policy).clone())
            }
            (Err(error), Some(known)) => {
                self.policy_complaint.raise(format_args!("keeping the last known policy: {error}"));
                self.reread_policy_at = Some(Instant::now() + RETRY_POLICY);
                Ok(known.clone())
            }
            (Err(error), None) => Err(error),
        }
    }
}
