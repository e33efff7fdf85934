//! What the cluster's nodes add to a group's declared template.
//!
//! Most groups state their labels and taints only in user data. The core forgets what it learned
//! when a group is redefined, and learns nothing from a mixed group's other types.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_config::Settings;
use plimsoll_decide::is_transient;
use plimsoll_model::*;

use super::{
    Aws,
    asg::{Asg, instance_of},
    instance_types::PODS_USUAL,
    launch::Launch,
    template::Hints,
};

/// A younger node may still be gaining labels and losing taints.
const MATURITY_MILLIS: i64 = 60_000;

/// The settled nodes that are EC2 instances.
pub struct Witnesses<'a> {
    by_instance: BTreeMap<&'a str, &'a Node>,
    /// The pods that a node holds, in a cluster where its addresses are not the limit.
    pub pods: Option<i64>,
}

fn type_of(node: &Node) -> Option<&str> {
    node.labels.get(INSTANCE_TYPE_LABEL).map(Text::as_str)
}

impl Aws {
    pub(super) async fn witnesses<'a>(&self, nodes: &'a [Arc<Node>]) -> Witnesses<'a> {
        let born_by = jiff::Timestamp::now().as_millisecond() - MATURITY_MILLIS;
        let settled = nodes.iter().filter(|node| {
            node.is_open() && node.marks.unreadable.is_none() && node.created <= Timestamp(born_by)
        });
        let by_instance: BTreeMap<_, _> =
            settled.filter_map(|node| Some((instance_of(&node.machine)?, &**node))).collect();
        let pods = self.pods_beyond_addresses(by_instance.values().copied().collect()).await;
        Witnesses { by_instance, pods }
    }

    /// Prefix delegation and other CNIs show in nodes that hold more than their addresses allow.
    async fn pods_beyond_addresses(&self, nodes: Vec<&Node>) -> Option<i64> {
        let mut types: Vec<_> = nodes.iter().filter_map(|node| type_of(node)).collect();
        types.sort_unstable();
        types.dedup();
        let types: Vec<_> = types.into_iter().map(String::from).collect();
        let shapes = self.shapes.get(&types, self.read_shapes(&types)).await.ok()?;
        let mut least = None;
        for node in nodes {
            let limit = type_of(node).and_then(|name| shapes.get(name)?.addresses);
            let pods = node.capacity.pods;
            match limit {
                Some(limit) if pods > limit => least = Some(pods.min(least.unwrap_or(pods))),
                Some(limit) if limit < PODS_USUAL => return None,
                // On a large type, either way gives the same number.
                _ => {}
            }
        }
        least
    }
}

impl Witnesses<'_> {
    /// Adds what all of the group's nodes agree on, where the group itself says nothing.
    pub fn teach(
        &self,
        template: &mut Template,
        asg: &Asg,
        launch: &Launch,
        hints: &Hints,
        settings: &Settings,
    ) {
        let nodes =
            asg.live().filter_map(|member| self.by_instance.get(&*member.instance).copied());
        let nodes: Vec<_> = nodes.collect();
        let Some(first) = nodes.first() else { return };
        let spans_zones = asg.zones().len() > 1;
        let shared = first.labels.filtered(|key| {
            let is_its_own = key == HOSTNAME_LABEL
                || key.ends_with("instance-type")
                || (spans_zones && key.contains("zone"));
            !is_its_own && nodes.iter().all(|node| node.labels.get(key) == first.labels.get(key))
        });
        // The operating system and, behind instance requirements, the architecture are guesses.
        let is_guess = |key: &Text| {
            (key == OS_LABEL || (key == ARCH_LABEL && launch.types.is_empty()))
                && !hints.has_label(key)
        };
        let declared =
            template.labels.iter().filter(|(key, _)| !is_guess(key) || shared.get(key).is_none());
        template.labels = shared.with(declared.map(|(key, value)| (key.clone(), value.clone())));
        // Otherwise a taint that was taken out of the group's definition would live on.
        if !hints.describes_nodes {
            let is_shared = |taint: &&Taint| {
                !is_transient(&taint.key, settings)
                    && nodes.iter().all(|node| node.taints.contains(taint))
            };
            template.taints = first.taints.iter().filter(is_shared).cloned().collect();
        }
        let alike: Vec<_> = nodes.iter().filter(|node| launch.may_give(type_of(node))).collect();
        // A file system takes some of a volume, but not a fifth: that volume has been enlarged.
        let has_larger_disk = template.capacity.storage / 5 * 4 > first.capacity.storage;
        for (own, of) in [
            (&mut template.capacity, (|node| &node.capacity) as fn(&Node) -> &Resources),
            (&mut template.allocatable, |node| &node.allocatable),
        ] {
            if !has_larger_disk {
                own.storage = nodes.iter().map(|node| of(node).storage).min().unwrap_or(0);
            }
            resize(
                own,
                &alike.iter().map(|node| of(node)).collect::<Vec<_>>(),
                launch.types.len() != 1,
            );
            hints.apply_resources(own);
        }
    }
}

/// In a group of several types, the next node may be of a lesser type than any that it has now.
fn resize(declared: &mut Resources, seen: &[&Resources], is_mixed: bool) {
    let Some(first) = seen.first() else { return };
    for (name, _) in first.iter().filter(|(name, _)| *name != "ephemeral-storage") {
        let least = seen.iter().map(|one| one.get(name)).min().unwrap_or(0);
        let follows_type = matches!(name, "cpu" | "memory" | "pods")
            || name.ends_with("/gpu")
            || name.starts_with("aws.amazon.com/neuron");
        let amount = if is_mixed && follows_type { least.min(declared.get(name)) } else { least };
        // A device that one node has lost for a while is still in the next one.
        if amount > 0 {
            declared.set(name, amount);
        }
    }
}
