//! The commands that read a journal.

/// One row of a table.
macro_rules! cells {
    ($($cell:expr),*) => { [$($cell.to_string()),*] };
}

mod backtest;
mod backup;
mod cost;
mod log;
mod origin;
mod plan;
mod progress;
mod render;
pub mod screen;

use std::path::{Path, PathBuf};

use origin::Origin;
use plimsoll_audit as audit;
use plimsoll_audit::{Detail, Moment, Name, StatusQuery, WhyQuery};
use plimsoll_config::{Config, Settings};
use screen::{escaped, show};

use super::{Error, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what would be added, moved and removed, and the saving, without changing anything
    Plan(plan::Plan),
    /// Show what a history of replica counts would have cost, under one policy or several
    Backtest(backtest::Backtest),
    /// Show groups, machines on their way, backoffs, drains, cost and the costliest blockers
    Status {
        /// How much to list
        #[arg(long, value_enum, default_value_t)]
        detail: Detail,
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
        #[command(flatten)]
        origin: Origin,
    },
    /// Split the bill by namespace, workload, group or label, and show why it is not less
    Cost(Box<cost::Cost>),
    /// Explain a pod, a workload, a node, a group or a record, even one that is gone
    Why {
        /// NAME, KIND/NAME or KIND NAME. The kinds are pod, deployment, statefulset, daemonset,
        /// job, replicaset, namespace, node, group, capacitybuffer, capacityquota,
        /// provisioningrequest and record
        #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
        subject: Vec<String>,
        /// The namespace of a pod or workload [default: any]
        #[arg(short, long)]
        namespace: Option<String>,
        /// As of this moment: a time, how long ago, or a record's number
        #[arg(long, value_name = "MOMENT")]
        at: Option<Moment>,
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
        #[command(flatten)]
        origin: Origin,
    },
    /// List the journal's records
    Log(Box<log::Log>),
    /// Verify a journal, show the cluster as it was, or try another policy on it
    Replay(Box<Replay>),
    /// Write the journal, or a range of it, to one compressed file
    Export(Box<backup::Export>),
    /// Make a data directory from an export
    Restore(backup::Restore),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("task").required(true))]
pub struct Replay {
    /// Check the hash chain, and recompute every decision
    #[arg(long, group = "task")]
    verify: bool,
    /// Show the cluster at a time, how long ago, or a record's number
    #[arg(long, group = "task", value_name = "MOMENT")]
    until: Option<Moment>,
    /// Simulate the recorded workload with this file laid over the recorded settings
    #[arg(long, group = "task", value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    #[command(flatten)]
    origin: Origin,
}

impl From<audit::Error> for Error {
    fn from(error: audit::Error) -> Self {
        let text = error.to_string().lines().map(escaped).collect::<Vec<_>>().join("\n");
        if matches!(error, audit::Error::Invalid(_)) {
            Self::Usage(text)
        } else {
            Self::Failed(text)
        }
    }
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Status { detail, output, origin } => {
                status(&origin, &StatusQuery { at: None, detail }, output)
            }
            Self::Why { subject, namespace, at, output, origin } => {
                let subject = Name::from_words(&subject, namespace.as_deref())
                    .map_err(|error| Error::Usage(escaped(&error.to_string())))?;
                let query = WhyQuery { subject, at };
                show(
                    output,
                    &origin.ask("searching", |source| source.why(&query))?,
                    render::explanation,
                )
            }
            Self::Plan(plan) => plan.run(),
            Self::Backtest(backtest) => backtest.run(),
            Self::Cost(cost) => cost.run(),
            Self::Log(log) => log.run(),
            Self::Replay(replay) => replay.run(),
            Self::Export(export) => export.run(),
            Self::Restore(restore) => restore.run(),
        }
    }
}

fn status(origin: &Origin, query: &StatusQuery, output: Output) -> Result<(), Error> {
    show(output, &origin.ask("folding", |source| source.status(query))?, render::status)
}

fn what_if(origin: &Origin, file: &Path, output: Output) -> Result<(), Error> {
    let change = |recorded: &Settings| {
        let config = Config { settings: recorded.clone(), ..Config::default() }.overlaid(file);
        Ok(config.map_err(|error| audit::Error::Invalid(error.to_string()))?.settings)
    };
    let comparison = origin.replay("replaying", |history, progress| {
        let report = |share: f64| progress.set_message(format!("simulated {:.0}%", 100.0 * share));
        audit::what_if(history, &change, &report)
    })?;
    show(output, &comparison, render::comparison)
}

impl Replay {
    fn run(self) -> Result<(), Error> {
        let Self { until, config, output, origin, .. } = self;
        if until.is_some() {
            return status(&origin, &StatusQuery { at: until, detail: Detail::Pods }, output);
        }
        if let Some(file) = config {
            return what_if(&origin, &file, output);
        }
        let report = origin.replay("verifying", |history, _| audit::verify(history))?;
        show(output, &report, render::verification)?;
        report.difference.map_or(Ok(()), |first| Err(Error::Failed(escaped(&first.to_string()))))
    }
}
