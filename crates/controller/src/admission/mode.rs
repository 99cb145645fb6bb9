//! Which admission step this cluster gets.

use std::fmt;
use std::time::Duration;

use kube::Client;
use plimsoll_kube::{ApiCall, ApiError, Backoff, ThrottledWarning};

use super::objects::GROUP;
use crate::Enforce;
use crate::context::Context;

/// An upgrade of the cluster can bring policies.
const REDISCOVER_AFTER: Duration = Duration::from_secs(600);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Support {
    pub(super) mode: Mode,
    /// The version in which the API server serves MutatingAdmissionPolicies, if it does.
    pub(super) policy_version: Option<&'static str>,
}

pub(crate) async fn follow_mode(context: &Context) {
    let mut backoff = Backoff::default();
    let mut warning = ThrottledWarning::default();
    loop {
        let policy_version = match discover(&context.client).await {
            Ok(version) => version,
            Err(error) => {
                warning.warn(error);
                tokio::time::sleep(backoff.next_delay()).await;
                continue;
            }
        };
        let mode = match (context.options.admission.enforce, policy_version) {
            (Enforce::Policy, _) | (Enforce::Auto, Some(_)) => Mode::Policy,
            (Enforce::Webhook, _) | (Enforce::Auto, None) => Mode::Webhook,
        };
        plimsoll_kube::publish(&context.admission.support, Some(Support { mode, policy_version }));
        backoff.reset();
        tokio::time::sleep(REDISCOVER_AFTER).await;
    }
}

pub(super) async fn discover(client: &Client) -> Result<Option<&'static str>, ApiError> {
    for version in ["v1", "v1beta1"] {
        match client
            .list_api_group_resources(&format!("{GROUP}/{version}"))
            .in_order_to("discover admission policies")
            .await
        {
            Ok(served) if served.resources.iter().any(|resource| resource.name == "mutatingadmissionpolicies") => {
                return Ok(Some(version));
            }
            Err(error) if !error.is_kind_missing() => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}
