//! Plans a disruption for which machines may be bought.

use std::collections::BTreeSet;

use plimsoll_event::{CooldownSubject, Disruption, DisruptionReason, KeepReason, Purpose, Terms};
use plimsoll_model::{GroupId, Price};
use plimsoll_state::State;

use super::{
    budget::{Budgets, Disrupted},
    candidate::Candidate,
    contention, cooldown,
    method::Method,
    payback::Payback,
    relocation::{disruption, unsteered},
    round::Round,
};
use crate::{
    ClusterStatus, Condition, GroupView, Output,
    demand::{Room, Source},
    scale_up::{
        options::ExpansionOption,
        plan::{Negotiation, ScaleUpPlan, Suitability},
    },
    simulation::{
        Placed, SchedulingSimulation, by_host, real_pods,
        replicas::{Floor, Replicas},
        tainted,
    },
    spot,
};

pub struct Replacement {
    pub reason: DisruptionReason,
    pub terms: Terms,
    /// Pods that want spot must get it.
    pub onto_spot: bool,
    /// Set when saving is the point: the share of the sources' price, in percent, to save more
    /// than. Without it any price will do.
    pub saving_min: Option<u32>,
    pub payback: Payback,
    /// Spare room must survive, though saving is not the point.
    pub keeps_spare_room: bool,
    /// Nothing is bought from these.
    pub barred: BTreeSet<GroupId>,
}

impl Replacement {
    pub fn for_method(method: &dyn Method) -> Self {
        Self {
            reason: method.name(),
            terms: method.terms(),
            onto_spot: false,
            saving_min: None,
            payback: Payback::default(),
            keeps_spare_room: false,
            barred: BTreeSet::new(),
        }
    }

    /// Replaces the first of the candidates that can be, as far as the disruption budget allows.
    /// None of them takes another's pods.
    pub fn first_of<'a>(
        &self,
        candidates: &[Candidate<'a>],
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        let state = round.status.state;
        let caps = Budgets::now(round.status, |drain| drain.terms().evictor_options, out);
        out.requeue_after_backoffs(state);
        let mut simulation = round.space().simulation.clone();
        simulation.open.retain(|&host| {
            !spot::is_node_at_risk(round.status, &round.status.nodes[host.0])
                && !candidates.iter().any(|candidate| candidate.host == host)
        });
        let mut chosen = vec![];
        for candidate in candidates {
            let planned = match caps.check(Disrupted::new(&self.reason, candidate.group)) {
                Ok(()) if chosen.is_empty() => {
                    self.plan(simulation.clone(), &[candidate], round, out)
                }
                Ok(()) => Err(KeepReason::BetterChoice {}),
                Err(spent) => Err(spent),
            };
            match planned {
                Ok(disruption) => chosen.push(disruption),
                Err(reason) => round.pass_over(&self.reason, candidate.host, reason),
            }
        }
        chosen
    }

    /// Moves the sources' pods to open hosts, and buys the cheapest machines for the rest.
    pub fn plan<'a>(
        &self,
        simulation: SchedulingSimulation<'a>,
        sources: &[&Candidate<'a>],
        round: &Round<'a>,
        out: &mut Output,
    ) -> Result<Disruption, KeepReason> {
        let state = round.status.state;
        let (start, spare_room) = self.start(simulation, sources, round, out);
        let on_open_hosts = |mut plan: ScaleUpPlan<'a>| {
            let ScaleUpPlan { simulation, pod_groups, placed, .. } = &mut plan;
            simulation.place_all(pod_groups, placed);
            pod_groups.extend(
                spare_room
                    .iter()
                    .map(|(source, room)| simulation.place_room(*source, room, placed)),
            );
            let suits = Suitability::new(&mut plan);
            (plan, suits)
        };
        let (plan, suits) = on_open_hosts(start.clone());
        // The lower bound is cheap, and rules most sets out without a search.
        if self.saving_min.is_some() {
            self.check_saving(plan.least_price(&suits), sources)?;
        }
        let plan = plan.solve(&suits);
        if !self.terms.best_effort
            && let Some((left, pod)) =
                plan.pod_groups.iter().find_map(|g| Some((g, g.pods.first()?)))
        {
            return Err(match left.source {
                Source::Pods => KeepReason::NoReplacement { pod: pod.key.clone() },
                other => other.keep_reason(),
            });
        }
        self.check_saving(plan.price(), sources)?;
        let solve = |plan| {
            let (plan, suits) = on_open_hosts(plan);
            (plan.solve(&suits), suits)
        };
        let (staying, floors) = self.replicas(&start.simulation, sources);
        let ((mut plan, _), given_up) =
            Negotiation::new(&start, &solve, staying).run((plan, suits), &floors)?;
        self.check_saving(plan.price(), sources)?;
        if self.saving_min.is_some() && is_like_for_like(&plan, sources) {
            return Err(KeepReason::LikeForLike {});
        }

        let placed = plan.placed.clone();
        if self.minds_spare_room() && round.space().spare_room.is_wanted() {
            check_spare_room(&mut plan, &placed, sources, round)?;
        }
        let mut planned =
            disruption(self.reason.clone(), self.terms, &plan.simulation, sources, &placed);
        for (host, placed) in by_host(&placed) {
            if let Some(option) = plan.option_of(host) {
                planned.new_nodes.push(option.new_node(
                    state,
                    Purpose::Replacement,
                    &real_pods(placed),
                ));
            }
        }
        planned.given_up = given_up;
        planned.saving = planned.saving.saturating_sub(plan.price());
        if !self.terms.best_effort {
            check_not_repeated(&planned, sources, round)?;
        }
        Ok(planned)
    }

    /// Where the replicas of the sources' pods stand without those pods, and what they must keep.
    fn replicas<'a>(
        &self,
        simulation: &SchedulingSimulation<'a>,
        sources: &[&Candidate<'a>],
    ) -> (Replicas, Vec<Floor<'a>>) {
        let movers = || sources.iter().flat_map(|source| source.movers.iter().copied());
        let mut replicas = Replicas::of(simulation, movers());
        let floors = replicas
            .floors(simulation.status.state, movers().filter(|_| self.terms.is_by_choice()));
        for source in sources {
            source
                .movers
                .iter()
                .for_each(|pod| replicas.put(&simulation.snapshot, pod, source.host, -1));
        }
        (replicas, floors)
    }

    /// A plan in which the sources' pods are still to be placed, and the spare room that must be too.
    fn start<'a>(
        &self,
        mut simulation: SchedulingSimulation<'a>,
        sources: &[&Candidate<'a>],
        round: &Round<'a>,
        out: &mut Output,
    ) -> (ScaleUpPlan<'a>, Vec<(Source, Room)>) {
        let state = round.status.state;
        simulation.open.retain(|host| !sources.iter().any(|source| source.host == *host));
        for source in sources {
            simulation.snapshot.retaint(source.host, tainted(source.view.node));
            source.movers.iter().for_each(|pod| simulation.put(pod, source.host, -1));
        }
        // A saving is real only if the spare room does not have to be bought back.
        let mut spare_room = vec![];
        if self.minds_spare_room() {
            let mut present = round.space().spare_room.clone();
            present.recount(&simulation, sources.iter().map(|source| source.host));
            spare_room = present.needed(&simulation, &unsteered(sources, self.terms));
            // A return to spot gains nothing if an on-demand machine takes the old one's place.
            spare_room.retain(|(_, room)| room.spot != Some(false) || !self.onto_spot);
        }
        let movers = sources.iter().flat_map(|source| source.movers.iter().copied());
        let mut pod_groups = simulation.pod_groups(movers);
        for pod_group in &mut pod_groups {
            let spec = simulation.snapshot.class(pod_group.class).spec();
            if self.onto_spot && spot::wants_spot(state, spec) {
                pod_group.spot = Some(true);
            } else if !spot::may_use_spot(state, spec) {
                pod_group.spot = Some(false);
            }
        }

        let mut expansion = round.options().clone();
        expansion.options.retain(|option| self.may_buy(option, state, out));
        (ScaleUpPlan::new(simulation, expansion, pod_groups), spare_room)
    }

    pub fn may_buy(&self, option: &ExpansionOption<'_>, state: &State, out: &mut Output) -> bool {
        let group = CooldownSubject::Group(option.id.clone());
        option.lot() == 1
            && !self.barred.contains(&option.id)
            && !option.is_too_small_for_daemons(state)
            && cooldown::check(state, &group, self.terms.class, out).is_ok()
    }

    fn minds_spare_room(&self) -> bool {
        self.keeps_spare_room || self.saving_min.is_some() || self.onto_spot
    }

    fn check_saving(&self, price: Price, sources: &[&Candidate<'_>]) -> Result<(), KeepReason> {
        let Some(percent) = self.saving_min else { return Ok(()) };
        let present: Price = sources.iter().map(|source| source.group.price).sum();
        let limit = Price(present.0 / 100 * u64::from(100 - percent.min(100)));
        if price >= limit {
            return Err(KeepReason::NoSaving { percent });
        }
        self.payback.check(present, price, sources.iter().map(|source| source.movers.len()).sum())
    }
}

fn check_spare_room(
    plan: &mut ScaleUpPlan<'_>,
    placed: &[Placed],
    sources: &[&Candidate<'_>],
    round: &Round<'_>,
) -> Result<(), KeepReason> {
    // The plan holds the spare room's place with stand-in pods.
    for piece in placed.iter().filter(|placed| placed.source != Source::Pods) {
        plan.simulation.put(&piece.pod, piece.host, -1);
    }
    let mut spare_room = round.space().spare_room.clone();
    spare_room.add(plan.machines.keys().copied());
    let changed = by_host(placed).into_keys().chain(sources.iter().map(|source| source.host));
    spare_room.recount(&plan.simulation, changed);
    spare_room.check_after(&plan.simulation, placed)
}

/// Fails if the plan repeats a purchase that is under way, or one that has missed and could again.
fn check_not_repeated(
    planned: &Disruption,
    sources: &[&Candidate<'_>],
    round: &Round<'_>,
) -> Result<(), KeepReason> {
    let state = round.status.state;
    let bought_for = planned.new_nodes.iter().flat_map(|new| &new.pods).collect::<BTreeSet<_>>();
    let booting = state.work.reservations.values().filter(|r| r.group.is_some());
    let mut provided_for = booting.flat_map(|reservation| &reservation.planned_pods);
    if let Some(planned) = provided_for.find(|planned| bought_for.contains(&planned.pod.key)) {
        return Err(KeepReason::MachineOnItsWay { pod: planned.pod.key.clone() });
    }
    // After a lost journal, a machine that no reservation explains may be for these very pods.
    for new in &planned.new_nodes {
        let group = round.status.group(&new.group);
        if let Some(pod) = new.pods.first()
            && group.is_some_and(|group| has_unexplained_machine(round.status, group))
        {
            return Err(KeepReason::MachineOnItsWay { pod: pod.clone() });
        }
    }
    let has_missed = sources.iter().any(|source| cooldown::has_missed(source));
    let destinations = planned.transfers.len()
        + planned.new_nodes.iter().filter(|new| !new.pods.is_empty()).count();
    if has_missed && destinations > 1 {
        return Err(KeepReason::MissedBefore {});
    }
    let movers = sources.iter().flat_map(|source| source.movers.iter().map(|pod| &***pod));
    let movers: Vec<_> = movers.filter(|pod| bought_for.contains(&pod.key)).collect();
    contention::check(planned, &movers, has_missed, round)
}

/// Whether a machine is on its way, or starting, that no reservation is for.
pub fn has_unexplained_machine(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> bool {
    let mut nodes = group.nodes.iter().map(|&index| &status.nodes[index]);
    group.upcoming > group.reserved
        || nodes.any(|view| view.condition == Condition::Starting && view.state.bought.is_none())
}

/// Buying fewer of the very machines that go would move every pod for the sake of a repacking.
fn is_like_for_like(plan: &ScaleUpPlan<'_>, sources: &[&Candidate<'_>]) -> bool {
    let mut bought = plan.machines.values().map(|&option| &plan.expansion.options[option]);
    !plan.machines.is_empty()
        && bought.all(|option| {
            sources.iter().all(|source| {
                option.price >= source.group.price
                    && option.template_node.node.capacity == source.view.node.capacity
            })
        })
}
