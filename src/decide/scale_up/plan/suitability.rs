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

pub struct Suitability {
    /// By pod group, then by expansion option.
    verdicts: Vec<Vec<Result<Rank, Exclusion>>>,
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
            verdicts: vec![Vec::with_capacity(expansion.options.len()); pod_groups.len()],
            room: vec![],
        };
        for option in &expansion.options {
            let host = option.template_node.add_node(&mut simulation.snapshot);
            all.room.push(simulation.snapshot.free(host).clone());
            for ((pod_group, history), verdicts) in
                pod_groups.iter().zip(&histories).zip(&mut all.verdicts)
            {
                verdicts.push(judge(simulation, host, option, pod_group, history));
            }
            simulation.snapshot.pop_host();
        }
        for follower in 0..pod_groups.len() {
            if simulation.snapshot.lacks_peers(pod_groups[follower].class) {
                all.keep_within_reach(follower, simulation, expansion, pod_groups);
            }
        }
        all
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
                    self.verdicts[anchor][option] = Err(Exclusion::FilterFailure(failure));
                }
            }
        }
    }

    pub fn verdict(&self, pod_group: usize, option: usize) -> &Result<Rank, Exclusion> {
        &self.verdicts[pod_group][option]
    }

    /// The expansion options that suit a pod group and have not reached a limit.
    pub fn usable(
        &self,
        pod_group: usize,
        expansion: &ExpansionOptions<'_>,
    ) -> impl Iterator<Item = (usize, Rank)> {
        let suited = self.verdicts[pod_group]
            .iter()
            .enumerate()
            .filter_map(|(option, verdict)| Some((option, *verdict.as_ref().ok()?)));
        suited.filter(|&(option, _)| {
            expansion.limits.passed_by(&expansion.options[option].usage, 1).is_none()
        })
    }

    /// How many different ranks there are.
    pub fn ranks(&self) -> usize {
        self.verdicts.iter().flatten().flatten().collect::<BTreeSet<_>>().len()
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

fn judge(
    simulation: &SchedulingSimulation<'_>,
    host: NodeIndex,
    option: &ExpansionOption<'_>,
    pod_group: &PodGroup,
    history: &History,
) -> Result<Rank, Exclusion> {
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
    let backoff = state.backoffs.get(&Scope::Group(option.id.clone()));
    Ok(Rank {
        may_be_foreign: option.group().is_some_and(|group| {
            group.long_unregistered > 0 && crate::spared_machines(group.state).next().is_some()
        }),
        failed_them: backoff.is_some_and(|backoff| {
            backoff.failed_at >= history.waiting_since
                && backoff.failure.class != FailureClass::Throttled
        }),
        not_the_spot_wanted: !option.spot && spot::wants_spot(state, spec),
        priority: Reverse(option.priority),
        sold_whole: option.lot() > 1,
    })
}
