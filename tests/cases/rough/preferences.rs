//! Replicas stand apart where that is free, and a stated preference is worth a little money.

use super::*;

fn given_up(case: &Case) -> Vec<(PreferenceKind, Option<Price>)> {
    let plans = case.events().filter_map(|event| match event {
        Event::Planned { plan } => Some(&plan.given_up),
        _ => None,
    });
    plans.flatten().map(|one| (one.preference.clone(), one.price)).collect()
}

fn apart(workload: Workload) -> Workload {
    workload.one_per(HOSTNAME_LABEL).if_possible().spread_over(ZONE_LABEL).if_possible()
}

/// Fourteen services of three replicas, which ask for 37.5 cores in all.
fn services(case: &mut Case, change: fn(Workload) -> Workload) -> Vec<String> {
    let sizes = [250, 500, 750, 1000, 1500, 1000, 1250].into_iter().cycle().take(14);
    let add = |(index, cpu)| {
        let name = format!("svc{index}");
        case.add(change(Workload::deployment(&name, 3).cpu(cpu)));
        name
    };
    sizes.enumerate().map(add).collect()
}

#[test]
fn replicas_with_no_rules_stand_apart_on_the_cheapest_order() {
    let mut case = Case::new(three_zones(8));
    let names = services(&mut case, |workload| workload);
    case.run_minutes(3);
    assert_eq!((case.world.cloud.all_machines().len(), case.pending()), (5, 0));
    assert!(names.iter().all(|name| case.nodes_of(name) > 1 && case.zones_of(name) > 1));
}

#[test]
fn preferences_that_no_node_can_meet_do_not_crowd_out_one_that_is_free() {
    let mut case = Case::new(three_zones(8));
    for number in 0..12 {
        case.add(
            Workload::deployment(&format!("w{number}"), 1)
                .cpu(100 + number)
                .prefer(FEATURE, "spot"),
        );
    }
    case.add(Workload::deployment("web", 2).prefer(ZONE_LABEL, "c"));
    case.run_minutes(3);
    assert_eq!(case.domains("web", ZONE_LABEL), ["c".into()].into());
}

#[test]
fn a_spread_over_nodes_is_not_met_by_one() {
    let small = SimGroup::new("small", 0..=9).cpus(1).price(0.26);
    let mut case = Case::new([SimGroup::new("w", 0..=9), small]);
    case.add(Workload::deployment("web", 4).spread_over(HOSTNAME_LABEL).if_possible());
    case.run_minutes(3);
    assert_eq!(case.nodes_of("web"), 4);
}

#[test]
fn soft_rules_are_met_as_far_as_the_premium_goes() {
    // A third of the pods in each zone takes six machines, where five would hold them all.
    for (premium, machines) in [(10, 5), (20, 6)] {
        let mut case = Case::with(three_zones(8), |settings| {
            settings.policy.availability.preference_premium_percentage = premium;
        });
        let names = services(&mut case, apart);
        case.run_minutes(3);
        assert_eq!((case.world.cloud.all_machines().len(), case.pending()), (machines, 0));
        assert!(names.iter().all(|name| case.nodes_of(name) > 1));
        let is_met = names.iter().all(|name| case.zones_of(name) == 3);
        assert_eq!((is_met, given_up(&case).is_empty()), (machines == 6, machines == 6));
    }
}

#[test]
fn a_preferred_node_is_bought_up_to_the_premium_and_otherwise_named() {
    for (price, is_bought) in [(1.1, true), (1.11, false)] {
        let ssd = SimGroup::new("ssd", 0..=3).label("disk", "ssd").price(price);
        let mut case = Case::new([SimGroup::new("plain", 0..=3), ssd]);
        case.add(Workload::deployment("db", 1).prefer("disk", "ssd"));
        case.run_minutes(3);
        assert_eq!(
            (case.bought("ssd"), case.bought("plain")),
            (is_bought.into(), (!is_bought).into())
        );
        let kind = PreferenceKind::NodeAffinity { keys: vec!["disk".into()] };
        let named = (!is_bought).then(|| (kind, Some(Price::hourly(price))));
        assert_eq!(given_up(&case), Vec::from_iter(named));
    }
}

#[test]
fn a_preference_that_no_group_can_meet_costs_no_other() {
    let ssd = SimGroup::new("ssd", 0..=3).label("disk", "ssd").price(1.05);
    let mut case = Case::new([SimGroup::new("plain", 0..=3), ssd]);
    case.add(Workload::deployment("db", 1).prefer("planet", "mars").prefer("disk", "ssd"));
    case.run_minutes(3);
    let mars = PreferenceKind::NodeAffinity { keys: vec!["planet".into()] };
    assert_eq!((case.bought("ssd"), given_up(&case)), (1, vec![(mars, None)]));
}

#[test]
fn one_machine_is_made_two_only_if_that_is_free() {
    for (price, nodes) in [(0.5, 2), (0.51, 1)] {
        let half = SimGroup::new("half", 0..=3).cpus(2).price(price);
        let mut case = Case::new([SimGroup::new("whole", 0..=3), half]);
        case.add(Workload::deployment("web", 2).cpu(1900));
        case.run_minutes(3);
        assert_eq!(case.nodes_of("web"), nodes, "at {price}");
    }
}

#[test]
fn a_compaction_keeps_a_preference_that_it_has_the_room_for() {
    let ssd = SimGroup::new("ssd", 0..=3).label("disk", "ssd");
    let mut case = Case::with([SimGroup::new("plain", 0..=3), ssd], eager_evictor);
    case.anchor("plain", 3000);
    case.anchor("ssd", 1000);
    case.fill("ssd", 1, 1, &Workload::deployment("db", 0).prefer("disk", "ssd"));
    case.run_minutes(15);
    assert_eq!((case.size("ssd"), case.domains("db", "disk").len()), (1, 1));
}
