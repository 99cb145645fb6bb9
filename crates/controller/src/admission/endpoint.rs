//! The part of the admission step that every replica has: which form the cluster gets, and the webhook's server.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use plimsoll_kube::{Backoff, Health, ListenError, Listener, ThrottledWarning, publish};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::mode::{Mode, Support};
use super::webhook::Webhook;
use crate::access::Reader;
use crate::certificates::Certificates;
use crate::context::Context;
use crate::options::AdmissionOptions;

const DEFAULT_PORT: u16 = 9443;
/// An upgrade of the cluster can bring policies.
const REDISCOVER_AFTER: Duration = Duration::from_secs(600);

/// It lasts as long as the replica.
pub(crate) struct Endpoint {
    pub(super) options: AdmissionOptions,
    pub(super) namespace: String,
    /// `None` until the API server has said what it serves.
    pub(super) support: watch::Sender<Option<Support>>,
    pub(super) certificates: Certificates,
    webhook: Webhook,
}

impl Endpoint {
    pub(crate) fn new(options: AdmissionOptions, namespace: String, health: &Health) -> Self {
        let host = match options.webhook_url.as_ref().and_then(|url| url.host()) {
            Some(host) => host.trim_matches(['[', ']']).to_owned(),
            None => format!("{}.{namespace}.svc", options.webhook_service),
        };
        Self {
            certificates: Certificates::new(&namespace, host, options.certificate_lifetime, health),
            webhook: Webhook::new(health),
            support: watch::Sender::default(),
            options,
            namespace,
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.certificates.ca_bundle.borrow().is_some()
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

    /// Serves from the start if an address was given, since the leader may be a replica with other flags. Otherwise it
    /// opens no port unless the webhook turns out to be needed.
    pub(crate) async fn serve(&self, context: &Context, stop: &CancellationToken) -> Result<(), ListenError> {
        let mut support = self.support.subscribe();
        let is_needed = |support: &Option<Support>| {
            self.options.webhook_listen.is_some() || support.is_some_and(|support| support.mode == Mode::Webhook)
        };
        if stop.run_until_cancelled(support.wait_for(is_needed)).await.is_none() {
            return Ok(());
        }
        let address = self.options.webhook_listen.unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT)));
        let listener = Listener::bind(address, "--webhook-listen").await?;
        let server = listener.serve(self.webhook.router(), Some(self.certificates.acceptor()), stop.clone());
        tokio::select! {
            _ = tokio::spawn(server) => {}
            () = self.certificates.keep_current(context) => {}
        }
        Ok(())
    }
}
