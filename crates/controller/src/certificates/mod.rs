//! The webhook's certificates. The replicas share their authorities through a Secret, and each signs its own
//! serving certificate.

mod authority;
mod keyring;

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use authority::Authority;
use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keyring::Keyring;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use plimsoll_kube::{ApiCall, Backoff, Change, ThrottledWarning, lock, named, now, watch};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};
use tokio::sync::watch::Sender;
use tokio_rustls::TlsAcceptor;

use crate::context::Context;

const SECRET: &str = "plimsoll-webhook";
/// The first part of each key in the Secret, and the version of that format: `v1-ca-0.crt`, `v1-ca-0.key`, and so on.
const KEY_PREFIX: &str = "v1-ca-";
/// Timers do not follow a wall clock that jumps, and certificates do.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The certificate that new connections get.
#[derive(Clone, Debug, Default)]
pub(crate) struct ServedCertificate(Arc<Mutex<Option<Arc<CertifiedKey>>>>);

impl ServedCertificate {
    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        let mut config = server_config().with_no_client_auth().with_cert_resolver(Arc::new(self.clone()));
        config.alpn_protocols = vec![b"http/1.1".into()];
        Arc::new(config).into()
    }

    fn sign_with(&self, signer: &Authority, host: &str) -> Result<(), Box<dyn Error>> {
        let (certificate, key) =
            signer.issue(host).map_err(|error| format!("cannot make a certificate for {host:?}: {error}"))?;
        let certified = CertifiedKey::from_der(vec![certificate], key.into(), server_config().crypto_provider())?;
        *lock(&self.0) = Some(Arc::new(certified));
        Ok(())
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube uses")]
fn server_config() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder()
}

impl ResolvesServerCert for ServedCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }
}

pub(crate) async fn keep_current(
    context: &Context,
    host: &str,
    served: &ServedCertificate,
    ca_bundle: &Sender<Option<String>>,
) {
    let api = Api::<Secret>::namespaced(context.client.clone(), &context.namespace);
    let mut changes = watch(api.clone(), named(SECRET), "the webhook's Secret", |secret| secret);
    let mut keeper = Keeper { context, api, host, served, ca_bundle, keyring: Keyring::default(), signer: None };
    let ready = context.health.readiness("certificate");
    let mut backoff = Backoff::default();
    let mut warning = ThrottledWarning::default();
    // `None` while it is not known; an empty one with no resourceVersion if there is none.
    let mut secret: Option<Secret> = None;
    loop {
        let mut pause = LONGEST_SLEEP;
        if let Some(secret) = &mut secret
            && let Err(error) = keeper.maintain(secret).await
        {
            warning.warn(error);
            pause = backoff.next_delay();
        }
        match &keeper.signer {
            Some(signer) if now() < signer.expires => ready.pass(),
            _ => ready.fail("the webhook has no valid certificate"),
        }
        let pause = keeper.keyring.next_change(now()).map_or(pause, |at| at.since(now()).min(pause));
        match tokio::time::timeout(pause, changes.next()).await {
            Ok(Some(Change::Listed(mut found))) => secret = Some(found.pop().unwrap_or_default()),
            Ok(Some(Change::Applied(changed))) => secret = Some(changed),
            Ok(Some(Change::Deleted(_))) => secret = Some(Secret::default()),
            Ok(Some(Change::Lost(error))) => warning.warn(error),
            Ok(None) | Err(_) => {}
        }
    }
}

struct Keeper<'a> {
    context: &'a Context,
    api: Api<Secret>,
    host: &'a str,
    served: &'a ServedCertificate,
    ca_bundle: &'a Sender<Option<String>>,
    keyring: Keyring,
    signer: Option<Authority>,
}

impl Keeper<'_> {
    async fn maintain(&mut self, secret: &mut Secret) -> Result<(), Box<dyn Error>> {
        let stored = read(secret);
        self.keyring.update(&stored, now());
        if let Some(signer) = self.keyring.signer(now()).filter(|&signer| self.signer.as_ref() != Some(signer)) {
            self.served.sign_with(signer, self.host)?;
            self.context.metrics.certificate_expiry.set(signer.expires.seconds());
            self.signer = Some(signer.clone());
        }
        let bundle = self
            .signer
            .as_ref()
            .map(|_| self.keyring.trusted().map(|authority| authority.certificate.as_str()).collect());
        plimsoll_kube::publish(self.ca_bundle, bundle);

        // A new authority reaches the keyring only by way of the Secret, so one that loses a race is never used.
        let mut wanted: Vec<_> = self.keyring.trusted().cloned().collect();
        if self.keyring.needs_another(&stored, now()) {
            wanted.push(Authority::generate(now(), self.context.options.admission.certificate_lifetime)?);
        } else if stored.iter().all(|authority| wanted.contains(authority)) {
            return Ok(());
        }
        let updated = with_authorities(secret.clone(), &wanted);
        let params = PostParams::default();
        let written = match secret.resource_version() {
            Some(_) => self.api.replace(SECRET, &params, &updated).in_order_to("update the webhook's Secret").await,
            None => self.api.create(&params, &updated).in_order_to("create the webhook's Secret").await,
        };
        match written {
            Ok(written) => *secret = written,
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

fn read(secret: &Secret) -> Vec<Authority> {
    let text = |key: String| str::from_utf8(&secret.data.as_ref()?.get(&key)?.0).ok();
    let names = secret.data.iter().flat_map(BTreeMap::keys).filter_map(|key| key.strip_suffix(".crt"));
    let ours = names.filter(|name| name.starts_with(KEY_PREFIX));
    ours.filter_map(|name| Authority::read(text(format!("{name}.crt"))?, text(format!("{name}.key"))?)).collect()
}

fn with_authorities(mut secret: Secret, authorities: &[Authority]) -> Secret {
    secret.metadata.name = Some(SECRET.into());
    secret.labels_mut().entry("app.kubernetes.io/managed-by".into()).or_insert_with(|| "plimsoll".into());
    let data = secret.data.get_or_insert_default();
    data.retain(|key, _| !key.starts_with(KEY_PREFIX));
    for (index, authority) in authorities.iter().enumerate() {
        data.insert(format!("{KEY_PREFIX}{index}.crt"), ByteString(authority.certificate.clone().into()));
        data.insert(format!("{KEY_PREFIX}{index}.key"), ByteString(authority.key.clone().into()));
    }
    secret
}
