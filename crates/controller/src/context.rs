use plimsoll_kube::{ApiError, Health, Leadership, WorkQueue};

use crate::access::{Reader, Writer};
use crate::state::ClusterState;

/// All that a feature may touch. It has no client: what is not in the state is read through the reader, and every
/// change goes through the writer.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) state: ClusterState,
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
    /// Where metrics are registered.
    pub(crate) health: Health,
}

impl Context {
    /// Its writer stops when the term ends, and its metrics go when it is dropped.
    pub(crate) fn for_term(&self, leadership: Leadership) -> Self {
        Self { writer: self.writer.for_term(leadership), health: self.health.scope(), ..self.clone() }
    }

    /// Calls `reconcile` for each name that comes due, but only while the state is current. A name that fails comes
    /// back after a backoff, to be decided afresh.
    pub(crate) async fn work_through(
        &self,
        queue: &WorkQueue,
        concurrency: usize,
        reconcile: impl AsyncFn(&str) -> Result<(), ApiError>,
    ) {
        let work = async |name: String| {
            self.state.until_current().await;
            reconcile(&name).await
        };
        queue.run(concurrency, work).await;
    }
}
