//! Finds out whether the API server really asks the guard.

use kube::Client;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Health};
use serde::de::IgnoredAny;

use super::objects::WEBHOOKS;
use crate::access::{Reader, Write, Writer};
use crate::options::DEFAULT_QPS;

/// No such pod exists. The guard refuses to bind it, and that refusal is the answer.
pub(super) const PROBE_POD: &str = "plimsoll-guard-probe";
pub(super) const ANSWER: &str = "the guard answers";
/// Starts the answer of a replica that cannot hand the probe to the leader.
pub(super) const CUT_OFF: &str = "a standby cannot hand bindings to the leader: ";

/// Why a probe was not answered.
#[derive(Debug, thiserror::Error)]
pub enum Silence {
    #[error("the guard is not registered")]
    Unregistered,
    #[error(
        "the API server cannot reach the guard; check --webhook-service or --webhook-url, and any firewall in between"
    )]
    Unreachable,
    #[error("{CUT_OFF}{0}")]
    CutOff(String),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the guard has no certificate; the controller's log says why")]
    NoCertificate,
}

/// Sends a binding that is not stored.
pub(super) async fn ask(writer: &Writer) -> Result<(), Silence> {
    let binding = Write::try_binding(ObjectKey::new("default", PROBE_POD), "no-node");
    let Err(error) = writer.turn().await.send::<IgnoredAny>(binding).await else { return Err(Silence::Unreachable) };
    let message = error.status().map_or("", |status| &status.message);
    match message.split_once(CUT_OFF) {
        _ if message.ends_with(ANSWER) => Ok(()),
        Some((_, why)) => Err(Silence::CutOff(why.into())),
        None if error.is_not_found() => Err(Silence::Unreachable),
        None => Err(error.into()),
    }
}

/// Why the guard does not answer, if it does not.
pub async fn guard_silence(client: &Client) -> Result<Option<Silence>, ApiError> {
    if !WEBHOOKS.exists(&Reader::new(client.clone())).await? {
        return Ok(Some(Silence::Unregistered));
    }
    match ask(&Writer::new(client.clone(), DEFAULT_QPS, &Health::default())).await {
        Err(Silence::Api(error)) => Err(error),
        result => Ok(result.err()),
    }
}
