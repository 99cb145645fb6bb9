//! The `plimsoll` binary, which is also `nfd-topology-updater` when it is invoked by that name.

mod assess;
mod cli;
mod config;
mod copy_settings;
mod logging;
mod nfd;
mod operate;
mod output;
mod process;
mod replay;
mod topology;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cli::{Cli, Command};

fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_name().is_some_and(|name| name == nfd::PROGRAM) {
        return nfd::main();
    }
    let cli = Cli::parse();
    process::run(cli.log, execute(cli.command))
}

/// The large futures are boxed: this one is copied on its way to the runtime, and that stack stays resident.
async fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Doctor(options) => return operate::doctor::run(options).await,
        Command::Release(options) => return Box::pin(operate::release::run(options)).await,
        Command::Assess(options) => Box::pin(assess::run(*options)).await?,
        Command::Status(options) => operate::status::show(options).await?,
        Command::Explain(options) => operate::explain::show(options).await?,
        Command::Profile(options) => operate::profile::show(options).await?,
        Command::Plan(options) => operate::plan::show(options).await?,
        Command::Agent(options) => Box::pin(plimsoll_agent::run(*options, process::stop_on_signal()?)).await?,
        Command::Controller(options) => {
            Box::pin(plimsoll_controller::run(*options, process::stop_on_signal()?)).await?
        }
        Command::CopyKubeletSettings(options) => copy_settings::run(&options)?,
        Command::Config(command) => config::execute(command).await?,
        Command::Crds => output::print(&output::yaml_documents(&plimsoll_api::crds()?)?)?,
        Command::Replay(options) => replay::run(&options)?,
        Command::Topology(options) => topology::show(options).await?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
