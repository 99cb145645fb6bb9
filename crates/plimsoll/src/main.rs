//! The `plimsoll` binary, which is also `nfd-topology-updater` when it is invoked by that name.

mod cli;
mod config;
mod nfd;
mod output;
mod process;
mod replay;
mod topology;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use cli::{Cli, Command};

fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_name().is_some_and(|name| name == nfd::PROGRAM) {
        return nfd::main();
    }
    let cli = Cli::parse();
    process::run(cli.log_level, execute(cli.command))
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Agent(options) => Ok(plimsoll_agent::run(*options, process::stop_on_signal()?).await?),
        Command::Controller(options) => Ok(plimsoll_controller::run(*options, process::stop_on_signal()?).await?),
        Command::Config(command) => config::execute(command).await,
        Command::Crds => output::print(&output::yaml_documents(&plimsoll_api::crds()?)?),
        Command::Replay(options) => replay::run(&options),
        Command::Topology(options) => topology::show(options).await,
    }
}
