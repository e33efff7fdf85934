use plimsoll::config::{Bounds, Expander};

use super::*;

#[test]
fn one_plan_mixes_groups_and_records_its_price_and_bound() {
    let (lean, fat) =
        (group("lean").memory_gib(4).price(1.0), group("fat").memory_gib(64).price(3.0));
    let mut case = Case::new([lean, fat]);
    case.add(Workload::deployment("compute", 7).memory_mib(512));
    case.add(Workload::deployment("cache", 1).memory_mib(50 * 1024));
    case.run_minutes(5);
    let plans: Vec<_> = (case.events())
        .filter_map(|event| {
            if let Event::Planned { plan } = event {
                Some((plan.price, plan.lower_bound))
            } else {
                None
            }
        })
        .collect();
    assert_eq!((case.size("lean"), case.size("fat"), case.pending(), plans.len()), (1, 1, 0, 1));
    assert_eq!(plans[0].0, Price::hourly(4.0));
    assert!((Price::hourly(3.0)..=plans[0].0).contains(&plans[0].1), "{plans:?}");
}

#[test]
fn a_lone_pod_is_answered_within_a_quarter_of_a_second() {
    let mut case = Case::new([group("w")]);
    case.run_minutes(1);
    case.add(big("web", 1));
    case.run_to_intent(Span::secs(5), |action| matches!(action, Action::Grow { .. }));
    let stuck = case.state().cluster.unbound.values().next().unwrap().since;
    assert!(case.now().since(stuck) < Span::millis(250));
}

#[test]
fn pods_that_fit_a_machine_on_its_way_buy_nothing() {
    let mut case = Case::new([group("w")]);
    case.add(big("web", 1));
    case.run_for(Span::secs(20));
    case.add(Workload::deployment("small", 1));
    case.run_for(Span::secs(20));
    assert_eq!(case.why_waiting("small"), WaitReason::FitsUpcoming {});
    case.run_minutes(5);
    assert_eq!((case.bought("w"), case.pending()), (1, 0));
}

#[test]
fn each_cluster_limit_stops_the_order_and_is_named() {
    let up_to = |max| Bounds { min: 0, max };
    type Row<'a> = (&'a dyn Fn(&mut Settings), Limit);
    let limits: [Row<'_>; 4] = [
        (&|s| s.max_nodes_total = 3, Limit::Nodes { count: 3 }),
        (&|s| s.cores_total = up_to(15), Limit::Cores { count: 15 }),
        (&|s| s.memory_total = up_to(48), Limit::Memory { gib: 48 }),
        (
            &|s| s.gpu_total = [(NVIDIA_GPU.into(), up_to(7))].into(),
            Limit::Gpus { kind: NVIDIA_GPU.into(), count: 7 },
        ),
    ];
    for (change, limit) in limits {
        let mut case = Case::with([group("w").resource(NVIDIA_GPU, 2)], change);
        case.add(big("web", 2));
        case.run_for(Span::secs(20));
        case.scale("web", 5);
        case.run_minutes(5);
        let groups = vec![("w".into(), Exclusion::Limit(limit))];
        assert_eq!((case.size("w"), case.why_waiting("web")), (3, WaitReason::NoGroup { groups }));
    }
}

#[test]
fn a_full_group_overflows_into_the_next_cheapest() {
    let groups =
        [SimGroup::new("cheap", 0..=2), group("dear").price(2.0), group("dearest").price(3.0)];
    assert_eq!(sizes_for(groups, [big("web", 5)], |_| {}), [2, 3, 0]);
}

#[test]
fn a_long_order_is_placed_in_parts() {
    let mut case = Case::with([group("w")], |settings| settings.max_nodes_per_scaleup = 2);
    case.add(big("web", 5));
    case.run_minutes(5);
    let sizes = case.events().filter_map(|event| {
        if let Event::Planned { plan } = event { Some(plan.new_nodes.len()) } else { None }
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [2, 2, 1]);
}

#[test]
fn some_pending_pods_buy_nothing_and_say_why() {
    let (claims, minute) = (Text::from("resource claims"), Span::minutes(1));
    type Row<'a> = (&'a dyn Fn(&mut PodSpec), &'a dyn Fn(&mut Settings), WaitReason);
    let rows: [Row<'_>; 6] = [
        (&|pod| pod.priority = -11, &|_| {}, WaitReason::Expendable { cutoff: -10 }),
        (&|_| {}, &|s| s.new_pod_scale_up_delay = minute, WaitReason::TooYoung { delay: minute }),
        (
            &|pod| pod.marks.scale_up_delay = Some(minute),
            &|_| {},
            WaitReason::TooYoung { delay: minute },
        ),
        (
            &|_| {},
            &|s| s.allowed_scheduler_names = vec!["batch".into()],
            WaitReason::OtherScheduler { name: "default-scheduler".into() },
        ),
        (
            &|_| {},
            &|s| s.scale_up_from_zero = false,
            WaitReason::Disabled { key: "scale_up_from_zero".into() },
        ),
        (
            &|pod| pod.unmodelled = Some(claims.clone()),
            &|_| {},
            WaitReason::Unplaceable(FilterFailure::Unmodelled { what: claims.clone() }),
        ),
    ];
    for (pod, settings, reason) in rows {
        let mut case = Case::with([group("w")], settings);
        case.add(big("web", 1).with(|web| pod(&mut web.spec)));
        case.run_for(Span::secs(59));
        assert_eq!((case.size("w"), case.why_waiting("web")), (0, reason.clone()));
        case.run_minutes(1);
        assert_eq!(case.size("w"), u32::from(matches!(reason, WaitReason::TooYoung { .. })));
    }
}

#[test]
fn priority_outranks_price_only_with_that_expander() {
    let sizes_with = |expander| {
        let mut case =
            Case::with([group("cheap"), SimGroup::new("reserved", 0..=2).price(2.0)], |s| {
                s.expander = vec![expander]
            });
        let table = Priorities {
            tiers: vec![(50, vec!["^res".into()]), (10, vec![".*".into()])],
            invalid: None,
        };
        let id = ObjectRef {
            kind: Kind::Priorities,
            key: "kube-system/cluster-autoscaler-priority-expander".into(),
        };
        case.world.cluster.put_object(id, Object::Priorities(table));
        case.add(big("web", 3));
        case.run_minutes(5);
        (case.size("cheap"), case.size("reserved"))
    };
    assert_eq!((sizes_with(Expander::Priority), sizes_with(Expander::Price)), ((1, 2), (3, 0)));
}

#[test]
fn least_nodes_buys_one_dear_machine_for_four_cheap_ones() {
    let sizes_with = |expander| {
        sizes_for([group("small"), group("large").cpus(16).price(5.0)], [big("web", 4)], |s| {
            s.expander = vec![expander]
        })
    };
    assert_eq!(
        (sizes_with(Expander::LeastNodes), sizes_with(Expander::LeastWaste)),
        ([0, 1], [4, 0])
    );
}

#[test]
fn similar_groups_are_evened_out_when_asked() {
    let sizes_with = |team: &str, change: &dyn Fn(&mut Settings)| {
        let zone = |name: &str, team: &str| {
            group(name).zone(name).label(INSTANCE_TYPE_LABEL, "m4").label("team", team)
        };
        sizes_for(
            [zone("a", "x"), zone("b", "x").price(1.1), zone("c", team).price(1.1)],
            [big("web", 6)],
            change,
        )
    };
    let balance = |settings: &mut Settings| settings.balance_similar_node_groups = true;
    assert_eq!(sizes_with("x", &|_| {}), [6, 0, 0]);
    assert_eq!(sizes_with("x", &balance), [2, 2, 2]);
    assert_eq!(sizes_with("y", &balance), [3, 3, 0]);
    assert_eq!(
        sizes_with("y", &|s| (balance(s), s.balancing_ignore_label = vec!["team".into()]).0),
        [2, 2, 2]
    );
    assert_eq!(
        sizes_with("y", &|s| (balance(s), s.balancing_label = vec![OS_LABEL.into()]).0),
        [2, 2, 2]
    );
}

#[test]
fn spot_factor_applies_to_the_entry_of_a_type_and_not_to_that_of_a_group() {
    let unpriced = |group: SimGroup| group.with(|this| this.group.price = None);
    let spot = || unpriced(group("spot").spot().label(INSTANCE_TYPE_LABEL, "m"));
    for (entry, sizes) in [("m", [0, 1]), ("spot", [1, 0])] {
        let found = sizes_for([group("demand"), spot()], [big("web", 1)], |s| {
            s.prices.machines = [(entry.into(), 2.0)].into();
        });
        assert_eq!(found, sizes, "{entry}");
    }
}

#[test]
fn an_unpriced_group_gets_the_listed_price_and_else_the_rate() {
    let unpriced = |group: SimGroup| group.with(|this| this.group.price = None);
    let groups = || [unpriced(group("small")), unpriced(group("large").cpus(8))];
    assert_eq!(sizes_for(groups(), [big("web", 1)], |_| {}), [1, 0]);
    assert_eq!(
        sizes_for(groups(), [big("web", 1)], |s| s.prices.machines =
            [("large".into(), 0.01)].into()),
        [0, 1]
    );
}

#[test]
fn a_group_is_raised_to_its_minimum_only_when_asked() {
    let size_with = |enforce| {
        sizes_for([SimGroup::new("w", 2..=5)], [], |s| s.enforce_node_group_min_size = enforce)
    };
    assert_eq!((size_with(false), size_with(true)), ([0], [2]));
}

#[test]
fn a_group_that_is_sold_whole_is_bought_whole() {
    let whole = SimGroup::new("tpu", 0..=4).with(|this| this.group.options.all_or_nothing = true);
    assert_eq!(sizes_for([whole], [big("train", 1)], |_| {}), [4]);
}

#[test]
fn spread_and_anti_affinity_are_met_by_one_order() {
    let mut case = Case::new(["a", "b", "c"].map(|zone| group(zone).zone(zone)));
    let spread = Workload::deployment("spread", 9).spread_over(ZONE_LABEL);
    case.add(spread.with(|this| this.spec.spread[0].min_domains = 3));
    case.add(Workload::deployment("apart", 3).one_per(HOSTNAME_LABEL));
    case.run_minutes(5);
    assert_eq!(
        (["a", "b", "c"].map(|id| case.size(id)), case.pending(), case.orders().len()),
        ([1, 1, 1], 0, 3)
    );
}

#[test]
fn a_hostname_spread_does_not_buy_a_node_for_each_pod() {
    let web = Workload::deployment("web", 4).spread_over(HOSTNAME_LABEL);
    assert_eq!(sizes_for([group("w")], [web], |_| {}), [1]);
}

#[test]
fn a_node_that_is_ready_before_its_hold_is_left_to_the_scheduler() {
    let mut case = Case::new([group("w").with(|this| this.startup = Span::ZERO)]);
    case.add(big("web", 1));
    // The daemon will not know in time that the scheduler has placed the pod.
    case.run_for(Span::secs(30));
    case.stall_watch(Kind::Pod, Span::minutes(1));
    case.run_minutes(5);
    assert!(!case.actions().any(|(_, action)| matches!(action, Action::Bind { .. })));
    assert_eq!((case.size("w"), case.pending(), case.unfinished_business()), (1, 0, None));
}

#[test]
fn a_large_burst_is_planned_without_waiting_for_the_schedulers_every_verdict() {
    use plimsoll::{
        decide::{View, decide},
        state::Input,
    };
    let machines_for = |unschedulable: u32, priority_of_rest: i32| {
        let mut case = Case::new([SimGroup::new("w", 0..=99)]);
        case.run_minutes(1);
        let (mut state, now) = (case.state().clone(), case.now());
        let seen = (0..30).map(|index| {
            let (placement, priority) = if index < unschedulable {
                (Placement::Unschedulable, 0)
            } else {
                (Placement::Untried, priority_of_rest)
            };
            let (key, spec) = (
                ObjectKey::new("default", format!("web-{index}")),
                PodSpec { priority, ..big("web", 0).spec },
            );
            Event::PodSeen {
                pod: Pod { key, placement, spec: spec.into(), ..Default::default() }.into(),
            }
        });
        state.accept(Input::Events(Actor::PodWatcher, seen.collect()), now);
        state.accept(Input::Events(Actor::Daemon, vec![Event::Tick {}]), now + Span::millis(300));
        let mut events = decide(Decider::Estimator, &View::new(state.clone())).events.into_iter();
        events.find_map(|event| {
            if let Event::Planned { plan } = event { Some(plan.new_nodes.len()) } else { None }
        })
    };
    assert_eq!(
        (machines_for(20, 0), machines_for(19, 0), machines_for(20, 1)),
        (Some(30), None, None)
    );
}
