//! Which configuration each node gets.
//!
//! A KatalystCustomConfig ([`Registration`]) names a [`GroupVersionResource`], whose objects are [`Target`]s. [`validate`] says which of
//! them may serve, and a [`Rollout`] gives each node an [`Entry`]: one target, and the hash of one of its revisions.

mod content;
mod counted_map;
mod feedback;
mod history;
mod kind;
mod registration;
mod rollout;
mod selector;
mod target;
mod target_match;
mod validation;

use std::collections::BTreeMap;

pub use content::Content;
pub use counted_map::CountedMap;
pub use feedback::Feedback;
pub use history::{History, Revision};
pub use kind::{Entry, GroupVersionResource, Listed, ObjectKey};
pub use registration::{Registration, RegistrationError, Rules};
pub use rollout::{NodeRef, Progress, Rollout, RolloutInputs};
pub use selector::Selector;
pub use target::{Canary, NodeScope, Target};
pub use target_match::{TargetMatch, target_matches};
pub use validation::{TargetError, Validity, validate};

pub type Labels = BTreeMap<String, String>;
