use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::parse_duration;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Dynamic configuration")]
pub struct ConfigOptions {
    /// Follow the AgentConfig that is rolled out to this node
    #[arg(long, env = "PLIMSOLL_DYNAMIC_CONFIG", value_name = "BOOL", default_value_t = true)]
    #[arg(action = clap::ArgAction::Set)]
    pub(crate) dynamic_config: bool,
    /// Kinds of target whose content is written to files, each as RESOURCE.VERSION.GROUP
    #[arg(long, env = "PLIMSOLL_CONFIG_FILES", value_name = "KIND,...", value_delimiter = ',')]
    pub(crate) config_files: Vec<GroupVersionResource>,
    /// Where those files go [default: config in the state directory]
    #[arg(long, env = "PLIMSOLL_CONFIG_DIR", value_name = "DIR")]
    pub(crate) config_dir: Option<PathBuf>,
    /// Return to the defaults when the API server has not confirmed a configuration for this long [default: never]
    #[arg(long, env = "PLIMSOLL_CONFIG_MAX_AGE", value_name = "DURATION")]
    #[arg(value_parser = |text: &str| parse_duration(text, Duration::from_secs(1)))]
    pub(crate) config_max_age: Option<Duration>,
}
