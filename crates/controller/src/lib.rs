//! Plimsoll's controller.
//!
//! ```text
//! every replica:  watches ─▶ cache          Secret ─▶ certificates ─▶ webhook
//!                              │                           │
//! the leader:      overcommit::{nodes, configs}  ◀──  admission::registrar
//!                  report, config, orphans
//! ```
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod admission;
mod cache;
mod certificates;
mod config;
mod context;
mod metrics;
mod options;
mod orphans;
mod overcommit;
pub mod release;
mod report;

use std::time::Duration;

use admission::Enforcement;
pub use admission::working_admission_step;
pub use cache::dump::Dump;
pub use cache::survey::{ClusterSnapshot, NodeView, Scope, SnapshotError};
use context::Context;
pub use options::{AdmissionOptions, ConfigOptions, Enforce, Limits, Options};
use plimsoll_kube::{ConnectError, Election, Health, ListenError, Listener};
use tokio_util::sync::CancellationToken;

pub const LEASE: &str = "plimsoll-controller";
/// How long a Service may go on sending reviews to a pod that is terminating.
const ENDPOINT_REMOVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Listen(#[from] ListenError),
}

/// Runs until `stop`. It fails only on its arguments; whatever goes wrong in the cluster is retried.
pub async fn run(options: Options, stop: CancellationToken) -> Result<(), Error> {
    let connection = options.cluster.connect().await?;
    let health = Health::default();
    let stop_serving = CancellationToken::new();
    let running = health.readiness("process");
    running.pass();
    let context = Context::new(options, connection, health);
    let serve_health = async {
        if let Some(address) = context.options.listen {
            Listener::bind(address, "--listen").await?.serve(context.health.router(), None, stop_serving.clone()).await;
        }
        Ok(())
    };
    let work = async {
        if context.options.dry_run {
            stop.run_until_cancelled(rehearse(&context)).await;
        } else {
            compete(&context, &stop).await;
        }
        running.fail("shutting down");
        if context.admission.is_serving() && context.options.admission.webhook_url.is_none() {
            tokio::time::sleep(ENDPOINT_REMOVAL).await;
        }
        stop_serving.cancel();
        Ok(())
    };
    tokio::try_join!(serve_health, admission::serve_webhook(&context, &stop_serving), work)?;
    Ok(())
}

async fn rehearse(context: &Context) {
    tracing::info!("this is a dry run: nothing will be written");
    context.set_enforcement(Enforcement::Assumed);
    tokio::join!(cache::follow(context), reconcile(context));
}

async fn compete(context: &Context, stop: &CancellationToken) {
    let mut election = Election::new(context.client.clone(), &context.namespace, LEASE, context.options.lease_duration);
    let lead = async {
        loop {
            // A replica that cannot see the cluster must not keep the Lease from one that can.
            context.until_cache_is_complete().await;
            let term = async {
                context.begin_term();
                tokio::join!(admission::register(context), reconcile(context));
            };
            election.lead(term).await;
            context.end_term();
        }
    };
    stop.run_until_cancelled(async { tokio::join!(cache::follow(context), admission::follow_mode(context), lead) })
        .await;
    election.resign().await;
}

async fn reconcile(context: &Context) {
    tokio::join!(
        overcommit::reconcile_nodes(context),
        overcommit::report_on_configs(context),
        report::keep_reports(context),
        config::roll_out_configs(context),
        orphans::remove_orphans(context)
    );
}
