//! `plimsoll backtest`.

use std::path::PathBuf;

use clap::Parser;
use plimsoll_audit as audit;
use plimsoll_audit::{BacktestOptions, GroupShape, phrase::count};
use plimsoll_model::Span;

use super::{
    plan::reclaim_flags,
    progress::spinner,
    screen::{Screen, show},
};
use crate::cli::{Error, Output, load_config};

const BOOT_DEFAULT: Span = Span::secs(75);
const BOOT_MAX: Span = Span::minutes(120);

#[derive(Parser)]
#[command(no_binary_name = true, name = "plimsoll backtest")]
pub struct Backtest {
    /// Replica counts over time, as CSV or as the JSON of a Prometheus range query (required)
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Manifests or kubectl's output: a file, a directory, or - for standard input. Without it,
    /// or with --kubeconfig as well, the live cluster is read
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// One more group to buy from, such as large:cpu=8,memory=32Gi
    #[arg(long = "group", value_name = "NAME:RESOURCES")]
    groups: Vec<GroupShape>,
    /// A configuration file. Several are compared, each on its own
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<String>,
    /// How long a machine takes from its order to a Ready node [default: 75s]
    #[arg(long, value_name = "DURATION")]
    boot_time: Option<Span>,
    /// Play this much of the history before measuring, so that a forecast can learn [default: 0s]
    #[arg(long, value_name = "DURATION")]
    warm_up: Option<Span>,
    #[arg(short, long, value_enum)]
    output: Option<Output>,
    /// Any flag of `run`, which holds for every file
    #[arg(value_name = "FLAGS OF RUN", trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

impl Backtest {
    pub fn run(mut self) -> Result<(), Error> {
        let later: Self = reclaim_flags(&mut self.rest);
        let history = later.history.or(self.history);
        let history =
            history.ok_or_else(|| Error::Usage("backtest needs --history FILE".into()))?;
        let boot = later.boot_time.or(self.boot_time).unwrap_or(BOOT_DEFAULT);
        if boot > BOOT_MAX {
            return Err(Error::Usage(format!("--boot-time: {boot} is longer than {BOOT_MAX}")));
        }
        let mut files: Vec<_> = self.configs.into_iter().chain(later.configs).map(Some).collect();
        if files.is_empty() {
            files.push(None);
        }
        let mut policies = vec![];
        let mut notes = vec![];
        for file in files {
            let flag = file.iter().map(|file| format!("--config={file}"));
            let mut loaded = load_config(&flag.chain(self.rest.clone()).collect::<Vec<_>>())?;
            loaded.notes.retain(|note| !notes.contains(note));
            notes.extend(loaded.notes);
            policies.push((file.unwrap_or_else(|| "defaults".into()), loaded.config));
        }
        let options = BacktestOptions {
            policies,
            files: [self.files, later.files].concat(),
            groups: [self.groups, later.groups].concat(),
            history,
            boot,
            warm_up: later.warm_up.or(self.warm_up).unwrap_or_default(),
        };
        let progress = spinner("simulating");
        let report = |share: f64| progress.set_message(format!("{:.0}%", 100.0 * share));
        let mut result = audit::backtest(options, &report)?;
        drop(progress);
        result.notes.extend(notes);
        show(later.output.or(self.output).unwrap_or_default(), &result, render)
    }
}

fn render(screen: &mut Screen, result: &audit::Backtest) {
    let pods = count(result.first.mean_pods.round() as u64, "pod");
    screen.line(format!("From {} to {}, with {pods} on average.", result.from, result.to));
    screen.table(
        ["POLICY", "COST", "FLOOR", "OVER", "EVICTIONS", "A POD A DAY", "WAITING", "ON ONE NODE"],
        result.policies.iter().map(|policy| {
            let all = &policy.figures;
            let over = (all.floor > 0.0).then(|| 100.0 * (all.cost / all.floor - 1.0));
            cells![
                policy.name,
                format!("${:.2}", all.cost),
                format!("${:.2}", all.floor),
                over.map_or_else(String::new, |over| format!("{over:+.1}%")),
                all.evictions,
                format!("{:.1}", all.evictions_per_pod_day),
                format!("{:.3}%", all.waiting_percent),
                format!("{:.1}%", 100.0 * all.single_node_share)
            ]
        }),
    );
    if !result.notes.is_empty() {
        screen.line("");
    }
    result.notes.iter().for_each(|note| screen.line(note));
}
