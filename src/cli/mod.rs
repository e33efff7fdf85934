//! The commands.

mod audit;
mod pause;
mod setup;
mod simulation;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser};
use plimsoll_cloud::{OTHER_CLOUDS, openstack};
use plimsoll_config as config;
use plimsoll_config::{CONFIG_BYTES_MAX, ConfigError, Loaded, read_text};

#[derive(Parser)]
#[command(name = "plimsoll", version, about)]
enum Command {
    #[command(flatten)]
    Setup(setup::Command),
    #[command(flatten)]
    Simulation(simulation::Command),
    #[command(flatten)]
    Audit(audit::Command),
    #[command(flatten)]
    Pause(pause::Command),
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

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let result = match daemon_arguments(&arguments) {
        Some(arguments) => {
            crate::daemon::allocator::restart_with_settings();
            unicode(arguments).and_then(setup::run::run)
        }
        None => match Command::from_arg_matches(&command(false).get_matches_from(arguments)) {
            Ok(Command::Setup(command)) => command.run(),
            Ok(Command::Simulation(command)) => command.run(),
            Ok(Command::Audit(command)) => command.run(),
            Ok(Command::Pause(command)) => command.run(),
            Err(error) => error.exit(),
        },
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("plimsoll: {error}");
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}

fn command(every_setting: bool) -> clap::Command {
    Command::command().subcommand(setup::run::command(every_setting))
}

/// The flags of `run`, if the command line is that or one written for Cluster Autoscaler.
fn daemon_arguments(arguments: &[OsString]) -> Option<&[OsString]> {
    match arguments {
        [_, first, rest @ ..] if first == "run" || is_autoscaler(first) => Some(rest),
        [_, first, ..] if ["-h", "--help", "-V", "--version"].iter().any(|own| first == own) => {
            None
        }
        [_, first, ..] if first.as_encoded_bytes().starts_with(b"-") => Some(&arguments[1..]),
        [program] if is_autoscaler(program) => Some(&[]),
        _ => None,
    }
}

fn is_autoscaler(program: impl AsRef<Path>) -> bool {
    program.as_ref().ends_with("cluster-autoscaler")
}

fn unicode(arguments: &[OsString]) -> Result<Vec<String>, Error> {
    let refuse = |argument| Error::Usage(format!("the argument {argument:?} is not UTF-8"));
    arguments.iter().map(|argument| argument.clone().into_string().map_err(refuse)).collect()
}

/// The configuration that `run` would have with these flags and this process's variables.
fn load_config(arguments: &[String]) -> Result<Loaded, Error> {
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    let variables: Vec<_> =
        std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect();
    let mut loaded = config::load(arguments, &variables).map_err(with_other_clouds)?;
    let runtime = &mut loaded.config.runtime;
    // Magnum's own manifests name no provider.
    if let (None, Some(file)) = (&runtime.cloud_provider, &runtime.cloud_config) {
        let unreadable = |error| Error::Usage(format!("--cloud-config: {error}"));
        if openstack::is_cloud_config(&read_text(file, CONFIG_BYTES_MAX).map_err(unreadable)?) {
            runtime.cloud_provider = Some("magnum".into());
            loaded
                .notes
                .push("the provider is magnum, because --cloud-config is OpenStack's".into());
            loaded.config.check()?;
        }
    }
    Ok(loaded)
}

fn with_other_clouds(mut error: ConfigError) -> ConfigError {
    for problem in &mut error.problems {
        if problem.key == "cloud_provider" && problem.message.contains("use one of") {
            problem.message = format!("{}. {OTHER_CLOUDS}", problem.message);
        }
    }
    error
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<(), Error> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
