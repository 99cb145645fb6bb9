//! Finding the physical size of a node that carries no annotations of Plimsoll's.

use super::{Ratio, Size};
use crate::{Quantity, Resource};

/// Katalyst's annotations for one resource. Amounts that are missing are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KatalystAnnotations {
    pub original: Size,
    pub overcommit: Size,
    pub set_ratio: Option<Ratio>,
    pub realtime_ratio: Option<Ratio>,
}

impl KatalystAnnotations {
    /// The physical size behind `status`, which Katalyst's webhook may or may not have amplified.
    pub(super) fn physical(&self, resource: Resource, status: Size, pinned: Quantity) -> Size {
        let ratio = self.set_ratio.map_or(Ratio::ONE, |set| self.realtime_ratio.map_or(set, |live| set.min(live)));
        // Another client's write has made the webhook record the amplified amounts as the original ones.
        let is_spoilt = ratio > Ratio::ONE && status == self.overcommit && status == self.original;
        Size::from_fn(|field| {
            let shown = status[field];
            let original = self.original[field];
            let enforced = shown == self.overcommit[field];
            // Until its controller has set the amounts, the webhook multiplies by itself, in floating point.
            let product = ratio.amplify(resource, original, Quantity::ZERO);
            let multiplied = product.max(shown) - product.min(shown) <= resource.unit().times(2);
            if is_spoilt {
                ratio.undo(resource, shown, pinned)
            } else if original > Quantity::ZERO && (enforced || multiplied) {
                original
            } else {
                shown
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::size::size;
    use super::*;

    #[test]
    fn sees_through_what_katalyst_amplified() {
        for (case, status, original, overcommit, ratio, want) in [
            ("never touched", "30/32", "0/0", "0/0", None, "30/32"),
            ("in no pool", "30/32", "30/32", "30/32", Some("1"), "30/32"),
            ("amplified", "60/64", "30/32", "60/64", Some("2"), "30/32"),
            ("amplified by the webhook alone", "3449m/4600m", "3/4", "0/0", Some("1.15"), "3/4"),
            ("amplified by Plimsoll, which lost its own", "60/32", "30/32", "60/32", Some("2"), "30/32"),
            ("its record is spoilt", "60/64", "60/64", "60/64", Some("2"), "30/32"),
            ("its webhook is gone and the node has grown", "46/48", "30/32", "60/64", Some("2"), "46/48"),
            ("a ratio that Plimsoll would refuse", "9k/9600", "30/32", "9k/9600", None, "30/32"),
        ] {
            let annotations = KatalystAnnotations {
                original: size(original),
                overcommit: size(overcommit),
                set_ratio: ratio.map(|text: &str| text.parse().unwrap()),
                realtime_ratio: None,
            };
            assert_eq!(annotations.physical(Resource::Cpu, size(status), Quantity::ZERO), size(want), "{case}");
        }
    }
}
