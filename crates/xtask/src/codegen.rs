//! gRPC bindings, generated here and committed so that a build needs no protoc.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Each crate's `proto/<name>.proto` becomes its `src/generated/<name>.rs`.
const PROTOS: [(&str, &str); 6] = [
    ("api", "podresources"),
    ("api", "registration"),
    ("api", "reporter"),
    ("api", "health"),
    ("lab", "cri"),
    ("lab", "deviceplugin"),
];

pub(crate) fn run(root: &Path, check: bool) -> Result<()> {
    for (krate, name) in PROTOS {
        let folder = root.join("crates").join(krate);
        let target = folder.join(format!("src/generated/{name}.rs"));
        let code = generate(&folder.join("proto"), name).with_context(|| format!("cannot compile {name}.proto"))?;
        if fs::read_to_string(&target).ok().as_ref() != Some(&code) {
            ensure!(!check, "{} is out of date; run `cargo xtask codegen`", target.display());
            fs::write(&target, code).with_context(|| format!("cannot write {}", target.display()))?;
        }
    }
    Ok(())
}

fn generate(folder: &Path, name: &str) -> Result<String> {
    let descriptors = protox::compile([format!("{name}.proto")], [folder])?;
    let package = descriptors.file.first().context("the file is empty")?.package().to_owned();
    let scratch = tempfile::tempdir()?;
    tonic_prost_build::configure().out_dir(scratch.path()).emit_rerun_if_changed(false).compile_fds(descriptors)?;
    let code = fs::read_to_string(scratch.path().join(format!("{package}.rs")))?;
    Ok(format!("// Made from proto/{name}.proto by `cargo xtask codegen`.\n{code}"))
}
