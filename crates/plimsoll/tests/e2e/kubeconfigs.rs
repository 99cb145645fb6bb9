//! Kubeconfigs that kubectl takes, and broken ones whose credentials must not show.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_lab::{Cluster, ClusterSetup, stdout_of};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{outcome, plimsoll};

const SECRET: &str = "made-up-secret";

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "clusters": [{ "name": "a", "cluster": cluster }],
        "users": [{ "name": "a", "user": user }],
        "contexts": [{ "name": "unused", "context": { "namespace": "a" } }, { "name": "a", "context": { "cluster": "a", "user": "a" } }],
    })
}

fn plugin(script: &str) -> Value {
    let version = "client.authentication.k8s.io/v1";
    json!({ "apiVersion": version, "interactiveMode": "Never", "command": "/bin/sh", "args": ["-c", script] })
}

fn credential(status: Value) -> String {
    json!({ "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status }).to_string()
}

/// A SOCKS5 proxy that takes the user `me` with the password `p@ss`, and leads to `port` whatever it is asked for.
async fn serve_socks(listener: TcpListener, port: u16) -> Result<()> {
    async fn counted(client: &mut TcpStream) -> Result<Vec<u8>> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            client.read_u8().await?;
            counted(&mut client).await?;
            client.write_all(&[5, 2]).await?;
            client.read_u8().await?;
            ensure!(counted(&mut client).await? == b"me" && counted(&mut client).await? == b"p@ss");
            client.write_all(&[1, 0]).await?;
            // The request is for a name, which only this proxy knows.
            client.read_u32().await?;
            counted(&mut client).await?;
            client.read_u16().await?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await?;
            anyhow::Ok(())
        });
    }
}

#[tokio::test]
async fn what_kubectl_takes_works() -> Result<()> {
    let lab = Cluster::start(ClusterSetup::default()).await?;
    let directory = lab.sandbox.dir();
    let token = fs::read_to_string(lab.token_file("admin"))?;
    fs::write(directory.join("token"), format!("{token}\n"))?;
    let proxy = TcpListener::bind("127.0.0.1:0").await?;
    let proxy_url = format!("socks5://me:p%40ss@{}", proxy.local_addr()?);
    tokio::spawn(serve_socks(proxy, lab.port));
    let server = format!("https://127.0.0.1:{}", lab.port);
    let cluster = json!({ "server": server, "certificate-authority": "ca.crt" });
    let user = json!({ "token": token });
    let mut wrapped = BASE64_STANDARD.encode(fs::read(directory.join("ca.crt"))?);
    wrapped.insert(64, '\n');
    let plugin = plugin(&format!("echo '{}'", credential(user.clone())));
    let behind_proxy = json!({
        "server": "https://api.invalid", "tls-server-name": "localhost", "certificate-authority": "ca.crt",
        "proxy-url": proxy_url,
    });
    let cases = [
        ("a token file that ends in a newline", cluster.clone(), json!({ "tokenFile": "token" })),
        ("a token file beside a stale token", cluster.clone(), json!({ "tokenFile": "token", "token": "stale" })),
        ("empty fields beside a plugin", cluster.clone(), json!({ "token": "", "client-key": "", "exec": plugin })),
        ("an empty token file beside a token", cluster.clone(), json!({ "tokenFile": "/dev/null", "token": token })),
        ("a SOCKS5 proxy", behind_proxy, user.clone()),
        ("base64 in lines", json!({ "server": server, "certificate-authority-data": wrapped }), user.clone()),
    ];
    let first = directory.join("first");
    fs::write(&first, "kind: Config\napiVersion: v1\ncurrent-context: \"\"\nclusters: null\n")?;
    let files = std::env::join_paths([Path::new("/nonexistent"), &first, &directory.join("second")])?;
    for (case, cluster, user) in cases {
        fs::write(directory.join("second"), kubeconfig(cluster, user).to_string())?;
        let mut kubectl = lab.binaries.command("kubectl")?;
        kubectl.env_clear().env("HOME", directory).args(["get", "--raw=/api/v1/nodes"]);
        for mut command in [kubectl, plimsoll().command(&["status"])] {
            command.env("KUBECONFIG", &files).env("NO_PROXY", "api.invalid");
            let program = command.get_program().to_owned();
            let result = stdout_of(command).await;
            assert!(result.is_ok(), "{case}, {program:?}: {result:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_broken_one_gets_its_cause_named_and_never_shows_a_credential() -> Result<()> {
    let sandbox = plimsoll_lab::Sandbox::new()?;
    let address = format!("127.0.0.1:{}", sandbox.port()?);
    let cluster = json!({ "server": format!("https://{address}"), "insecure-skip-tls-verify": true });
    let with_user = |user| kubeconfig(cluster.clone(), user).to_string();
    let with_cluster = |cluster| kubeconfig(cluster, json!({ "token": SECRET })).to_string();
    // It works while the client is set up, and fails when its token has to be renewed.
    let expired = credential(json!({ "token": SECRET, "expirationTimestamp": "2020-01-01T00:00:00Z" }));
    let calls = sandbox.dir().join("calls").display().to_string();
    let fails_later = format!("echo '{expired}'; printf . >> {calls}; read -r dots < {calls}; [ ${{#dots}} -le 3 ]");
    let broken_pem = BASE64_STANDARD.encode(format!("-----BEGIN PRIVATE KEY{SECRET}"));
    for (content, cause) in [
        (format!("users:\n- name: a\n  user:\n    token: {SECRET}\n   as: b\n"), "line 5 has a wrong indentation"),
        (format!("users:\n- name: a\n  user: {SECRET}\n"), "line 3"),
        (SECRET.to_owned(), "line 1"),
        (with_cluster(json!({ "server": address })), "server has no scheme"),
        (with_cluster(json!({ "server": format!("ftp://me:{SECRET}@{address}") })), "no URL for HTTP"),
        (with_cluster(json!({ "server": format!("http://me:{SECRET}@{address}") })), "check that the API server is up"),
        (
            with_cluster(json!({ "server": cluster["server"], "proxy-url": format!("ftp://me:{SECRET}@{address}") })),
            "proxy's scheme",
        ),
        (with_user(json!({ "token": format!("{SECRET}\nmore") })), "has a line break"),
        (
            kubeconfig(json!({ "server": format!("https://{address}/?t={SECRET}") }), json!({ "token": "a\nb" }))
                .to_string(),
            "a line break",
        ),
        (with_user(json!({ "tokenFile": SECRET })), "cannot read its token file"),
        (
            with_user(json!({ "client-certificate-data": "", "client-key": SECRET })),
            "the file that its client-key names",
        ),
        (with_user(json!({ "client-certificate-data": broken_pem, "client-key-data": broken_pem })), "is not PEM"),
        (with_user(json!({ "exec": plugin(&format!("echo {SECRET}; exit 3")) })), "failed (exit status: 3)"),
        (with_user(json!({ "exec": plugin(&format!("echo {SECRET}")) })), "printed no valid ExecCredential"),
        (with_user(json!({ "exec": plugin(&fails_later) })), "cannot list nodes: the credential plugin"),
    ] {
        let file = sandbox.dir().join("kubeconfig");
        fs::write(&file, &content)?;
        let (code, said) =
            outcome(plimsoll().command(&["status", "--log-level=trace", "--kubeconfig", &file.to_string_lossy()]))
                .await?;
        assert!(code == 1 && said.contains(cause) && !said.contains(SECRET), "{content}\nended with {code}: {said}");
    }
    let content = with_user(json!({ "token": SECRET }));
    let encoded = BASE64_STANDARD.encode(&content);
    for variable in ["KUBECONFIG", "PLIMSOLL_KUBECONFIG"] {
        for (value, secret) in [(&content, SECRET), (&encoded, &encoded[..40])] {
            let mut command = plimsoll().command(&["agent", "--node-name=a"]);
            command.env(variable, value);
            let (code, said) = outcome(command).await?;
            assert!(code == 1 && !said.contains(secret), "{said}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_certificate_of_version_one_is_named_as_the_cause() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let key = rcgen::KeyPair::generate()?;
    let mut certificate = rcgen::CertificateParams::default().self_signed(&key)?.der().to_vec();
    let version = certificate.windows(5).position(|bytes| bytes == [0xA0, 3, 2, 1, 2]).unwrap();
    certificate[version + 4] = 0;
    let pem =
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(certificate));
    let user = json!({ "client-certificate-data": BASE64_STANDARD.encode(pem), "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()) });
    let file = directory.path().join("kubeconfig");
    fs::write(
        &file,
        kubeconfig(json!({ "server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true }), user).to_string(),
    )?;
    let (_, said) = outcome(plimsoll().command(&["status", "--kubeconfig", &file.to_string_lossy()])).await?;
    crate::support::assert_contains(&said, "X.509 version 1");
    Ok(())
}
