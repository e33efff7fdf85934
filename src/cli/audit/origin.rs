//! The flags that say which history to read.

use std::path::PathBuf;

use indicatif::ProgressBar;
use plimsoll_audit as audit;
use plimsoll_audit::{Client, Export, History, Source};
use plimsoll_config::Runtime;

use super::progress::{Counted, spinner};

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
pub struct Origin {
    /// A running daemon's --api-address [default: http://127.0.0.1:8086]
    #[arg(long, value_name = "URL", conflicts_with_all = ["data_dir", "from"])]
    server: Option<String>,
    /// A stopped daemon's data directory
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    data_dir: Option<PathBuf>,
    /// An export
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// A file with the daemon's token
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_API_TOKEN_FILE")]
    api_token_file: Option<PathBuf>,
}

impl Origin {
    pub fn is_daemon(&self) -> bool {
        self.data_dir.is_none() && self.from.is_none()
    }

    pub fn open(&self, progress: &ProgressBar) -> audit::Result<Source> {
        let history: Box<dyn History> = match (&self.data_dir, &self.from) {
            (Some(dir), _) => Box::new(audit::open_directory(dir)?),
            (_, Some(file)) => Box::new(Export::open(file)?),
            (None, None) => {
                let token = self.api_token_file.as_deref().map(audit::read_token).transpose()?;
                let server = self.server.clone().unwrap_or_else(|| Runtime::default().api_address);
                return Ok(Source::Daemon(Client::new(&server, token)?));
            }
        };
        Ok(Source::Stored(Box::new(Counted(history, progress.clone()))))
    }

    /// Asks one question, with progress shown until it is answered.
    pub fn ask<T>(
        &self,
        task: &'static str,
        question: impl FnOnce(&Source) -> audit::Result<T>,
    ) -> audit::Result<T> {
        question(&self.open(&spinner(task))?)
    }

    /// The same for work that needs every record.
    pub fn replay<T>(
        &self,
        task: &'static str,
        work: impl FnOnce(&dyn History, &ProgressBar) -> audit::Result<T>,
    ) -> audit::Result<T> {
        let progress = spinner(task);
        let history = self.open(&ProgressBar::hidden())?.into_history()?;
        work(&Counted(history, progress.clone()), &progress)
    }
}
