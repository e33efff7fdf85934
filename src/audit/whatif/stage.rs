//! Plays a recording in the simulator.

use plimsoll_config::Settings;
use plimsoll_decide::{ClusterStatus, Condition};
use plimsoll_model::*;
use plimsoll_sim::{Availability, Sim, SimGroup};

use super::recording::{Recording, Step};
use crate::Result;

pub(super) fn perform(
    recording: &Recording,
    change: &dyn Fn(&Settings) -> Result<Settings>,
    progress: &dyn Fn(f64),
) -> Result<Sim> {
    let adapt = |recorded: &Settings| {
        // A dry run's journal is the best use of this: what would Plimsoll itself have cost?
        let settings = Settings { dry_run: false, ..change(recorded)? };
        let own_node = settings.own_node.as_deref().map(|name| alias(name).to_string());
        Ok(Settings { own_node, ..settings })
    };
    let from = recording.start.now;
    let to = recording.end;
    let sim = Sim::starting_at(from, adapt(&recording.start.settings)?, 0);
    let mut stage = Stage { recording, sim, replicas: vec![0; recording.workloads.len()] };
    stage.set_scene();
    for (at, step) in recording.script.iter().take_while(|(at, _)| *at <= to) {
        if *at > stage.sim.now() {
            stage.sim.run_to(*at);
            progress(at.since(from).0.div_duration_f64(to.since(from).0));
        }
        stage.take(step, &adapt)?;
    }
    stage.sim.run_to(to);
    Ok(stage.sim)
}

/// Recorded nodes and machines get names that the simulator will never give out.
fn alias(name: &str) -> Text {
    format!("{name}.recorded").into()
}

struct Stage<'a> {
    recording: &'a Recording,
    sim: Sim,
    replicas: Vec<u32>,
}

impl Stage<'_> {
    fn set_scene(&mut self) {
        let start = &self.recording.start;
        let status = ClusterStatus::of(start);
        self.sim.world.cluster.rights =
            Rights { restart_deployments: true, ..start.cluster.rights };
        if start.settings.dry_run {
            self.sim.world.cluster.rights.bind_pods = true;
        }
        self.sim.world.cloud.catalog = start.cloud.catalog.to_vec();
        self.sim.world.cloud.gpu_label = start.cloud.info.gpu_label.clone();
        status.groups.iter().for_each(|group| self.define(&group.state.group));

        let standing = status.nodes.iter().filter(|view| {
            view.group.is_none()
                || !matches!(view.condition, Condition::Starting | Condition::Leaving)
        });
        for view in standing {
            let mut node = Node::clone(view.node);
            let statics = start.cluster.pods_on(&node.name).iter().filter(|p| p.spec.marks.mirror);
            statics.for_each(|pod| node.allocatable -= &pod.spec.requests);
            (node.name.0, node.machine.0) = (alias(&node.name), alias(&node.machine));
            self.sim.add_node(node, status.group_of(view).map(|group| &**group.id));
        }
        for group in &status.groups {
            let booting = group.unregistered + status.count(Some(group), Condition::Starting);
            let cloud = &mut self.sim.world.cloud;
            cloud.resize(group.id, cloud.target(group.id) + booting);
        }
    }

    fn define(&mut self, group: &Group) {
        let Some(known) = self.recording.groups.get(&group.id) else { return };
        let cloud = &mut self.sim.world.cloud;
        let supply = cloud.group(&group.id).map_or(known.supply, |group| group.supply);
        // The simulated daemon has no journal to remember a learned template from.
        let template = Some(known.node.clone());
        cloud.add_group(SimGroup {
            group: Group { template, ..group.clone() },
            supply,
            ..known.clone()
        });
    }

    fn take(&mut self, step: &Step, adapt: &dyn Fn(&Settings) -> Result<Settings>) -> Result<()> {
        let Recording { workloads, allowances, .. } = self.recording;
        let world = &mut self.sim.world;
        let name = |index: usize| workloads[index].key.to_string();
        match step {
            Step::Configure(settings) => self.sim.configure(adapt(settings)?),
            // Groups that the recorded daemon created are for the simulated one to create.
            Step::Define(group) if group.created_as.is_some() => {}
            Step::Define(group) => self.define(group),
            Step::Supply(group, supply) => world.cloud.set_supply(group, *supply),
            Step::Catalog(catalog) => world.cloud.catalog = catalog.to_vec(),
            Step::Put(id, object) => world.cluster.put_object(id.clone(), Object::clone(object)),
            Step::Budget(key, selector) => {
                let allowed =
                    Availability::MaxUnavailable(allowances.get(key).copied().unwrap_or(0));
                world.cluster.add_budget(key.clone(), selector.clone(), allowed);
            }
            &Step::Add(index) => self.sim.add(workloads[index].clone()),
            Step::Arrive(index, node) => {
                self.replicas[*index] += 1;
                let node = node.as_ref().map(|node| NodeName(alias(node)));
                match node.filter(|node| world.cluster.host(node).is_some()) {
                    Some(node) => drop(self.sim.place(&name(*index), &node)),
                    None => self.sim.scale(&name(*index), self.replicas[*index]),
                }
            }
            &Step::Leave(index, rank) => {
                // Remove the pod of the same age rank as recorded: it decides which nodes empty.
                let mut pods = world.cluster.pods_of(&name(index));
                pods.retain(|pod| pod.deleting.is_none());
                pods.sort_by_key(|pod| (pod.created, pod.uid.len(), pod.uid.clone()));
                pods.get(rank).inspect(|pod| world.cluster.delete_pod(&pod.key));
                self.replicas[index] = self.replicas[index].saturating_sub(1);
                self.sim.scale(&name(index), self.replicas[index]);
            }
        }
        Ok(())
    }
}
