//! What a release consists of. Each machine builds its own binary, and one on Linux can pack them all.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use plimsoll_lab::{helm, image};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cargo::build_plimsoll;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PLATFORMS: [Platform; 4] = [
    Platform { name: "linux-x86_64", os: "linux", architecture: "amd64" },
    Platform { name: "linux-aarch64", os: "linux", architecture: "arm64" },
    Platform { name: "macos-x86_64", os: "darwin", architecture: "amd64" },
    Platform { name: "macos-aarch64", os: "darwin", architecture: "arm64" },
];
const ALIASES: [&str; 3] = ["kubectl-plimsoll", "kubectl_complete-plimsoll", "nfd-topology-updater"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only build this machine's binary, as target/dist/binaries/PLATFORM
    #[arg(long, conflicts_with = "binaries")]
    only_binary: bool,
    /// Build nothing, and pack the binaries that such runs have made and that are in this directory
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
    /// The repository under whose releases the krew manifest will look for the archives
    #[arg(long, value_name = "URL", default_value = "https://example.com/plimsoll")]
    repository: String,
}

/// Its name is Rust's, and its parts are Go's, by which images and krew go.
#[derive(Clone, Copy)]
struct Platform {
    name: &'static str,
    os: &'static str,
    architecture: &'static str,
}

pub(crate) fn run(root: &Path, options: &Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let binaries = gather(root, options, scratch.path())?;
    let dist = root.join("target/dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;
    if options.only_binary {
        fs::create_dir(dist.join("binaries"))?;
        for (platform, binary) in &binaries {
            fs::copy(binary, dist.join("binaries").join(platform.name))?;
        }
        return Ok(());
    }
    let mut krew_platforms = Vec::new();
    for (platform, binary) in &binaries {
        archive(root, binary, &format!("plimsoll-{VERSION}-{}", platform.name), &ALIASES, &dist)?;
        // krew refuses an archive that has links.
        let name = format!("kubectl-plimsoll-{VERSION}-{}", platform.name);
        krew_platforms.push(json!({
            "selector": { "matchLabels": { "os": platform.os, "arch": platform.architecture } },
            "uri": format!("{}/releases/download/v{VERSION}/{name}.tar.gz", options.repository),
            "sha256": sha256(&archive(root, binary, &name, &[], &dist)?)?,
            "files": [{ "from": format!("{name}/*"), "to": "." }],
            "bin": "plimsoll",
        }));
    }
    fs::write(
        dist.join("plimsoll.yaml"),
        serde_saphyr::to_string(&krew_manifest(&options.repository, krew_platforms))?,
    )?;
    let mut package = Command::new(helm()?);
    plimsoll_lab::run(package.arg("package").arg(root.join("charts/plimsoll")).arg("--destination").arg(&dist))?;
    images(root, &binaries, &dist)?;
    checksums(&dist)
}

/// Copies, since the directory that they are in may be the one that is about to be emptied.
fn gather(root: &Path, options: &Options, scratch: &Path) -> Result<Vec<(Platform, PathBuf)>> {
    let own = format!("{OS}-{ARCH}");
    let mut binaries = Vec::new();
    for platform in PLATFORMS {
        let source = match &options.binaries {
            Some(directory) => Some(directory.join(platform.name)).filter(|path| path.exists()),
            None => (platform.name == own).then(|| build_plimsoll(root, "release")).transpose()?,
        };
        let Some(source) = source else { continue };
        let copy = scratch.join(platform.name);
        fs::copy(source, &copy)?;
        // A workflow's artifacts lose their mode.
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o755))?;
        binaries.push((platform, copy));
    }
    let names = PLATFORMS.map(|platform| platform.name).join(", ");
    Some(binaries)
        .filter(|binaries| !binaries.is_empty())
        .with_context(|| format!("there is no binary for any of {names}"))
}

fn archive(root: &Path, binary: &Path, name: &str, aliases: &[&str], dist: &Path) -> Result<PathBuf> {
    let scratch = tempfile::tempdir()?;
    let directory = scratch.path().join(name);
    fs::create_dir(&directory)?;
    fs::copy(binary, directory.join("plimsoll"))?;
    aliases.iter().try_for_each(|alias| symlink("plimsoll", directory.join(alias)))?;
    ["LICENSE", "README.md"].iter().try_for_each(|file| fs::copy(root.join(file), directory.join(file)).map(drop))?;
    let archive = dist.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    plimsoll_lab::run(
        tar.args(["--owner=0", "--group=0", "-czf"]).arg(&archive).arg("-C").arg(scratch.path()).arg(name),
    )?;
    Ok(archive)
}

fn krew_manifest(repository: &str, platforms: Vec<Value>) -> Value {
    json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": { "name": "plimsoll" },
        "spec": {
            "version": format!("v{VERSION}"),
            "homepage": repository,
            "shortDescription": "Assess and operate safe node overcommit",
            "description": "Works out how many nodes overcommit would save, and explains what Plimsoll does in a cluster.",
            "platforms": platforms,
        },
    })
}

/// Docker's format holds one architecture, so several make an OCI archive.
fn images(root: &Path, binaries: &[(Platform, PathBuf)], dist: &Path) -> Result<()> {
    let mut contexts = Vec::new();
    for (platform, binary) in binaries.iter().filter(|(platform, _)| platform.os == "linux") {
        let context =
            dist.join(if binaries.len() == 1 { "context".into() } else { format!("context-{}", platform.name) });
        image::lay_out(binary, &context)?;
        contexts.push((platform.architecture, context));
    }
    let dockerfile = root.join("Dockerfile");
    let is_native = |(platform, _): &(Platform, _)| platform.name == format!("{OS}-{ARCH}");
    match &contexts[..] {
        [] => Ok(()),
        [(_, context)] if binaries.iter().all(is_native) => {
            image::build(&dockerfile, context, &format!("plimsoll:{VERSION}"), &dist.join("plimsoll-image.tar"))
        }
        _ => image::build_for_all(&dockerfile, &contexts, &dist.join("plimsoll-image.oci.tar")),
    }
}

fn checksums(dist: &Path) -> Result<()> {
    let mut files = fs::read_dir(dist)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.is_file());
    files.sort();
    let mut sums = String::new();
    for file in files {
        println!("{}", file.display());
        sums += &format!("{}  {}\n", sha256(&file)?, file.file_name().unwrap_or_default().display());
    }
    Ok(fs::write(dist.join("SHA256SUMS"), sums)?)
}

fn sha256(file: &Path) -> Result<String> {
    Ok(Sha256::digest(fs::read(file)?).iter().map(|byte| format!("{byte:02x}")).collect())
}
