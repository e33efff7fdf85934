//! `plimsoll simulate`.

use std::{
    collections::BTreeMap,
    fmt::Write,
    num::NonZeroUsize,
    ops::Range,
    path::{Path, PathBuf},
    thread,
};

use indicatif::ProgressBar;
use parking_lot::Mutex;
use plimsoll_sim::{Fault, START, Trial, Violation};
use serde::Serialize;

use super::json;
use crate::cli::{Error, Output, print};

/// One fault in the deciders can fail thousands of seeds, whose journals would fill a disk.
const JOURNALS_MAX: usize = 10;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Arguments {
    /// Run one seed.
    #[arg(long, group = "which", value_name = "N", value_parser = clap::value_parser!(u64).range(..u64::MAX))]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B.
    #[arg(long, group = "which", value_name = "A..B", value_parser = parse_seeds)]
    seeds: Option<Range<u64>>,
    /// Write journals to DIR/seed-N: those of the first 10 failures, or that of `--seed` even if it
    /// passes. Without it, failures go to a new temporary directory.
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many seeds to run at once [default: one for each core].
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The form of the output.
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let ends = text.split_once("..").and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let (start, end) = ends.ok_or("write two whole numbers as A..B, such as 0..100")?;
    if start < end {
        Ok(start..end)
    } else {
        Err("B is not included, so it must be above A".into())
    }
}

#[derive(Default, Serialize)]
struct Summary {
    seeds: u64,
    simulated_seconds: u64,
    faults: BTreeMap<Fault, u64>,
    failures: Vec<Failure>,
}

#[derive(Serialize)]
struct Failure {
    seed: u64,
    #[serde(flatten)]
    violation: Violation,
    journal: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<(), Error> {
    let seeds = arguments.seed.map(|seed| seed..seed + 1).or(arguments.seeds).unwrap_or_default();
    let jobs = arguments.jobs.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let mut summary = run_all(seeds, jobs);
    let mut directory = arguments.data_dir;
    if let Some((seed, directory)) = arguments.seed.zip(directory.as_ref())
        && summary.failures.is_empty()
    {
        keep_journal(seed, directory)?;
    }
    let kept = summary.failures.iter_mut().take(JOURNALS_MAX).try_for_each(|failure| {
        let directory = match &directory {
            Some(directory) => directory,
            None => directory.insert(new_directory()?),
        };
        keep_journal(failure.seed, directory).map(|journal| failure.journal = Some(journal))
    });
    // The verdict is printed even when its journals cannot be written.
    print(&if arguments.output == Output::Json { json(&summary)? } else { text(&summary) })?;
    kept?;
    match summary.failures.len() {
        0 => Ok(()),
        failed => Err(Error::Failed(format!("{failed} of {} seeds failed", summary.seeds))),
    }
}

fn run_all(seeds: Range<u64>, jobs: usize) -> Summary {
    let progress = ProgressBar::new(seeds.end - seeds.start);
    let workers = seeds.clone().take(jobs).count();
    let seeds = Mutex::new(seeds);
    let summary = Mutex::new(Summary::default());
    let next = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next() {
            let (trial, verdict) = Trial::run(seed);
            summary.lock().add(seed, &trial, verdict);
            progress.inc(1);
        }
    };
    thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    progress.finish_and_clear();
    let mut summary = summary.into_inner();
    summary.failures.sort_by_key(|failure| failure.seed);
    summary
}

impl Summary {
    fn add(&mut self, seed: u64, trial: &Trial, verdict: Result<(), Violation>) {
        self.seeds += 1;
        self.simulated_seconds += trial.sim.now().since(START).0.as_secs();
        for (&fault, &count) in &trial.faults {
            *self.faults.entry(fault).or_default() += u64::from(count);
        }
        let failure = verdict.err().map(|violation| Failure { seed, violation, journal: None });
        self.failures.extend(failure);
    }
}

fn new_directory() -> Result<PathBuf, Error> {
    let made = tempfile::Builder::new().prefix("plimsoll-simulate-").tempdir();
    made.map(tempfile::TempDir::keep).map_err(super::failed)
}

/// Running the seed again is cheaper than holding every journal until the verdicts are in.
fn keep_journal(seed: u64, directory: &Path) -> Result<PathBuf, Error> {
    let journal = directory.join(format!("seed-{seed}"));
    Trial::run(seed).0.sim.write_journal(&journal).map_err(super::failed)?;
    Ok(journal)
}

fn text(summary: &Summary) -> String {
    let mut text = String::new();
    for Failure { seed, violation, journal } in &summary.failures {
        let _ = writeln!(text, "seed {seed}: {violation}");
        if let Some(journal) = journal {
            let _ = writeln!(text, "  its journal: --data-dir {}", journal.display());
        }
    }
    let hours = summary.simulated_seconds / 3600;
    let faults = summary.faults.values().sum::<u64>();
    let seeds = summary.seeds;
    let passed = summary.seeds - summary.failures.len() as u64;
    text + &format!("{passed} of {seeds} seeds passed: {hours} simulated hours, {faults} faults\n")
}
