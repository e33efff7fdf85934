//! The scheduler's making room for a pod at the cost of pods of lower priority.

use std::sync::Arc;

use plimsoll_model::*;

use super::{Cluster, Host};

impl Cluster {
    /// Nominates the node that needs the fewest victims, and deletes those.
    pub(super) fn preempt_for(&mut self, pod: &Pod) -> Option<()> {
        let is_lower = |other: &&Arc<Pod>| other.spec.priority < pod.spec.priority;
        if let Placement::Nominated(node) = &pod.placement
            && self
                .host(node)
                .is_some_and(|h| h.pods.iter().filter(is_lower).any(|p| p.deleting.is_some()))
        {
            return Some(());
        }
        let filter = self.filter(pod, None);
        let victims_on = |host: &Host| {
            let mut lower: Vec<_> =
                host.pods.iter().filter(is_lower).filter(|p| !p.is_node_local()).collect();
            lower.sort_by_key(|other| (other.deleting.is_none(), other.spec.priority));
            let mut rest = host.clone();
            let mut victims = vec![];
            for victim in lower {
                rest.take(victim);
                victims.push(victim.key.clone());
                if filter.admits(&rest) {
                    return Some((victims, host.node.name.clone()));
                }
            }
            None
        };
        // The scheduler preempts no pod for its devices.
        let hosts = self.hosts().filter(|host| self.has_devices_for(pod, host));
        let (victims, node) = hosts.filter_map(victims_on).min_by_key(|(all, _)| all.len())?;
        self.edit_pod(&pod.key, |pod| pod.placement = Placement::Nominated(node));
        victims.iter().for_each(|victim| self.delete_pod(victim));
        Some(())
    }
}
