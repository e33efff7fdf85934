//! Which expansion options each pod group can use, and which of them it prefers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use plimsoll_event::{Exclusion, FilterFailure};
use plimsoll_fit::NodeIndex;
use plimsoll_model::{FailureClass, GroupId, HOSTNAME_LABEL, Resources, Scope, Text, Timestamp};

use super::ScaleUpPlan;
use crate::{
    demand::pods::bans_in_force,
    scale_up::{
        options::{ExpansionOption, ExpansionOptions, Origin},
        provisioning,
    },
    simulation::{PodGroup, SchedulingSimulation},
    spot,
    status::template_node::spans_zones,
};

/// Lower is better, and outranks price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// Its machines may join another cluster, and would be removed there when they time out here.
    may_be_foreign: bool,
    /// The group failed while these pods waited, so every other group gets its turn first.
    failed_them: bool,
    not_the_spot_wanted: bool,
    priority: Reverse<i64>,
    sold_whole: bool,
}

type Verdict = Result<Rank, Exclusion>;

/// How many of the newest verdicts a new one is compared with, to be stored only once.
const VERDICTS_COMPARED: usize = 8;

/// So many stay in the processor's cache while every option is tried for them.
const POD_GROUPS_AT_ONCE: usize = 256;

pub struct Suitability {
    /// Indexes into `verdicts`: by pod group, then by expansion option.
    table: Vec<Vec<u32>>,
    verdicts: Vec<Verdict>,
    /// What a new node of each expansion option has free for pods.
    pub room: Vec<Resources>,
}

/// What has happened to a pod group's pods so far.
struct History {
    waiting_since: Timestamp,
    /// The groups that are banned for them, and until when.
    banned: BTreeMap<GroupId, Timestamp>,
}

impl Suitability {
    pub fn new(plan: &mut ScaleUpPlan<'_>) -> Self {
        let ScaleUpPlan { simulation, expansion, pod_groups, .. } = plan;
        let histories: Vec<_> =
            pod_groups.iter().map(|pod_group| History::of(simulation, pod_group)).collect();
        let mut all = Self {
            table: vec![vec![0; expansion.options.len()]; pod_groups.len()],
            verdicts: vec![],
            room: vec![],
        };
        for first in (0..pod_groups.len().max(1)).step_by(POD_GROUPS_AT_ONCE) {
            for (number, option) in expansion.options.iter().enumerate() {
                let host = option.template_node.add_node(&mut simulation.snapshot);
                if first == 0 {
                    all.room.push(simulation.snapshot.free(host).clone());
                }
                let facts = option_facts(simulation, option);
                for index in (first..pod_groups.len()).take(POD_GROUPS_AT_ONCE) {
                    let (pod_group, history) = (&pod_groups[index], &histories[index]);
                    all.set(
                        index,
                        number,
                        judge(simulation, host, option, &facts, pod_group, history),
                    );
                }
                simulation.snapshot.pop_host();
            }
        }
        for follower in 0..pod_groups.len() {
            if simulation.snapshot.lacks_peers(pod_groups[follower].class) {
                all.keep_within_reach(follower, simulation, expansion, pod_groups);
            }
        }
        all
    }

    fn set(&mut self, pod_group: usize, option: usize, verdict: Verdict) {
        let mut newest = self.verdicts.iter().enumerate().rev().take(VERDICTS_COMPARED);
        let known = newest.find(|(_, known)| **known == verdict).map(|(index, _)| index);
        self.table[pod_group][option] = known.unwrap_or(self.verdicts.len()) as u32;
        if known.is_none() {
            self.verdicts.push(verdict);
        }
    }

    /// Keeps the waiting pods that a pod group has affinity to out of zones that it cannot follow to.
    fn keep_within_reach(
        &mut self,
        follower: usize,
        simulation: &SchedulingSimulation<'_>,
        expansion: &ExpansionOptions<'_>,
        pod_groups: &[PodGroup],
    ) {
        for (anchor, sought) in pod_groups.iter().enumerate() {
            let keys = simulation.snapshot.attractions(pod_groups[follower].class, sought.class);
            for topology_key in keys.filter(|key| key != HOSTNAME_LABEL) {
                let domain = |option: usize| {
                    expansion.options[option].template_node.node.labels.get(&topology_key)
                };
                let usable =
                    |pod_group| self.usable(pod_group, expansion).map(|(option, _)| option);
                let reachable: BTreeSet<_> = usable(follower).map(domain).collect();
                let (near, far): (Vec<_>, Vec<_>) =
                    usable(anchor).partition(|&option| reachable.contains(&domain(option)));
                for option in far.into_iter().filter(|_| !near.is_empty()) {
                    let failure = FilterFailure::PodAffinity { topology_key: topology_key.clone() };
                    self.set(anchor, option, Err(Exclusion::FilterFailure(failure)));
                }
            }
        }
    }

    pub fn verdict(&self, pod_group: usize, option: usize) -> &Verdict {
        &self.verdicts[self.table[pod_group][option] as usize]
    }

    /// The expansion options that suit a pod group and have not reached a limit.
    pub fn usable(
        &self,
        pod_group: usize,
        expansion: &ExpansionOptions<'_>,
    ) -> impl Iterator<Item = (usize, Rank)> {
        let verdicts = self.table[pod_group].iter().map(|&index| &self.verdicts[index as usize]);
        let suited = verdicts
            .enumerate()
            .filter_map(|(option, verdict)| Some((option, *verdict.as_ref().ok()?)));
        suited.filter(|&(option, _)| {
            expansion.limits.passed_by(&expansion.options[option].usage, 1).is_none()
        })
    }

    /// How many different ranks there are.
    pub fn ranks(&self) -> usize {
        self.verdicts.iter().flatten().collect::<BTreeSet<_>>().len()
    }
}

impl History {
    fn of(simulation: &SchedulingSimulation<'_>, pod_group: &PodGroup) -> Self {
        let state = simulation.status.state;
        let mut history = Self { waiting_since: state.now, banned: BTreeMap::new() };
        for waiting in pod_group.pods.iter().filter_map(|pod| state.cluster.unbound.get(&pod.key)) {
            history.waiting_since = history.waiting_since.min(waiting.since);
            let bans = bans_in_force(state, waiting);
            history.banned.extend(bans.map(|ban| (ban.group.clone(), ban.until)));
        }
        history
    }
}

/// What is the same for every pod group.
struct OptionFacts {
    may_be_foreign: bool,
    /// When the group last failed, other than by being throttled.
    failed_at: Option<Timestamp>,
}

fn option_facts(
    simulation: &SchedulingSimulation<'_>,
    option: &ExpansionOption<'_>,
) -> OptionFacts {
    let backoff = simulation.status.state.backoffs.get(&Scope::Group(option.id.clone()));
    let failed = backoff.filter(|backoff| backoff.failure.class != FailureClass::Throttled);
    OptionFacts {
        may_be_foreign: option.group().is_some_and(|group| {
            group.long_unregistered > 0 && crate::spared_machines(group.state).next().is_some()
        }),
        failed_at: failed.map(|backoff| backoff.failed_at),
    }
}

fn judge(
    simulation: &SchedulingSimulation<'_>,
    host: NodeIndex,
    option: &ExpansionOption<'_>,
    facts: &OptionFacts,
    pod_group: &PodGroup,
    history: &History,
) -> Verdict {
    let status = simulation.status;
    let spec = simulation.snapshot.class(pod_group.class).spec();
    let state = status.state;
    let by_policy = |key: &'static str| Err(Exclusion::Policy { key: Text::new_static(key) });
    simulation.snapshot.check_final(pod_group.class, host).map_err(Exclusion::FilterFailure)?;
    if let Some(rule) = spec
        .spread
        .iter()
        .find(|rule| option.template_node.node.labels.get(&rule.topology_key).is_none())
    {
        return Err(Exclusion::FilterFailure(FilterFailure::NodeLabel {
            key: rule.topology_key.clone(),
        }));
    }
    if let Some(&until) = history.banned.get(&option.id) {
        return Err(Exclusion::DidNotHelp {
            until: Some(until),
            spans_zones: option.group().is_some_and(|group| spans_zones(status, group)),
        });
    }
    option.unavailable.clone().map_or(Ok(()), Err)?;
    if pod_group
        .spot
        .map_or(option.spot && !spot::may_use_spot(state, spec), |spot| spot != option.spot)
    {
        return by_policy("spot_instances.enabled");
    }
    if matches!(option.origin, Origin::New(_, template) if !provisioning::is_picked(&state.settings.policy, template, spec))
    {
        return by_policy("node_templates");
    }
    Ok(Rank {
        may_be_foreign: facts.may_be_foreign,
        failed_them: facts.failed_at.is_some_and(|at| at >= history.waiting_since),
        not_the_spot_wanted: !option.spot && spot::wants_spot(state, spec),
        priority: Reverse(option.priority),
        sold_whole: option.lot() > 1,
    })
}
