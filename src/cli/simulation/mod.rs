//! The commands that run the deciders against a simulated world.

mod demo;
mod simulate;

use super::Error;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Play a day of a simulated cluster through the real deciders and journal.
    Demo(demo::Arguments),
    /// Run the deciders through random clusters and faults, and check that they do no harm.
    Simulate(simulate::Arguments),
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Demo(arguments) => demo::run(arguments),
            Self::Simulate(arguments) => simulate::run(arguments),
        }
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(error.to_string())
}

fn json(value: &impl serde::Serialize) -> Result<String, Error> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(failed)
}
