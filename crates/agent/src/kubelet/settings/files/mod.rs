//! The kubelet's settings and serving certificate, from where each distribution keeps them on the host.

mod places;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use plimsoll_input::{read_text, yaml};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{flags, parse};
use crate::host::Host;

/// Bounds the search of a directory of drop-in files.
const MAX_DEPTH: usize = 8;
/// As in Linux.
const MAX_LINKS: usize = 40;
const REMEDY: &str = "point --kubelet-config-uri at the kubelet's --config file or at its /configz";

/// What the host's files say. It holds no credential, so it can be handed to an agent that may not see those files.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct HostFiles {
    /// In the order in which they overrule each other: the file, its drop-ins, the flags.
    layers: Result<Vec<Layer>, String>,
    /// In DER.
    certificates: Vec<Vec<u8>>,
}

/// What one file sets.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Layer {
    /// As the host sees it.
    path: PathBuf,
    format: Format,
    patch: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Format {
    Configuration,
    /// A systemd unit, or a file of variables.
    Flags,
    /// The configuration of k3s or RKE2.
    K3s,
}

/// Writes what the agent needs of the host's files to `destination`, and returns why the settings are not among that,
/// if they are not.
pub fn copy_settings(host: &Host, destination: &Path) -> io::Result<Option<String>> {
    let files = HostFiles::read(host, None);
    fs::write(destination, serde_json::to_vec(&files)?)?;
    Ok(files.merged(None).err())
}

/// A file that the user named, with the drop-ins beside it in a directory of its name and `.d`.
pub(super) fn read_named(path: &Path) -> Result<Value, String> {
    let read = |path: &Path| parse::document(&read_text(path).map_err(|error| format!("{error}; {REMEDY}"))?);
    let mut document = read(path)?;
    for drop_in in files_below(&path.with_added_extension("d"), &["conf"], MAX_DEPTH) {
        json_patch::merge(&mut document, &read(&drop_in).map_err(|cause| format!("{drop_in:?}: {cause}"))?);
    }
    Ok(document)
}

impl HostFiles {
    /// Takes from the `copy` what cannot be read directly.
    pub(super) fn read(host: &Host, copy: Option<&Path>) -> Self {
        let copy: Option<Self> = copy.and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
        let Some(mut files) = copy else {
            let layers = find_layers(host);
            return Self { certificates: find_certificates(host, layers.as_deref().unwrap_or_default()), layers };
        };
        files.layers = files.layers.and_then(|layers| {
            let current = |layer: Layer| Ok(Layer::read(host, &layer.path, layer.format)?.unwrap_or(layer));
            layers.into_iter().map(current).collect()
        });
        files.certificates.extend(find_certificates(host, files.layers.as_deref().unwrap_or_default()));
        files
    }

    pub(super) fn certificates(&self) -> Vec<CertificateDer<'static>> {
        self.certificates.iter().cloned().map(Into::into).collect()
    }

    /// The kubelet's configuration, as it comes out of all layers.
    pub(super) fn merged(&self, k3s_arguments: Option<&[String]>) -> Result<Value, String> {
        let layers = self.layers.as_ref().map_err(Clone::clone)?;
        let mut document = merge(layers);
        if let Some(arguments) = k3s_arguments {
            json_patch::merge(&mut document, &flags::from_k3s_arguments(arguments));
        }
        // Without the file that the kubelet was given, a setting that no flag makes is unknown and not the default.
        let has_file = layers.iter().any(|layer| layer.format == Format::Configuration);
        let stands_alone = document[flags::STAND_ALONE] == true && document[flags::CONFIG].is_null();
        if has_file || stands_alone {
            return Ok(document);
        }
        Err(format!("there is no KubeletConfiguration in any known place; {REMEDY}"))
    }
}

impl Layer {
    /// `None` if there is no such file, or if it is a kubeconfig: kubeadm and OpenShift use one path for the two.
    fn read(host: &Host, path: &Path, format: Format) -> Result<Option<Self>, String> {
        let text = match read_text(&locate(host, path)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            text => text.map_err(|error| format!("{path:?}: {error}"))?,
        };
        let patch = match format {
            Format::Configuration => parse::document(&text).map_err(|cause| format!("{path:?}: {cause}"))?,
            Format::Flags => flags::from_unit_or_variables(&text),
            Format::K3s => k3s_flags(&text),
        };
        let is_other_kind = patch["kind"].as_str().is_some_and(|kind| kind != parse::KIND);
        Ok((!is_other_kind).then(|| Self { path: path.into(), format, patch }))
    }
}

fn find_layers(host: &Host) -> Result<Vec<Layer>, String> {
    let mut flag_layers = Vec::new();
    for (place, format) in places::FLAGS {
        let in_directory = files_in(host, Path::new(place), &["conf", "yaml", "yml"]);
        for path in [place.into()].into_iter().chain(in_directory) {
            flag_layers.extend(Layer::read(host, &path, format)?);
        }
    }
    let given = merge(&flag_layers);
    let named = given[flags::CONFIG].as_str().filter(|file| file.starts_with('/'));
    let mut layers = Vec::new();
    for (file, drop_ins) in named.map(|file| (Some(file), None)).into_iter().chain(places::CONFIGURATIONS) {
        let base = file.map(|file| Layer::read(host, Path::new(file), Format::Configuration)).transpose()?.flatten();
        // A file in one of the usual places may be a leftover, or something else altogether.
        let base = base.filter(|base| named.is_some() || base.patch["kind"] == parse::KIND);
        match (file, &base) {
            (Some(file), None) if named.is_some() => {
                return Err(format!("the kubelet's --config is {file:?}, which cannot be found; {REMEDY}"));
            }
            (Some(_), None) => continue,
            _ => {}
        }
        let usual = drop_ins.map(PathBuf::from).or_else(|| file.map(places::drop_ins_of)).unwrap_or_default();
        let directory = given[flags::CONFIG_DIR].as_str().filter(|_| file.is_some()).map_or(usual, PathBuf::from);
        layers.extend(base);
        for path in files_in(host, &directory, &["conf"]) {
            layers.extend(Layer::read(host, &path, Format::Configuration)?);
        }
        if !layers.is_empty() {
            break;
        }
    }
    layers.extend(flag_layers);
    Ok(layers)
}

fn merge(layers: &[Layer]) -> Value {
    let mut document = json!({});
    for layer in layers {
        json_patch::merge(&mut document, &layer.patch);
    }
    document
}

fn k3s_flags(text: &str) -> Value {
    let document: Value = yaml::settings(text).unwrap_or_default().into_iter().next().unwrap_or_default();
    let options = [&document["kubelet-arg"], &document["kubelet-arg+"]];
    let values =
        options.into_iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    flags::from_kubelet_args(values.filter_map(Value::as_str))
}

/// The first certificate of each file. What follows it there, such as a private key, is not kept.
fn find_certificates(host: &Host, layers: &[Layer]) -> Vec<Vec<u8>> {
    let document = merge(layers);
    let directory = Path::new(document[flags::CERT_DIR].as_str().unwrap_or(places::CERT_DIR));
    let named = document["tlsCertFile"].as_str().into_iter().chain(places::CERTIFICATES).map(PathBuf::from);
    let paths =
        named.chain([places::SELF_SIGNED_CERTIFICATE, places::ROTATED_CERTIFICATE].map(|name| directory.join(name)));
    paths.filter_map(|path| Some(CertificateDer::from_pem_file(locate(host, &path)).ok()?.to_vec())).collect()
}

/// Where a path of the host is found here. Links are followed by hand, since an absolute one would leave the mount.
fn locate(host: &Host, path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        // The mount itself may be a link of this machine, so only what lies inside it counts.
        let mut inside = path.ancestors().filter(|part| part.parent().is_some() && *part != places::KUBELET_ROOT);
        let resolved = inside.find_map(|part| {
            let target = part.parent()?.join(fs::read_link(mounted(host, part)).ok()?);
            Some(target.components().chain(path.strip_prefix(part).ok()?.components()).collect())
        });
        match resolved {
            Some(resolved) => path = resolved,
            None => break,
        }
    }
    mounted(host, &path)
}

/// kubeadm keeps some files in the usual directory even if the kubelet has been given another.
fn mounted(host: &Host, path: &Path) -> PathBuf {
    let under_root = host.root.join(path.strip_prefix("/").unwrap_or(path));
    let under_kubelet_root = path.strip_prefix(places::KUBELET_ROOT).map(|rest| host.kubelet_root.join(rest));
    let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
    under_kubelet_root.ok().filter(|path| exists(path) || !exists(&under_root)).unwrap_or(under_root)
}

/// As paths of the host.
fn files_in(host: &Host, directory: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let here = locate(host, directory);
    let files = files_below(&here, extensions, MAX_DEPTH);
    files.iter().filter_map(|file| Some(directory.join(file.strip_prefix(&here).ok()?))).collect()
}

/// In the kubelet's order: by name, with each directory's files in its place.
fn files_below(directory: &Path, extensions: &[&str], depth: usize) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() && depth > 0 {
            files.extend(files_below(&path, extensions, depth - 1));
        } else if path.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted)) {
            files.push(path);
        }
    }
    files
}
