//! What the leader does. Each feature owns its queues, metrics and results, and imports no other.
//!
//! All of that is made when a term starts and dropped when it ends, since another leader may act before the next. A
//! feature spawns no task, or it would outlive its term.

mod config;
mod orphans;
pub(crate) mod overcommit;
mod report;

use crate::admission::{AdmissionStatus, Endpoint};
use crate::context::Context;
use crate::options::Options;

/// Runs every feature, for ever. A dry run has no `endpoint`, and registers no admission step.
pub(crate) async fn run_all(context: &Context, options: &Options, endpoint: Option<&Endpoint>) {
    let admission = AdmissionStatus::new(&context.health);
    tokio::join!(
        crate::admission::keep_registered(context, endpoint, &admission, options.decisions.overcommit),
        overcommit::run(context, &options.decisions, &admission),
        report::run(context, options.manage_reports),
        config::run(context, &options.config),
        orphans::run(context, options.manage_reports),
    );
}
