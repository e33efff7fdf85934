//! `plimsoll pause` and `plimsoll resume`.

use std::path::PathBuf;

use plimsoll_cluster as cluster;
use plimsoll_model::{PAUSE_NAMESPACE, Pause, PauseScope, Span, Timestamp};
use serde_json::json;

use super::{Error, Output, audit::screen::escaped, load_config, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop scale-down, or all scaling, for a time
    #[command(display_order = 900)]
    Pause {
        /// What to stop: scale-down, which includes replacing nodes, or all
        #[arg(default_value = "scale-down", value_parser = scope)]
        scope: PauseScope,
        /// How long, such as 30m or 2h
        #[arg(long = "for", value_name = "DURATION")]
        length: Span,
        /// Why, for whoever finds it paused
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
        #[command(flatten)]
        target: Target,
    },
    /// End a pause
    #[command(display_order = 901)]
    Resume(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The cluster. Without it, the one that `run` would use
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The daemon's configuration, if that names the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

fn scope(text: &str) -> Result<PauseScope, &'static str> {
    text.parse().map_err(|_| "it is neither scale-down nor all")
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Resume(target) => target.set(None),
            Self::Pause { length, .. } if length < Span::secs(1) => {
                Err(Error::Usage("--for must be at least 1s".into()))
            }
            Self::Pause { scope, length, reason, target } => {
                // The annotation has whole seconds, so this rounds up.
                let now = Timestamp((jiff::Timestamp::now().as_second() + 1) * 1000);
                target.set(Some(Pause {
                    scope,
                    until: now + length,
                    reason: reason.into(),
                    invalid: None,
                }))
            }
        }
    }
}

impl Target {
    fn set(self, pause: Option<Pause>) -> Result<(), Error> {
        let flags = self.config.iter().map(|file| format!("--config={}", file.display()));
        let mut runtime = load_config(&flags.collect::<Vec<_>>())?.config.runtime;
        runtime.kubeconfig = self.kubeconfig.or(runtime.kubeconfig);
        let threads = tokio::runtime::Builder::new_current_thread().enable_all().build();
        threads.map_err(|error| Error::Failed(error.to_string()))?.block_on(async {
            let client = cluster::connect(&runtime).await;
            let client = client.map_err(|error| Error::Usage(error.to_string()))?;
            cluster::set_pause(&client, pause.as_ref()).await.map_err(|error| {
                Error::Failed(format!("cannot annotate the namespace {PAUSE_NAMESPACE}: {error}"))
            })
        })?;
        print(&match (self.output, pause) {
            (Output::Json, pause) => format!("{}\n", json!({"pause": pause})),
            (Output::Text, Some(pause)) => format!("{}.\n", escaped(&pause.to_string())),
            (Output::Text, None) => "Nothing is paused.\n".into(),
        })
    }
}
