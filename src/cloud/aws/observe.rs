//! One look at every group.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use plimsoll_model::*;

use super::{
    Aws,
    asg::{Asg, instance_of},
    launch::Launch,
    template::{GPU_LABEL, Hints, Placement},
};
use crate::{
    common::revision,
    support::{CallError, READS_AT_ONCE},
};

pub const WEIGHTED: &str = "its capacity is counted in weights, not in instances";

impl Aws {
    pub(super) async fn look(&self) -> Result<Observation, CallError> {
        let groups = self.discover().await?;
        self.raises.keep_only(&groups);
        let reads: Vec<_> = groups.iter().map(|asg| self.status(asg)).collect();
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
        seen.catalog = self.catalog(&groups).await;
        Ok(seen)
    }

    async fn status(&self, asg: &Asg) -> Result<GroupStatus, CallError> {
        let name = &asg.name;
        if asg.is_weighted() {
            return Err(CallError::invalid(WEIGHTED));
        }
        if asg.zones().len() > 1 && !asg.has_suspended("AZRebalance") {
            self.warnings.once(format!(
                "{name} spans zones, so AWS may terminate busy nodes to even them out: \
                 suspend its AZRebalance process"
            ));
        }
        // Both are hints, and a group that lacks them can still be scaled.
        let launch = self.optional(asg, "what it launches", self.launch(asg).await)?;
        let shortfall = self.optional(asg, "why launches fail", self.shortfall(asg).await)?;
        let machines =
            asg.members.iter().map(|m| Machine { id: m.machine(), state: m.state.clone() });
        Ok(GroupStatus {
            group: self.group(asg, launch).await,
            target: asg.desired,
            machines: machines.collect(),
            shortfall: shortfall.flatten(),
        })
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
                // EC2 appends a different token to each refusal.
                let error = error.to_string();
                let cause = error.split(" Encoded authorization").next().unwrap_or_default();
                self.warnings.once(format!("group {}: cannot tell {what}: {cause}", asg.name));
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    async fn group(&self, asg: &Asg, launch: Option<Launch>) -> Group {
        let hints = Hints::of(asg, &self.warnings);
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
        let place = Placement {
            region: &self.clients.region,
            zone: zones.first().map(String::as_str),
            instance_type: launch.types.first().map(String::as_str),
            shape: &launch.shape,
        };
        let template = match group.created_as {
            Some(_) => hints.cautious_template(&place),
            None => hints.template(&place),
        };
        group.revision = revision(&(&launch.recipe.identity, &template));
        group.template = Some(template);
        group.spot = launch.spot;
        if launch.spot && !launch.types.is_empty() {
            let prices = self.spot_prices(&launch.types).await;
            let own = prices.iter().filter(|((_, zone), _)| zones.contains(zone));
            let own: Vec<_> = own.map(|(_, price)| *price).collect();
            let total: Price = own.iter().copied().sum();
            group.price = total.0.checked_div(own.len() as u64).map(Price);
        }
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
