//! Which server counts as this node's kubelet, and may be sent a token.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Trusts a server that holds the key to one of the node's own certificates, or to one that an authority has issued
/// for the node's address or name.
///
/// The node's own is trusted whatever its dates, names and constraints say. Having it on this disk proves more than
/// they could, and they are often wrong: kubeadm's expires after a year, and that of AKS calls itself an authority.
#[derive(Debug)]
pub(super) struct KubeletVerifier {
    own: Vec<CertificateDer<'static>>,
    /// `None` if there is no authority.
    issued: Option<Arc<WebPkiServerVerifier>>,
    node: Option<ServerName<'static>>,
    trusts_any: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl KubeletVerifier {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube uses")]
    pub(super) fn new(
        own: Vec<CertificateDer<'static>>,
        authorities: Vec<CertificateDer<'static>>,
        node: &str,
        trusts_any: bool,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        Self {
            own,
            issued: WebPkiServerVerifier::builder(roots.into()).build().ok(),
            node: node.to_owned().try_into().ok(),
            trusts_any,
            algorithms: ring::default_provider().signature_verification_algorithms,
        }
    }
}

impl ServerCertVerifier for KubeletVerifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        address: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trusts_any || self.own.iter().any(|own| own == served) {
            return Ok(ServerCertVerified::assertion());
        }
        let issued = self.issued.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        let verify = |name: &ServerName<'_>| issued.verify_server_cert(served, intermediates, name, ocsp, now);
        verify(address).or_else(|error| self.node.as_ref().and_then(|node| verify(node).ok()).ok_or(error))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        served: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trusts_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, served, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        served: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trusts_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, served, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
