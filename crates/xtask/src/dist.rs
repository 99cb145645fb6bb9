//! What a release consists of.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{helm, image};

use crate::cargo::build_plimsoll;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run(root: &Path) -> Result<()> {
    let binary = build_plimsoll(root, "release")?;
    let dist = root.join("target/dist");
    let scratch = tempfile::tempdir()?;
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    image::lay_out(&binary, &dist.join("context"))?;

    let name = format!("plimsoll-{VERSION}-linux-{}", std::env::consts::ARCH);
    let directory = scratch.path().join(&name);
    fs::create_dir(&directory)?;
    fs::copy(&binary, directory.join("plimsoll"))?;
    ["kubectl-plimsoll", "nfd-topology-updater"]
        .iter()
        .try_for_each(|alias| symlink("plimsoll", directory.join(alias)))?;
    ["LICENSE", "README.md"].iter().try_for_each(|file| fs::copy(root.join(file), directory.join(file)).map(drop))?;
    let archive = dist.join(format!("{name}.tar.gz"));
    plimsoll_lab::run(
        Command::new("tar")
            .args(["--owner=0", "--group=0", "-czf"])
            .arg(&archive)
            .arg("-C")
            .arg(scratch.path())
            .arg(&name),
    )?;
    println!("{}", archive.display());

    plimsoll_lab::run(
        Command::new(helm()?).arg("package").arg(root.join("charts/plimsoll")).arg("--destination").arg(&dist),
    )?;
    println!("{}", dist.join(format!("plimsoll-{VERSION}.tgz")).display());

    let image = dist.join("plimsoll-image.tar");
    image::build(&root.join("Dockerfile"), &dist.join("context"), &format!("plimsoll:{VERSION}"), &image)?;
    println!("{}", image.display());
    Ok(())
}
