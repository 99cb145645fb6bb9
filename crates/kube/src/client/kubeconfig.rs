//! Kubeconfigs, read and merged by kubectl's rules.

use std::path::{Path, PathBuf};

use http::Uri;
use kube::Config;
use kube::config::{self, AuthInfo, Cluster, NamedAuthInfo, NamedCluster};
use plimsoll_input::{read_text, yaml};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::transport::split_user;
use super::{ConnectError, explain};

const LONGEST_LIKELY_PATH: usize = 160;

/// One or more files. Of several entries with one name, the first counts.
#[derive(Default)]
pub(super) struct Kubeconfig {
    /// Each with the directory to which its paths are relative.
    documents: Vec<(Document, PathBuf)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    current_context: Option<String>,
    contexts: Option<Vec<NamedContext>>,
    clusters: Option<Vec<NamedCluster>>,
    users: Option<Vec<NamedAuthInfo>>,
}

#[derive(Deserialize)]
struct NamedContext {
    name: String,
    context: Option<Context>,
}

/// Unlike the library's, it may lack a cluster: kubectl minds that only in the context that is used.
#[derive(Clone, Default, Deserialize)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
    namespace: Option<String>,
}

impl Kubeconfig {
    pub(super) fn read(path: &Path) -> Result<Self, ConnectError> {
        let name = path.as_os_str().as_encoded_bytes();
        // CI systems often hold a kubeconfig in a variable, as it is or in base64.
        let looks_like_content = name.len() > LONGEST_LIKELY_PATH || name.iter().any(|byte| b"\n{".contains(byte));
        if looks_like_content && !path.exists() {
            return Err(ConnectError::NoCluster("--kubeconfig seems to hold the content of a file, and not its name"));
        }
        let failure = |cause: String| ConnectError::File { path: path.into(), cause };
        let text = read_text(path).map_err(|error| failure(error.to_string()))?;
        // Go writes this for a mode that is not set, and the library's type has no place for it.
        let text = text.replace(r#"interactiveMode: """#, "interactiveMode: null");
        let documents = yaml::settings(&text).map_err(|error| match error {
            yaml::Error::Limit(limit) => failure(limit),
            yaml::Error::Content { line: Some(line), .. } => {
                failure(format!("line {line} has a wrong indentation, quote or type of value"))
            }
            yaml::Error::Content { line: None, .. } => failure("it is no kubeconfig".into()),
        })?;
        let directory = path.parent().unwrap_or(Path::new(""));
        Ok(Self { documents: documents.into_iter().map(|document| (document, directory.into())).collect() })
    }

    /// `None` if none of the files exists.
    pub(super) fn merge_existing(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<Self>, ConnectError> {
        let mut merged = None::<Self>;
        for path in paths.into_iter().filter(|path| path.exists()) {
            merged.get_or_insert_default().documents.extend(Self::read(&path)?.documents);
        }
        Ok(merged)
    }

    /// One that names this server alone.
    pub(super) fn of_server(url: &str, authority: Option<&Path>, is_unverified: bool) -> Self {
        let cluster = Cluster {
            server: Some(url.into()),
            certificate_authority: authority.map(|path| path.to_string_lossy().into_owned()),
            // Plain HTTP needs no authorities, of which the machine may have none.
            insecure_skip_tls_verify: Some(is_unverified || url.starts_with("http://")),
            ..Cluster::default()
        };
        let document = Document {
            current_context: Some("only".into()),
            contexts: Some(vec![NamedContext { name: "only".into(), context: None }]),
            clusters: Some(vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }]),
            users: None,
        };
        Self { documents: vec![(document, PathBuf::new())] }
    }

    /// The settings of the context called `chosen`, or else of the current one.
    pub(super) fn into_config(self, chosen: Option<&str>) -> Result<Config, String> {
        let context = self.context(chosen)?;
        let mut cluster = self.cluster(context.cluster.as_deref().unwrap_or_default())?;
        let mut user = self.user(context.user.as_deref().unwrap_or_default())?;

        // Errors and logs name the server, so a user and a password must not stay in its URL.
        let (server, basic_auth) = split_user(server_url(&cluster)?);
        cluster.server = Some(server.to_string());
        let has_credentials = user.token.is_some() || user.token_file.is_some() || user.exec.is_some();
        if let Some((name, password)) = basic_auth.filter(|_| !has_credentials) {
            user.username.get_or_insert(name);
            user.password.get_or_insert(password.into());
        }
        let own_proxy = cluster.proxy_url.as_deref().map(str::parse::<Uri>).transpose();
        let own_proxy =
            own_proxy.map_err(|_| "its proxy-url is no URL; write http://, https:// or socks5://HOST:PORT")?;

        let mut config = Config::try_from(single(cluster, user)).map_err(|error| explain::bad_kubeconfig(&error))?;
        // As for kubectl, NO_PROXY does not overrule the kubeconfig, and HTTPS_PROXY does not apply to this machine.
        let from_environment = config.proxy_url.take().filter(|_| is_remote_https(&server));
        config.proxy_url = own_proxy.or(from_environment);
        if let Some(namespace) = context.namespace.filter(|namespace| !namespace.is_empty()) {
            config.default_namespace = namespace;
        }
        Ok(config)
    }

    fn context(&self, chosen: Option<&str>) -> Result<Context, String> {
        let current = self.documents.iter().map(|(document, _)| document.current_context.as_deref());
        let name = [chosen].into_iter().chain(current).flatten().find(|name| !name.is_empty());
        let name = name.ok_or("it has no current-context; pass --context NAME, or run `kubectl config use-context`")?;
        let (entry, _) = self
            .first(|document| &document.contexts, |entry| entry.name == name)
            .ok_or_else(|| format!("it has no context {name:?}; `kubectl config get-contexts` lists them"))?;
        Ok(entry.context.clone().unwrap_or_default())
    }

    fn cluster(&self, name: &str) -> Result<Cluster, String> {
        let (entry, directory) = self
            .first(|document| &document.clusters, |entry| entry.name == name)
            .ok_or_else(|| format!("it has no cluster {name:?}; add that, or use another context"))?;
        let mut cluster: Cluster = cleaned(&entry.cluster)?;
        resolve(&mut cluster.certificate_authority, directory);
        Ok(cluster)
    }

    /// As for kubectl, a user that is not there has no credentials.
    fn user(&self, name: &str) -> Result<AuthInfo, String> {
        let Some((entry, directory)) = self.first(|document| &document.users, |entry| entry.name == name) else {
            return Ok(AuthInfo::default());
        };
        let mut user: AuthInfo = cleaned(&entry.auth_info)?;
        for path in [&mut user.client_certificate, &mut user.client_key, &mut user.token_file] {
            resolve(path, directory);
        }
        // A bare name is looked for in PATH.
        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.command.iter().any(|name| name.contains('/'))) {
            resolve(&mut exec.command, directory);
        }
        Ok(user)
    }

    fn first<T>(&self, list: fn(&Document) -> &Option<Vec<T>>, is_wanted: impl Fn(&T) -> bool) -> Option<(&T, &Path)> {
        self.documents.iter().find_map(|(document, directory)| {
            let entry = list(document).iter().flatten().find(|entry| is_wanted(entry))?;
            Some((entry, directory.as_path()))
        })
    }
}

/// An entry as Go reads it: an empty string is no value, and base64 may be broken into lines.
fn cleaned<T: Default + Serialize + DeserializeOwned>(entry: &Option<T>) -> Result<T, String> {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(entry) else { return Ok(T::default()) };
    for (name, value) in &mut fields {
        if let Value::String(text) = value
            && name.ends_with("-data")
        {
            text.retain(|character| !character.is_ascii_whitespace());
        }
    }
    fields.retain(|_, value| value != "");
    serde_json::from_value(fields.into()).map_err(|_| "a field of its cluster or user has the wrong type".into())
}

fn resolve(path: &mut Option<String>, directory: &Path) {
    if let Some(path) = path {
        *path = directory.join(&path).to_string_lossy().into_owned();
    }
}

/// With no scheme kubectl would speak plain HTTP, which is more often a slip than meant.
fn server_url(cluster: &Cluster) -> Result<Uri, String> {
    const REMEDY: &str = "write it as https://HOST:PORT";
    let server = cluster.server.as_deref().ok_or_else(|| format!("its cluster has no server; {REMEDY}"))?;
    if !server.contains("://") {
        return Err(format!("its cluster's server has no scheme; {REMEDY}"));
    }
    // As in Go, a query is no part of the server's address. It may hold a token.
    let server = server.split(['?', '#']).next().unwrap_or(server);
    let is_usable = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    server.parse().ok().filter(is_usable).ok_or_else(|| format!("its cluster's server is no URL for HTTP; {REMEDY}"))
}

fn is_remote_https(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    server.scheme_str() == Some("https") && !is_local
}

/// The library's form, with one context.
fn single(cluster: Cluster, user: AuthInfo) -> config::Kubeconfig {
    let context = config::Context { user: Some(String::new()), ..config::Context::default() };
    config::Kubeconfig {
        current_context: Some(String::new()),
        contexts: vec![config::NamedContext { context: Some(context), ..config::NamedContext::default() }],
        clusters: vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }],
        auth_infos: vec![NamedAuthInfo { auth_info: Some(user), ..NamedAuthInfo::default() }],
        ..config::Kubeconfig::default()
    }
}
