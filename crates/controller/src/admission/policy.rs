//! The admission step in CEL. It mirrors `EnforcedAmounts::admit` and [`super::review`]; one table of cases tests them all.

use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_core::Resource;
use plimsoll_core::config::ObjectKey;
use plimsoll_core::overcommit::StatusField;
use serde_json::{Value, json};

use super::cel::{self, AmountList, Variables, amount, annotation, units};
use super::mode::Mode;
use super::review::CARRIED_OVER;
use super::{HEARTBEAT_PERIOD, MAX_CONDITIONS, PROBE_ANSWER};
use plimsoll_api::overcommit::annotations::AMOUNT_FIELDS;

/// The `variables` and `mutations` of the MutatingAdmissionPolicy. `account` is the controller's.
///
/// There is one mutation, since for each the API server encodes and decodes the whole Node, which costs more than the CEL.
pub(super) fn variables_and_mutations(account: Option<&ObjectKey>) -> (Value, Value) {
    let mut variables = Variables::new();
    let drops_the_label = variables.define("drops_the_label", cel::drops_the_label());
    let is_in_force = account.map_or("true".into(), |it| cel::is_installed_or_overfull(&it.namespace, &it.name));
    let is_in_force = variables.define("is_in_force", is_in_force);
    let keeps_the_marks =
        variables.define("keeps_the_marks", format!("!{drops_the_label} && {}", cel::keeps_the_annotations()));
    let is_routine =
        variables.define("is_routine", format!("{keeps_the_marks} && {}", cel::repeats_the_physical_amounts()));
    let needs_work = format!("{is_routine} || !({keeps_the_marks} && {})", cel::repeats_the_advertised_amounts());
    let applies =
        variables.define("applies", format!("{} && ({needs_work}) && {is_in_force}", cel::is_ours_to_admit()));
    let is_quiet = is_quiet_heartbeat(&mut variables);
    let amounts: Vec<_> =
        Resource::ALL.into_iter().flat_map(|resource| enforce_amounts(&mut variables, resource)).collect();

    let when = |condition: &str, patch: String| format!("({condition} ? [{patch}] : [])");
    let mut steps = Vec::new();
    for (parent, child) in [("metadata", "annotations"), ("status", "allocatable"), ("status", "capacity")] {
        steps.push(when(&format!("!has(object.{parent}.{child})"), add(&format!("/{parent}/{child}"), "{}")));
    }
    steps.push(when(&format!("{drops_the_label} && !has(object.metadata.labels)"), add("/metadata/labels", "{}")));
    steps
        .push(when(&drops_the_label, add(&format!("/metadata/labels/{}", keys::MANAGED.replace('/', "~1")), "'true'")));
    for key in CARRIED_OVER {
        steps.push(when(&format!("'{key}' in variables.old"), add(&pointer(key), &annotation("old", key))));
    }
    steps.push(format!("[{}]", amounts.join(",\n")));
    // What the steps come to for nearly every write, at a fraction of their cost.
    let routine = Resource::ALL.map(|resource| {
        let stored = amount("oldObject", StatusField::Allocatable, resource);
        add(&format!("/status/allocatable/{}", resource.name()), &stored)
    });
    let for_amounts = format!("({is_routine} ? [{}] : {})", routine.join(", "), steps.join(" +\n"));
    let for_heartbeat = format!("({is_quiet} ? {} : [])", old_heartbeat_times());

    let is_asked = format!("{} == '{}'", annotation("new", keys::PROBE), Mode::Policy.reason());
    let probe = when(
        &format!("{} && {is_asked} && {is_in_force}", cel::is_probe()),
        add(&pointer(keys::PROBE), &format!("'{PROBE_ANSWER}'")),
    );
    let expression = format!("({applies} ? {for_amounts} + {for_heartbeat} : []) + {probe}");
    (variables.into_json(), json!([{ "patchType": "JSONPatch", "jsonPatch": { "expression": expression } }]))
}

fn add(path: &str, value: &str) -> String {
    format!("JSONPatch{{op: 'add', path: '{path}', value: {value}}}")
}

/// The patches for one resource.
fn enforce_amounts(variables: &mut Variables, resource: Resource) -> Vec<String> {
    let name = resource.name();
    let enforced = variables.enforced("old", resource);
    let incoming_enforced = variables.enforced("new", resource);
    let physical = StatusField::ALL.map(|field| physical(variables, resource, field, &enforced, &incoming_enforced));
    let capacity = &physical[StatusField::Capacity as usize];
    let basis = variables.define(format!("{name}_basis"), units(resource, &enforced.basis()));
    let change = variables.define(format!("{name}_change"), format!("{} - {basis}", units(resource, capacity)));
    let tolerance = cel::tolerance(resource, &basis);
    let shrank = variables.define(format!("{name}_shrank"), format!("{change} + {tolerance} < 0"));
    let resized = variables.define(format!("{name}_resized"), format!("{shrank} || {change} > {tolerance}"));
    let billionths =
        variables.define(format!("{name}_ratio"), format!("int(double({}) * 1e9 + 0.5)", enforced.ratio()));

    let allocatable = &physical[StatusField::Allocatable as usize];
    let standing = enforced.advertised(StatusField::Allocatable);
    let amplified = amplified(variables, resource, allocatable, &billionths, &enforced);
    let offer = variables.define(format!("{name}_offer"), format!("{resized} ? {amplified} : {allocatable}"));
    let choice = format!("{shrank} || quantity({offer}).isGreaterThan(quantity({standing})) ? {offer} : {standing}");
    let advertised = [variables.define(format!("{name}_advertised"), choice), capacity.clone()];

    let mut patches = Vec::new();
    for field in StatusField::ALL {
        let index = field as usize;
        patches.push(add(&format!("/status/{}/{name}", field.name()), &advertised[index]));
        patches.push(add(&pointer(&katalyst::overcommit(field.name(), name)), &advertised[index]));
        patches.push(add(&pointer(&katalyst::original(field.name(), name)), &physical[index]));
    }
    let rest = [format!("({resized} ? {capacity} : {})", enforced.basis()), enforced.ratio(), enforced.pinned()];
    let values = advertised.iter().chain(&physical).chain(&rest);
    let pairs: Vec<_> =
        AMOUNT_FIELDS.iter().zip(values).map(|(field, value)| format!("'{field}=' + {value}")).collect();
    patches.push(add(&pointer(&keys::amounts(name)), &pairs.join(" + ',' + ")));
    patches
}

/// The physical amount after this write: the first candidate that is no echo of an advertised amount.
fn physical(
    variables: &mut Variables,
    resource: Resource,
    field: StatusField,
    enforced: &AmountList,
    incoming: &AmountList,
) -> String {
    let name = resource.name();
    let prefix = format!("{}_{}", resource.name(), field.name());
    let [before, noted] =
        ["old", "new"].map(|annotations| annotation(annotations, &katalyst::original(field.name(), name)));
    let noted = format!("{noted} != {before} ? {noted} : '0'");
    let labelled = annotation("new", &katalyst::overcommit(field.name(), name));
    let echoes = format!("[{}, {}, {labelled}]", amount("oldObject", field, resource), enforced.advertised(field));
    let news = variables.define(
        format!("{prefix}_news"),
        format!(
            "[{}, {noted}].filter(v, v != '0' && isQuantity(v) && quantity(v).isGreaterThan(quantity('0')) \
             && !{echoes}.exists(e, isQuantity(e) && quantity(e).compareTo(quantity(v)) == 0))",
            amount("object", field, resource),
        ),
    );
    let already_found =
        format!("{} ? {} : {}", incoming.is_complete(), incoming.physical(field), enforced.physical(field));
    let known = variables.define(format!("{prefix}_known"), already_found);
    let differs = format!("size({news}) > 0 && quantity({news}[0]).compareTo(quantity({known})) != 0");
    variables.define(format!("{prefix}_physical"), format!("{differs} ? {news}[0] : {known}"))
}

/// `(physical − pinned) × ratio + pinned`, multiplied in parts that each fit in 64 bits.
fn amplified(
    variables: &mut Variables,
    resource: Resource,
    physical: &str,
    billionths: &str,
    enforced: &AmountList,
) -> String {
    let prefix = resource.name();
    let all = variables.define(format!("{prefix}_units"), units(resource, physical));
    let pinned = units(resource, &enforced.pinned());
    let shared = variables.define(format!("{prefix}_shared"), format!("{all} > {pinned} ? {all} - {pinned} : 0"));
    let billion = 1_000_000_000;
    let suffix = if resource == Resource::Cpu { "m" } else { "" };
    let whole = format!("({billionths} / {billion})");
    let fraction = format!("({billionths} % {billion})");
    let product = format!(
        "{shared} * {whole} + {shared} / {billion} * {fraction} + {shared} % {billion} * {fraction} / {billion}"
    );
    format!("string({product} + {all} - {shared}) + '{suffix}'")
}

/// Whether the kubelet writes only because the amounts are not its own, and has been heard from lately.
fn is_quiet_heartbeat(variables: &mut Variables) -> String {
    let differs = |resource| {
        StatusField::ALL
            .map(|field| format!("{} != {}", amount("object", field, resource), amount("oldObject", field, resource)))
            .join(" || ")
    };
    variables.define(
        "is_quiet_heartbeat",
        format!(
            "({}) && has(object.status.conditions) && has(oldObject.status.conditions) \
             && size(object.status.conditions) == size(oldObject.status.conditions) \
             && size(object.status.conditions) <= {MAX_CONDITIONS} \
             && object.status.conditions.all(index, new, [oldObject.status.conditions[index]].all(old, {}))",
            Resource::ALL.map(differs).join(" || "),
            says_nothing_new(),
        ),
    )
}

/// Of the conditions `old` and `new`. It must not fail on any, or the amounts would not be held either.
fn says_nothing_new() -> String {
    let same =
        ["type", "status", "reason", "message"].map(|field| format!("old.?{field} == new.?{field}")).join(" && ");
    let have_times = ["old", "new"].map(|it| format!("has({it}.lastHeartbeatTime) && {it}.lastHeartbeatTime != null"));
    let age = "timestamp(new.lastHeartbeatTime) - timestamp(old.lastHeartbeatTime)";
    // A difference of centuries is an error, which `&&` overlooks if another part is false.
    let is_near = "string(new.lastHeartbeatTime).substring(0, 2) == string(old.lastHeartbeatTime).substring(0, 2)";
    format!(
        "{same} && (old.?lastHeartbeatTime == new.?lastHeartbeatTime \
         || ({} && {is_near} && {age} > duration('0s') && {age} < duration('{}s')))",
        have_times.join(" && "),
        HEARTBEAT_PERIOD.as_secs()
    )
}

/// The patches that put each condition's heartbeat back. Their values are strings: from Kubernetes 1.37, a list or map
/// that is taken straight from an object cannot be the value of a patch.
fn old_heartbeat_times() -> String {
    let old = "oldObject.status.conditions[index]";
    format!(
        "object.status.conditions.transformList(index, new, new.?lastHeartbeatTime != {old}.?lastHeartbeatTime, \
         JSONPatch{{op: 'add', path: '/status/conditions/' + string(index) + '/lastHeartbeatTime', \
         value: string({old}.lastHeartbeatTime)}})"
    )
}

/// The JSON pointer to an annotation.
fn pointer(key: &str) -> String {
    format!("/metadata/annotations/{}", key.replace('/', "~1"))
}
