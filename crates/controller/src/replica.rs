//! One replica of the controller: its servers, its watches, and its terms as the leader.

use std::time::Duration;

use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Backoff, Check, ConnectError, Election, Health, ListenError, Listener};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::{Reader, Writer};
use crate::admission::Endpoint;
use crate::context::Context;
use crate::options::Options;
use crate::registration::LEASE;
use crate::state::{self, ClusterState};
use crate::{features, guard, installation};

/// How long a Service may go on sending reviews to a pod that is terminating.
const ENDPOINT_REMOVAL: Duration = Duration::from_secs(5);
/// It has to fit in a pod's grace period.
const TIME_TO_LIFT_TAINTS: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Listen(#[from] ListenError),
}

struct Replica {
    options: Options,
    context: Context,
    endpoint: Endpoint,
    is_leader: Gauge,
    has_lost_its_service: watch::Sender<bool>,
}

/// Runs until `stop`. It fails only on its arguments; whatever goes wrong in the cluster is retried.
pub async fn run(options: Options, stop: CancellationToken) -> Result<(), Error> {
    let connection = options.cluster.connect().await?;
    let client = connection.client;
    let namespace = options.namespace.clone().unwrap_or(connection.config.default_namespace);
    let health = Health::default();
    let mut writer = Writer::new(client.clone(), options.kube_api_qps, &health);
    if options.dry_run {
        writer = writer.dry_run();
    }
    let election =
        Election::new(client.clone(), &namespace, LEASE, options.lease_duration, options.admission.peer_address());
    let replica = Replica {
        endpoint: Endpoint::new(options.admission.clone(), namespace, election.leader(), &health),
        is_leader: health.metric("plimsoll_leader", "1 on the replica that holds the Lease"),
        context: Context { state: ClusterState::default(), reader: Reader::new(client), writer, health },
        has_lost_its_service: watch::Sender::default(),
        options,
    };
    replica.run(election, &stop).await
}

impl Replica {
    async fn run(&self, mut election: Election, stop: &CancellationToken) -> Result<(), Error> {
        let health = &self.context.health;
        let running = health.readiness("process");
        running.pass();
        let has_state = health.readiness("caches");
        let stop_serving = CancellationToken::new();
        // Servers are tasks of their own, so that no work of the controller delays a probe or a review.
        let mut health_server = None;
        if let Some(address) = self.options.listen {
            let listener = Listener::bind(address, "--listen").await?;
            health_server = Some(tokio::spawn(listener.serve(health.router(), None, stop_serving.clone())));
        }
        let guard = guard::router(&self.context, &self.endpoint.peers);
        let serve_webhook = async {
            if self.options.dry_run {
                return Ok(());
            }
            self.endpoint.serve(&self.context, guard, &stop_serving).await
        };
        let take_part = async {
            if self.options.dry_run {
                tracing::info!("this is a dry run: nothing will be written");
                stop.run_until_cancelled(features::run_all(&self.context, &self.options, None)).await;
            } else {
                let discover = self.endpoint.follow_mode(&self.context.reader);
                let lead = self.run_with_leader_election(&mut election);
                let install = installation::install_crds(&self.context, &self.options.install_crds);
                stop.run_until_cancelled(async { tokio::join!(install, discover, self.follow_service(), lead) }).await;
                if self.is_leader.get() == 1 && self.options.admission.owner_role.is_some() {
                    self.leave_no_taint().await;
                }
                election.resign().await;
            }
            running.fail("shutting down");
            if self.endpoint.is_serving() && self.options.admission.webhook_url.is_none() {
                let _ = tokio::time::timeout(ENDPOINT_REMOVAL, election.observe()).await;
            }
        };
        // The guard needs the state, and the leader's address, for as long as reviews come.
        let work = async {
            tokio::select! {
                () = self.follow_cluster(&has_state) => {}
                () = take_part => {}
            }
            stop_serving.cancel();
            Ok(())
        };
        tokio::try_join!(serve_webhook, work)?;
        if let Some(server) = health_server {
            let _ = server.await;
        }
        Ok(())
    }

    async fn follow_cluster(&self, ready: &Check) {
        let Context { state, reader, health, .. } = &self.context;
        let mut was_ready = false;
        let show_readiness = |problem: Option<String>| {
            was_ready |= problem.is_none();
            match problem {
                // The webhook needs no state. Leaving its Service would only add a second outage to the API server's.
                Some(_) if was_ready && self.endpoint.is_serving() => {}
                Some(problem) => ready.fail(problem),
                None => ready.pass(),
            }
        };
        state::follow(state, reader, &self.options.decisions, health, show_readiness).await;
    }

    /// Returns whether that worked. Its permissions may then be deleted.
    async fn leave_no_taint(&self) -> bool {
        let clear_up = async {
            installation::lift_taints(&self.context).await?;
            for object in guard::WHILE_TAINTED {
                object.delete(&self.context).await?;
            }
            Ok::<_, ApiError>(())
        };
        let why = match tokio::time::timeout(TIME_TO_LIFT_TAINTS, clear_up).await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "time is up".into(),
        };
        tracing::warn!("some nodes may keep a taint, since {why}; if no controller follows, run `plimsoll release`");
        false
    }

    async fn follow_service(&self) {
        let options = &self.options.admission;
        if options.owner_role.is_some() && options.webhook_url.is_none() {
            let service = ObjectKey::new(&self.endpoint.namespace, &options.webhook_service);
            installation::follow_service(&self.context, &service, &self.has_lost_its_service).await;
        }
    }

    /// A replica that cannot see the cluster neither takes the Lease nor keeps it from one that can.
    async fn run_with_leader_election(&self, election: &mut Election) {
        let state = &self.context.state;
        let until_service =
            async |is_lost: bool| drop(self.has_lost_its_service.subscribe().wait_for(|it| *it == is_lost).await);
        loop {
            tokio::select! {
                biased;
                () = async { until_service(false).await; state.until_current().await } => {}
                () = election.observe() => {}
            }
            let term = async |leadership| {
                self.is_leader.set(1);
                features::run_all(&self.context.for_term(leadership), &self.options, Some(&self.endpoint)).await;
            };
            let staleness = tokio::select! {
                () = election.lead(term) => None,
                () = until_service(true) => None,
                cause = state.until_stale_for(self.options.lease_duration) => Some(cause),
            };
            // To go on would taint nodes for want of the guard, and the permission to undo that may go next. It counts as
            // the leader meanwhile, so that a signal to stop has this done again.
            if self.is_leader.get() == 1 && *self.has_lost_its_service.borrow() {
                let mut backoff = Backoff::default();
                while !self.leave_no_taint().await && *self.has_lost_its_service.borrow() {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                election.resign().await;
            }
            let was_leader = self.is_leader.set(0) == 1;
            if let Some(cause) = staleness {
                if was_leader {
                    tracing::warn!("stepping down, since the view of the cluster is stale: {cause}");
                }
                election.resign().await;
            }
        }
    }
}
