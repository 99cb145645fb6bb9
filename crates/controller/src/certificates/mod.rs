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
use kube::ResourceExt;
use plimsoll_api::config::kind_of;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{Backoff, Health, ThrottledWarning, lock, now, publish};
use prometheus_client::metrics::gauge::Gauge;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::json;
use tokio::sync::watch::Sender;
use tokio_rustls::TlsAcceptor;

use crate::access::{Write, Writer};
use crate::context::Context;

const SECRET: &str = "plimsoll-webhook";
/// The first part of each key in the Secret, and the version of that format: `v1-ca-0.crt`, `v1-ca-0.key`, and so on.
const KEY_PREFIX: &str = "v1-ca-";
/// Timers do not follow a wall clock that jumps, and certificates do.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The certificate that new connections get.
#[derive(Clone, Debug, Default)]
struct ServedCertificate(Arc<Mutex<Option<Arc<CertifiedKey>>>>);

impl ServedCertificate {
    fn sign_with(&self, signer: &Authority, host: &str) -> Result<(), Box<dyn Error>> {
        let (certificate, key) =
            signer.issue(host).map_err(|error| format!("cannot make a certificate for {host:?}: {error}"))?;
        let certified = CertifiedKey::from_der(vec![certificate], key.into(), &provider())?;
        *lock(&self.0) = Some(Arc::new(certified));
        Ok(())
    }
}

/// The API server starts with X25519. If P-384 were here, rustls would have it start again with that, at many times the cost.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube uses")]
fn provider() -> CryptoProvider {
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }
}

impl ResolvesServerCert for ServedCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }
}

/// This replica's certificate, and the authorities behind it.
pub(crate) struct Certificates {
    secret: ObjectKey,
    pub(crate) host: String,
    authority_lifetime: Duration,
    served: ServedCertificate,
    /// The authorities to trust for the webhook. `None` until this replica has a certificate.
    pub(crate) ca_bundle: Sender<Option<String>>,
    expiry: Gauge,
}

impl Certificates {
    pub(crate) fn new(namespace: &str, host: String, authority_lifetime: Duration, health: &Health) -> Self {
        Self {
            secret: ObjectKey::new(namespace, SECRET),
            host,
            authority_lifetime,
            served: ServedCertificate::default(),
            ca_bundle: Sender::default(),
            expiry: health
                .metric("plimsoll_webhook_certificate_expiry_timestamp_seconds", "When the served certificate expires"),
        }
    }

    #[expect(clippy::expect_used, reason = "it depends on nothing but the provider")]
    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        let versions = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
        let mut config = versions
            .expect("ring has TLS 1.2 and 1.3")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self.served.clone()));
        config.alpn_protocols = vec![b"http/1.1".into()];
        Arc::new(config).into()
    }

    /// Follows the Secret and renews what is due, for ever.
    pub(crate) async fn keep_current(&self, context: &Context) {
        let mut states = context.reader.watch_secret(&self.secret);
        let mut keeper =
            Keeper { certificates: self, writer: &context.writer, keyring: Keyring::default(), signer: None };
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
            match tokio::time::timeout(pause, states.next()).await {
                Ok(Some(Ok(current))) => secret = Some(current.unwrap_or_default()),
                Ok(Some(Err(error))) => warning.warn(error),
                Ok(None) | Err(_) => {}
            }
        }
    }
}

/// Brings the certificate and the Secret in line with the keyring.
struct Keeper<'a> {
    certificates: &'a Certificates,
    writer: &'a Writer,
    keyring: Keyring,
    signer: Option<Authority>,
}

impl Keeper<'_> {
    async fn maintain(&mut self, secret: &mut Secret) -> Result<(), Box<dyn Error>> {
        let Certificates { secret: key, host, authority_lifetime, served, ca_bundle, expiry } = self.certificates;
        let stored = read(secret);
        self.keyring.update(&stored, now());
        if let Some(signer) = self.keyring.signer(now()).filter(|&signer| self.signer.as_ref() != Some(signer)) {
            served.sign_with(signer, host)?;
            expiry.set(signer.expires.seconds());
            self.signer = Some(signer.clone());
        }
        let bundle = self
            .signer
            .as_ref()
            .map(|_| self.keyring.trusted().map(|authority| authority.certificate.as_str()).collect());
        publish(ca_bundle, bundle);

        // A new authority reaches the keyring only by way of the Secret, so one that loses a race is never used.
        let mut wanted: Vec<_> = self.keyring.trusted().cloned().collect();
        if self.keyring.needs_another(&stored, now()) {
            wanted.push(Authority::generate(now(), *authority_lifetime)?);
        } else if stored.iter().all(|authority| wanted.contains(authority)) {
            return Ok(());
        }
        let verb = if secret.resource_version().is_some() { Write::replace } else { Write::create };
        let write = verb(&kind_of::<Secret>(), key.clone(), json!(with_authorities(secret.clone(), &wanted)));
        match self.writer.turn().await.send(write).await {
            Ok(Some(written)) => *secret = written,
            Ok(None) => {}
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

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use rustls::{ClientConfig, NamedGroup, RootCertStore};
    use tokio_rustls::TlsConnector;

    use super::*;

    #[tokio::test]
    async fn a_client_that_could_use_a_costlier_curve_gets_the_cheap_one() {
        let lifetime = Duration::from_secs(60);
        let certificates = Certificates::new("default", "localhost".into(), lifetime, &Health::default());
        let authority = Authority::generate(now(), lifetime).unwrap();
        certificates.served.sign_with(&authority, "localhost").unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.certificate.as_bytes()).unwrap()).unwrap();
        let kx_groups = vec![kx_group::X25519, kx_group::SECP384R1];
        let client = ClientConfig::builder_with_provider(CryptoProvider { kx_groups, ..provider() }.into());
        let client = client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let connector = TlsConnector::from(Arc::new(client.with_no_client_auth()));
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = connector.connect("localhost".try_into().unwrap(), near);
        let (client, _server) = tokio::try_join!(connect, certificates.acceptor().accept(far)).unwrap();
        assert_eq!(client.get_ref().1.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
    }
}
