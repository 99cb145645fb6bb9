//! Where the pods' cgroups are, as the systemd or the cgroupfs driver names them.

use std::fs;
use std::path::{Path, PathBuf};

/// How far below the mount a kubelet's `cgroupRoot` is looked for.
const MAX_DEPTH: usize = 3;

/// The `kubepods` nearest to the mount. There are two after a change of driver, and deeper ones are another cluster's.
pub(super) fn find_roots(mount: &Path) -> Vec<PathBuf> {
    let mut level = vec![mount.to_owned()];
    for _ in 0..MAX_DEPTH {
        let children = level.iter().flat_map(|directory| children(directory));
        let (roots, others): (Vec<_>, Vec<_>) =
            children.partition(|(name, _)| name == "kubepods" || name.ends_with("kubepods.slice"));
        if !roots.is_empty() {
            return roots.into_iter().map(|(_, path)| path).collect();
        }
        level = others.into_iter().map(|(_, path)| path).collect();
    }
    Vec::new()
}

/// Guaranteed pods are directly in the root, and the others in a directory for their class.
pub(super) fn pod_cgroups(roots: &[PathBuf]) -> impl Iterator<Item = (String, PathBuf)> {
    let all = roots.iter().flat_map(|root| children(root));
    let all = all.flat_map(|(name, path)| if uid(&name).is_some() { vec![(name, path)] } else { children(&path) });
    all.filter_map(|(name, path)| Some((uid(&name)?, path)))
}

pub(super) fn uid(cgroup: &str) -> Option<String> {
    match cgroup.strip_suffix(".slice") {
        Some(unit) => Some(unit.rsplit_once('-')?.1.strip_prefix("pod")?.replace('_', "-")),
        None => Some(cgroup.strip_prefix("pod")?.to_owned()),
    }
}

pub(super) fn children(directory: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
    directories.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect()
}
