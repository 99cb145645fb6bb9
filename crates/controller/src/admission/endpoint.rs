//! What every replica has: which form of the admission step the cluster gets, and the server for reviews.

use std::time::Duration;

use axum::Router;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_kube::{Backoff, Health, Leader, ListenError, Listener, ThrottledWarning, causes, publish};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::mode::{Mode, Support};
use super::webhook::Webhook;
use crate::access::Reader;
use crate::certificates::Certificates;
use crate::context::Context;
use crate::options::AdmissionOptions;
use crate::peers::Peers;
use crate::registration::Registration;

/// An upgrade of the cluster can bring policies.
const REDISCOVER_AFTER: Duration = Duration::from_secs(600);

/// It lasts as long as the replica.
pub(crate) struct Endpoint {
    pub(crate) options: AdmissionOptions,
    pub(crate) namespace: String,
    /// `None` until the API server has said what it serves.
    pub(super) support: watch::Sender<Option<Support>>,
    pub(crate) certificates: Certificates,
    pub(crate) peers: Peers,
    pub(super) webhook: Webhook,
}

impl Endpoint {
    pub(crate) fn new(
        options: AdmissionOptions,
        namespace: String,
        leader: watch::Receiver<Leader>,
        health: &Health,
    ) -> Self {
        let host = match options.webhook_url.as_ref().and_then(|url| url.host()) {
            Some(host) => host.trim_matches(['[', ']']).to_owned(),
            None => format!("{}.{namespace}.svc", options.webhook_service),
        };
        let certificates = Certificates::new(&namespace, host, options.certificate_lifetime, health);
        let peers = Peers::new(leader, &certificates);
        Self {
            webhook: Webhook::new(health, peers.clone(), options.keep_webhook_for),
            certificates,
            peers,
            support: watch::Sender::default(),
            options,
            namespace,
        }
    }

    pub(crate) fn registration<'a>(&self, context: &'a Context, is_wanted_at_first: bool) -> Registration<'a> {
        Registration::new(context, &self.namespace, &self.options, is_wanted_at_first)
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.certificates.ca_bundle.borrow().is_some()
    }

    /// How the API server reaches `path` on the replicas.
    pub(crate) fn client_config(&self, path: &str, ca_bundle: &str) -> Value {
        let mut config = match &self.options.webhook_url {
            Some(base) => json!({ "url": format!("{}{path}", base.to_string().trim_end_matches('/')) }),
            None => {
                json!({ "service": { "namespace": self.namespace, "name": self.options.webhook_service, "path": path } })
            }
        };
        config["caBundle"] = json!(BASE64_STANDARD.encode(ca_bundle));
        config
    }

    /// A replica that was given an address always serves, since the leader may be one with other flags.
    pub(super) fn has_a_port(&self, support: Support) -> bool {
        self.options.guard || self.options.webhook_listen.is_some() || support.mode == Mode::Webhook
    }

    /// Keeps `support` current, for ever.
    pub(crate) async fn follow_mode(&self, reader: &Reader) {
        let mut backoff = Backoff::default();
        let mut warning = ThrottledWarning::default();
        loop {
            let pause = match Support::discover(reader, self.options.enforce).await {
                Ok(support) => {
                    publish(&self.support, Some(support));
                    backoff.reset();
                    REDISCOVER_AFTER
                }
                Err(error) => {
                    warning.warn(error);
                    backoff.next_delay()
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Serves the webhook and the `guard`'s routes until `stop`. It opens no port unless one of them is needed.
    pub(crate) async fn serve(
        &self,
        context: &Context,
        guard: Router,
        stop: &CancellationToken,
    ) -> Result<(), ListenError> {
        let Some(listener) = stop.run_until_cancelled(self.listen()).await.transpose()? else { return Ok(()) };
        let server =
            listener.serve(self.webhook.router().merge(guard), Some(self.certificates.acceptor()), stop.clone());
        tokio::select! {
            _ = tokio::spawn(server) => {}
            () = self.certificates.keep_current(context) => {}
        }
        Ok(())
    }

    /// The guard fails open, so a default port that is taken is no reason to exit unless the webhook needs it too.
    async fn listen(&self) -> Result<Listener, ListenError> {
        let mut support = self.support.subscribe();
        let was_given = self.options.webhook_listen.is_some();
        let mut backoff = Backoff::default();
        let mut warning = ThrottledWarning::default();
        if !was_given {
            let _ = support.wait_for(|support| support.is_some_and(|support| self.has_a_port(support))).await;
        }
        loop {
            let is_webhook_mode = support.borrow().is_some_and(|support| support.mode == Mode::Webhook);
            match Listener::bind(self.options.listen_address(), "--webhook-listen").await {
                Err(error) if !was_given && !is_webhook_mode => warning.warn(causes(&error)),
                result => return result,
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}
