//! Certificates, tokens and kubeconfigs for one cluster.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

const ADMINS: [&str; 4] = ["admin", "control-plane", "agent", "controller"];
/// Has no permission until a test grants one.
const LIMITED: &str = "limited";

pub(crate) fn kubeconfig(dir: &Path, user: &str) -> PathBuf {
    dir.join(format!("{}.kubeconfig", user.replace(':', "-")))
}

/// Writes `ca.crt`, `tls.crt`, `tls.key`, `tokens.csv`, and a kubeconfig and a `.token` file for each user.
pub(crate) fn write(dir: &Path, server: &str, nodes: &[&str]) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Plimsoll lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)?;
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate =
        CertificateParams::new(["127.0.0.1", "::1", "localhost", crate::network::API_SERVER].map(Into::into))?
            .signed_by(&key, &authority)?;
    fs::write(dir.join("ca.crt"), authority.pem())?;
    fs::write(dir.join("tls.crt"), certificate.pem())?;
    fs::write(dir.join("tls.key"), key.serialize_pem())?;

    let admins = ADMINS.map(|user| (user.to_owned(), "system:masters"));
    let kubelets = nodes.iter().map(|node| (format!("system:node:{node}"), "system:nodes"));
    let mut tokens = String::new();
    for (user, group) in kubelets.chain(admins).chain([(LIMITED.to_owned(), LIMITED)]) {
        // Other users of the machine can reach loopback too, so a token must not be guessable.
        let token = super::binaries::sha256(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_der());
        writeln!(tokens, "{token},{user},{user},{group}")?;
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [
                { "name": "lab", "cluster": { "server": server, "certificate-authority": dir.join("ca.crt") } },
            ],
            "users": [{ "name": "lab", "user": { "token": token } }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab", "namespace": "default" } }],
        });
        fs::write(kubeconfig(dir, &user), config.to_string())?;
        fs::write(kubeconfig(dir, &user).with_extension("token"), token)?;
    }
    Ok(fs::write(dir.join("tokens.csv"), tokens)?)
}
