//! The kubelet's settings: from its `/configz` where that answers, and otherwise from its files and flags.

mod configz;
mod files;
mod flags;
mod parse;
mod trust;
mod uri;

use std::path::PathBuf;

use configz::Configz;
use files::HostFiles;
pub use files::copy_settings;
pub(crate) use parse::KubeletSettings;
use plimsoll_kube::Connection;
use serde_json::Value;
pub use uri::ConfigUri;

use crate::host::Host;

/// How the kubelet's settings are reached.
#[derive(Clone, Debug, Default)]
pub struct KubeletAccess {
    /// The one place to look. Without it, every place that is known is tried.
    pub uri: Option<ConfigUri>,
    /// The node's own address, at which its kubelet listens.
    pub address: Option<String>,
    /// Without one, the credentials for the API server are used.
    pub token_file: Option<PathBuf>,
    /// Trusted in place of the kubelet's own certificates on disk.
    pub ca_file: Option<PathBuf>,
    pub insecure: bool,
    /// What [`copy_settings`] wrote, for an agent that cannot see the host's files itself.
    pub copy: Option<PathBuf>,
}

/// What the Node says about its kubelet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KubeletIdentity {
    pub(crate) port: Option<u16>,
    pub(crate) minor_version: Option<u32>,
    /// The command line of k3s or RKE2, which holds the flags that they give the kubelet.
    pub(crate) k3s_arguments: Option<Vec<String>>,
}

/// Each place that was tried, with why it failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the kubelet's settings from {}", .0.join(". Nor from "))]
pub struct SettingsError(Vec<String>);

/// Where the settings can come from.
pub(crate) struct SettingsSources<'a> {
    pub(crate) node: &'a str,
    pub(crate) host: &'a Host,
    pub(crate) kubelet: &'a KubeletAccess,
    pub(crate) cluster: Option<&'a Connection>,
    /// The role allows asking the kubelet through the API server.
    pub(crate) may_use_node_proxy: bool,
}

/// Tries each source of the kubelet's settings in turn.
pub(crate) struct SettingsReader<'a> {
    sources: SettingsSources<'a>,
    /// Once it has, the files no longer stand in: they can lack a flag, and the policy would go back and forth.
    configz_has_answered: bool,
}

impl<'a> SettingsReader<'a> {
    pub(crate) fn new(sources: SettingsSources<'a>) -> Self {
        Self { sources, configz_has_answered: false }
    }

    pub(crate) async fn read(&mut self, kubelet: Option<&KubeletIdentity>) -> Result<KubeletSettings, SettingsError> {
        let SettingsSources { host, kubelet: access, .. } = self.sources;
        let kubelet = kubelet.cloned().unwrap_or_default();
        let interpret = |document: Value| parse::settings(&document, kubelet.minor_version);
        let files = HostFiles::read(host, access.copy.as_deref());
        let at_own_address = || ConfigUri::at_address(access.address.as_deref()?, kubelet.port);
        let mut failures = Vec::new();
        match access.uri.clone().or_else(at_own_address) {
            Some(ConfigUri::File(path)) => {
                let settings = files::read_named(&path).and_then(interpret);
                return settings.map_err(|cause| SettingsError(vec![format!("{path:?}: {cause}")]));
            }
            Some(ConfigUri::Https(uri)) => {
                let configz = Configz {
                    uri: &uri,
                    node: self.sources.node,
                    access,
                    cluster: self.sources.cluster,
                    own_certificates: files.certificates(),
                    may_use_node_proxy: self.sources.may_use_node_proxy,
                };
                match configz.fetch().await.and_then(|text| parse::document(&text)).and_then(interpret) {
                    Ok(settings) => {
                        self.configz_has_answered = true;
                        return Ok(settings);
                    }
                    Err(cause) => failures.push(format!("{uri}: {cause}")),
                }
            }
            None => {}
        }
        if access.uri.is_none() && !self.configz_has_answered {
            match files.merged(kubelet.k3s_arguments.as_deref()).and_then(interpret) {
                Ok(settings) => return Ok(settings),
                Err(cause) => failures.push(format!("its files: {cause}")),
            }
        }
        Err(SettingsError(failures))
    }
}
