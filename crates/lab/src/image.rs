//! Container images, built by buildah in a store of their own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::binaries::run;

/// Lays out the context of the project's Dockerfile.
pub fn lay_out(static_binary: &Path, context: &Path) -> Result<()> {
    let directory = context.join("usr/bin");
    fs::create_dir_all(&directory)?;
    fs::copy(static_binary, directory.join("plimsoll"))?;
    Ok(symlink("plimsoll", directory.join("nfd-topology-updater"))?)
}

/// Writes the image called `name` as an archive that Docker, containerd and skopeo read.
pub fn build(dockerfile: &Path, context: &Path, name: &str, archive: &Path) -> Result<()> {
    let store = tempfile::tempdir()?;
    let buildah = || {
        let mut command = Command::new("buildah");
        command.args(["--storage-driver=vfs", "--root"]).arg(store.path().join("root"));
        command.arg("--runroot").arg(store.path().join("run"));
        command
    };
    run(buildah().args(["bud", "--isolation=chroot", "--tag", name, "--file"]).arg(dockerfile).arg(context))
        .context("cannot build the image, which needs buildah")?;
    run(buildah().args(["push", name, &format!("docker-archive:{}:{name}", archive.display())])).map(drop)
}
