//! The commands that configure and start the daemon.

pub mod run;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<(), super::Error> {
        match self {}
    }
}
