//! Follow a node's centrally rolled-out configuration from any daemon on the node.
//!
//! A [`Loader`] watches the node's CustomNodeConfig, fetches a target when its hash changes, and hands your function
//! its `spec.config` in a type of yours. What the function accepts is saved, and stands in while the API server is
//! away. What it refuses is reported in the target's status, and the earlier configuration stays in force.
//!
//! ```no_run
//! #[derive(Default, serde::Deserialize)]
//! struct Fan {
//!     rpm: u32,
//! }
//!
//! # fn set_speed(_: u32) {}
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = kube::Client::try_default().await?;
//! let mut loader = plimsoll_config::Loader::new(client, "fand", "worker-3", "/var/lib/fand")?;
//! loader.follow("fans.v1.example.com", |fan: Option<Fan>| match fan.unwrap_or_default().rpm {
//!     rpm @ ..=9000 => Ok(set_speed(rpm)),
//!     _ => Err("rpm must be at most 9000"),
//! })?;
//! let _running = loader.start().await;
//! # Ok(()) }
//! ```
//!
//! As with kube, your binary chooses the Kubernetes version: give it the dependency `k8s-openapi` with a feature such
//! as `latest`.
#![warn(missing_docs)]

mod active;
mod fetch;
mod follower;
mod gauges;
mod node_config;
mod reporter;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use active::{ActiveConfig, Apply};
#[doc(hidden)]
pub use fetch::fetch;
use follower::Follower;
use gauges::Gauges;
use node_config::View;
use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::{Backoff, ClusterOptions, Health, parse_name};
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// An argument that cannot be used. Its text names the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name of the program or of the node.
    #[error("cannot use the name {name:?}; {remedy}")]
    InvalidName {
        /// As it was given.
        name: String,
        /// What a name has to look like.
        remedy: String,
    },
    /// A kind that is not written as `resource.version.group`.
    #[error("cannot follow {0:?}; write RESOURCE.VERSION.GROUP, such as fans.v1.example.com")]
    InvalidKind(String),
    /// A kind that this loader follows already, in any version.
    #[error("{0} is followed already; name each kind once")]
    DuplicateKind(String),
    /// [`Loader::connect`] found no usable kubeconfig or service account.
    #[error(transparent)]
    Connect(Box<dyn std::error::Error + Send + Sync>),
}

/// Says which kinds of configuration to follow, and what to do with each.
pub struct Loader {
    client: kube::Client,
    health: Health,
    program: String,
    node: String,
    state_dir: PathBuf,
    max_age: Option<Duration>,
    kinds: BTreeMap<String, (GroupVersionResource, Apply)>,
}

/// A loader at work. Dropping it stops the work.
#[must_use = "the loader stops when this is dropped"]
pub struct Running {
    view: watch::Receiver<View>,
    _tasks: JoinSet<()>,
}

impl Loader {
    /// A loader for the `program` of that name on `node`, which keeps its checkpoints in `state_dir`.
    ///
    /// It makes no request, so it succeeds while the API server is away.
    pub fn new(client: kube::Client, program: &str, node: &str, state_dir: impl AsRef<Path>) -> Result<Self, Error> {
        for name in [program, node] {
            parse_name(name).map_err(|remedy| Error::InvalidName { name: name.into(), remedy })?;
        }
        if program.len() > 63 {
            return Err(Error::InvalidName {
                name: program.into(),
                remedy: "choose one of up to 63 characters".into(),
            });
        }
        Ok(Self {
            client,
            health: Health::default(),
            program: program.into(),
            node: node.into(),
            state_dir: state_dir.as_ref().into(),
            max_age: None,
            kinds: BTreeMap::new(),
        })
    }

    /// The same for a program that has no client of its own.
    ///
    /// Without a `kubeconfig` it uses `$KUBECONFIG`, then the pod's service account, then `~/.kube/config`.
    pub async fn connect(
        program: &str,
        node: &str,
        state_dir: impl AsRef<Path>,
        kubeconfig: Option<&Path>,
    ) -> Result<Self, Error> {
        let cluster = ClusterOptions { kubeconfig: kubeconfig.map(Into::into), context: None };
        let connection = cluster.connect().await.map_err(|error| Error::Connect(error.into()))?;
        Self::new(connection.client, program, node, state_dir)
    }

    /// For Plimsoll's agent. It is not part of the stable API.
    #[doc(hidden)]
    pub fn report_to(&mut self, health: &Health) {
        self.health = health.clone();
    }

    /// Returns to the defaults once the API server has not confirmed a configuration for this long. Without it, the
    /// last good one is kept for ever.
    pub fn expire_after(&mut self, age: Duration) {
        self.max_age = Some(age.clamp(Duration::from_secs(1), Duration::from_secs(u32::MAX.into())));
    }

    /// Calls `apply` at the start and at each change of the node's target of `kind`, which is written as
    /// `resource.version.group`. `None` means that the node has no target, and should use its defaults.
    ///
    /// After an error `apply` is called again now and then, in case the cause has passed. It should not block.
    pub fn follow<T, E>(
        &mut self,
        kind: &str,
        mut apply: impl FnMut(Option<T>) -> Result<(), E> + Send + 'static,
    ) -> Result<(), Error>
    where
        T: DeserializeOwned,
        E: fmt::Display,
    {
        let kind: GroupVersionResource = kind.parse().map_err(|_| Error::InvalidKind(kind.into()))?;
        if self.kinds.contains_key(&kind.crd_name()) {
            return Err(Error::DuplicateKind(kind.crd_name()));
        }
        let apply: Apply = Box::new(move |config| {
            let typed = config.map(T::deserialize).transpose().map_err(|error| format!("cannot decode it: {error}"))?;
            apply(typed).map_err(|error| error.to_string())
        });
        self.kinds.insert(kind.crd_name(), (kind, apply));
        Ok(())
    }

    /// Starts the work on the current Tokio runtime, and returns when each function has had its first call. With no
    /// answer from the API server within some seconds, that call is made from the checkpoint.
    pub async fn start(self) -> Running {
        let gauges = Gauges::new(&self.health);
        let (publish, view) = watch::channel(View::Awaited);
        let mut tasks = JoinSet::new();
        tasks.spawn(node_config::follow(
            self.client.clone(),
            self.node.clone(),
            publish,
            self.health.readiness("config"),
        ));
        let mut first_calls = Vec::new();
        for (crd, (kind, apply)) in self.kinds {
            let active =
                ActiveConfig::restore(self.state_dir.join(format!("{}.{crd}.json", self.program)), apply, self.max_age);
            let follower = Follower::new(self.client.clone(), &self.node, &self.program, kind, active, gauges.clone());
            let (called, first_call) = oneshot::channel();
            tasks.spawn(follower.run(view.clone(), called));
            first_calls.push(first_call);
        }
        futures::future::join_all(first_calls).await;
        Running { view, _tasks: tasks }
    }
}

impl Running {
    /// False while the node's CustomNodeConfig cannot be read, so that what is in force may be out of date.
    pub fn is_in_contact(&self) -> bool {
        matches!(*self.view.borrow(), View::Decided(_) | View::Undecided { .. })
    }
}
