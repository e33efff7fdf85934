//! The commands that configure and start the daemon.

mod config;
mod preflight;
pub mod run;

use clap_complete::Shell;

use super::{Error, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a configuration, convert one from Terraform, or print the schema
    #[command(subcommand, display_order = 1000)]
    Config(config::Command),
    /// Print a shell's completion script
    #[command(display_order = 1001)]
    Completions { shell: Shell },
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Config(command) => command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::command(true), "plimsoll", &mut script);
                print(&String::from_utf8_lossy(&script))
            }
        }
    }
}
