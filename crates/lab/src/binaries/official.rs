//! Downloads from the projects' own releases, each checked against the SHA-256 published beside it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::KUBERNETES_PROGRAMS;

const ETCD_VERSION: &str = "v3.6.5";
const MAX_DOWNLOAD_BYTES: u64 = 512 << 20;

pub(super) struct Sources {
    kubernetes: String,
    etcd: String,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
        }
    }
}

impl Sources {
    pub(super) fn install(&self, version: &str, bin: &Path) -> Result<()> {
        #[expect(deprecated, reason = "ring is the provider of the whole workspace, and ureq picks none by itself")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let arch = architecture()?;
        fs::create_dir_all(bin)?;
        for program in KUBERNETES_PROGRAMS {
            let url = format!("{}/v{version}/bin/linux/{arch}/{program}", self.kubernetes);
            let checksum = String::from_utf8(download(&format!("{url}.sha256"))?)?;
            fs::write(bin.join(program), verified(&url, &checksum)?)?;
            fs::set_permissions(bin.join(program), Permissions::from_mode(0o755))?;
        }
        self.install_etcd(arch, bin)
    }

    fn install_etcd(&self, arch: &str, bin: &Path) -> Result<()> {
        let directory = format!("{}/{ETCD_VERSION}", self.etcd);
        let name = format!("etcd-{ETCD_VERSION}-linux-{arch}");
        let checksums = String::from_utf8(download(&format!("{directory}/SHA256SUMS"))?)?;
        let checksum = checksums.lines().find(|line| line.ends_with(&format!("{name}.tar.gz")));
        let archive = verified(
            &format!("{directory}/{name}.tar.gz"),
            checksum.context("etcd lists no checksum for this platform")?,
        )?;
        for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive.as_slice())).entries()? {
            let mut entry = entry?;
            if entry.path()? == Path::new(&name).join("etcd") {
                entry.unpack(bin.join("etcd"))?;
                return Ok(());
            }
        }
        bail!("{name}.tar.gz holds no etcd")
    }
}

fn architecture() -> Result<&'static str> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("the lab knows no downloads for {other}"),
    }
}

/// `checksum` is a line as `sha256sum` prints it, with or without the file's name.
fn verified(url: &str, checksum: &str) -> Result<Vec<u8>> {
    let content = download(url)?;
    let want = checksum.split_whitespace().next().unwrap_or_default();
    let got = sha256(&content);
    ensure!(got == want, "{url} has the SHA-256 {got}, but its publisher gives {want:?}");
    Ok(content)
}

fn download(url: &str) -> Result<Vec<u8>> {
    let request = ureq::get(url).config().timeout_global(Some(Duration::from_secs(900))).build();
    let read =
        request.call().and_then(|mut reply| reply.body_mut().with_config().limit(MAX_DOWNLOAD_BYTES).read_to_vec());
    read.with_context(|| format!("cannot download {url}"))
}

pub(crate) fn sha256(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::get;

    use super::*;

    fn etcd_archive(name: &str) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for program in ["etcdctl", "etcd"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(program.len() as u64);
            header.set_mode(0o755);
            archive.append_data(&mut header, format!("{name}/{program}"), program.as_bytes())?;
        }
        Ok(archive.into_inner()?.finish()?)
    }

    /// Installs from a loopback server on which each program's content is its name, but for the `tampered` file.
    async fn install(bin: &Path, tampered: &str) -> Result<()> {
        let arch = architecture()?;
        let mut files = Vec::new();
        for program in KUBERNETES_PROGRAMS {
            let path = format!("/v1.2.3/bin/linux/{arch}/{program}");
            files.extend([(format!("{path}.sha256"), sha256(program.as_bytes()).into_bytes()), (path, program.into())]);
        }
        let name = format!("etcd-{ETCD_VERSION}-linux-{arch}");
        let archive = etcd_archive(&name)?;
        let checksums = format!("00  etcd-{ETCD_VERSION}-darwin-{arch}.zip\n{}  {name}.tar.gz\n", sha256(&archive));
        files.push((format!("/{ETCD_VERSION}/SHA256SUMS"), checksums.into_bytes()));
        files.push((format!("/{ETCD_VERSION}/{name}.tar.gz"), archive));
        let router = files.into_iter().fold(Router::new(), |router, (path, content)| {
            let content = if path.ends_with(tampered) { b"something else".to_vec() } else { content };
            router.route(&path, get(async move || content))
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, router).into_future());
        let sources = Sources { kubernetes: url.clone(), etcd: url };
        let bin = bin.to_owned();
        tokio::task::spawn_blocking(move || sources.install("1.2.3", &bin)).await?
    }

    #[tokio::test]
    async fn installs_what_matches_its_checksum() -> Result<()> {
        let bin = tempfile::tempdir()?;
        install(bin.path(), "nothing").await?;
        for program in KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]) {
            assert_eq!(fs::read_to_string(bin.path().join(program))?, program);
            assert_eq!(fs::metadata(bin.path().join(program))?.permissions().mode() & 0o100, 0o100);
        }
        Ok(())
    }

    #[tokio::test]
    async fn refuses_what_does_not() -> Result<()> {
        for (tampered, program) in [("/kubelet", "kubelet"), (".tar.gz", "etcd")] {
            let bin = tempfile::tempdir()?;
            let error = install(bin.path(), tampered).await.unwrap_err().to_string();
            assert!(error.contains("but its publisher gives"), "{error}");
            assert!(!bin.path().join(program).exists());
        }
        Ok(())
    }
}
