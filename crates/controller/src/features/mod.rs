//! What the leader does. Each feature owns its queues, metrics and results, and imports no other.
//!
//! All of that is made when a term starts and dropped when it ends, since another leader may act before the next. A
//! feature spawns no task, or it would outlive its term.

mod config;
mod estimate;
mod orphans;
pub(crate) mod overcommit;
mod placement;
mod relief;
mod report;

use crate::admission::{AdmissionStatus, Endpoint};
use crate::context::Context;
use crate::guard::GuardStatus;
use crate::options::Options;

/// Runs every feature, for ever. A dry run has no `endpoint`, and registers nothing.
pub(crate) async fn run_all(context: &Context, options: &Options, endpoint: Option<&Endpoint>) {
    let admission = AdmissionStatus::new(&context.health);
    let guard = GuardStatus::new(&context.health, endpoint.map(|endpoint| endpoint.namespace.as_str()));
    tokio::join!(
        crate::admission::keep_registered(context, endpoint, &admission, options.decisions.overcommit),
        crate::guard::keep_registered(context, endpoint, &guard, options.decisions.overcommit),
        overcommit::run(context, &options.decisions, &admission, &guard),
        estimate::run(context, &options.decisions),
        placement::run(context, &options.placement),
        relief::run(context, &options.decisions),
        report::run(context, options.manage_reports),
        config::run(context, &options.config),
        orphans::run(context, options.manage_reports),
    );
}
