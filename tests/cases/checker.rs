//! The simulator's checker can fail. Each scenario passes with the real deciders, and breaks one
//! promise once a bug is put into them.

use std::{cell::Cell, mem, sync::Arc};

use plimsoll::{
    config::Schedule,
    decide::{Decision, View, decide},
    state::State,
};

use super::{behaviour::*, *};

type Decide = fn(Decider, &View) -> Decision;

#[track_caller]
fn catches(scenario: impl Fn(Wiring) -> Case, bug: Wiring, promise: Invariant, detail: &str) {
    drop(scenario(Wiring::default()));
    // A case would fail its test when it is dropped, so the simulation is taken out of it.
    let mut sim = mem::replace(&mut *scenario(bug), Sim::new(Settings::default()));
    let violation = sim.verify().expect_err("the bug went unnoticed");
    assert!(violation.invariant == promise && violation.detail.contains(detail), "{violation}");
}

fn deciding(decide: Decide) -> Wiring {
    Wiring { decide, ..Wiring::default() }
}

fn wired(
    wiring: Wiring,
    groups: impl IntoIterator<Item = SimGroup>,
    change: impl Fn(&mut Settings),
) -> Case {
    let mut case = Case::with(groups, change);
    case.rewire(wiring);
    case
}

/// Decides on a state that has been falsified.
fn misled(decider: Decider, view: &View, falsify: impl FnOnce(&mut State)) -> Decision {
    let mut state = State::clone(view.state());
    falsify(&mut state);
    decide(decider, &View::new(state))
}

fn misconfigured(decider: Decider, view: &View, change: impl FnOnce(&mut Settings)) -> Decision {
    misled(decider, view, |state| change(Arc::make_mut(&mut state.settings)))
}

fn imagine(state: &mut State, event: Event) {
    let (seq, at) = (state.seq, state.now);
    state.apply(&Record { seq, at, actor: Actor::PodWatcher, basis: None, event });
}

/// One pod alone on its node, with room for it on a node that cannot go.
fn lone_pod(wiring: Wiring, workload: &Workload) -> Case {
    let mut case = wired(wiring, [group("w"), SimGroup::new("fixed", 1..=1)], |_| {});
    case.add_nodes("fixed", 1);
    case.fill("w", 1, 1, workload);
    case
}

#[test]
fn a_schedule_that_gets_too_little_room_or_far_too_much_is_caught() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [SimGroup::new("w", 0..=20)], |settings| {
            let duration = Span::minutes(24 * 60);
            let schedule = Schedule { cpu_cores: 8, duration, ..Default::default() };
            settings.policy.schedules = vec![schedule];
        });
        case.settle();
        case
    };
    fn scheduled(settings: &mut Settings, cores: u32) {
        settings.policy.schedules.iter_mut().for_each(|schedule| schedule.cpu_cores = cores);
    }
    let little = |decider, view: &View| misconfigured(decider, view, |all| scheduled(all, 4));
    catches(scenario, deciding(little), Invariant::Settles, "is short of room");
    let much = |decider, view: &View| misconfigured(decider, view, |all| scheduled(all, 24));
    catches(scenario, deciding(much), Invariant::Settles, "stays, though it is empty");
}

#[test]
fn evicting_a_pod_with_local_storage_breaks_promise_1() {
    let scenario = |wiring| {
        let mut web = Workload::deployment("web", 0);
        web.spec.marks.local_volume = Some("scratch".into());
        let mut case = lone_pod(wiring, &web);
        case.run_minutes(20);
        case
    };
    let bug = deciding(|decider, view| {
        misconfigured(decider, view, |settings| settings.skip_nodes_with_local_storage = false)
    });
    catches(scenario, bug, Invariant::Work, "has local storage");
}

#[test]
fn not_waiting_for_a_stopping_pod_breaks_promise_1_even_after_a_jump_of_the_clock() {
    let bug = Wiring {
        decide: |decider, view| {
            misled(decider, view, |state| {
                for pod in view.state().cluster.pods.values().filter(|pod| pod.deleting.is_some()) {
                    imagine(state, Event::PodGone { pod: pod.key.clone() });
                }
            })
        },
        perform: |world, action| {
            let mut outcome = world.perform(action);
            if let Outcome::Inspected { pods, .. } = &mut outcome {
                pods.retain(|pod| pod.deleting.is_none());
            }
            outcome
        },
    };
    for jump_millis in [None, Some(10_000)] {
        let scenario = |wiring| {
            let slow = Workload::deployment("web", 0).with(|web| web.stops_after = Span::secs(25));
            let mut case = lone_pod(wiring, &slow);
            case.run_minutes(1);
            jump_millis.into_iter().for_each(|millis| case.shift_clock(millis));
            case.run_minutes(20);
            case
        };
        catches(scenario, bug, Invariant::Work, "is still on");
    }
}

#[test]
fn deleting_a_pod_past_its_budget_breaks_promise_2() {
    let scenario = |wiring| {
        let mut case = lone_pod(wiring, &Workload::deployment("web", 0));
        case.add_budget("web", Availability::MinAvailable(1));
        case.run_minutes(20);
        case
    };
    // The Eviction API would refuse, so the bug must also go round it.
    let bug = Wiring {
        decide: |decider, view| {
            let id = ObjectRef { kind: Kind::PodDisruptionBudget, key: "default/web".into() };
            misled(decider, view, |state| imagine(state, Event::ObjectGone { id }))
        },
        perform: |world, action| match action {
            Action::Evict { pod, .. } => {
                world.cluster.delete_pod(&pod.key);
                Outcome::Done {}
            }
            _ => world.perform(action),
        },
    };
    catches(scenario, bug, Invariant::Budgets, "budget default/web");
}

#[test]
fn a_ceiling_that_is_one_too_high_breaks_promise_3_even_after_someone_elses_resize() {
    let bug = deciding(|decider, view| {
        misconfigured(decider, view, |settings| settings.max_nodes_total += 1)
    });
    for foreign_size in [None, Some(1)] {
        let scenario = |wiring| {
            let mut case = wired(wiring, [group("w")], |settings| settings.max_nodes_total = 3);
            foreign_size.into_iter().for_each(|size| case.resize("w", size));
            case.run_minutes(2);
            case.add(big("web", 5));
            case.run_minutes(5);
            case
        };
        catches(scenario, bug, Invariant::Limits, "4 nodes, with a maximum of 3");
    }
}

#[test]
fn overlooking_a_floor_breaks_promise_3() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("w")], |settings| settings.cores_total.min = 8);
        case.add_nodes("w", 3);
        case.run_minutes(20);
        case
    };
    let bug = deciding(|decider, view| {
        misconfigured(decider, view, |settings| settings.cores_total.min = 0)
    });
    catches(scenario, bug, Invariant::Limits, "with a minimum of 8");
}

/// The estimator overlooks every machine that is on its way, once its order has been confirmed.
fn forgets_orders(decider: Decider, view: &View) -> Decision {
    let mut groups = view.state().cloud.groups.values();
    let is_ordering = groups.any(|group| group.write.is_some())
        || view.state().work.reservations.values().any(|reservation| reservation.order.is_none());
    if decider != Decider::Estimator || is_ordering {
        return decide(decider, view);
    }
    forgetting_orders(decider, view)
}

fn forgetting_orders(decider: Decider, view: &View) -> Decision {
    misled(decider, view, |state| {
        state.work.reservations.clear();
        for (id, group) in &view.state().cloud.groups {
            let machines = group.machines.keys().cloned();
            let gone: Vec<_> = machines.filter(|id| state.node_of(id).is_none()).collect();
            let target = (group.machines.len() - gone.len()) as u32;
            let group = id.clone();
            imagine(
                state,
                Event::MachinesSeen { group, target, changed: vec![], gone, shortfall: None },
            );
        }
        // The lower target would otherwise read as an order that someone has undone.
        state.failures.clear();
    })
}

#[test]
fn buying_again_for_pods_breaks_promise_4() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("w")], |_| {});
        case.add(big("web", 2));
        case.run_minutes(1);
        case
    };
    catches(scenario, deciding(forgets_orders), Invariant::Orders, "its pods already have");
}

#[test]
fn buying_twice_for_a_pod_in_one_order_breaks_promise_4() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("w")], |_| {});
        case.add(big("web", 1));
        case.run_minutes(1);
        case
    };
    let bug = deciding(|decider, view| {
        let mut decision = decide(decider, view);
        let plan = decision.events.iter().find(|event| matches!(event, Event::Planned { .. }));
        decision.events.extend(plan.cloned());
        decision
    });
    catches(scenario, bug, Invariant::Orders, "two machines for one pod");
}

#[test]
fn buying_again_for_headroom_breaks_promise_4() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("w")], headroom(25));
        case.fill("w", 2, 4, &Workload::deployment("web", 0));
        case.run_minutes(1);
        case
    };
    catches(scenario, deciding(forgets_orders), Invariant::Orders, "the headroom already has");
}

#[test]
fn buying_again_for_a_minimum_breaks_promise_4() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [SimGroup::new("w", 2..=9)], |settings| {
            settings.enforce_node_group_min_size = true;
        });
        case.run_minutes(1);
        case
    };
    catches(scenario, deciding(forgets_orders), Invariant::Orders, "a minimum that lacked 0");
}

#[test]
fn buying_again_for_a_move_breaks_promise_4() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("spot").spot().boot(Span::minutes(3))], |_| {});
        case.fill("spot", 1, 1, &big("batch", 0));
        case.run_minutes(1);
        interrupt_and_fail_the_drain(&mut case, "spot");
        case.run_minutes(1);
        case
    };
    // The second try overlooks the machine that the first one bought.
    let bug = deciding(|decider, view| {
        let is_retry = decider == Decider::Drainer && view.state().work.drains.is_empty();
        if is_retry { forgetting_orders(decider, view) } else { decide(decider, view) }
    });
    catches(scenario, bug, Invariant::Orders, "its pods already have");
}

#[test]
fn a_decider_with_a_memory_of_its_own_breaks_promise_5() {
    thread_local!(static LOOKS: Cell<u64> = const { Cell::new(0) });
    let scenario = |wiring| {
        let sold_out = group("w").supply(Supply::Refused(FailureClass::NoCapacity));
        let mut case = wired(wiring, [sold_out], |_| {});
        case.add(big("web", 1));
        case.run_minutes(1);
        case
    };
    let bug = deciding(|decider, view| {
        LOOKS.set(LOOKS.get() + 1);
        misconfigured(decider, view, |settings| {
            settings.initial_node_group_backoff_duration = Span::secs(300 + LOOKS.get());
        })
    });
    catches(scenario, bug, Invariant::Journal, "otherwise in a replay");
}

/// A cluster with an under-used node, an empty one, and a pod that needs a larger one, at rest.
fn untidy_cluster(wiring: Wiring) -> Case {
    let mut case =
        wired(wiring, [group("w"), group("large").cpus(8).price(2.0)], allow_single_node);
    case.fill("w", 2, 1, &Workload::deployment("web", 0));
    case.add_nodes("w", 1);
    case.add(Workload::deployment("wide", 1).cpu(8000));
    case.settle();
    case
}

fn without(decider: Decider, view: &View, is_dropped: fn(&Event) -> bool) -> Decision {
    let mut decision = decide(decider, view);
    decision.events.retain(|event| !is_dropped(event));
    decision
}

#[test]
fn leaving_a_pod_pending_breaks_promise_6() {
    let bug = deciding(|d, view| without(d, view, |event| matches!(event, Event::Planned { .. })));
    catches(untidy_cluster, bug, Invariant::Settles, "group large could run it");
}

#[test]
fn leaving_a_taint_behind_breaks_promise_6() {
    let bug = deciding(|d, view| {
        without(d, view, |event| matches!(event, Event::DisruptionProposed { .. }))
    });
    catches(untidy_cluster, bug, Invariant::Settles, "still has DeletionCandidate");
}

#[test]
fn keeping_a_node_that_could_go_breaks_promise_6() {
    let keeps_empty = deciding(|decider, view| {
        misconfigured(decider, view, |s| s.policy.node_downscaler.empty_nodes.enabled = false)
    });
    let one_empty_node = |wiring| {
        let mut case = wired(wiring, [group("w")], |_| {});
        case.add_nodes("w", 1);
        case.settle();
        case
    };
    catches(one_empty_node, keeps_empty, Invariant::Settles, "though it is empty");

    let keeps_under_used = deciding(|decider, view| {
        misconfigured(decider, view, |settings| settings.scale_down_utilization_threshold = 0.0)
    });
    catches(untidy_cluster, keeps_under_used, Invariant::Settles, "though it is under-used");
}

#[test]
fn believing_a_learned_template_for_ever_breaks_promise_6() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("w")], |_| {});
        let node = case.add_nodes("w", 1).remove(0);
        let taint = Taint::no_schedule("example.com/maintenance", "");
        case.world.cluster.edit_node(&node, |node| node.taints.push(taint));
        case.run_minutes(15);
        case.add(Workload::deployment("web", 1));
        case.settle();
        case
    };
    let bug = deciding(|decider, view| {
        misconfigured(decider, view, |settings| {
            settings.initial_node_group_backoff_duration = Span::minutes(1 << 20);
            settings.policy.unschedulable_pods.max_retry_interval = Span::minutes(1 << 20);
        })
    });
    catches(scenario, bug, Invariant::Settles, "waits, and group w could run it");
}

#[test]
fn evicting_every_replica_at_once_breaks_promise_7() {
    let scenario = |wiring| {
        let web = Workload::deployment("web", 0).cpu(500);
        let mut case = lone_pod(wiring, &web);
        let node = case.world.cluster.pods_of("web")[0].node().unwrap().clone();
        case.place("web", &node);
        case.run_minutes(20);
        case
    };
    // It takes the Deployment for one of a single replica.
    let bug = deciding(|decider, view| {
        misled(decider, view, |state| {
            let id = ObjectRef { kind: Kind::ReplicaSet, key: "default/web-r1".into() };
            let object = Arc::new(Object::Owner(Owner { desired: 1, ..Owner::default() }));
            imagine(state, Event::ObjectSeen { id, object });
        })
    });
    catches(scenario, bug, Invariant::Availability, "the last Ready one");
}

#[test]
fn holding_a_busy_node_by_a_cordon_breaks_promise_7() {
    let scenario = |wiring| {
        let mut case = wired(wiring, [group("w")], eager_evictor);
        case.fill("w", 1, 1, &Workload::bare("database", 0));
        case.fill("w", 1, 1, &Workload::deployment("web", 0));
        case.run_minutes(6);
        case
    };
    let bug = deciding(|decider, view| {
        let mut decision = decide(decider, view);
        for event in &mut decision.events {
            if let Event::Intent {
                action: Action::Mark { marking: marking @ Marking::HoldByTaint, .. },
            } = event
            {
                *marking = Marking::Hold;
            }
        }
        decision.events.retain(|event| !is_repeated_hold(event, view.state()));
        decision
    });
    catches(scenario, bug, Invariant::Availability, "cordoned under pod");
}

fn is_repeated_hold(event: &Event, state: &State) -> bool {
    matches!(event, Event::Intent { action: Action::Mark { node, marking: Marking::Hold } }
        if state.cluster.nodes[node].marked.is_some())
}

#[test]
fn churn_that_comes_only_once_a_day_breaks_promise_6() {
    // The real evictor lifts the taint again at once.
    let bug = deciding(|decider, view| {
        let mut decision = decide(decider, view);
        let state = view.state();
        for (node, entry) in state.cluster.nodes.iter().filter(|_| decider == Decider::Drainer) {
            if entry.marked.map_or(START, |(_, at)| at) + Span::minutes(24 * 60) <= state.now {
                let marking = Marking::SoftTaint;
                decision.events.push(Action::Mark { node: node.clone(), marking }.into());
            }
        }
        decision
    });
    catches(untidy_cluster, bug, Invariant::Settles, "a steady workload still changes");
}
