//! Which configuration each node gets.
//!
//! A KatalystCustomConfig ([`Registration`]) names a [`Kind`], whose objects are [`Target`]s. [`judge`] says which of
//! them may serve, and a [`Rollout`] gives each node an [`Entry`]: one target, and the hash of one of its revisions.

mod census;
mod content;
mod feedback;
mod history;
mod kind;
mod registration;
mod rollout;
mod selector;
mod standing;
mod target;
mod validation;

use std::collections::BTreeMap;

pub use census::Census;
pub use content::Content;
pub use feedback::Feedback;
pub use history::{History, Revision};
pub use kind::{Entry, Key, Kind, Listed};
pub use registration::{Objection, Registration, Rules};
pub use rollout::{Member, Offer, Progress, Rollout};
pub use selector::Selector;
pub use standing::{Standing, standings};
pub use target::{Canary, Scope, Target};
pub use validation::{Fault, Verdict, judge};

pub type Labels = BTreeMap<String, String>;
