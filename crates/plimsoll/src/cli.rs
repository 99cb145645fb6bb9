use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

/// NUMA topology and safe node overcommit for stock Kubernetes
#[derive(Debug, Parser)]
#[command(name = "plimsoll", version, max_term_width = 120)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How much to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "PLIMSOLL_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        help_heading = "Logging"
    )]
    pub(crate) log_level: LevelFilter,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Publish this node's NUMA zones and its report; runs on every node
    Agent(Box<plimsoll_agent::Options>),
    /// Overcommit the nodes that NodeOvercommitConfigs select, and roll configuration out
    Controller(Box<plimsoll_controller::Options>),
    /// See and take back the configuration that is rolled out to nodes
    #[command(subcommand)]
    Config(crate::config::Command),
    /// Print every CustomResourceDefinition as YAML
    #[command(after_help = "Example:\n  plimsoll crds | kubectl apply -f -")]
    Crds,
    /// Compare estimators on recorded usage, and recommend a ceiling; needs no cluster
    #[command(after_help = "Examples:\n  plimsoll replay usage.json --plot usage.svg\n  \
                            plimsoll replay usage.csv --resource cpu --fleet small --seed 0 -o json")]
    Replay(crate::replay::Options),
    /// Show the NUMA zones of this machine, or of a node in the cluster
    #[command(after_help = "Examples:\n  plimsoll topology\n  plimsoll topology worker-3 -o yaml")]
    Topology(crate::topology::Options),
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_an_environment_variable_of_its_name() {
        Cli::command().debug_assert();
        let root = Cli::command();
        let commands = root.get_subcommands().flat_map(|command| command.get_subcommands().chain([command]));
        for flag in commands.flat_map(|command| command.get_arguments()) {
            let want = flag.get_long().map(|name| format!("PLIMSOLL_{}", name.to_uppercase().replace('-', "_")));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), want.as_deref());
        }
    }
}
