//! The webhook's backstop: a ValidatingAdmissionPolicy that refuses what the webhook would have corrected.
//!
//! It covers every node that advertises more than it has. Pods go on being bound while no controller runs, so any of
//! those can have become over-full, and a policy cannot add up a node's pods.

use std::time::Duration;

use plimsoll_core::overcommit::StatusField;
use plimsoll_core::{PerResource, Resource};
use serde_json::{Value, json};

use super::cel::{self, Variables, amount, units};

/// How long a node is kept from becoming Ready again. A kubelet that starts reports Ready before it admits its pods, so
/// letting that through at once would kill them. Past five minutes, Kubernetes evicts them all in any case.
const RECOVERY_DELAY: Duration = Duration::from_secs(240);

/// The `variables` and `validations` of the policy.
pub(super) fn variables_and_validations() -> (Value, Value) {
    let mut variables = Variables::new();
    let enforced = PerResource::from_fn(|resource| variables.enforced("old", resource));
    let falls = Resource::ALL.map(|resource| {
        let [before, after] = ["oldObject", "object"].map(|object| amount(object, StatusField::Allocatable, resource));
        let physical = enforced[resource].physical(StatusField::Allocatable);
        format!("[{after}, {physical}].all(v, quantity(v).isLessThan(quantity({before})))")
    });
    let falls = variables.define("undoes_the_overcommit", falls.join(" || "));

    let shrank = Resource::ALL.map(|resource| {
        let incoming = variables.enforced("new", resource);
        let basis =
            variables.define(format!("{}_basis", resource.name()), units(resource, &enforced[resource].basis()));
        // If the webhook has seen the write, the kubelet's own figure is in the enforced amounts and no longer in the status.
        let reported = amount("object", StatusField::Capacity, resource);
        let noted = format!("{} ? {} : '0'", incoming.is_complete(), incoming.physical(StatusField::Capacity));
        let capacity = units(resource, "v");
        let tolerance = cel::tolerance(resource, &basis);
        format!("[{reported}, {noted}].exists(v, {capacity} > 0 && {capacity} + {tolerance} < {basis})")
    });
    let shrank = variables.define("lost_hardware", shrank.join(" || "));

    // Nodes that could never become Ready again could not run the controller, whose webhook would end this.
    let ready = |object| format!("{object}.status.?conditions.orValue([]).filter(c, c.type == 'Ready')");
    let before = variables.define("ready_before", ready("oldObject"));
    let after = variables.define("ready_after", ready("object"));
    let waited = format!(
        "timestamp(after.lastHeartbeatTime) - timestamp(before.lastTransitionTime) >= duration('{}s')",
        RECOVERY_DELAY.as_secs()
    );
    let recovers = format!(
        "{after}.exists(after, after.status == 'True' && {before}.all(before, before.status != 'True' && {waited}))"
    );
    let recovers = variables.define("becomes_ready", recovers);

    let validation = json!({
        "expression": format!("!({}) || !{falls} || {shrank} || {recovers}", cel::is_ours_to_admit()),
        "message": "this could put the node's allocatable below what its pods request, and Plimsoll's webhook is not \
                    there to correct it; start the Plimsoll controller, or to accept the risk run \
                    `kubectl delete validatingadmissionpolicybinding overcommit.plimsoll.dev`",
    });
    (variables.into_json(), json!([validation]))
}
