//! Failed requests, put in words that name the cause and the remedy.

use std::error::Error;
use std::fmt;
use std::time::{Duration, Instant};

use kube::client::AuthError;

use crate::client::{certificate_remedy, credential_failure};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(1);
const REPEAT_COMPLAINT_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot {action}: {explanation}")]
pub struct ApiError {
    action: String,
    explanation: String,
    code: Option<u16>,
    kind_is_missing: bool,
    is_undecodable: bool,
}

impl ApiError {
    pub(crate) fn new(action: impl fmt::Display, error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            let unanswered = Self::unanswered(action, &causes(error));
            return match error {
                kube::Error::SerdeError(_) => Self { explanation: causes(error), is_undecodable: true, ..unanswered },
                _ => unanswered,
            };
        };
        // The API server names the object that it cannot find, unless it does not know the whole kind.
        let kind_is_missing =
            status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty());
        let explanation = match status.code {
            _ if kind_is_missing => {
                "the cluster does not know this kind; install the CRDs with `plimsoll crds | kubectl apply -f -`".into()
            }
            401 => "the API server refuses the credentials; check the kubeconfig or the service account's token".into(),
            403 => format!("{}; grant it the roles in docs/security.md", status.message),
            404 if status.message.starts_with("namespaces ") => {
                format!("{}; create it, or pass another with --namespace", status.message)
            }
            _ => status.message.clone(),
        };
        Self {
            action: action.to_string(),
            explanation,
            code: Some(status.code),
            kind_is_missing,
            is_undecodable: false,
        }
    }

    pub(crate) fn unanswered(action: impl fmt::Display, cause: &str) -> Self {
        let remedy =
            certificate_remedy(cause).unwrap_or("check that the API server is up and that its address is right");
        let explanation = format!("{cause}; {remedy}");
        Self { action: action.to_string(), explanation, code: None, kind_is_missing: false, is_undecodable: false }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// The object is not there, though its kind is.
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404) && !self.kind_is_missing
    }

    pub fn is_kind_missing(&self) -> bool {
        self.kind_is_missing
    }

    /// The reply came, but could not be read.
    pub fn is_undecodable(&self) -> bool {
        self.is_undecodable
    }

    /// The object breaks a rule of its schema.
    pub fn is_invalid(&self) -> bool {
        self.code == Some(422)
    }

    /// Someone else wrote first.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.code == Some(410)
    }
}

/// Gives a request a deadline, and says in its error what it was for.
pub trait ApiCall<T>: Future<Output = kube::Result<T>> + Send + Sized {
    fn in_order_to(self, action: impl fmt::Display + Send) -> impl Future<Output = Result<T, ApiError>> + Send {
        async move {
            match tokio::time::timeout(REQUEST_TIMEOUT, self).await {
                Ok(result) => result.map_err(|error| ApiError::new(action, &error)),
                Err(_) => Err(ApiError::unanswered(action, &format!("no reply within {REQUEST_TIMEOUT:?}"))),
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

/// Logs a lasting fault when it starts and now and then, rather than at every retry.
#[derive(Debug, Default)]
pub struct ThrottledWarning {
    last: Option<(String, Instant)>,
}

impl ThrottledWarning {
    pub fn warn(&mut self, problem: impl fmt::Display) {
        let problem = problem.to_string();
        let pause = |last: &String| if *last == problem { REPEAT_COMPLAINT_AFTER } else { BETWEEN_COMPLAINTS };
        if self.last.as_ref().is_none_or(|(last, at)| at.elapsed() >= pause(last)) {
            tracing::warn!("{problem}");
            self.last = Some((problem, Instant::now()));
        }
    }

    pub fn resolve(&mut self, recovery: impl fmt::Display) {
        if self.last.take().is_some() {
            tracing::info!("{recovery}");
        }
    }
}
