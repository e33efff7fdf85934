//! The kinds of machine that can be bought now, and why others cannot.

use std::sync::Arc;

use plimsoll_config::{Expander, NodeConstraints, NodeTemplate};
use plimsoll_event::{Exclusion, NewNode, Purpose};
use plimsoll_model::{GroupId, GroupSpec, Kind, MIB, Object, Pod, Price, Resources, Scope, Text};
use plimsoll_state::State;

use crate::{
    ClusterStatus, GroupView, spot,
    status::{
        commitments::Commitments,
        limits::{LimitUsage, NodeCapacity, ResourceLimits},
        template_node::TemplateNode,
    },
};

#[derive(Clone)]
pub struct ExpansionOption<'a> {
    pub id: GroupId,
    pub origin: Origin<'a>,
    pub template_node: TemplateNode,
    /// What one more machine adds to the bill.
    pub price: Price,
    /// Set on a group's second option, which uses up a commitment. That is paid whether it is used
    /// or not, so the machine adds nothing. This is its share of the commitment's price.
    pub committed: Option<Price>,
    pub spot: bool,
    pub usage: LimitUsage,
    /// Why nothing may be bought from it, whatever the pod.
    pub unavailable: Option<Exclusion>,
    /// Its tier in the priority expander's table, or `i64::MIN` if it has none.
    pub priority: i64,
}

#[derive(Clone)]
pub enum Origin<'a> {
    Group(&'a GroupView<'a>),
    /// A group that would have to be created first.
    New(Arc<GroupSpec>, &'a NodeTemplate),
}

impl<'a> ExpansionOption<'a> {
    pub fn group(&self) -> Option<&'a GroupView<'a>> {
        match self.origin {
            Origin::Group(group) => Some(group),
            Origin::New(..) => None,
        }
    }

    /// Whether it is the one option that stands for an existing group in explanations.
    pub fn is_group_itself(&self) -> bool {
        self.group().is_some() && self.committed.is_none()
    }

    /// What the packer minimises. Even among free machines, the smaller leaves more for later.
    pub fn weight(&self) -> u64 {
        let free = self.group().filter(|_| self.committed.is_some());
        free.map_or(self.price.0, |group| group.price.0 / 100).max(1)
    }

    /// One machine for these pods. An on-demand one for pods that want spot is always a backup.
    pub fn new_node(&self, state: &State, purpose: Purpose, pods: &[&Pod]) -> NewNode {
        let is_backup = !self.spot && pods.iter().any(|pod| spot::wants_spot(state, &pod.spec));
        NewNode {
            group: self.id.clone(),
            price: self.committed.unwrap_or(self.price),
            purpose: if is_backup { Purpose::SpotBackup } else { purpose },
            pods: pods.iter().map(|pod| pod.key.clone()).collect(),
        }
    }

    /// Whether its node would have to be replaced at once, for a DaemonSet that does not fit.
    pub fn is_too_small_for_daemons(&self, state: &State) -> bool {
        state.settings.policy.node_lifecycle.replace_for_daemonsets
            && self.template_node.free().iter().any(|(_, amount)| amount < 0)
    }

    /// How many machines must be bought at once.
    pub fn lot(&self) -> u32 {
        let whole = self.group().filter(|group| group.is_sold_whole());
        whole.map_or(1, |group| group.max.saturating_sub(group.size).max(1))
    }
}

#[derive(Clone)]
pub struct ExpansionOptions<'a> {
    pub options: Vec<ExpansionOption<'a>>,
    pub limits: ResourceLimits,
    /// Groups that have no template, and so cannot be simulated.
    pub unknown: Vec<(GroupId, Exclusion)>,
}

impl<'a> ExpansionOptions<'a> {
    pub fn new(status: &'a ClusterStatus<'a>) -> Self {
        let mut expansion =
            Self { options: vec![], limits: ResourceLimits::ceilings(status), unknown: vec![] };
        let tiers = priority_tiers(status.state);
        for group in &status.groups {
            let (Some(template), Some(template_node)) =
                (&group.template, TemplateNode::of_group(status, group))
            else {
                expansion.unknown.push((
                    group.id.clone(),
                    unavailable(status, group).unwrap_or(Exclusion::NoTemplate {}),
                ));
                continue;
            };
            let definition = &group.state.group;
            let usage =
                expansion.limits.usage(NodeCapacity::of_template(Some(definition), template));
            let tier = tiers
                .iter()
                .filter(|(_, patterns)| patterns.is_match(group.id))
                .map(|(tier, _)| *tier)
                .max();
            let mut option = ExpansionOption {
                id: group.id.clone(),
                origin: Origin::Group(group),
                template_node,
                price: group.price,
                committed: None,
                spot: definition.spot,
                usage,
                unavailable: unavailable(status, group),
                priority: tier.filter(|&tier| tier >= -1).unwrap_or(i64::MIN),
            };
            option.unavailable = (option.unavailable.take())
                .or_else(|| ruled_out_by_policy(status.state, &option))
                .or_else(|| {
                    expansion.limits.passed_by(&option.usage, option.lot()).map(Exclusion::Limit)
                });
            expansion.options.push(option);
        }
        expansion.add_committed(status);
        expansion
    }

    fn add_committed(&mut self, status: &ClusterStatus<'_>) {
        let stated = &status.state.settings.prices.commitments;
        let mut commitments = Commitments::new(status.state);
        for group in &status.groups {
            commitments.charge_all(group.state, group.price, group.size);
        }
        let stocks: Vec<_> =
            commitments.left.iter().map(|&left| self.limits.add_commitment(left)).collect();
        let mut committed = vec![];
        for option in self.options.iter().filter(|o| o.unavailable.is_none() && o.lot() == 1) {
            let Some(group) = option.group() else { continue };
            let usage = commitments.of_group(group.state).into_iter();
            for (index, amount) in usage.filter(|&(index, n)| commitments.left[index] >= n) {
                let mut option = option.clone();
                option.price = Price::default();
                option.committed = Some(Price::hourly(stated[index].price * f64::from(amount)));
                option.usage.push((stocks[index], amount.into()));
                committed.push(option);
            }
        }
        self.options.extend(committed);
    }
}

/// Why a group may not grow, limits aside.
pub fn unavailable(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Option<Exclusion> {
    if let Some(message) = group.state.unreadable.clone() {
        return Some(Exclusion::Unreadable { message });
    }
    if !group.is_autoscaled() {
        return Some(Exclusion::Policy { key: "node_pools.autoscaling".into() });
    }
    backed_off(status.state, status.scopes(group))
        .or_else(|| status.group_outage(group).map(|unready| Exclusion::Unhealthy { unready }))
}

/// The backoff in force on one of these scopes, or on the whole project.
pub fn backed_off(state: &State, scopes: Vec<Scope>) -> Option<Exclusion> {
    scopes.into_iter().chain([Scope::Project]).find_map(|scope| {
        // A backoff with a ceiling is enforced in `ResourceLimits` instead, so that a server group
        // can grow again as soon as scale-down frees one of its hosts.
        let backoff =
            state.backoffs.get(&scope).filter(|b| state.now < b.until && b.ceiling.is_none())?;
        Some(Exclusion::BackedOff { scope, failure: backoff.failure.clone(), until: backoff.until })
    })
}

pub fn ruled_out_by_policy(state: &State, option: &ExpansionOption<'_>) -> Option<Exclusion> {
    let NodeConstraints { enabled, min_cpu_cores, max_cpu_cores, min_ram_mib, max_ram_mib } =
        state.settings.policy.unschedulable_pods.node_constraints;
    let sized = is_sized(
        &option.template_node.node.capacity,
        (min_cpu_cores, max_cpu_cores),
        (min_ram_mib, max_ram_mib),
    );
    let key =
        (enabled && !sized).then_some("unschedulable_pods.node_constraints").or_else(|| {
            let group = option.group().map(|group| group.state);
            spot::ruled_out_by(
                state,
                &option.id,
                &option.template_node.node.labels,
                option.spot,
                group,
            )
        })?;
    Some(Exclusion::Policy { key: key.into() })
}

type Range = (Option<u32>, Option<u32>);

/// Whether a node is within these ranges. It reports a little less memory than its machine type
/// has, because the kernel keeps some, so the minimum allows for a sixteenth more.
pub fn is_sized(capacity: &Resources, cores: Range, mib: Range) -> bool {
    let within = |low: i64, high: i64, (min, max): Range, unit: i64| {
        min.is_none_or(|min| high >= i64::from(min) * unit)
            && max.is_none_or(|max| low <= i64::from(max) * unit)
    };
    within(capacity.cpu, capacity.cpu, cores, 1000)
        && within(capacity.memory, capacity.memory.saturating_add(capacity.memory / 16), mib, MIB)
}

/// A table with a bad pattern counts as missing, as in Cluster Autoscaler.
fn priority_tiers(state: &State) -> Vec<(i64, regex::RegexSet)> {
    if !state.settings.expander.contains(&Expander::Priority) {
        return vec![];
    }
    let table = state.cluster.objects_of(Kind::Priorities, None).next();
    let Some((_, Object::Priorities(table))) = table else { return vec![] };
    let compile =
        |(tier, patterns): &(i64, Vec<Text>)| Some((*tier, regex::RegexSet::new(patterns).ok()?));
    table.tiers.iter().map(compile).collect::<Option<_>>().unwrap_or_default()
}
