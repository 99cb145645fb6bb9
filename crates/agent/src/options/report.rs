use std::path::PathBuf;
use std::time::Duration;

use plimsoll_api::config::BuiltInReporter;
use plimsoll_kube::parse_duration;

use super::SHORTEST_INTERVAL;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Node report")]
pub struct ReportOptions {
    /// Keep this node's CustomNodeResource, without which there is no estimate either
    #[arg(long, env = "PLIMSOLL_REPORT", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub(crate) report: bool,
    /// Built-in reporters to turn off
    #[arg(long, env = "PLIMSOLL_DISABLE_REPORTERS", value_enum, value_name = "NAME,...", value_delimiter = ',')]
    pub(crate) disable_reporters: Vec<BuiltInReporter>,
    /// Labels to put on the report
    #[arg(long, env = "PLIMSOLL_REPORT_LABELS", value_name = "KEY=VALUE,...")]
    #[arg(value_delimiter = ',', value_parser = label)]
    pub(crate) report_labels: Vec<(String, String)>,
    /// Give each device of a resource a zone of that type, such as nvidia.com/gpu=GPU
    #[arg(long, env = "PLIMSOLL_DEVICE_ZONES", value_name = "RESOURCE=TYPE,...")]
    #[arg(value_delimiter = ',', value_parser = pair)]
    pub(crate) device_zones: Vec<(String, String)>,
    /// The greatest distance at which a NUMA node's nearest neighbours count as its siblings
    #[arg(long, env = "PLIMSOLL_NUMA_SIBLING_DISTANCE", value_name = "N", default_value = "0")]
    pub(crate) numa_sibling_distance: u32,
    /// Where plugins put their sockets [default: var/lib/katalyst/plugin-socks under the host root]
    #[arg(long, env = "PLIMSOLL_PLUGIN_DIR", value_name = "DIR")]
    pub(crate) plugin_dir: Option<PathBuf>,
    /// How often each plugin is asked for its report
    #[arg(long, env = "PLIMSOLL_PLUGIN_POLL_INTERVAL", value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = |text: &str| parse_duration(text, SHORTEST_INTERVAL))]
    pub(crate) plugin_poll_interval: Duration,
    /// How long the report of a plugin or a kubelet that has gone is kept
    #[arg(long, env = "PLIMSOLL_PLUGIN_GRACE", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = |text: &str| parse_duration(text, Duration::ZERO))]
    pub(crate) plugin_grace: Duration,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let is_label = |(key, value): &(String, String)| plimsoll_core::is_key(key) && plimsoll_core::is_label_value(value);
    Some(pair(text)?).filter(is_label).ok_or("write a label, such as example.com/tier=gold")
}
