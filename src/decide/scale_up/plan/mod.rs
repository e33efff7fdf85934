//! Chooses machines for pods that fit nowhere.
//!
//! The packer finds a cheap order under a simplified view of the rules. The order is then played
//! out under the exact rules, and pods that it could not provide for are placed one by one.

mod affinity;
mod balance;
mod model;
mod preferences;
mod similarity;
mod suitability;

use std::collections::{BTreeMap, BTreeSet};

use model::{Caution, Model};
use plimsoll_event::Exclusion;
use plimsoll_fit::NodeIndex;
use plimsoll_model::{GroupId, Price, Resources};
pub use preferences::{Negotiation, has_wishes};
pub use similarity::{Dissimilarity, dissimilarity};
pub use suitability::Suitability;

use super::{
    options::{ExpansionOption, ExpansionOptions},
    packing,
};
use crate::{
    demand::Source,
    simulation::{Placed, PodGroup, SchedulingSimulation},
};

/// Of the real pods that are left in it.
fn priority(pod_group: &PodGroup) -> Option<i32> {
    pod_group.pods.first().filter(|_| pod_group.source == Source::Pods).map(|pod| pod.spec.priority)
}

/// An order, and the cluster as it would leave it.
#[derive(Clone)]
pub struct ScaleUpPlan<'a> {
    pub simulation: SchedulingSimulation<'a>,
    pub expansion: ExpansionOptions<'a>,
    /// The pods that are left without a place.
    pub pod_groups: Vec<PodGroup>,
    /// The option that each new host is bought from.
    pub machines: BTreeMap<NodeIndex, usize>,
    pub placed: Vec<Placed>,
    /// What more the pods are expected to request soon, which the last machine is sized for.
    pub growth: Option<Resources>,
}

impl<'a> ScaleUpPlan<'a> {
    pub fn new(
        simulation: SchedulingSimulation<'a>,
        expansion: ExpansionOptions<'a>,
        mut pod_groups: Vec<PodGroup>,
    ) -> Self {
        pod_groups.retain(|pod_group| !pod_group.pods.is_empty());
        Self {
            simulation,
            expansion,
            pod_groups,
            machines: BTreeMap::new(),
            placed: vec![],
            growth: None,
        }
    }

    /// When a limit leaves pods out, those of the highest priority get the machines.
    pub fn solve(self, suits: &Suitability) -> Self {
        let priorities: BTreeSet<_> = self.pod_groups.iter().filter_map(priority).collect();
        if priorities.len() < 2 {
            return self.solve_together(suits);
        }
        let together = self.clone().solve_together(suits);
        let left_out = |plan: &Self| {
            let could_run = |(index, _): &(usize, &PodGroup)| {
                (0..plan.expansion.options.len())
                    .any(|option| suits.verdict(*index, option).is_ok())
            };
            plan.pod_groups
                .iter()
                .enumerate()
                .filter(could_run)
                .filter_map(|(_, g)| priority(g))
                .max()
        };
        let Some(urgent) = left_out(&together).filter(|left| Some(left) > priorities.first())
        else {
            return together;
        };
        let mut in_turn = self;
        let is_lesser = |pod_group: &PodGroup| priority(pod_group) < Some(urgent);
        let lesser: Vec<_> = (in_turn.pod_groups.iter_mut())
            .map(|g| if is_lesser(g) { std::mem::take(&mut g.pods) } else { vec![] })
            .collect();
        in_turn = in_turn.solve_together(suits);
        in_turn.pod_groups.iter_mut().zip(lesser).for_each(|(g, pods)| g.pods.extend(pods));
        in_turn.simulation.place_all(&mut in_turn.pod_groups, &mut in_turn.placed);
        in_turn.solve_together(suits)
    }

    fn solve_together(self, suits: &Suitability) -> Self {
        let spreads = |pod_group: &PodGroup| {
            !self.simulation.snapshot.class(pod_group.class).spec().spread.is_empty()
        };
        if !self.pod_groups.iter().any(spreads) {
            return self.solve_with(suits, Caution::Strict);
        }
        let strict = self.clone().solve_with(suits, Caution::Strict);
        let bold = self.solve_with(suits, Caution::Bold);
        if (bold.unplaced(), bold.price()) < (strict.unplaced(), strict.price()) {
            bold
        } else {
            strict
        }
    }

    fn solve_with(mut self, suits: &Suitability, caution: Caution) -> Self {
        self.buy_for_affinity(suits);
        // A round uses only each pod's best-ranked options. When those reach a limit, the next one
        // falls back to the next rank.
        for _ in 0..=suits.ranks() {
            let helped = self.pack_round(suits, caution);
            self.simulation.place_all(&mut self.pod_groups, &mut self.placed);
            self.return_unused();
            if !helped {
                break;
            }
        }
        self.buy_one_by_one(suits);
        self
    }

    /// A machine that the exact rules left empty must not use up a limit.
    fn return_unused(&mut self) {
        let used: BTreeSet<_> = self.placed.iter().map(|placed| placed.host).collect();
        let unused: BTreeMap<_, _> =
            self.machines.extract_if(.., |host, _| !used.contains(host)).collect();
        unused.values().for_each(|&option| {
            self.expansion.limits.give_back(&self.expansion.options[option].usage)
        });
        self.simulation.open.retain(|host| !unused.contains_key(host));
    }

    /// Returns whether any pod got a place.
    fn pack_round(&mut self, suits: &Suitability, caution: Caution) -> bool {
        let model = Model::new(self, suits, caution);
        let problem = packing::Problem {
            items: &model.items,
            bins: &model.bins,
            stocks: &self.expansion.limits.left,
        };
        let patterns = if model.items.is_empty() { vec![] } else { packing::pack(problem) };
        let mut order: Vec<_> = patterns
            .iter()
            .flat_map(|pattern| (0..pattern.times).map(move |_| (pattern.bin, pattern)))
            .collect();
        order.iter().for_each(|(option, _)| {
            drop(self.expansion.limits.take(&self.expansion.options[*option].usage))
        });
        let status = self.simulation.status;
        if let Some(growth) = &self.growth {
            balance::size_for_growth(
                &status.state.settings.prices,
                &mut self.expansion,
                growth,
                &model,
                &mut order,
            );
        }
        balance::even_out(status, &mut self.expansion, &self.pod_groups, &model, &mut order);

        let mut planned_pods = model.on_open_hosts;
        for (option, pattern) in order {
            let host = self.add_node(option);
            planned_pods.extend(
                pattern.items.iter().map(|&(item, count)| (host, model.pod_group_of[item], count)),
            );
        }
        // `maxSkew` lets a domain take only a few pods until the others catch up, so repeat until
        // nothing more fits.
        let start = self.placed.len();
        let mut before = None;
        while before.replace(self.placed.len()) != Some(self.placed.len()) {
            planned_pods.retain_mut(|(host, pod_group, count)| {
                *count -= self.simulation.fill(
                    &mut self.pod_groups[*pod_group],
                    *host,
                    *count,
                    &mut self.placed,
                );
                *count > 0
            });
        }
        self.placed.len() > start
    }

    fn add_node(&mut self, index: usize) -> NodeIndex {
        let option = &self.expansion.options[index];
        let host = self.simulation.add_node(&option.template_node, option.spot);
        self.machines.insert(host, index);
        host
    }

    fn buy_one_by_one(&mut self, suits: &Suitability) {
        let mut before = None;
        while before.replace(self.placed.len()) != Some(self.placed.len()) {
            for pod_group in 0..self.pod_groups.len() {
                self.simulation.place(&mut self.pod_groups[pod_group], &mut self.placed);
                while let Some(option) = self.best_single(suits, pod_group) {
                    drop(self.expansion.limits.take(&self.expansion.options[option].usage));
                    let host = self.add_node(option);
                    self.simulation.fill(
                        &mut self.pod_groups[pod_group],
                        host,
                        u32::MAX,
                        &mut self.placed,
                    );
                    self.simulation.place(&mut self.pod_groups[pod_group], &mut self.placed);
                }
            }
        }
    }

    /// Buys one machine for the first pod group that can use one, and fills it up.
    pub fn buy_one(&mut self, suits: &Suitability) {
        let mut pod_groups = 0..self.pod_groups.len();
        let Some(option) = pod_groups.find_map(|index| self.best_single(suits, index)) else {
            return;
        };
        let host = self.add_node(option);
        for (index, pod_group) in self.pod_groups.iter_mut().enumerate() {
            if suits.verdict(index, option).is_ok() {
                self.simulation.fill(pod_group, host, u32::MAX, &mut self.placed);
            }
        }
    }

    /// The option of which one machine takes a group's pods at the least price for each.
    fn best_single(&mut self, suits: &Suitability, index: usize) -> Option<usize> {
        let pod_group = &self.pod_groups[index];
        if pod_group.pods.is_empty() {
            return None;
        }
        let snapshot = &mut self.simulation.snapshot;
        let usable = suits.usable(index, &self.expansion);
        let tried = usable.filter_map(|(option, rank)| {
            let host = self.expansion.options[option].template_node.add_node(snapshot);
            let pods = snapshot.fill(pod_group.class, host, pod_group.pods.len() as u32);
            snapshot.pop_host();
            (pods > 0)
                .then(|| (rank, self.expansion.options[option].price.0 / u64::from(pods), option))
        });
        tried.min().map(|(.., option)| option)
    }

    pub fn unplaced(&self) -> usize {
        self.pod_groups.iter().map(|pod_group| pod_group.pods.len()).sum()
    }

    pub fn price(&self) -> Price {
        self.machines.values().map(|&option| self.expansion.options[option].price).sum()
    }

    /// The option that a host is bought from. `None` for one that is not part of the order.
    pub fn option_of(&self, host: NodeIndex) -> Option<&ExpansionOption<'a>> {
        self.machines.get(&host).map(|&option| &self.expansion.options[option])
    }

    /// What the pods that it places on new machines would cost at the very least.
    pub fn lower_bound(&self, suits: &Suitability, wanted: &[PodGroup]) -> Price {
        let mut counts = BTreeMap::<_, u32>::new();
        for Placed { class, .. } in
            self.placed.iter().filter(|p| self.machines.contains_key(&p.host))
        {
            *counts.entry(*class).or_default() += 1;
        }
        let counts = wanted.iter().map(|pod_group| counts.remove(&pod_group.class).unwrap_or(0));
        Model::floor(self, suits, counts).min(self.price())
    }

    /// What all its pods would cost at the very least.
    pub fn least_price(&self, suits: &Suitability) -> Price {
        Model::floor(
            self,
            suits,
            self.pod_groups.iter().map(|pod_group| pod_group.pods.len() as u32),
        )
    }

    /// Why no group takes the pods that are left of a pod group.
    pub fn exclusions(&mut self, suits: &Suitability, index: usize) -> Vec<(GroupId, Exclusion)> {
        let mut all = self.expansion.unknown.clone();
        for (number, option) in
            self.expansion.options.iter().enumerate().filter(|(_, option)| option.is_group_itself())
        {
            let exclusion = suits.verdict(index, number).clone().err().or_else(|| {
                let host = option.template_node.add_node(&mut self.simulation.snapshot);
                let failure =
                    self.simulation.snapshot.check(self.pod_groups[index].class, host).err();
                self.simulation.snapshot.pop_host();
                failure.map(Exclusion::FilterFailure).or_else(|| {
                    self.expansion.limits.passed_by(&option.usage, 1).map(Exclusion::Limit)
                })
            });
            all.extend(exclusion.map(|exclusion| (option.id.clone(), exclusion)));
        }
        all
    }
}
