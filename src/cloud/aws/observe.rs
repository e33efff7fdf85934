//! One look at every group.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use plimsoll_model::*;

use super::{
    Aws,
    asg::{Asg, instance_of},
    eks::NODEGROUP_TAG,
    launch::Launch,
    template::{GPU_LABEL, Hints, Placement},
    witnesses::Witnesses,
};
use crate::{
    common::revision,
    support::{CallError, READS_AT_ONCE, priced},
};

pub const WEIGHTED: &str = "its capacity is counted in weights, not in instances";

impl Aws {
    pub(super) async fn look(&self, nodes: &[Arc<Node>]) -> Result<Observation, CallError> {
        let groups = self.discover().await?;
        let exists = |name: &String| groups.iter().any(|asg| asg.name == *name);
        self.orders.keep_only(&groups);
        self.last_launches.keep_only(exists);
        self.last_nodegroups.keep_only(exists);
        let witnesses = self.witnesses(nodes).await;
        let reads: Vec<_> = groups.iter().map(|asg| self.status(asg, &witnesses)).collect();
        let statuses: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        let mut seen = Observation::default();
        for (asg, status) in groups.iter().zip(statuses) {
            match status {
                Ok(status) => seen.groups.push(status),
                Err(error) => {
                    seen.unreadable.push((asg.name.as_str().into(), error.to_string().into()));
                }
            }
        }
        seen.cloud.gpu_label = Some(GPU_LABEL.into());
        seen.catalog = self.catalog(&groups, witnesses.pods).await;
        Ok(seen)
    }

    async fn status(&self, asg: &Asg, witnesses: &Witnesses<'_>) -> Result<GroupStatus, CallError> {
        let name = &asg.name;
        if asg.is_weighted() {
            return Err(CallError::invalid(WEIGHTED));
        }
        if asg.zones().len() > 1 && !asg.has_suspended("AZRebalance") {
            // EKS's upgrades rely on that process.
            let remedy = match asg.tag(NODEGROUP_TAG) {
                Some(_) => "use one managed node group for each zone",
                None => "suspend its AZRebalance process",
            };
            self.warnings.once(format!(
                "{name} spans zones, so AWS may terminate busy nodes to even them out: {remedy}"
            ));
        }
        // Both are hints, and a group that lacks them can still be scaled.
        let launch = self.optional(asg, "what it launches", self.launch(asg).await)?;
        let launch = self.last_launches.or_last(name, launch);
        let shortfall = self.optional(asg, "why launches fail", self.shortfall(asg).await)?;
        let machines = asg.members.iter().map(|member| Machine {
            id: member.machine(),
            state: if member.is_held { MachineState::Running } else { member.state.clone() },
            revision: asg.revision_of(member),
        });
        let mut status = GroupStatus {
            group: self.group(asg, launch, witnesses).await,
            target: asg.target(),
            machines: machines.collect(),
            shortfall: shortfall.flatten(),
        };
        self.note_drift(asg, &mut status).await;
        Ok(status)
    }

    /// Passing trouble fails the group's read, so that what is known of it is not forgotten.
    fn optional<T>(
        &self,
        asg: &Asg,
        what: &str,
        read: Result<T, CallError>,
    ) -> Result<Option<T>, CallError> {
        match read {
            Err(error) if !error.is_transient() => {
                self.warn_of(asg, what, &error);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    pub(super) fn warn_of(&self, asg: &Asg, what: &str, error: &CallError) {
        // EC2 appends a different token to each refusal.
        let error = error.to_string();
        let cause = error.split(" Encoded authorization").next().unwrap_or_default();
        self.warnings.once(format!("group {}: cannot tell {what}: {cause}", asg.name));
    }

    async fn group(&self, asg: &Asg, launch: Option<Launch>, witnesses: &Witnesses<'_>) -> Group {
        let nodegroup = self.nodegroup(asg).await;
        let recipe = launch.as_ref().map(|launch| &launch.recipe);
        let hints = Hints::of(asg, recipe, nodegroup.as_deref(), &self.warnings);
        let zones = asg.zones();
        let (min, max) = self.bounds(asg);
        let mut group = Group {
            id: asg.name.as_str().into(),
            min,
            max,
            zones: zones.iter().map(Text::from).collect(),
            created_as: self.created_as(asg).map(Text::from),
            options: hints.options.clone(),
            ..Group::default()
        };
        let Some(launch) = launch else { return group };
        let is_ours = group.created_as.is_some();
        let declared = |pods| {
            let place = Placement {
                region: &self.clients.region,
                zone: zones.first().map(String::as_str),
                instance_type: launch.smallest.as_deref(),
                shape: &launch.shape,
                pods,
            };
            if is_ours { hints.cautious_template(&place) } else { hints.template(&place) }
        };
        // Nodes come and go without redefining their group.
        group.revision = revision(&(&launch.recipe.identity, declared(None)));
        let settings = self.settings();
        let mut template = declared(witnesses.pods);
        witnesses.teach(&mut template, asg, &launch, &hints, &settings);
        group.template = Some(template);
        group.spot = launch.spot;
        (group.price, group.price_basis) = priced(self.price(asg, &launch, &settings.prices).await);
        group
    }

    /// AWS refuses to leave the group's own bounds, and would do so only after a node was drained.
    fn bounds(&self, asg: &Asg) -> (u32, u32) {
        let Some(spec) = self.discovery.named.get(&asg.name) else { return (asg.min, asg.max) };
        let within = |size: u32| size.max(asg.min).min(asg.max);
        let bounds = (within(spec.min), within(spec.max));
        if bounds != (spec.min, spec.max) {
            let name = &asg.name;
            let min = asg.min;
            let max = asg.max;
            self.warnings
                .once(format!("AWS keeps {name} from {min} to {max}, whatever --nodes says"));
        }
        bounds
    }

    /// Spells machines as their nodes do, and leaves out the control plane's groups.
    pub(super) fn match_nodes(&self, seen: &mut Observation, nodes: &[Arc<Node>]) {
        let nodes: BTreeMap<_, _> =
            nodes.iter().filter_map(|node| Some((instance_of(&node.machine)?, node))).collect();
        seen.groups.retain_mut(|status| {
            for machine in &mut status.machines {
                let Some(node) = instance_of(&machine.id).and_then(|id| nodes.get(id)) else {
                    continue;
                };
                if node.is_control_plane() {
                    let id = &status.group.id;
                    self.warnings
                        .once(format!("{id} holds a control-plane node, and is left alone"));
                    return false;
                }
                machine.id = node.machine.clone();
            }
            true
        });
    }
}
