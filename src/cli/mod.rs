//! The commands.

mod audit;
mod setup;
mod simulation;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    #[command(flatten)]
    Setup(setup::Command),
    #[command(flatten)]
    Simulation(simulation::Command),
    #[command(flatten)]
    Audit(audit::Command),
}

/// Why a command did not succeed, by exit code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    /// Bad usage or configuration.
    #[error("{0}")]
    Usage(String),
}

/// The value of `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Setup(command) => command.run(),
        Command::Simulation(command) => command.run(),
        Command::Audit(command) => command.run(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("plimsoll: {error}");
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}
