//! Pays a little more for an order that meets its pods' preferences and keeps replicas apart.
//!
//! The cheapest order comes first, with its pods rearranged for free. What that leaves unmet is
//! turned into requirements and planned again: all at once, and in halves where that costs too much.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use plimsoll_event::{GivenUp, KeepReason};
use plimsoll_fit::PodClassId;
use plimsoll_model::{
    AffinityTerm, HOSTNAME_LABEL, Node, NodeName, NodeTerm, ObjectKey, Operator, Pod, PodSpec,
    PreferredRule, Price, Requirement, Selector, Text, ZONE_LABEL,
};
use rustc_hash::FxHashMap;

use super::{ScaleUpPlan, Suitability};
use crate::{
    demand::Source,
    simulation::{
        PodGroup, by_host,
        preferences::require_of_node,
        replicas::{Floor, Replicas, Workload, zone_of},
        spreading::Spreader,
    },
};

/// How many more orders are planned at most: when up to `SMALL_ORDER` pods are placed, and beyond.
const ATTEMPTS_SMALL: usize = 12;
const ATTEMPTS_LARGE: usize = 3;
const SMALL_ORDER: usize = 1000;
/// Each preference that is weighed costs a pass over the cluster.
const WEIGHED_MAX: usize = 200;
/// Marks two replicas that must not share a node. No real pod has it, as it is not a valid key.
const APART_LABEL: &str = "kept apart";

pub type Solution<'a> = (ScaleUpPlan<'a>, Suitability);

#[derive(Clone, PartialEq)]
enum Wish {
    /// One of the preferences of a pod group.
    Stated {
        pod_group: usize,
        index: usize,
    },
    /// Two of a workload's pods go to different nodes, or one to another than `avoiding`.
    Apart {
        workload: Workload,
        avoiding: Option<NodeName>,
    },
    InZone {
        pod: ObjectKey,
        zone: Text,
    },
}

struct Outcome<'a> {
    plan: ScaleUpPlan<'a>,
    suits: Suitability,
    replicas: Replicas,
}

pub struct Negotiation<'s, 'a> {
    /// With none of its pods placed.
    start: &'s ScaleUpPlan<'a>,
    solve: &'s dyn Fn(ScaleUpPlan<'a>) -> Solution<'a>,
    /// The replicas that stay where they are.
    staying: Replicas,
    granted: Vec<Wish>,
    /// Each wish that was tried alone and cost too much, with that price.
    refused: Vec<(Wish, Price)>,
    attempts: usize,
}

/// Whether there can be anything to negotiate for these pods.
pub fn has_wishes(pod_groups: &[PodGroup]) -> bool {
    let mut pods = pod_groups.iter().filter(|g| g.source == Source::Pods).flat_map(|g| &g.pods);
    pods.clone().any(|pod| !pod.spec.preferences.is_empty())
        || (pods.clone().count() > 1 && pods.any(|pod| pod.workload().is_some()))
}

impl<'s, 'a> Negotiation<'s, 'a> {
    pub fn new(
        start: &'s ScaleUpPlan<'a>,
        solve: &'s dyn Fn(ScaleUpPlan<'a>) -> Solution<'a>,
        staying: Replicas,
    ) -> Self {
        let attempts =
            if start.unplaced() <= SMALL_ORDER { ATTEMPTS_SMALL } else { ATTEMPTS_LARGE };
        Self { start, solve, staying, granted: vec![], refused: vec![], attempts }
    }

    /// Improves on the cheapest solution. `floors` are met at any price, or else it fails.
    pub fn run(
        mut self,
        cheapest: Solution<'a>,
        floors: &[Floor<'_>],
    ) -> Result<(Solution<'a>, Vec<GivenUp>), KeepReason> {
        let mut best = self.spread(cheapest);
        while let Err(breach) = check(&best, floors) {
            let wishes = self.to_mend(&best, floors);
            best = self.attempt(&wishes, &best).ok_or(breach)?;
            self.granted.extend(wishes);
        }
        let policy = &self.start.simulation.status.state.settings.policy.availability;
        let with_premium = |price: Price| {
            price
                + Price((price.0 / 100).saturating_mul(policy.preference_premium_percentage.into()))
        };
        let stated = self.stated();
        let within_reach = stated.iter().filter(|wish| self.is_within_reach(wish)).cloned();
        let attempts = self.attempts;
        self.bargain(within_reach.collect(), with_premium(best.plan.price()), floors, &mut best);
        // Preferences may not use up the tries or the money that keep a workload off a single node.
        self.attempts = attempts;
        let limit = with_premium(best.plan.price());
        let mut asked = vec![];
        // Each new packing can leave other workloads on one node.
        while let apart = self.single_nodes(&best, &asked)
            && !apart.is_empty()
        {
            // Given several nodes, the scheduler would have spread them. One node is not made two
            // unless that is free.
            let is_owed = best.plan.machines.len() > 1 && !policy.allow_single_node;
            asked.extend(apart.clone());
            self.bargain(apart, if is_owed { limit } else { best.plan.price() }, floors, &mut best);
        }
        let given_up = stated.iter().filter_map(|wish| self.given_up(wish, &mut best)).collect();
        Ok(((best.plan, best.suits), given_up))
    }

    /// False for a node affinity that no node has, or could be bought with.
    fn is_within_reach(&self, wish: &Wish) -> bool {
        let Wish::Stated { pod_group, index } = *wish else { return true };
        let PreferredRule::NodeAffinity(term) = self.rule(pod_group, index) else { return true };
        let simulation = &self.start.simulation;
        let may_create = simulation.status.state.settings.policy.cluster_autoscaling.enabled;
        let open = simulation.open.iter().map(|&host| &**simulation.snapshot.node(host));
        may_create
            || open.chain(self.on_offer()).any(|node| term.matches(&node.name.0, &node.labels))
    }

    /// Grants as many of the wishes as an order within `limit` can meet, the first ones first.
    fn bargain(
        &mut self,
        wishes: Vec<Wish>,
        limit: Price,
        floors: &[Floor<'_>],
        best: &mut Outcome<'a>,
    ) {
        let mut batches = vec![wishes];
        while let Some(mut batch) = batches.pop() {
            if batch.iter().all(|wish| self.is_met(wish, best)) {
                self.granted.extend(batch);
                continue;
            }
            let outcome = self.attempt(&batch, best).filter(|next| check(next, floors).is_ok());
            match outcome {
                Some(next) if next.plan.price() <= limit => {
                    *best = next;
                    self.granted.extend(batch);
                }
                _ if batch.len() > 1 => {
                    batches.push(batch.split_off(batch.len() / 2));
                    batches.push(batch);
                }
                Some(next) => self.refused.push((batch.remove(0), next.plan.price())),
                None => {}
            }
        }
    }

    /// Plans with these wishes on top of those granted. `None` unless it places what `best` does.
    fn attempt(&mut self, wishes: &[Wish], best: &Outcome<'a>) -> Option<Outcome<'a>> {
        self.attempts = self.attempts.checked_sub(1)?;
        let all: Vec<_> = self.granted.iter().chain(wishes).collect();
        let (plan, suits) = (self.solve)(self.requiring(&all));
        let is_plain = |left: &PodGroup| {
            left.pods.is_empty()
                || left.source != Source::Pods
                || self.start.pod_groups.iter().any(|pod_group| pod_group.class == left.class)
        };
        let is_whole =
            plan.unplaced() <= best.plan.unplaced() && plan.pod_groups.iter().all(is_plain);
        is_whole.then(|| self.spread((plan, suits)))
    }

    fn spread(&self, (mut plan, suits): Solution<'a>) -> Outcome<'a> {
        let mut replicas = self.staying.clone();
        let ScaleUpPlan { simulation, placed, pod_groups, machines, .. } = &mut plan;
        placed.iter().for_each(|to| replicas.put(&simulation.snapshot, &to.pod, to.host, 1));
        let hosts: Vec<_> = by_host(placed).into_keys().collect();
        let mut of_class = FxHashMap::<PodClassId, Vec<usize>>::default();
        for (index, pod_group) in pod_groups.iter().enumerate() {
            of_class.entry(pod_group.class).or_default().push(index);
        }
        let may_use = |class, host| {
            let pod_groups = of_class.get(&class).map_or(&[][..], Vec::as_slice);
            let suits = |&option| pod_groups.iter().all(|&g| suits.verdict(g, option).is_ok());
            machines.get(&host).is_none_or(suits)
        };
        Spreader { simulation, replicas: &mut replicas, placed, hosts: &hosts, may_use: &may_use }
            .run();
        plan.return_unused();
        Outcome { plan, suits, replicas }
    }

    /// The weightiest first, and then those of the fewest pods, which tend to cost least.
    fn stated(&self) -> Vec<Wish> {
        let mut all = vec![];
        for (number, pod_group) in self.start.pod_groups.iter().enumerate() {
            for (index, preference) in pod_group.pods[0].spec.preferences.iter().enumerate() {
                let rank = (Reverse(preference.weight), pod_group.pods.len());
                all.push((rank, Wish::Stated { pod_group: number, index }));
            }
        }
        all.sort_by_key(|(rank, _)| *rank);
        all.into_iter().take(WEIGHED_MAX).map(|(_, wish)| wish).collect()
    }

    /// A wish for each workload that stands on one node, unless it has been `asked` before.
    fn single_nodes(&self, outcome: &Outcome<'a>, asked: &[Wish]) -> Vec<Wish> {
        let mut seen: BTreeSet<_> = asked.iter().filter_map(Wish::workload).collect();
        let mut wishes = vec![];
        for placed in &outcome.plan.placed {
            if let Some(workload) = self.staying.workload(&placed.pod)
                && outcome.is_on_one_node(workload)
                && placed.pod.spec.affinity.is_empty()
                && seen.insert(workload)
            {
                let node = outcome.plan.simulation.snapshot.node(placed.host);
                let has_others = self.staying.reach(workload).pods > 0;
                wishes.push(Wish::Apart {
                    workload,
                    avoiding: has_others.then(|| node.name.clone()),
                });
            }
        }
        wishes
    }

    /// The wishes that would bring each workload up to its floor.
    fn to_mend(&self, outcome: &Outcome<'a>, floors: &[Floor<'_>]) -> Vec<Wish> {
        let snapshot = &self.start.simulation.snapshot;
        let mut wishes = self.single_nodes(outcome, &[]);
        wishes.retain(|wish| {
            floors.iter().any(|f| wish.workload() == Some(f.workload) && f.nodes > 1)
        });
        for floor in floors.iter().filter(|f| outcome.replicas.reach(f.workload).zones < f.zones) {
            let mut zones = BTreeSet::new();
            for pod in self.start.pod_groups.iter().flat_map(|pod_group| &pod_group.pods) {
                if self.staying.workload(pod) == Some(floor.workload)
                    && let Some(zone) =
                        pod.node().and_then(|n| zone_of(snapshot, snapshot.find(n)?))
                    && self.staying.in_zone(floor.workload, zone) == 0
                    && zones.insert(zone)
                {
                    wishes.push(Wish::InZone { pod: pod.key.clone(), zone: zone.clone() });
                }
            }
        }
        wishes
    }

    fn is_met(&self, wish: &Wish, outcome: &mut Outcome<'a>) -> bool {
        match *wish {
            Wish::Stated { pod_group, index } => {
                self.unmet_for(pod_group, index, outcome).is_empty()
            }
            Wish::Apart { workload, .. } => !outcome.is_on_one_node(workload),
            Wish::InZone { .. } => false,
        }
    }

    /// The placed pods of a pod group for which one of its preferences is not met.
    fn unmet_for(
        &self,
        pod_group: usize,
        index: usize,
        outcome: &mut Outcome<'a>,
    ) -> Vec<ObjectKey> {
        let pods = &self.start.pod_groups[pod_group].pods;
        let keys: BTreeSet<_> = pods.iter().map(|pod| &pod.key).collect();
        let ScaleUpPlan { simulation, placed, .. } = &mut outcome.plan;
        let probe = simulation.probe(&pods[0], self.rule(pod_group, index), &self.on_offer());
        let own =
            placed.iter().filter(|to| to.pod.spec == pods[0].spec && keys.contains(&to.pod.key));
        let unmet = own.filter(|to| !simulation.would_meet(probe, to, to.host));
        unmet.map(|to| to.pod.key.clone()).collect()
    }

    fn given_up(&self, wish: &Wish, outcome: &mut Outcome<'a>) -> Option<GivenUp> {
        let Wish::Stated { pod_group, index } = *wish else { return None };
        let pods = self.unmet_for(pod_group, index, outcome);
        let price = self.refused.iter().find(|(other, _)| other == wish).map(|(_, price)| *price);
        let preference = self.rule(pod_group, index).into();
        (!pods.is_empty()).then_some(GivenUp { preference, pods, price })
    }

    fn rule(&self, pod_group: usize, index: usize) -> &'s PreferredRule {
        &self.start.pod_groups[pod_group].pods[0].spec.preferences[index].rule
    }

    fn on_offer(&self) -> Vec<&'s Node> {
        let options = self.start.expansion.options.iter().filter(|o| o.unavailable.is_none());
        options.map(|option| &option.template_node.node).collect()
    }

    /// The start, with each pod group's class changed and its pods split off as the wishes need.
    fn requiring(&self, wishes: &[&Wish]) -> ScaleUpPlan<'a> {
        let mut plan = self.start.clone();
        let on_offer = self.on_offer();
        let mut marked = FxHashMap::<Workload, u32>::default();
        let mut pod_groups = vec![];
        for (number, mut rest) in std::mem::take(&mut plan.pod_groups).into_iter().enumerate() {
            let rules = wishes.iter().filter_map(|wish| match **wish {
                Wish::Stated { pod_group, index } if pod_group == number => {
                    Some(self.rule(number, index))
                }
                _ => None,
            });
            let strict = self.start.simulation.requiring(&rest.pods[0], rules, &on_offer);
            let snapshot = &mut plan.simulation.snapshot;
            for pod in std::mem::take(&mut rest.pods) {
                match self.singled_out(&pod, &strict, wishes, &mut marked) {
                    Some(own) => {
                        let class = snapshot.class_of_new(&Arc::new(own));
                        pod_groups.push(PodGroup { class, pods: vec![pod], ..rest });
                    }
                    None => rest.pods.push(pod),
                }
            }
            if let Some(first) = rest.pods.first() {
                if strict.spec != first.spec {
                    rest.class = snapshot.class_of_new(&Arc::new(strict));
                }
                pod_groups.push(rest);
            }
        }
        ScaleUpPlan { pod_groups, ..plan }
    }

    /// `strict` with the rules that the wishes have for this one pod, if they have any.
    fn singled_out(
        &self,
        pod: &Pod,
        strict: &Pod,
        wishes: &[&Wish],
        marked: &mut FxHashMap<Workload, u32>,
    ) -> Option<Pod> {
        let own = self.staying.workload(pod)?;
        let mut changed = None::<(PodSpec, _)>;
        for wish in wishes {
            let unchanged = || (PodSpec::clone(&strict.spec), strict.labels.clone());
            match wish {
                Wish::InZone { pod: key, zone } if *key == pod.key => {
                    let (spec, _) = changed.get_or_insert_with(unchanged);
                    spec.node_selector.0.push(Requirement::equals(ZONE_LABEL, zone.clone()));
                }
                Wish::Apart { workload, avoiding } if *workload == own => {
                    let count = marked.entry(own).or_default();
                    *count += 1;
                    if let (Some(node), 1) = (avoiding, *count) {
                        avoid(&mut changed.get_or_insert_with(unchanged).0, node);
                    } else if avoiding.is_none() && *count <= 2 {
                        let (spec, labels) = changed.get_or_insert_with(unchanged);
                        *labels = labels.with([(APART_LABEL, own.to_string())]);
                        spec.anti_affinity.push(apart(pod, own));
                    }
                }
                _ => {}
            }
        }
        changed.map(|(spec, labels)| Pod { spec: spec.into(), labels, ..pod.clone() })
    }
}

fn avoid(spec: &mut PodSpec, node: &NodeName) {
    let is_it = Requirement::equals("metadata.name", node.0.clone());
    let name = vec![Requirement { operator: Operator::NotIn, ..is_it }];
    require_of_node(spec, &NodeTerm { name, ..NodeTerm::default() });
}

fn apart(pod: &Pod, workload: Workload) -> AffinityTerm {
    AffinityTerm {
        topology_key: HOSTNAME_LABEL.into(),
        selector: Selector::equals(APART_LABEL, workload.to_string()),
        namespaces: vec![pod.key.namespace.clone()],
        namespace_selector: None,
    }
}

fn check(outcome: &Outcome<'_>, floors: &[Floor<'_>]) -> Result<(), KeepReason> {
    floors.iter().try_for_each(|floor| outcome.replicas.check(floor))
}

impl Wish {
    fn workload(&self) -> Option<Workload> {
        if let Self::Apart { workload, .. } = self { Some(*workload) } else { None }
    }
}

impl Outcome<'_> {
    fn is_on_one_node(&self, workload: Workload) -> bool {
        let reach = self.replicas.reach(workload);
        reach.nodes == 1 && reach.pods > 1
    }
}
