//! Failed requests, put in words that name the cause and the remedy.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kube::client::AuthError;
use kube::core::Status;

use crate::client::{certificate_remedy, credential_failure};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Bounds what a proxy in between can ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// A request to the API server that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {explanation}")]
pub struct ApiError {
    action: String,
    explanation: String,
    cause: Cause,
    waited: Duration,
}

#[derive(Clone, Debug)]
enum Cause {
    /// The API server answered with an error.
    Refused(Arc<Status>),
    /// The reply came, but could not be read.
    Undecodable,
    Unanswered,
    /// The request was never sent.
    Withheld,
}

impl ApiError {
    pub(crate) fn new(action: impl fmt::Display, error: &kube::Error) -> Self {
        let (cause, explanation) = match error {
            kube::Error::Api(status) => (Cause::Refused(Arc::new(*status.clone())), explain(status)),
            kube::Error::SerdeError(_) => (Cause::Undecodable, causes(error)),
            _ => return Self::unanswered(action, &causes(error)),
        };
        Self { action: action.to_string(), explanation, cause, waited: Duration::ZERO }
    }

    pub(crate) fn unanswered(action: impl fmt::Display, cause: &str) -> Self {
        let remedy =
            certificate_remedy(cause).unwrap_or("check that the API server is up and that its address is right");
        Self {
            action: action.to_string(),
            explanation: format!("{cause}; {remedy}"),
            cause: Cause::Unanswered,
            waited: Duration::ZERO,
        }
    }

    /// For a request that this program decided not to send.
    pub fn withheld(action: impl fmt::Display, why: &str) -> Self {
        Self { action: action.to_string(), explanation: why.into(), cause: Cause::Withheld, waited: Duration::ZERO }
    }

    pub(crate) fn after_waiting(self, waited: Duration) -> Self {
        Self { waited, ..self }
    }

    /// How long a watch had been trying to open. An API server that is starting takes connections, and lets them wait.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// What the API server answered. Its causes tell, for instance, a disruption budget's 429 from throttling.
    pub fn status(&self) -> Option<&Status> {
        if let Cause::Refused(status) = &self.cause { Some(status) } else { None }
    }

    /// How long the API server has asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.status()?.details.as_ref()?.retry_after_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()).min(LONGEST_RETRY_AFTER))
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The object is not there, though its kind is.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404) && !self.is_kind_missing()
    }

    pub fn is_kind_missing(&self) -> bool {
        self.status().is_some_and(is_kind_missing)
    }

    pub fn is_undecodable(&self) -> bool {
        matches!(self.cause, Cause::Undecodable)
    }

    /// The object breaks a rule of its schema.
    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    /// Someone else wrote first.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The API server has too much to do. A 429 with a cause is about one object instead.
    pub fn is_throttled(&self) -> bool {
        let has_cause = |status: &Status| status.details.as_ref().is_some_and(|details| !details.causes.is_empty());
        self.status().is_some_and(|status| status.code == 429 && !has_cause(status))
    }

    /// The API server has answered that it did not carry the request out.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400..500))
    }

    /// The resourceVersion is too old for the API server to go on from.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    /// The same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Unanswered) || matches!(self.code(), Some(401 | 429 | 500..))
    }

    fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }
}

/// The API server names the object that it cannot find, unless it does not know the whole kind.
fn is_kind_missing(status: &Status) -> bool {
    status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty())
}

fn explain(status: &Status) -> String {
    match status.code {
        _ if is_kind_missing(status) => {
            "the cluster does not know this kind; install the CRDs with `plimsoll crds | kubectl apply -f -`".into()
        }
        401 => "the API server refuses the credentials; check the kubeconfig or the service account's token".into(),
        403 => format!("{}; grant it the roles in docs/security.md", status.message),
        404 if status.message.starts_with("namespaces ") => {
            format!("{}; create it, or pass another with --namespace", status.message)
        }
        _ => status.message.clone(),
    }
}

/// Gives a request a deadline, and says in its error what it was for.
pub trait ApiCall<T>: Future<Output = kube::Result<T>> + Send + Sized {
    fn in_order_to(self, action: impl fmt::Display + Send) -> impl Future<Output = Result<T, ApiError>> + Send {
        self.within(REQUEST_TIMEOUT, action)
    }

    fn within(
        self,
        limit: Duration,
        action: impl fmt::Display + Send,
    ) -> impl Future<Output = Result<T, ApiError>> + Send {
        async move {
            match tokio::time::timeout(limit, self).await {
                Ok(result) => result.map_err(|error| ApiError::new(action, &error)),
                Err(_) => Err(ApiError::unanswered(action, &format!("no reply within {limit:?}"))),
            }
        }
    }
}

impl<T, F: Future<Output = kube::Result<T>> + Send> ApiCall<T> for F {}

/// An error and its sources on one line, less those that an outer message already quotes.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |&error| error.source());
    // Every message around it quotes this one, which can hold a credential.
    if let Some(failure) = chain().find_map(|error| error.downcast_ref::<AuthError>()) {
        return credential_failure(failure);
    }
    let mut text = error.to_string();
    for source in chain().skip(1).map(ToString::to_string) {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    text
}
