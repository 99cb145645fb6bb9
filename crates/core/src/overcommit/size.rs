//! A resource's allocatable and capacity.

use std::ops::Index;

use crate::Quantity;

/// One of the two places in a Node's status that state an amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusField {
    Allocatable,
    Capacity,
}

impl StatusField {
    pub const ALL: [Self; 2] = [Self::Allocatable, Self::Capacity];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allocatable => "allocatable",
            Self::Capacity => "capacity",
        }
    }
}

/// What a node has of one resource. Zero stands for an amount that is not stated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub allocatable: Quantity,
    pub capacity: Quantity,
}

impl Size {
    pub fn from_fn(mut amount: impl FnMut(StatusField) -> Quantity) -> Self {
        Self { allocatable: amount(StatusField::Allocatable), capacity: amount(StatusField::Capacity) }
    }

    pub fn is_stated(&self) -> bool {
        self.allocatable > Quantity::ZERO && self.capacity > Quantity::ZERO
    }
}

impl Index<StatusField> for Size {
    type Output = Quantity;

    fn index(&self, field: StatusField) -> &Quantity {
        match field {
            StatusField::Allocatable => &self.allocatable,
            StatusField::Capacity => &self.capacity,
        }
    }
}

/// Reads `"30/32"` as allocatable and capacity.
#[cfg(test)]
pub(super) fn size(text: &str) -> Size {
    let (allocatable, capacity) = text.split_once('/').unwrap();
    Size { allocatable: allocatable.parse().unwrap(), capacity: capacity.parse().unwrap() }
}
