//! Buys for waiting pods that must share a node with other waiting pods.
//!
//! Packed on their own, the pods that are sought (the *anchors*) would leave no room for those that
//! seek them (the *followers*).

use std::cmp::Reverse;

use plimsoll_fit::NodeIndex;
use plimsoll_model::HOSTNAME_LABEL;

use super::{ScaleUpPlan, Suitability};

/// Pod groups, with how many pods of each are to share one node. The anchor's is the first.
type Bundle = [(usize, u32)];

impl ScaleUpPlan<'_> {
    pub(super) fn buy_for_affinity(&mut self, suits: &Suitability) {
        for follower in 0..self.pod_groups.len() {
            if !self.simulation.snapshot.lacks_peers(self.pod_groups[follower].class) {
                continue;
            }
            let anchors = (0..self.pod_groups.len()).filter(|&other| self.seeks(follower, other));
            let Some(anchor) = anchors.min_by_key(|&other| other == follower) else { continue };
            let mut hosts = vec![];
            while let Some(bundle) = self.next_bundle(anchor) {
                let size: u32 = bundle.iter().map(|(_, count)| count).sum();
                let known = hosts.iter().copied().find(|&host| self.holds(host, &bundle) == size);
                let Some(host) = known.or_else(|| self.buy_for(&bundle, suits)) else { break };
                hosts.extend(known.is_none().then_some(host));
                for &(index, count) in &bundle {
                    self.simulation.fill(
                        &mut self.pod_groups[index],
                        host,
                        count,
                        &mut self.placed,
                    );
                }
            }
        }
    }

    /// Whether pods of one group are left that must share a node with those left of another.
    fn seeks(&self, follower: usize, anchor: usize) -> bool {
        let [follower, anchor] = [follower, anchor].map(|index| &self.pod_groups[index]);
        let mut keys = self.simulation.snapshot.attractions(follower.class, anchor.class);
        !follower.pods.is_empty() && !anchor.pods.is_empty() && keys.any(|k| k == HOSTNAME_LABEL)
    }

    /// One anchor with its share of each follower. Pods that seek their own kind all go together.
    fn next_bundle(&self, anchor: usize) -> Option<Vec<(usize, u32)>> {
        let left = |index: usize| self.pod_groups[index].pods.len() as u32;
        let together = if self.seeks(anchor, anchor) { left(anchor) } else { 1 };
        let followers =
            (0..self.pod_groups.len()).filter(|&g| g != anchor && self.seeks(g, anchor));
        let shares = followers.map(|index| (index, left(index).div_ceil(left(anchor) / together)));
        let bundle: Vec<_> = [(anchor, together)].into_iter().chain(shares).collect();
        (bundle.len() > 1 || together > 1).then_some(bundle)
    }

    /// How many of the bundle's pods a host would take.
    fn holds(&mut self, host: NodeIndex, bundle: &Bundle) -> u32 {
        let snapshot = &mut self.simulation.snapshot;
        let classes = bundle.iter().map(|&(index, count)| (self.pod_groups[index].class, count));
        let taken: Vec<_> =
            classes.map(|(class, n)| (class, snapshot.fill(class, host, n))).collect();
        taken.iter().for_each(|&(class, count)| snapshot.place(class, host, -(count as i32)));
        if taken[0].1 == 0 { 0 } else { taken.iter().map(|(_, count)| count).sum() }
    }

    /// Adds the cheapest of the machines that take the most of the bundle.
    fn buy_for(&mut self, bundle: &Bundle, suits: &Suitability) -> Option<NodeIndex> {
        let usable: Vec<_> = suits.usable(bundle[0].0, &self.expansion).collect();
        let mut tried = vec![];
        for (index, rank) in usable {
            if bundle.iter().all(|&(pod_group, _)| suits.verdict(pod_group, index).is_ok()) {
                let option = &self.expansion.options[index];
                let price = option.price;
                let host = option.template_node.add_node(&mut self.simulation.snapshot);
                tried.push((Reverse(self.holds(host, bundle)), rank, price, index));
                self.simulation.snapshot.pop_host();
            }
        }
        let (.., index) = tried.into_iter().filter(|(Reverse(pods), ..)| *pods > 1).min()?;
        drop(self.expansion.limits.take(&self.expansion.options[index].usage));
        Some(self.add_node(index))
    }
}
