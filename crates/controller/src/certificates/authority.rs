//! One certificate authority, and the serving certificates that it signs.

use std::time::Duration;

use plimsoll_core::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::OffsetDateTime;

/// Certificates are valid from this long before they were made, for API servers whose clock is behind.
const BACKDATE: Duration = Duration::from_secs(3600);

/// A certificate authority, with its key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Authority {
    pub(super) created: Timestamp,
    pub(super) expires: Timestamp,
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Authority {
    pub(super) fn generate(now: Timestamp, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let created = Timestamp::from_millis(now.millis() / 1000 * 1000);
        let key = new_key()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Plimsoll webhook CA {}", now.millis()));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        set_validity(&mut params, created, created + lifetime);
        Self::read(&params.self_signed(&key)?.pem(), &key.serialize_pem()).ok_or(rcgen::Error::CouldNotParseCertificate)
    }

    /// `None` unless both are well-formed PEM, and the key is the certificate's.
    pub(super) fn read(certificate: &str, key: &str) -> Option<Self> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok()?;
        let parsed = pem.parse_x509().ok()?;
        let belongs =
            parsed.is_ca() && parsed.public_key().raw == KeyPair::from_pem(key).ok()?.subject_public_key_info();
        let [not_before, expires] = [parsed.validity().not_before, parsed.validity().not_after]
            .map(|time| Timestamp::from_millis(time.timestamp().saturating_mul(1000)));
        belongs.then(|| Self {
            created: not_before + BACKDATE,
            expires,
            certificate: certificate.into(),
            key: key.into(),
        })
    }

    /// A new key with a certificate for `host`. It never leaves this replica.
    pub(super) fn issue(
        &self,
        host: &str,
    ) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), rcgen::Error> {
        let key = new_key()?;
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "Plimsoll webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        set_validity(&mut params, self.created, self.expires);
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        Ok((params.signed_by(&key, &issuer)?.into(), key.serialize_der().into()))
    }
}

/// In a burst of bindings the API server opens a connection for nearly each, and P-384 makes that several times dearer.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn set_validity(params: &mut CertificateParams, created: Timestamp, expires: Timestamp) {
    let date = |moment: Timestamp| OffsetDateTime::UNIX_EPOCH + moment.since(Timestamp::from_millis(0));
    params.not_before = date(created) - BACKDATE;
    params.not_after = date(expires);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_authority_on_another_curve_still_issues_certificates_on_the_quick_one() {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let stored = Authority::read(&params.self_signed(&key).unwrap().pem(), &key.serialize_pem()).unwrap();
        let (_, issued) = stored.issue("localhost").unwrap();
        assert_eq!(KeyPair::try_from(&issued).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}
