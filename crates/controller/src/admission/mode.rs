//! Which admission step this cluster gets.

use std::fmt;

use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::ApiError;

use crate::access::Reader;
use crate::options::Enforce;
use crate::registration::GROUP;

/// The two forms of the admission step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Policy,
    Webhook,
}

impl Mode {
    /// Names the step in a condition and in a probe.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Policy => "AdmissionPolicy",
            Self::Webhook => "Webhook",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Policy => "admission policy",
            Self::Webhook => "webhook",
        })
    }
}

/// The form to use, and what the API server has for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Support {
    pub(super) mode: Mode,
    /// The version in which the API server serves MutatingAdmissionPolicies, if it does.
    pub(super) policy_version: Option<&'static str>,
}

impl Support {
    pub(super) async fn discover(reader: &Reader, enforce: Enforce) -> Result<Self, ApiError> {
        let mut policy_version = None;
        for version in ["v1", "v1beta1"] {
            let resource = "mutatingadmissionpolicies".into();
            if reader
                .is_served(&GroupVersionResource { group: GROUP.into(), version: version.into(), resource })
                .await?
            {
                policy_version = Some(version);
                break;
            }
        }
        let mode = match (enforce, policy_version) {
            (Enforce::Policy, _) | (Enforce::Auto, Some(_)) => Mode::Policy,
            (Enforce::Webhook, _) | (Enforce::Auto, None) => Mode::Webhook,
        };
        Ok(Self { mode, policy_version })
    }
}
