//! What happens to one write of a Node's status. The controller's admission policy says the same in CEL.

use std::cmp::Ordering;

use super::{Ratio, Size};
use crate::{Quantity, Resource};

/// Memory that moves by no more than one part in this many is the same hardware under another kernel or firmware.
pub const MEMORY_TOLERANCE_DIVISOR: u8 = 20;

/// What one resource of a node is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EnforcedAmounts {
    pub advertised: Size,
    /// What the kubelet last reported.
    pub physical: Size,
    /// The physical capacity for which `advertised` was worked out.
    pub basis: Quantity,
    pub ratio: Ratio,
    pub pinned: Quantity,
}

/// One resource in a write to a Node's status.
#[derive(Clone, Copy, Debug, Default)]
pub struct StatusWrite {
    pub stored: Size,
    pub incoming: Size,
    /// What the incoming object's own annotations call advertised. A stale copy of the Node repeats these.
    pub labelled_advertised: Size,
    /// What Katalyst's webhook, if it ran first, took out of this write. It does not know an echo from news.
    pub noted_by_katalyst: Size,
    /// The physical size in the incoming object's own annotations. It is new if Plimsoll's step has seen this write before.
    pub already_found: Option<Size>,
}

impl EnforcedAmounts {
    /// The allocatable that the node steps down to, or is at.
    pub fn target(&self, resource: Resource) -> Quantity {
        self.ratio.amplify(resource, self.physical.allocatable, self.pinned)
    }

    /// The enforced amounts after `write`, whose amounts are then replaced by the advertised ones.
    pub fn admit(&self, resource: Resource, write: &StatusWrite) -> Self {
        self.with_physical(resource, self.physical_after(write))
    }

    /// Only lost hardware lowers the allocatable. Any other fall is left to the controller, which can see the pods.
    pub(super) fn with_physical(&self, resource: Resource, physical: Size) -> Self {
        let resize = resize(resource, self.basis, physical.capacity);
        let target = Self { physical, ..*self }.target(resource);
        let allocatable = match resize {
            Ordering::Less => target,
            Ordering::Equal => physical.allocatable.max(self.advertised.allocatable),
            Ordering::Greater => target.max(self.advertised.allocatable),
        };
        let basis = if resize.is_eq() { self.basis } else { physical.capacity };
        Self { advertised: Size { allocatable, ..physical }, physical, basis, ..*self }
    }

    /// Who writes proves nothing: the kubelet leaves out what it believes unchanged, and others send back what they
    /// read. So an amount is physical only if it is none that was advertised.
    fn physical_after(&self, write: &StatusWrite) -> Size {
        let known = write.already_found.unwrap_or(self.physical);
        Size::from_fn(|field| {
            let echoes = [write.stored[field], self.advertised[field], write.labelled_advertised[field]];
            [write.incoming[field], write.noted_by_katalyst[field]]
                .into_iter()
                .find(|amount| *amount > Quantity::ZERO && !echoes.contains(amount))
                .filter(|amount| *amount != known[field])
                .unwrap_or(known[field])
        })
    }
}

/// Whether the hardware has shrunk, stayed or grown between two readings of its capacity.
pub(super) fn resize(resource: Resource, before: Quantity, after: Quantity) -> Ordering {
    let change = before.max(after) - before.min(after);
    if resource == Resource::Memory && change.times(MEMORY_TOLERANCE_DIVISOR.into()) <= before {
        return Ordering::Equal;
    }
    after.cmp(&before)
}

#[cfg(test)]
mod tests {
    use super::super::size::size;
    use super::*;
    use crate::quantity::q;

    fn doubled(physical: &str, advertised: &str, pinned: &str) -> EnforcedAmounts {
        let physical = size(physical);
        let advertised = size(advertised);
        EnforcedAmounts {
            advertised,
            physical,
            basis: physical.capacity,
            ratio: "2".parse().unwrap(),
            pinned: q(pinned),
        }
    }

    #[test]
    fn only_an_amount_that_was_never_advertised_is_physical() {
        let enforced = doubled("30/32", "60/64", "0");
        for (case, incoming, labelled, noted, want) in [
            ("heartbeat", "30/32", "60/64", "0/0", "30/32"),
            ("another client patches a condition", "60/64", "60/64", "0/0", "30/32"),
            ("a stale copy is written back", "90/96", "90/96", "0/0", "30/32"),
            ("the kubelet omits the capacity", "29/64", "60/64", "0/0", "29/32"),
            ("the kubelet cannot read the machine", "0/0", "60/64", "0/0", "30/32"),
            ("Katalyst's webhook hid a resize", "60/64", "60/64", "14/16", "14/16"),
            ("Katalyst's webhook mistook the advertised amount", "60/64", "60/64", "60/64", "30/32"),
        ] {
            let write = StatusWrite {
                stored: size("60/64"),
                incoming: size(incoming),
                labelled_advertised: size(labelled),
                noted_by_katalyst: size(noted),
                already_found: None,
            };
            assert_eq!(enforced.admit(Resource::Cpu, &write).physical, size(want), "{case}");
        }
    }

    #[test]
    fn admitting_a_write_twice_changes_nothing() {
        let enforced = doubled("30/32", "56/32", "4");
        for report in ["30/32", "28/32", "14/16", "1/2", "58/60", "62/64"] {
            let write = StatusWrite { stored: enforced.advertised, incoming: size(report), ..StatusWrite::default() };
            let once = enforced.admit(Resource::Cpu, &write);
            let incoming = once.advertised;
            let already_found = Some(once.physical);
            let again = StatusWrite { incoming, labelled_advertised: incoming, already_found, ..write };
            assert_eq!(enforced.admit(Resource::Cpu, &again), once, "{report}");
        }
    }

    #[test]
    fn only_lost_hardware_lowers_the_amounts() {
        let cpu = (Resource::Cpu, doubled("30/32", "56/32", "4"));
        let memory = (Resource::Memory, doubled("90Gi/100Gi", "180Gi/100Gi", "0"));
        for (case, (resource, enforced), reports, want) in [
            ("more is reserved", cpu, &["26/32"][..], "56/32"),
            (
                "a capacity that an earlier release amplified",
                (Resource::Cpu, doubled("30/32", "56/60", "4")),
                &["30/32"],
                "56/32",
            ),
            ("half the CPUs are gone", cpu, &["14/16"], "24/16"),
            ("and then more is reserved", cpu, &["14/16", "12/16"], "24/16"),
            ("more CPUs", cpu, &["46/48"], "88/48"),
            ("and back again", cpu, &["46/48", "30/32"], "56/32"),
            ("a new kernel keeps more memory", memory, &["85Gi/95Gi"], "180Gi/95Gi"),
            ("small losses add up", memory, &["85Gi/95Gi", "84Gi/94Gi"], "168Gi/94Gi"),
        ] {
            let enforced = reports.iter().fold(enforced, |enforced, report| {
                let write =
                    StatusWrite { stored: enforced.advertised, incoming: size(report), ..StatusWrite::default() };
                enforced.admit(resource, &write)
            });
            assert_eq!(enforced.advertised, size(want), "{case}");
        }
    }
}
