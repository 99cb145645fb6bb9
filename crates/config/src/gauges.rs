use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::Health;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

/// Where a program's configuration of one kind stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Defaults,
    Current,
    /// The last good content stands in, since the API server cannot be asked.
    Unconfirmed,
    /// The node is to run content that cannot be fetched or applied.
    Failed,
}

#[derive(Clone)]
pub(crate) struct Gauges(Family<[(&'static str, String); 2], Gauge>);

impl Gauges {
    pub(crate) fn new(health: &Health) -> Self {
        Self(
            health.metric(
                "plimsoll_config_state",
                "1 for the state of each kind: defaults, current, unconfirmed or failed",
            ),
        )
    }

    pub(crate) fn show(&self, kind: &GroupVersionResource, shown: State) {
        for (state, name) in [
            (State::Defaults, "defaults"),
            (State::Current, "current"),
            (State::Unconfirmed, "unconfirmed"),
            (State::Failed, "failed"),
        ] {
            self.0.get_or_create(&[("kind", kind.crd_name()), ("state", name.into())]).set((state == shown).into());
        }
    }
}
