//! The `plimsoll` binary, which is also `nfd-topology-updater` when it is invoked by that name.

mod assess;
mod cli;
mod completion;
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
use clap::Parser;
use cli::{Cli, Command};

fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some(nfd::PROGRAM) => return nfd::main(),
        Some(completion::FOR_KUBECTL) => return completion::answer_kubectl(),
        _ => completion::answer_the_shell(),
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
        Command::Completion { shell } => output::print(&completion::script(shell)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
