//! Container images, built by buildah in a store of their own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::binaries::run;

const NEEDS_BUILDAH: &str = "cannot build the image, which needs buildah";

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
    run(build_in(store.path(), dockerfile).args(["--tag", name]).arg(context)).context(NEEDS_BUILDAH)?;
    run(buildah(store.path()).args(["push", name, &format!("docker-archive:{}:{name}", archive.display())])).map(drop)
}

/// Writes one image for several architectures as an OCI archive. Each is named as Go does, and has its context.
pub fn build_for_all(dockerfile: &Path, contexts: &[(&str, PathBuf)], archive: &Path) -> Result<()> {
    let store = tempfile::tempdir()?;
    for (architecture, context) in contexts {
        let mut build = build_in(store.path(), dockerfile);
        run(build.args(["--manifest=all", "--os=linux", "--arch", architecture]).arg(context))
            .context(NEEDS_BUILDAH)?;
    }
    let destination = format!("oci-archive:{}", archive.display());
    run(buildah(store.path()).args(["manifest", "push", "--all", "all", &destination])).map(drop)
}

fn buildah(store: &Path) -> Command {
    let mut command = Command::new("buildah");
    command.args(["--storage-driver=vfs", "--root"]).arg(store.join("root")).arg("--runroot").arg(store.join("run"));
    command
}

fn build_in(store: &Path, dockerfile: &Path) -> Command {
    let mut command = buildah(store);
    command.args(["bud", "--isolation=chroot", "--file"]).arg(dockerfile);
    command
}
