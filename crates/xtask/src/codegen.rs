//! Files that are generated and committed, so that a build needs no protoc and an installation no Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::build_plimsoll;
use crate::{permissions, reference};

/// The crate that has `proto/<name>.proto`, the name, and the crate that gets `src/generated/<name>.rs`.
const PROTOS: [(&str, &str, &str); 5] = [
    ("api", "podresources", "api"),
    ("api", "registration", "plugin"),
    ("api", "reporter", "plugin"),
    ("lab", "cri", "lab"),
    ("lab", "deviceplugin", "lab"),
];

const MANIFESTS_HEAD: &str = "\
# Made from charts/plimsoll by `cargo xtask codegen`. Apply `plimsoll crds` first.
apiVersion: v1
kind: Namespace
metadata:
  name: plimsoll
  labels:
    pod-security.kubernetes.io/enforce: privileged";

pub(crate) fn run(root: &Path, check: bool) -> Result<()> {
    let keep = |path: &str, content: String| {
        let target = root.join(path);
        if fs::read_to_string(&target).ok().as_ref() != Some(&content) {
            ensure!(!check, "{path} is out of date; run `cargo xtask codegen`");
            fs::write(&target, content).with_context(|| format!("cannot write {path}"))?;
        }
        Ok(())
    };
    for (source, name, krate) in PROTOS {
        let code = generate(&root.join(format!("crates/{source}/proto")), name);
        keep(
            &format!("crates/{krate}/src/generated/{name}.rs"),
            code.with_context(|| format!("cannot compile {name}.proto"))?,
        )?;
    }
    keep("crates/plimsoll/src/operate/doctor/permissions.json", permissions::render(root)?)?;
    let plimsoll = build_plimsoll(root, "dev")?;
    let crds = plimsoll_lab::run(Command::new(&plimsoll).arg("crds"))?;
    keep("charts/plimsoll/files/crds.yaml", format!("# Made by `cargo xtask codegen`.\n{crds}"))?;
    keep("deploy/plimsoll.yaml", manifests(root)?)?;
    keep("docs/reference.md", reference::render(&plimsoll, &crds)?)
}

fn manifests(root: &Path) -> Result<String> {
    let mut helm = Command::new(plimsoll_lab::helm()?);
    helm.args(["template", "plimsoll", "--namespace=plimsoll", "--kube-version=1.30.0"]);
    helm.arg("--set=installCRDs=false");
    let rendered = plimsoll_lab::run(helm.arg(root.join("charts/plimsoll")))?;
    // Helm's versions differ in the empty lines that they leave.
    let lines = rendered.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    Ok(MANIFESTS_HEAD.lines().chain(lines).flat_map(|line| [line, "\n"]).collect())
}

fn generate(directory: &Path, name: &str) -> Result<String> {
    let descriptors = protox::compile([format!("{name}.proto")], [directory])?;
    let package = descriptors.file.first().context("the file is empty")?.package().to_owned();
    let scratch = tempfile::tempdir()?;
    tonic_prost_build::configure().out_dir(scratch.path()).emit_rerun_if_changed(false).compile_fds(descriptors)?;
    let code = fs::read_to_string(scratch.path().join(format!("{package}.rs")))?;
    Ok(format!("// Made from proto/{name}.proto by `cargo xtask codegen`.\n{code}"))
}
