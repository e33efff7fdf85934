//! What would keep a removal from taking exactly the Machine that it names.

use kube::ResourceExt;
use plimsoll_model::{Failure, FailureClass};

use super::{
    ClusterApi,
    family::Kind,
    inventory::{Object, ObjectExt, Scalable},
    machine::{NodeIndex, deletion_mark, error, failure, has_unhealthy_node},
};

/// The value of the deletion annotations that we set, which tells them from a person's.
pub const OUR_MARK: &str = "plimsoll";
/// The pools whose controllers are known to delete an annotated Machine's instance.
const POOLS_THAT_REMOVE_BY_NAME: [&str; 1] = ["AzureMachinePool"];

/// Set if nothing that we can write decides which of a pool's instances goes.
pub fn cloud_picks(group: &Scalable) -> Option<Failure> {
    let kind = group.object.text("/spec/template/spec/infrastructureRef/kind").unwrap_or_default();
    let is_exact = group.kind != Kind::MachinePool
        || (POOLS_THAT_REMOVE_BY_NAME.contains(&kind) && group.bare_instances().next().is_none());
    let why = "the cloud would choose which instance of this MachinePool goes: use a \
               MachineDeployment for nodes that are to scale down";
    (!is_exact).then(|| Failure::new(FailureClass::Misconfigured, why))
}

/// What stops the removal of any of the group's Machines.
pub fn of_group(group: &Scalable, replicas: u32) -> Option<Failure> {
    let why = if group.is_rolling() {
        "a rollout is under way, so the controller might remove another Machine than the one named"
    } else if group.members().count() < replicas as usize {
        "there are fewer Machines than replicas, so lowering those would only cancel an order"
    } else {
        return cloud_picks(group);
    };
    cloud_picks(group).or(Some(Failure::new(FailureClass::Throttled, why)))
}

impl ClusterApi {
    /// Why `machine` could go in place of an annotated one: the annotation is only a priority.
    pub(super) fn rivalry(&self, group: &Scalable, machine: &Object) -> Option<Failure> {
        let mark = deletion_mark(&self.family, machine);
        let (class, why) = if error(machine).is_some() && self.errors_tie_with_marks(group) {
            (FailureClass::Throttled, "has an error: it must go first, or be mended")
        } else if has_unhealthy_node(machine)
            && !self.family.is_openshift()
            && self.errors_tie_with_marks(group)
        {
            (FailureClass::Throttled, "has an unhealthy node: it must go first, or be mended")
        } else if mark.is_some_and(|mark| mark != OUR_MARK) {
            (FailureClass::Misconfigured, "has a delete-machine annotation: take it off")
        } else {
            return None;
        };
        let (id, name) = (group.id(), machine.name_any());
        Some(Failure::new(
            class,
            format!("{id} might lose the wrong Machine, because {name} {why}"),
        ))
    }

    /// What can be known, before any drain, to stop a removal.
    ///
    /// A rival that has failed or is not Ready does not count. It is about to be removed itself,
    /// and a refusal for the whole group would prevent that.
    pub(super) fn foreseen_obstacle(
        &self,
        group: &Scalable,
        replicas: u32,
        nodes: &NodeIndex<'_>,
    ) -> Option<Failure> {
        let is_shrinking = group.members().count() > replicas as usize;
        let is_staying = |machine: &&Object| {
            nodes.node_of(machine).is_some_and(|node| node.ready)
                && failure(&self.family, machine, None).is_none()
                && !(is_shrinking && deletion_mark(&self.family, machine).is_some())
        };
        of_group(group, replicas)
            .or_else(|| group.members().filter(is_staying).find_map(|it| self.rivalry(group, it)))
    }

    /// Cluster API 1.9 ranked the annotation above an error, and added `status.v1beta2`.
    fn errors_tie_with_marks(&self, group: &Scalable) -> bool {
        self.family.is_openshift()
            || (self.family.is_v1beta1_or_older() && group.object.at("/status/v1beta2").is_null())
    }
}
