//! Empties nodes whatever their utilisation: onto the others, or onto a cheaper set of machines.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_config::Evictor;
use plimsoll_event::{
    Blocker, CooldownCause, CooldownSubject, Disruption, DisruptionClass, DisruptionReason, Event,
    KeepReason, Terms,
};
use plimsoll_model::{Kind, ObjectRef, Owner, Pod, Price, Span, Timestamp};
use plimsoll_state::State;

use crate::{
    ClusterStatus, Condition, GroupView, NodeView, Output,
    disruption::{
        budget::{Budgets, Disrupted, DrainCap, evictor_drains},
        candidate::{Candidate, disabled, is_empty},
        cooldown,
        delay::scale_down_delay,
        drainability::{PdbTracker, as_owner, is_replicated, owner_id, owner_of, surged_by},
        method::{Method, Motive, Turn},
        payback::{Payback, is_priced},
        relocation::{Relocator, disruption},
        replacement::Replacement,
        round::Round,
        shortlist,
    },
};

const COMPACTION: &str = "compaction";
const REPLACEMENT: &str = "replacement";
const TERMS: Terms = Terms { class: DisruptionClass::Consolidation, ..Terms::PINNED };

/// All nodes of a compaction are tainted at its start and then drained a few at a time. This bounds
/// how many such batches there are, and so how long a node stands tainted.
const BATCHES_MAX: usize = 5;
const REPLACED_MAX: usize = 50;
/// Besides sets of nodes, this many are tried for a replacement on their own.
const SINGLES: usize = 5;
/// Of the shortlist, so many that can be replaced are compared.
const PLANS_COMPARED: usize = 2;

pub struct Consolidation;

impl Method for Consolidation {
    fn motives(&self) -> &'static [Motive] {
        &[
            Motive { reason: COMPACTION, because: "its pods could be packed onto other nodes" },
            Motive { reason: REPLACEMENT, because: "cheaper machines could hold its pods" },
        ]
    }

    fn terms(&self) -> Terms {
        TERMS
    }

    fn turn(&self, round: &mut Round<'_>, out: &mut Output) -> Turn {
        let status = round.status;
        let state = status.state;
        if !policy(state).enabled {
            return Turn::Off;
        }
        let cap = Budgets::now(status, |_| true, out).widest(&[COMPACTION, REPLACEMENT]);
        let held = if free_drains(state, cap) == 0 {
            Err(cap.reached())
        } else {
            check_steady(state, out)
        };
        // A plain drain would take the room that the next pass could use better.
        if evictor_drains(state) > 0 || (held.is_err() && !policy(state).dry_run) {
            round.moves_held = Some(KeepReason::Consolidating {});
        }
        match held.and_then(|()| check_delay(status, None, out)) {
            Err(reason) => Turn::Held(reason),
            Ok(()) if pass_is_due(status, out) => Turn::Now,
            Ok(()) => Turn::Later,
        }
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        view.condition == Condition::Ready && view.group.is_some() && !is_empty(status.state, view)
    }

    fn check_node(&self, candidate: &Candidate<'_>, out: &mut Output) -> Result<(), KeepReason> {
        let policy = policy(candidate.state);
        let group = &candidate.group.state.group;
        if candidate.group.is_sold_whole() {
            return Err(KeepReason::SoldWhole {});
        }
        if candidate.view.committed.is_some() {
            return Err(KeepReason::Committed {});
        }
        if policy.scoped_mode && group.created_as.is_none() {
            return disabled("policy.node_downscaler.evictor.scoped_mode");
        }
        let grace = Span::minutes(policy.node_grace_period_minutes.into());
        let until = candidate.view.state.born() + grace;
        if !out.due_or_requeue(until) {
            return Err(KeepReason::TooYoung { until });
        }
        check_delay(candidate.status, Some(candidate.group), out)
    }

    /// A pod is moved only to save money, so another replica should be serving meanwhile.
    fn check_pod(&self, state: &State, pod: &Pod, owner: Option<&Owner>) -> Result<(), Blocker> {
        let has_replicas = is_replicated(pod) && owner.is_some_and(|owner| owner.desired > 1);
        if has_replicas || pod.spec.marks.disposable || surged_by(state, pod, TERMS).is_some() {
            Ok(())
        } else if pod.owner.is_none() {
            Err(Blocker::NotReplicated {})
        } else if !policy(state).aggressive_mode {
            Err(Blocker::NeedsAggressiveMode {})
        } else if !pod.claims.is_empty() {
            Err(Blocker::HasVolumeClaim {})
        } else {
            Ok(())
        }
    }

    fn plan<'a>(
        &self,
        mut candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        let state = round.status.state;
        let mut changed = ChangedOwners::new();
        candidates.retain(|candidate| {
            if is_priced(state) {
                return true;
            }
            let Err(cooldown) = check_settled(candidate, &mut changed, out) else { return true };
            // A large workload is on thousands of nodes, and is rescaled all day. Where there was
            // no room, that reason stands, or each would be journalled again after every change.
            let last = candidate.view.state.passed_over_by(&self.name());
            if matches!(last, Some(KeepReason::NoRoom { .. })) {
                for motive in self.motives() {
                    round.repeat_passed_over(&DisruptionReason::new(motive.reason), candidate.host);
                }
            } else {
                round.pass_over(&self.name(), candidate.host, cooldown);
            }
            false
        });
        if candidates.is_empty() {
            return vec![];
        }
        let mut ranked: Vec<_> = candidates.iter().map(|c| (cost_efficiency(c), c)).collect();
        ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
        let worst_first: Vec<_> = ranked.into_iter().map(|(_, candidate)| candidate).collect();

        let caps = Budgets::now(round.status, |_| true, out);
        let payback = Payback::new(round.status, out);
        let mut best = compact(&worst_first, caps.clone(), payback, round);
        if policy(state).replace_nodes
            && let Some(swap) = replace(&worst_first, &caps, payback, round, out)
            && best.as_ref().is_none_or(|best| payback.net_of(&swap) > payback.net_of(best))
        {
            best = Some(swap);
        }
        let chosen =
            |candidate: &&&Candidate<'_>| best.iter().any(|d| d.nodes.contains(candidate.name()));
        for candidate in worst_first.iter().filter(chosen) {
            for motive in self.motives() {
                let key = "policy.node_downscaler.evictor.dry_run".into();
                let reason = policy(state).dry_run.then_some(KeepReason::Disabled { key });
                round.set_passed_over(
                    &DisruptionReason::new(motive.reason),
                    candidate.host,
                    reason,
                );
            }
        }

        out.requeue_after_backoffs(state);
        match best {
            Some(best) if !policy(state).dry_run => return vec![best],
            Some(best) if best.nodes != state.work.suggested => {
                out.emit(Event::DisruptionSuggested { disruption: Arc::new(best) });
            }
            _ => out.emit(Event::CompactionPassed { until: out.next_look() }),
        }
        vec![]
    }
}

fn policy(state: &State) -> &Evictor {
    &state.settings.policy.node_downscaler.evictor
}

/// How many more nodes may be taken. With no budget, one disruption runs at a time.
fn free_drains(state: &State, cap: DrainCap) -> usize {
    match evictor_drains(state) {
        moving if cap.is_budget => cap.nodes.saturating_sub(moving),
        0 => usize::MAX,
        _ => 0,
    }
}

/// A pass follows each cycle, and at once after a disruption that worked.
fn pass_is_due(status: &ClusterStatus<'_>, out: &mut Output) -> bool {
    let state = status.state;
    let Some(last) = state.work.last_consolidation else { return true };
    let has_worked = |group: &GroupView<'_>| group.state.last_removed > Some(last.at);
    let next = last.at + policy(state).cycle_interval;
    if next <= state.now || (last.proposed && status.groups.iter().any(has_worked)) {
        return true;
    }
    // If nothing at all has happened, the next pass would find the same, and needs no timer.
    let is_idle = !last.proposed && state.seq == last.seq;
    out.requeue_at(if is_idle { next.max(last.until.unwrap_or(Timestamp::NEVER)) } else { next });
    false
}

fn check_delay(
    status: &ClusterStatus<'_>,
    group: Option<&GroupView<'_>>,
    out: &mut Output,
) -> Result<(), KeepReason> {
    let Some((until, key)) = scale_down_delay(status, group) else {
        return Ok(());
    };
    out.requeue_at(until);
    Err(KeepReason::ScaleDownDelay { key: key.into() })
}

/// While a quarter of the workloads are being rescaled, a plan would rest on half the change.
fn check_steady(state: &State, out: &mut Output) -> Result<(), KeepReason> {
    cooldown::check(state, &CooldownSubject::Cluster, TERMS.class, out)?;
    let cycle = policy(state).cycle_interval;
    let objects = state.cluster.objects.iter().filter(|(id, _)| id.kind != Kind::Job);
    let owners = objects.filter_map(|(_, entry)| as_owner(entry));
    let changes: Vec<_> =
        owners.filter(|(o, _)| o.desired > 0).map(|(_, changed)| changed).collect();
    let recent = changes
        .iter()
        .filter(|&&changed| state.now < changed + cycle.times(if is_priced(state) { 1 } else { 5 }))
        .count();
    let until = changes.iter().copied().fold(state.cluster.relieved, Timestamp::max) + cycle;
    if recent * 4 <= changes.len() || until <= state.now {
        return Ok(());
    }
    let cause = CooldownCause::WorkloadsRescaling;
    Err(cooldown::hold_consolidation(state, CooldownSubject::Cluster, cause, until, out))
}

/// The owners that have a cooldown, with the reason that it gives their pods' nodes.
type ChangedOwners = BTreeMap<ObjectRef, KeepReason>;

/// A pod stays until it and its owner have been unchanged for a cycle.
fn check_settled(
    candidate: &Candidate<'_>,
    known: &mut ChangedOwners,
    out: &mut Output,
) -> Result<(), KeepReason> {
    let state = candidate.state;
    let cycle = policy(state).cycle_interval;
    let cause = CooldownCause::WorkloadChanged;
    for pod in &candidate.movers {
        let (subject, until) = match owner_of(state, pod) {
            Some((_, changed)) if state.now < changed + cycle => (owner_id(pod), changed + cycle),
            _ if state.now < pod.created + cycle => (None, pod.created + cycle),
            _ => continue,
        };
        let Some(owner) = subject else {
            let node = CooldownSubject::Node(candidate.name().clone());
            return Err(cooldown::hold_consolidation(state, node, cause, until, out));
        };
        let subject = CooldownSubject::Owner(owner.clone());
        let reason = known.entry(owner).or_insert_with(|| {
            let running = cooldown::check(state, &subject, TERMS.class, out).err();
            running
                .unwrap_or_else(|| cooldown::hold_consolidation(state, subject, cause, until, out))
        });
        return Err(reason.clone());
    }
    Ok(())
}

/// What a node's pods are worth at list rates, for each unit of its price.
fn cost_efficiency(candidate: &Candidate<'_>) -> f64 {
    let prices = &candidate.state.settings.prices;
    let worth: f64 = candidate.movers.iter().map(|pod| prices.at_rates(&pod.spec.requests)).sum();
    worth / candidate.group.price.0.max(1) as f64
}

/// Empties as many nodes onto the others as it may.
fn compact<'a>(
    worst_first: &[&Candidate<'a>],
    mut caps: Budgets<'a>,
    payback: Payback,
    round: &mut Round<'a>,
) -> Option<Disruption> {
    let status = round.status;
    let reason = DisruptionReason::new(COMPACTION);
    let cap = caps.widest(&[COMPACTION]);
    let most = free_drains(status.state, cap).min(cap.nodes * BATCHES_MAX);
    let mut floors = round.floors().clone();
    let mut relocator = Relocator::new(round.space());
    let mut budgets = PdbTracker::default();
    let mut sources = vec![];
    let mut placed = vec![];
    let mut next_in_line = BTreeSet::new();
    for &candidate in worst_first {
        let disrupted = Disrupted::new(&reason, candidate.group);
        let relocated = if sources.len() >= most && !sources.is_empty() {
            Err(KeepReason::BetterChoice {})
        } else if let Err(spent) = caps.check_stated(disrupted) {
            Err(spent)
        } else if most == 0 {
            Err(cap.reached())
        } else if let Some(limit) = floors.passed_by_node(status, candidate.view) {
            Err(KeepReason::AtMinimum(limit))
        } else {
            let relocate = |()| relocator.relocate(candidate, TERMS, round.space());
            let pays =
                payback.check(candidate.group.price, Price::default(), candidate.movers.len());
            pays.and_then(|()| budgets.check(candidate, TERMS)).and_then(relocate)
        };
        let why_not = match relocated {
            Ok(more) => {
                drop(floors.take_node(status, candidate.view));
                // The nodes are drained in turn, so only expendable pods use a budget up for good.
                budgets.spend(status.state, &candidate.expendable);
                caps.spend(disrupted);
                sources.push(candidate);
                placed.extend(more);
                // It stands only if a replacement saves more.
                KeepReason::BetterChoice {}
            }
            Err(why) => why,
        };
        if why_not == (KeepReason::BetterChoice {}) {
            next_in_line.insert(candidate.host);
        }
        round.pass_over(&reason, candidate.host, why_not);
    }
    let given_up = relocator.arrange(&mut placed, &next_in_line);
    let simulation = &round.space().simulation;
    (!sources.is_empty()).then(|| Disruption {
        given_up,
        ..disruption(reason, TERMS, simulation, &sources, &placed)
    })
}

/// Tries replacing sets of the most wasteful nodes, and returns the best.
fn replace<'a>(
    worst_first: &[&Candidate<'a>],
    caps: &Budgets<'a>,
    payback: Payback,
    round: &mut Round<'a>,
    out: &mut Output,
) -> Option<Disruption> {
    let replacement = Replacement {
        reason: DisruptionReason::new(REPLACEMENT),
        terms: Terms { cools_destinations: true, ..TERMS },
        saving_min: Some(policy(round.status.state).min_saving_percentage),
        payback,
        ..Replacement::for_method(&Consolidation)
    };
    let most = free_drains(round.status.state, caps.widest(&[REPLACEMENT]));
    let check_caps = |sources: &[&Candidate<'a>]| {
        let mut caps = caps.clone();
        let mut all =
            sources.iter().map(|source| Disrupted::new(&replacement.reason, source.group));
        all.try_for_each(|node| caps.check_stated(node).map(|()| caps.spend(node)))
    };
    let mut floors = round.floors().clone();
    let mut budgets = PdbTracker::default();
    let mut worst = vec![];
    for &candidate in worst_first {
        let mut why_not = KeepReason::BetterChoice {};
        if worst.len() < REPLACED_MAX {
            let allowed = check_caps(&[candidate]).and_then(|()| budgets.check(candidate, TERMS));
            let taken = allowed.and_then(|()| {
                floors.take_node(round.status, candidate.view).map_err(KeepReason::AtMinimum)
            });
            match taken {
                Ok(()) => {
                    budgets.spend(candidate.state, &candidate.expendable);
                    worst.push(candidate);
                }
                Err(reason) => why_not = reason,
            }
        }
        round.pass_over(&replacement.reason, candidate.host, why_not);
    }

    let is_priced = is_priced(round.status.state);
    let sets = if is_priced {
        for source in &worst {
            round.pass_over(&replacement.reason, source.host, KeepReason::NotWorthEvictions {});
        }
        shortlist::promising(&worst, most, payback, round)
    } else {
        let all = worst.len().min(most);
        let eighths = [1, 2, 4, 6, 7, 8].map(|eighths| all * eighths / 8);
        let sizes = (2..=all).filter(|size| *size <= 3 || eighths.contains(size));
        let sets = sizes.map(|size| &worst[..size]).chain(worst.chunks(1).take(SINGLES));
        sets.map(<[_]>::to_vec).collect()
    };
    let mut options = vec![];
    for sources in &sets {
        // The shortlist has the best first.
        if is_priced && options.len() >= PLANS_COMPARED {
            break;
        }
        let plan = |()| replacement.plan(round.space().simulation.clone(), sources, round, out);
        match check_caps(sources).and_then(plan) {
            Ok(planned) => {
                // Of two savings that are nearly equal, the one that disturbs less wins.
                let price: Price = sources.iter().map(|source| source.group.price).sum();
                options.push((payback.net_of(&planned) - price.per_hour() / 200.0, planned));
            }
            Err(why) => {
                for source in sources {
                    round.pass_over(&replacement.reason, source.host, why.clone());
                }
            }
        }
    }
    options.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, planned)| planned)
}
