use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

use http::Uri;
use kube::ResourceExt;
use plimsoll_api::config::{AgentConfig, kind_of};
use plimsoll_core::config::{GroupVersionResource, ObjectKey, Registration, Selector};
use plimsoll_core::overcommit::{Expected, Ratio};
use plimsoll_kube::{ClusterOptions, Listener, parse_name};
use serde_json::{Value, json};

pub(crate) const DEFAULT_QPS: NonZeroU32 = NonZeroU32::new(50).unwrap();
const DEFAULT_WEBHOOK_PORT: u16 = 9443;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The namespace for the Lease, the webhook's Secret and its Service [default: the pod's or the context's]
    #[arg(long, env = "PLIMSOLL_NAMESPACE", value_parser = parse_name)]
    pub namespace: Option<String>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "PLIMSOLL_LISTEN", value_name = "ADDR", value_parser = Listener::parse_address)]
    pub listen: Option<SocketAddr>,
    /// Decide and log everything, and write nothing
    #[arg(long, env = "PLIMSOLL_DRY_RUN")]
    pub dry_run: bool,
    #[command(flatten)]
    pub decisions: DecisionOptions,
    /// Give each Node a CustomNodeResource with its labels, and remove those whose Node is gone
    #[arg(long, env = "PLIMSOLL_MANAGE_REPORTS", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub manage_reports: bool,
    /// How long a dead leader is waited for
    #[arg(long, env = "PLIMSOLL_LEASE_DURATION", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = at_least::<1>)]
    pub lease_duration: Duration,
    /// The most writes a second, the Lease aside
    #[arg(long, env = "PLIMSOLL_KUBE_API_QPS", value_name = "N", default_value_t = DEFAULT_QPS)]
    pub kube_api_qps: NonZeroU32,
    /// Create and upgrade these CRDs, but for any that another program has installed
    #[arg(long, env = "PLIMSOLL_INSTALL_CRDS", value_name = "NAME,...", value_delimiter = ',', value_parser = crd_name)]
    pub install_crds: Vec<String>,
    #[command(flatten)]
    pub admission: AdmissionOptions,
    #[command(flatten)]
    pub placement: PlacementOptions,
    #[command(flatten)]
    pub config: ConfigOptions,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AgentOutput {
    /// An estimate is still expected in a pool of which any node reports one
    Nothing,
    /// A report of what the kubelet pins
    Report,
    /// That, and an estimate
    Estimate,
}

/// The flags that decisions rest on, which the operator's commands therefore take too.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct DecisionOptions {
    /// Apply NodeOvercommitConfigs; when this is false, the nodes that Plimsoll has overcommitted step down
    #[arg(long, env = "PLIMSOLL_OVERCOMMIT", value_name = "BOOL", default_value_t = true)]
    #[arg(action = clap::ArgAction::Set)]
    pub overcommit: bool,
    /// Evict pods from overloaded nodes as each config's spec.relief allows; when this is false, none is ever evicted
    #[arg(long, env = "PLIMSOLL_RELIEF", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub relief: bool,
    /// The highest ratio that a config may ask for
    #[arg(long, env = "PLIMSOLL_MAX_RATIO", value_name = "RATIO", default_value = "10")]
    pub max_ratio: Ratio,
    /// How old a node's estimate may get before the node falls back to a ratio of 1
    #[arg(long, env = "PLIMSOLL_ESTIMATE_MAX_AGE", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = at_least::<1>)]
    pub estimate_max_age: Duration,
    /// What the installed agents give, and a node that joins a pool therefore waits for
    #[arg(long, env = "PLIMSOLL_EXPECT_FROM_AGENTS", value_enum, value_name = "WHAT", default_value = "nothing")]
    pub expect_from_agents: AgentOutput,
    /// The labels of the nodes that those agents run on [default: all nodes]
    #[arg(long, env = "PLIMSOLL_AGENT_NODE_SELECTOR", value_name = "SELECTOR")]
    pub agent_node_selector: Option<Selector>,
}

impl DecisionOptions {
    /// What a node with these labels will get from the installed agents.
    pub(crate) fn expected_from(&self, labels: &BTreeMap<String, String>) -> Expected {
        let has_agent = self.agent_node_selector.as_ref().is_none_or(|selector| selector.matches(labels));
        Expected {
            report: has_agent && self.expect_from_agents != AgentOutput::Nothing,
            estimate: has_agent && self.expect_from_agents == AgentOutput::Estimate,
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Placement")]
pub struct PlacementOptions {
    /// Send a pod that the guard has refused to a node that fits, by writing its status.nominatedNodeName
    #[arg(long, env = "PLIMSOLL_STEERING", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub steering: bool,
    /// Give a hot node of a pool a PreferNoSchedule taint while a cooler one has room
    #[arg(long, env = "PLIMSOLL_AVOID_HOT_NODES", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub avoid_hot_nodes: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Dynamic configuration")]
pub struct ConfigOptions {
    /// Roll out the kinds that KatalystCustomConfigs register
    #[arg(long, env = "PLIMSOLL_DYNAMIC_CONFIG", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub dynamic_config: bool,
    /// The API groups whose kinds may be registered
    #[arg(long, env = "PLIMSOLL_CONFIG_GROUPS", value_name = "GROUP,...", value_delimiter = ',')]
    #[arg(default_value = "config.katalyst.kubewharf.io,config.plimsoll.dev", value_parser = parse_name)]
    pub config_groups: Vec<String>,
    /// Take configuration from these namespaces only [default: all]
    #[arg(long, env = "PLIMSOLL_CONFIG_NAMESPACES", value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = parse_name)]
    pub config_namespaces: Vec<String>,
    /// Kinds that need no registration, and whose objects are for the node of the same name
    #[arg(long, env = "PLIMSOLL_CONFIG_KINDS_BY_NAME", value_name = "RESOURCE.VERSION.GROUP,...")]
    #[arg(value_delimiter = ',')]
    pub config_kinds_by_name: Vec<GroupVersionResource>,
    /// Roll out AgentConfigs with no KatalystCustomConfig; this is what its nodeLabelSelectorAllowedKeyList would be
    #[arg(long, env = "PLIMSOLL_AGENT_CONFIG_KEYS", value_name = "JSON", value_parser = agent_config_registration)]
    pub agent_config_keys: Option<Registration>,
    /// Give each Node a CustomNodeConfig with its labels, and remove those whose Node is gone
    #[arg(long, env = "PLIMSOLL_MANAGE_NODE_CONFIGS", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub manage_node_configs: bool,
}

impl ConfigOptions {
    /// A cluster-scoped object is in no namespace, and always counts.
    pub(crate) fn allows(&self, key: &ObjectKey) -> bool {
        self.config_namespaces.is_empty() || key.namespace.is_empty() || self.config_namespaces.contains(&key.namespace)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Admission")]
pub struct AdmissionOptions {
    /// What keeps the kubelet's reports from undoing the amounts
    #[arg(long, env = "PLIMSOLL_ENFORCE", value_enum, default_value = "auto")]
    pub enforce: Enforce,
    /// Review each binding to a node that is overcommitted or pins pods; when this is false, held-up nodes get a taint instead
    #[arg(long, env = "PLIMSOLL_GUARD", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub guard: bool,
    /// Serve the guard and the webhook here [default: :9443, if either is used]
    #[arg(long, env = "PLIMSOLL_WEBHOOK_LISTEN", value_name = "ADDR", value_parser = Listener::parse_address)]
    pub webhook_listen: Option<SocketAddr>,
    /// The base URL at which the API server reaches them, when that is not through a Service
    #[arg(long, env = "PLIMSOLL_WEBHOOK_URL", value_name = "URL", value_parser = base_url)]
    pub webhook_url: Option<Uri>,
    /// The Service whose port 443 leads to them
    #[arg(long, env = "PLIMSOLL_WEBHOOK_SERVICE", value_name = "NAME")]
    #[arg(default_value = "plimsoll-controller", value_parser = parse_name)]
    pub webhook_service: String,
    /// The IP address at which the other replicas reach this one, when --webhook-listen names none
    #[arg(long, env = "PLIMSOLL_ADVERTISE_ADDRESS", value_name = "IP")]
    pub advertise_address: Option<IpAddr>,
    /// The ClusterRole that stands for this installation. What the controller has registered goes when that is deleted
    #[arg(long, env = "PLIMSOLL_OWNER_ROLE", value_name = "NAME", value_parser = parse_name)]
    pub owner_role: Option<String>,
    /// The controller's own. Once that has lost its permissions, the policy holds only the nodes that are over-full
    #[arg(long, env = "PLIMSOLL_SERVICE_ACCOUNT", value_name = "NAME", value_parser = parse_name)]
    pub service_account: Option<String>,
    /// Under the policy, how long the webhook stays registered after the last status that only it corrected
    #[arg(long, env = "PLIMSOLL_KEEP_WEBHOOK_FOR", value_name = "DURATION")]
    #[arg(default_value = "1h", value_parser = at_least::<1>)]
    pub keep_webhook_for: Duration,
    /// While the webhook is away, refuse a status that would lower an overcommitted node
    #[arg(long, env = "PLIMSOLL_BACKSTOP", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub backstop: bool,
    /// How long the webhook's certificate authority is valid; it is replaced after two thirds of that
    #[arg(long, env = "PLIMSOLL_CERTIFICATE_LIFETIME", value_name = "DURATION")]
    #[arg(default_value = "365d", value_parser = at_least::<30>)]
    pub certificate_lifetime: Duration,
}

impl AdmissionOptions {
    pub(crate) fn listen_address(&self) -> SocketAddr {
        self.webhook_listen.unwrap_or(SocketAddr::from((Ipv6Addr::UNSPECIFIED, DEFAULT_WEBHOOK_PORT)))
    }

    /// Where the other replicas reach this one.
    pub(crate) fn peer_address(&self) -> Option<SocketAddr> {
        let listen = self.listen_address();
        let ip = Some(listen.ip()).filter(|ip| !ip.is_unspecified()).or(self.advertise_address)?;
        Some(SocketAddr::new(ip, listen.port()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Enforce {
    /// A policy where the API server serves them, else the webhook
    Auto,
    /// A MutatingAdmissionPolicy, which works with every controller down
    Policy,
    /// A webhook that every replica serves
    Webhook,
}

fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    plimsoll_kube::parse_duration(text, Duration::from_secs(SECONDS))
}

fn crd_name(text: &str) -> Result<String, &'static str> {
    let is_ours = plimsoll_api::crds().into_iter().flatten().any(|crd| crd.name_any() == text);
    is_ours.then(|| text.into()).ok_or("name one of those that `plimsoll crds` prints")
}

fn agent_config_registration(text: &str) -> Result<Registration, &'static str> {
    let keys: Vec<Value> = serde_json::from_str(text)
        .map_err(|_| r#"write a list such as [{"priority": 0, "keyList": ["topology.kubernetes.io/zone"]}]"#)?;
    let spec = json!({ "targetType": kind_of::<AgentConfig>(), "nodeLabelSelectorAllowedKeyList": keys });
    Ok(Registration::read(ObjectKey::new("", "--agent-config-keys"), &spec))
}

fn base_url(text: &str) -> Result<Uri, &'static str> {
    let is_plain_https =
        |url: &Uri| url.scheme_str() == Some("https") && url.query().is_none() && !text.contains(['@', '#']);
    text.parse()
        .ok()
        .filter(is_plain_https)
        .ok_or("write an https URL with no user or query, such as https://10.0.0.5:9443")
}
