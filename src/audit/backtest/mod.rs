//! `plan` over time: what a history of replica counts would have cost under a policy.

mod history;
mod scene;
mod stage;

use std::path::PathBuf;

use plimsoll_config::{Config, Settings};
use plimsoll_model::{Span, Timestamp};
use scene::Scene;
use serde::Serialize;

use crate::{Error, GroupShape, PlanOptions, Result, plan};

pub struct BacktestOptions {
    /// Each with the name that its result is shown under.
    pub policies: Vec<(String, Config)>,
    pub files: Vec<PathBuf>,
    pub groups: Vec<GroupShape>,
    pub history: PathBuf,
    /// From an order to a Ready node.
    pub boot: Span,
    /// The first part of the history, which is played and not measured.
    pub warm_up: Span,
}

#[derive(Debug, Serialize)]
pub struct Backtest {
    pub from: Timestamp,
    pub to: Timestamp,
    /// The first policy's.
    #[serde(flatten)]
    pub first: Figures,
    pub policies: Vec<PolicyResult>,
    /// What was assumed, or left out.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct PolicyResult {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Figures {
    /// Machines are billed from their launch to their end.
    pub cost: f64,
    /// The cost if pods and machines could be split, and machines came and went at once.
    pub floor: f64,
    /// Without DaemonSets' pods.
    pub evictions: u32,
    pub evictions_per_pod_day: f64,
    pub mean_pods: f64,
    /// The time that pods spent without a node, summed.
    pub waiting_seconds: f64,
    /// That time's share of all the time that pods existed.
    pub waiting_percent: f64,
    /// Of the workloads with several running pods, the share that stood on one node, over time.
    pub single_node_share: f64,
    pub machines_bought: u32,
}

/// `progress` is told which share of the work is done.
pub fn backtest(options: BacktestOptions, progress: &dyn Fn(f64)) -> Result<Backtest> {
    let BacktestOptions { policies, files, groups, history, boot, warm_up } = options;
    let history = history::read(&history)?;
    let rows = &history.rows;
    let (from, to) = (rows[0].at, rows[rows.len() - 1].at);
    if from + warm_up >= to {
        let length = to.since(from);
        return Err(Error::Invalid(format!("--warm-up {warm_up} leaves nothing of {length}")));
    }
    let manifests = plan::read_files(&files)?;
    let mut result = Backtest {
        from: from + warm_up,
        to,
        first: Figures::default(),
        policies: vec![],
        notes: history.notes.clone(),
    };
    let count = policies.len() as f64;
    for (number, (name, config)) in policies.into_iter().enumerate() {
        // A backtest shows what would have been done, and its nodes are none of the real ones.
        let settings = Settings { dry_run: false, own_node: None, ..config.settings.clone() };
        let input = PlanOptions { config, files: files.clone(), groups: groups.clone(), now: from };
        let mut scene = Scene::of(plan::look(&input, &manifests)?)?;
        let report = |share| progress((number as f64 + share) / count);
        let (figures, stranded) =
            stage::play(&mut scene, settings, &history, (boot, warm_up), &report)?;
        scene.notes.extend(stranded.map(|stranded| format!("With {name}, {stranded}.")));
        scene.notes.retain(|note| !result.notes.contains(note));
        result.notes.extend(scene.notes);
        result.policies.push(PolicyResult { name, figures });
    }
    result.first = result.policies.first().map(|first| first.figures).unwrap_or_default();
    if result.policies.iter().any(|one| (one.figures.floor - result.first.floor).abs() > 0.005) {
        let note =
            "The files differ in their prices or groups, so compare each cost with its own floor.";
        result.notes.push(note.into());
    }
    Ok(result)
}
