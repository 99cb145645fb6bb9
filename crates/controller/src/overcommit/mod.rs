//! Carries out the core's overcommit decisions, and reports on them.

pub(crate) mod annotations;
mod configs;
mod nodes;
mod patch;
mod status;

pub(crate) use configs::{STATUS_DELAY, report_on_configs};
pub(crate) use nodes::reconcile_nodes;
use plimsoll_api::node::NodeStatus;
use plimsoll_core::Resource;
use plimsoll_core::overcommit::{Size, StatusField};
pub(crate) use status::Outcome;

pub(crate) fn status_size(status: Option<&NodeStatus>, resource: Resource) -> Size {
    let amount = |field| {
        let amounts = match field {
            StatusField::Allocatable => &status?.allocatable,
            StatusField::Capacity => &status?.capacity,
        };
        amounts.as_ref()?.get(resource.name())?.0.parse().ok()
    };
    Size::from_fn(|field| amount(field).unwrap_or_default())
}
