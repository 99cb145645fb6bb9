use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::logging::LogOptions;
use crate::operate;

/// NUMA topology and safe node overcommit for stock Kubernetes
#[derive(Debug, Parser)]
#[command(name = "plimsoll", version, max_term_width = 120)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) log: LogOptions,
    // As for kubectl, these two may also stand before the command, which is where they are described and read.
    #[arg(long, global = true, hide = true)]
    kubeconfig: Option<PathBuf>,
    #[arg(long, global = true, hide = true)]
    context: Option<String>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Work out how many nodes overcommit would save, and at what risk; it only reads, and needs nothing installed
    #[command(after_help = "Examples:\n  plimsoll assess --html report.html\n  \
                            plimsoll assess --prometheus http://localhost:9090 --node-price 0.77 --save history.gz\n  \
                            plimsoll assess usage.csv --node-size cpu=16,memory=64Gi")]
    Assess(Box<crate::assess::Options>),
    /// Show what each pool has, advertises, is asked for and uses
    #[command(
        after_help = "Examples:\n  plimsoll status\n  plimsoll status batch\n  plimsoll status -l zone=a -o wide"
    )]
    Status(operate::status::Options),
    /// Show step by step why a node advertises what it does
    #[command(after_help = "Example:\n  plimsoll explain worker-3")]
    Explain(operate::explain::Options),
    /// Show what one pod of a workload uses, by the time of day
    #[command(after_help = "Examples:\n  plimsoll profile\n  plimsoll profile deployment/web -n shop")]
    Profile(operate::profile::Options),
    /// Show what a change of NodeOvercommitConfigs would do to each node; writes nothing
    #[command(after_help = "Examples:\n  plimsoll plan -f batch.yaml\n  \
                            kubectl get nodes,pods,noc,kcnr,profileshards -A -o json > dump.json\n  \
                            plimsoll plan -f dump.json -f batch.yaml")]
    Plan(operate::plan::Options),
    /// Look for what is wrong with an installation; exits with 1 if it finds an error
    #[command(after_help = "Example:\n  plimsoll doctor")]
    Doctor(operate::doctor::Options),
    /// Step every node down to its physical size, so that Plimsoll can be removed; exits with 1 while one is over-full
    #[command(after_help = "Examples:\n  plimsoll release --dry-run\n  plimsoll release --wait")]
    Release(operate::release::Options),
    /// Publish this node's NUMA zones and its report; runs on every node
    Agent(Box<plimsoll_agent::Options>),
    /// Copy the kubelet's settings and public certificate to a file, for an agent that may not see the host's files
    CopyKubeletSettings(crate::copy_settings::Options),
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
    /// Print a script that completes commands, flags, and the names of nodes, pods and pools
    #[command(after_help = "Example:\n  source <(plimsoll completion bash)")]
    #[command(alias = "completions")]
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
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
