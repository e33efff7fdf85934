//! Wiring and shutdown.

use std::path::PathBuf;

use crate::config::Config;

/// Reads flags, variables and the file again. The error is for the log.
pub type Reload = Box<dyn Fn() -> Result<Config, String> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    /// Bad configuration or credentials.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}

/// What the command line hands to the daemon.
pub struct Launch {
    pub config: Config,
    /// The configuration file, which is reloaded when it changes.
    pub file: Option<PathBuf>,
    pub reload: Reload,
    /// Lines to log at start-up, such as which flags are not needed here.
    pub notes: Vec<String>,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(_launch: Launch) -> Result<(), DaemonError> {
    Err(DaemonError::Failed("the daemon is not built yet".into()))
}
