//! Translates pod groups and expansion options into the packer's items and bins.
//!
//! Host ports and rules over the hostname become caps and conflicts within a bin. A spread over
//! zones splits a pod group into one item for each zone. Pod groups with other rules are left out,
//! and are placed one by one afterwards.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_config::Expander;
use plimsoll_fit::{ClusterSnapshot, DeviceMeasure, NodeIndex, PodClass, PodClassId};
use plimsoll_model::{HOSTNAME_LABEL, Price, Resources, Spread, Text};

use super::{ScaleUpPlan, Suitability};
use crate::scale_up::packing::{self, Bin, Item};

/// How to provide for spread rules. Neither way is always the cheaper.
#[derive(Clone, Copy, PartialEq)]
pub enum Caution {
    /// Assume the worst skew: every domain that an option could add comes to exist, and some node
    /// has none of the pods.
    Strict,
    /// Assume that the domains stay as they are.
    Bold,
}

pub struct Model {
    pub items: Vec<Item>,
    /// One for each expansion option.
    pub bins: Vec<Bin>,
    pub pod_group_of: Vec<usize>,
    /// Pods that will fit hosts that are already there once other domains have caught up.
    pub on_open_hosts: Vec<(NodeIndex, usize, u32)>,
    dimensions: Vec<Dimension>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Dimension {
    Resource(Text),
    Volumes(Text),
    Devices(DeviceMeasure),
}

impl Model {
    fn empty(plan: &ScaleUpPlan<'_>, suits: &Suitability) -> Self {
        let mut dimensions = BTreeSet::new();
        for class in
            plan.pod_groups.iter().map(|pod_group| plan.simulation.snapshot.class(pod_group.class))
        {
            dimensions.extend(
                class.spec().requests.iter().map(|(name, _)| Dimension::Resource(name.into())),
            );
            dimensions.extend(class.drivers().cloned().map(Dimension::Volumes));
            dimensions.extend(class.device_demands().into_keys().map(Dimension::Devices));
        }
        let bin = |(option, room): (&crate::scale_up::options::ExpansionOption<'_>, &Resources)| {
            let amount = |dimension: &Dimension| match dimension {
                Dimension::Resource(name) => room.get(name).max(0) as f64,
                Dimension::Volumes(driver) => {
                    option.template_node.attach_limit(driver).unwrap_or(u32::MAX).into()
                }
                Dimension::Devices(measure) => {
                    let devices = &option.template_node.devices;
                    plan.simulation.snapshot.device_supply(measure, devices).into()
                }
            };
            Bin {
                room: dimensions.iter().map(amount).collect(),
                cost: option.weight() as f64,
                usage: option.usage.clone(),
            }
        };
        let bins = plan.expansion.options.iter().zip(&suits.room).map(bin).collect();
        Self {
            items: vec![],
            bins,
            pod_group_of: vec![],
            on_open_hosts: vec![],
            dimensions: dimensions.into_iter().collect(),
        }
    }

    /// The least that so many pods of each pod group can cost, whatever their rank or rules.
    pub fn floor(
        plan: &ScaleUpPlan<'_>,
        suits: &Suitability,
        counts: impl Iterator<Item = u32>,
    ) -> Price {
        let mut model = Self::empty(plan, suits);
        // Pods may share a volume, so counting attachments could overstate the bound.
        let resources = model
            .dimensions
            .iter()
            .filter(|dimension| matches!(dimension, Dimension::Resource(_)))
            .count();
        model.dimensions.truncate(resources);
        model.bins.iter_mut().for_each(|bin| bin.room.truncate(resources));
        for ((index, pod_group), count) in
            plan.pod_groups.iter().enumerate().zip(counts).filter(|(_, count)| *count > 0)
        {
            let bins =
                (0..model.bins.len()).map(|option| suits.verdict(index, option).is_ok()).collect();
            let cap = if conflict(&plan.simulation.snapshot, pod_group.class, pod_group.class) {
                1
            } else {
                u32::MAX
            };
            let size = model.size(plan.simulation.snapshot.class(pod_group.class));
            model.items.push(Item { size, count, cap, conflicts: vec![], bins });
        }
        Price((packing::lower_bound(&model.items, &model.bins) + 1e-3) as u64)
    }

    pub fn new(plan: &mut ScaleUpPlan<'_>, suits: &Suitability, caution: Caution) -> Self {
        let mut model = Self::empty(plan, suits);
        if plan.simulation.status.state.settings.expander.contains(&Expander::LeastNodes) {
            let dearest = model.bins.iter().map(|bin| bin.cost).fold(0.0, f64::max);
            model.bins.iter_mut().for_each(|bin| bin.cost += 100.0 * dearest);
        }
        for pod_group in 0..plan.pod_groups.len() {
            model.add_pod_group(plan, suits, pod_group, caution);
        }
        for &(host, pod_group, count) in &model.on_open_hosts {
            plan.simulation.snapshot.place(plan.pod_groups[pod_group].class, host, -(count as i32));
        }
        let snapshot = &plan.simulation.snapshot;
        let classes = model
            .pod_group_of
            .iter()
            .map(|&pod_group| plan.pod_groups[pod_group].class)
            .enumerate();
        let constrained: Vec<_> = classes
            .filter(|&(_, id)| {
                snapshot.class(id).has_inter_pod_rules()
                    || !snapshot.class(id).spec().host_ports.is_empty()
            })
            .collect();
        for &(item, class) in &constrained {
            let rivals = constrained
                .iter()
                .filter(|&&(other, theirs)| other != item && conflict(snapshot, class, theirs));
            model.items[item].conflicts = rivals.map(|&(other, _)| other).collect();
        }
        model
    }

    /// The CPU and memory among amounts of the packer's dimensions.
    pub fn resources(&self, amount: impl Fn(usize) -> f64) -> Resources {
        let mut resources = Resources::default();
        for (index, dimension) in self.dimensions.iter().enumerate() {
            if let Dimension::Resource(name) = dimension {
                resources.set(name, amount(index) as i64);
            }
        }
        resources
    }

    fn size(&self, class: &PodClass) -> Vec<f64> {
        let devices = class.device_demands();
        let amount = |dimension: &Dimension| match dimension {
            Dimension::Resource(name) => class.spec().requests.get(name).max(0) as f64,
            Dimension::Volumes(driver) => {
                class.drivers().filter(|own| *own == driver).count() as f64
            }
            Dimension::Devices(measure) => devices.get(measure).map_or(0.0, |&count| count.into()),
        };
        self.dimensions.iter().map(amount).collect()
    }

    fn add_pod_group(
        &mut self,
        plan: &mut ScaleUpPlan<'_>,
        suits: &Suitability,
        index: usize,
        caution: Caution,
    ) {
        let id = plan.pod_groups[index].class;
        let count = plan.pod_groups[index].pods.len() as u32;
        if count == 0 {
            return;
        }
        let Some(best) = suits.usable(index, &plan.expansion).map(|(_, rank)| rank).min() else {
            return;
        };
        let mut bins = vec![false; self.bins.len()];
        suits.usable(index, &plan.expansion).for_each(|(option, rank)| bins[option] = rank == best);

        let snapshot = &plan.simulation.snapshot;
        let spec = snapshot.class(id).spec();
        let own_rules = (0..spec.spread.len()).filter(|&rule| snapshot.spreads_itself(id, rule));
        let (by_host, by_zone): (Vec<_>, Vec<_>) =
            own_rules.partition(|&rule| spec.spread[rule].topology_key == HOSTNAME_LABEL);
        if !spec.affinity.is_empty()
            || by_zone.len() > 1
            || snapshot.repulsions(id, id).any(|key| key != HOSTNAME_LABEL)
        {
            return;
        }
        let per_host = by_host.into_iter().map(|rule| {
            let emptiest = || {
                snapshot
                    .spread_counts(id, rule)
                    .into_values()
                    .min()
                    .map_or(u32::MAX, |count| count.max(0) as u32)
            };
            spec.spread[rule].max_skew.saturating_add(if caution == Caution::Bold {
                emptiest()
            } else {
                0
            })
        });
        let cap = per_host.fold(if conflict(snapshot, id, id) { 1 } else { u32::MAX }, u32::min);
        let item =
            Item { size: self.size(snapshot.class(id)), count, cap, conflicts: vec![], bins };
        let items = match by_zone.first() {
            Some(&rule) => self.split(plan, index, rule, &item, caution),
            None => vec![item],
        };
        self.pod_group_of.extend(items.iter().map(|_| index));
        self.items.extend(items);
    }

    /// Divides a pod group among the domains of a spread rule, as one item for each domain.
    fn split(
        &mut self,
        plan: &mut ScaleUpPlan<'_>,
        index: usize,
        rule: usize,
        item: &Item,
        caution: Caution,
    ) -> Vec<Item> {
        let ScaleUpPlan { simulation, expansion, pod_groups, .. } = plan;
        let id = pod_groups[index].class;
        let Spread { max_skew, min_domains, .. } =
            simulation.snapshot.class(id).spec().spread[rule];
        let domain_of = |option: usize| {
            simulation.snapshot.spread_domain(
                id,
                rule,
                &expansion.options[option].template_node.node,
            )
        };
        let domains: Vec<Option<Text>> = (0..self.bins.len())
            .map(|option| if item.bins[option] { domain_of(option).cloned() } else { None })
            .collect();
        let mut counts = simulation.snapshot.spread_counts(id, rule);
        let mut by_price: Vec<_> = domains
            .iter()
            .zip(&expansion.options)
            .filter_map(|(domain, option)| Some((option.price, domain.as_ref()?)))
            .collect();
        by_price.sort();
        let available: BTreeSet<&Text> = by_price.iter().map(|(_, domain)| *domain).collect();
        for (_, domain) in by_price {
            let lacking = counts.len() < min_domains as usize
                || !counts.keys().any(|domain| available.contains(domain));
            if caution == Caution::Strict || lacking {
                counts.entry(domain.clone()).or_insert(0);
            }
        }

        let mut spare = BTreeMap::<Text, Vec<NodeIndex>>::new();
        for &host in
            simulation.open.iter().rev().filter(|&&host| simulation.snapshot.has_room(id, host))
        {
            if let Some(domain) =
                simulation.snapshot.spread_domain(id, rule, simulation.snapshot.node(host))
            {
                spare.entry(domain.clone()).or_default().push(host);
            }
        }
        let mut bought = BTreeMap::<Text, u32>::new();
        for _ in 0..item.count {
            for hosts in spare.values_mut() {
                while hosts
                    .pop_if(|host| simulation.snapshot.check_final(id, *host).is_err())
                    .is_some()
                {}
            }
            // With fewer domains than `minDomains`, Kubernetes takes the global minimum to be zero.
            let smallest = if counts.len() < min_domains as usize {
                0
            } else {
                counts.values().min().copied().unwrap_or(0)
            };
            let free_host =
                |domain: &Text| spare.get(domain).and_then(|hosts| hosts.last().copied());
            let allowed = counts.iter().filter(|&(domain, &count)| {
                i64::from(count - smallest) < max_skew.into()
                    && (available.contains(domain) || free_host(domain).is_some())
            });
            let Some((domain, _)) =
                allowed.min_by_key(|&(domain, &count)| (free_host(domain).is_none(), count))
            else {
                break;
            };
            match free_host(domain) {
                Some(host) => {
                    simulation.snapshot.place(id, host, 1);
                    self.on_open_hosts.push((host, index, 1));
                }
                None => *bought.entry(domain.clone()).or_default() += 1,
            }
            *counts.entry(domain.clone()).or_default() += 1;
        }
        let part = |(domain, count): (Text, u32)| Item {
            count,
            bins: domains.iter().map(|own| own.as_ref() == Some(&domain)).collect(),
            ..item.clone()
        };
        bought.into_iter().map(part).collect()
    }
}

/// Whether pods of two classes can never share a node.
fn conflict(snapshot: &ClusterSnapshot<'_>, one: PodClassId, other: PodClassId) -> bool {
    let ports = |class| &snapshot.class(class).spec().host_ports;
    snapshot.repulsions(one, other).chain(snapshot.repulsions(other, one)).next().is_some()
        || ports(one)
            .iter()
            .any(|port| ports(other).iter().any(|theirs| port.conflicts_with(theirs)))
}
