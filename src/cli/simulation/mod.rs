//! simulation

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<(), super::Error> {
        match self {}
    }
}
