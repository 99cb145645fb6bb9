//! The library's errors about credentials, in words that hold none and name the remedy.

use kube::client::{AuthError, RustlsTlsError};
use kube::config::{KubeconfigError, LoadDataError};

pub(super) fn bad_kubeconfig(error: &KubeconfigError) -> String {
    // The path is left out, since people paste the data into the field that is meant for a file's name.
    let unloadable = |field: &str, error: &LoadDataError| match error {
        LoadDataError::DecodeBase64(_) => format!("its {field}-data is not base64; copy it again"),
        LoadDataError::ReadFile(cause, _) => format!("cannot read the file that its {field} names: {cause}"),
        LoadDataError::NoBase64DataOrFile => format!("it lacks a {field}; give both the certificate and its key"),
    };
    match error {
        KubeconfigError::LoadCertificateAuthority(error) => unloadable("certificate-authority", error),
        KubeconfigError::LoadClientCertificate(error) => unloadable("client-certificate", error),
        KubeconfigError::LoadClientKey(error) => unloadable("client-key", error),
        KubeconfigError::ParseCertificates(_) => "its certificate-authority is not PEM; copy it again".into(),
        KubeconfigError::ParseProxyUrl(_) => "HTTPS_PROXY is no URL; write it as http://HOST:PORT".into(),
        KubeconfigError::ParseNoProxy(_) => "NO_PROXY cannot be read; write hosts and networks with commas".into(),
        _ => "its context is incomplete; check it with `kubectl config view --minify`".into(),
    }
}

pub(super) fn bad_client(error: &kube::Error) -> String {
    match error {
        kube::Error::Auth(error) => credential_failure(error),
        kube::Error::InferKubeconfig(error) => bad_kubeconfig(error),
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            "its client-certificate or client-key is not PEM; copy them again".into()
        }
        kube::Error::RustlsTls(error) => {
            let cause = error.to_string();
            let remedy = certificate_remedy(&cause).unwrap_or(
                "check its certificates, and that its key is RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
            );
            format!("{cause}; {remedy}")
        }
        _ => "a name to impersonate cannot be sent; check the user's fields that start with `as`".into(),
    }
}

/// A plugin's output is left out, since it holds the token even when the plugin fails.
pub(crate) fn credential_failure(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => {
            format!("the credential plugin {cmd:?} failed ({}); run it by hand to see why", out.status)
        }
        AuthError::AuthExecStart(cause) => {
            format!("the credential plugin cannot be started: {cause}; install the command that the user's exec names")
        }
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) | AuthError::MalformedTokenExpirationDate(_) => {
            "the credential plugin printed no valid ExecCredential; run it by hand to see what it prints".into()
        }
        other => other.to_string(),
    }
}

/// For certificates that Go accepts and rustls does not.
pub(crate) fn certificate_remedy(cause: &str) -> Option<&'static str> {
    let remedies = [
        ("UnsupportedCertVersion", "the certificate is of X.509 version 1, so issue one of version 3"),
        ("CaUsedAsEndEntity", "the server's certificate is an authority's own, so have that sign one for the server"),
        ("UnsupportedSignatureAlgorithm", "sign the certificate with RSA, P-256, P-384 or Ed25519, and with SHA-2"),
    ];
    remedies.into_iter().find(|(sign, _)| cause.contains(sign)).map(|(_, remedy)| remedy)
}
