//! Compares, for seeded clusters and pods, the nodes that kube-scheduler accepts with those that
//! our watcher and `fit` accept. `SCHEDULER_SEEDS=A..B` tries other clusters.

mod claims;
mod devices;
mod dice;
mod oracle;
mod probes;
mod scene;
mod selectors;
#[path = "../cluster/view.rs"]
mod view;
mod volumes;

use std::{collections::BTreeMap, ops::Range};

use futures::{StreamExt, stream};
use oracle::Oracle;
use plimsoll::{
    config::Config,
    event::FilterFailure,
    fit,
    model::{NodeName, ObjectKey, Placement},
    state::State,
};
use probes::{Probe, RULES};
use scene::{CIRCUMSTANCES, Scene};
use testbed::{ControlPlane, Parts};
use view::View;

const SEEDS: Range<u64> = 0..20;
const DEVICE_SEEDS: Range<u64> = 0..3;
const CASES_MIN: usize = 500;
/// How often each rule must have let a pod onto a node, and how often kept one off.
const VERDICTS_MIN: u32 = 15;

#[derive(Default)]
struct Findings {
    cases: usize,
    /// Accepted and refused, by rule.
    verdicts: BTreeMap<&'static str, [u32; 2]>,
    disagreements: Vec<String>,
}

#[tokio::test(flavor = "multi_thread")]
async fn we_accept_exactly_the_nodes_that_the_scheduler_accepts() {
    if !testbed::require(&["kube-scheduler"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    for object in scene::fixtures() {
        plane.apply(object).await;
    }
    let oracle = Oracle::start(&plane).await;
    let mut findings = Findings::default();
    for seed in seeds(SEEDS) {
        let scene = Scene::generate(seed);
        set_up(&plane, &scene).await;
        let view = View::start(plane.client(), &Config::default());
        let state = view.synced().await;

        // Started only now, so that its caches hold the whole scene before it judges any pod.
        let scheduler = oracle.run_scheduler();
        let judged = |state: &State| {
            let placement = |probe: &Probe| &state.cluster.pods[&probe.key].placement;
            scene.probes.iter().all(|probe| *placement(probe) == Placement::Unschedulable)
        };
        let after = view.until("the scheduler's verdicts", judged).await;
        drop((scheduler, view));

        assert_eq!(nominees(&state), nominees(&after), "seed {seed}: nominations changed");
        assert_eq!(after.cluster.pods[&scene.gated].placement, Placement::Gated);
        assert!(oracle.accepted(&scene.gated).is_empty(), "a gated pod was tried");
        for probe in &scene.probes {
            findings.compare(&scene, probe, &state, &oracle.accepted(&probe.key));
        }
        clear(&plane).await;
    }
    let rules = RULES.iter().map(|rule| rule.name).chain(CIRCUMSTANCES.map(|(name, _)| name));
    findings.conclude(rules, CASES_MIN);
}

#[tokio::test(flavor = "multi_thread")]
async fn we_find_devices_on_exactly_the_nodes_that_the_scheduler_does() {
    if testbed::require(&["kube-scheduler"])
        && let Some(plane) = ControlPlane::start(Parts::ApiServer).await
    {
        devices::compare(&plane, &Oracle::start(&plane).await, seeds(DEVICE_SEEDS)).await;
    }
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SCHEDULER_SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("SCHEDULER_SEEDS=A..B");
    first.parse().expect("a first seed")..end.parse().expect("a last seed")
}

async fn set_up(plane: &ControlPlane, scene: &Scene) {
    let create = async |object: &serde_json::Value| drop(plane.create(object.clone()).await);
    stream::iter(&scene.objects).for_each_concurrent(8, create).await;
    for (path, status) in &scene.statuses {
        plane.patch(&format!("{path}/status"), serde_json::json!({"status": status})).await;
    }
    for path in &scene.deletions {
        plane.delete(path).await;
    }
}

/// Volumes, claims and classes stay: their names are the scene's own.
async fn clear(plane: &ControlPlane) {
    for namespace in dice::NAMESPACES {
        plane.delete(&format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")).await;
    }
    plane.delete("/api/v1/nodes").await;
    plane.delete("/apis/storage.k8s.io/v1/csinodes").await;
}

fn nominees(state: &State) -> Vec<&ObjectKey> {
    let pods = state.cluster.pods.values();
    pods.filter(|pod| matches!(pod.placement, Placement::Nominated(_)))
        .map(|pod| &pod.key)
        .collect()
}

impl Findings {
    fn compare(&mut self, scene: &Scene, probe: &Probe, state: &State, accepted: &[NodeName]) {
        self.cases += 1;
        let pod = &state.cluster.pods[&probe.key];
        for (node, verdict) in fit::verdicts(&state.cluster, pod) {
            if verdict.is_ok() != accepted.contains(&node) {
                let (rule, key) = (probe.rule.name, &probe.key);
                self.disagreements.push(format!("{rule}: {key} on {node}: we say {verdict:?}"));
                eprintln!("{pod:?}\n{:?}\n", state.cluster.nodes[&node].node);
            }
            self.count(probe.rule.name, &verdict, probe.rule.misfits);
            for (name, misfits) in scene.circumstances.get(&*node).into_iter().flatten() {
                if misfits.iter().any(|misfit| probe.rule.misfits.contains(misfit)) {
                    self.count(name, &verdict, misfits);
                }
            }
        }
    }

    /// A refusal counts for a rule only if it was that rule that refused.
    fn count(&mut self, rule: &'static str, verdict: &Result<(), FilterFailure>, misfits: &[&str]) {
        let [accepted, refused] = self.verdicts.entry(rule).or_default();
        match verdict {
            Ok(()) => *accepted += 1,
            Err(misfit) => *refused += u32::from(misfits.contains(&misfit.into())),
        }
    }

    fn conclude(self, rules: impl Iterator<Item = &'static str>, cases_min: usize) {
        println!(
            "{} cases; nodes accepted and refused: {:#?}",
            self.cases,
            self.verdicts.iter().map(|(rule, n)| format!("{rule} {n:?}")).collect::<Vec<_>>()
        );
        assert!(self.disagreements.is_empty(), "{:#?}", self.disagreements);
        assert!(self.cases >= cases_min, "only {} cases", self.cases);
        for rule in rules {
            let counts = self.verdicts.get(rule).copied().unwrap_or_default();
            assert!(counts.iter().all(|&count| count >= VERDICTS_MIN), "{rule}: only {counts:?}");
        }
    }
}
