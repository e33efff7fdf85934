//! Pods that claim devices through Dynamic Resource Allocation.

use super::*;

fn gpus(id: &str, count: u32, model: &str, price: f64) -> SimGroup {
    SimGroup::new(id, 0..=9).devices(count, model).price(price)
}

fn claiming(name: &str, replicas: u32, count: u32) -> Workload {
    Workload::deployment(name, replicas).cpu(100).claim_devices(count, None)
}

fn put(case: &mut Case, kind: Kind, key: &str, object: Object) {
    case.world.cluster.put_object(ObjectRef { kind, key: key.into() }, object);
}

fn not_understood() -> Shared<ClaimSpec> {
    Shared::new(ClaimSpec { unmodelled: Some("something new".into()), ..Default::default() })
}

#[test]
fn one_pod_buys_one_machine_however_late_the_driver_and_whatever_the_journal_keeps() {
    for crash in [None, Some(Recovery::Empty)] {
        let mut group = gpus("gpu", 1, "small", 1.0);
        group.late.devices = Some(Span::minutes(8));
        let mut case = Case::new([group, SimGroup::new("plain", 0..=9).price(0.1)]);
        case.add(claiming("train", 1, 1));
        case.run_minutes(3);
        if let Some(recovery) = crash {
            case.crash(recovery);
            case.start();
        }
        case.run_minutes(5);
        assert_eq!((case.size("gpu"), case.pending()), (1, 1));
        case.run_minutes(3);
        assert_eq!((case.size("gpu"), case.size("plain"), case.pending()), (1, 0, 0));
    }
}

#[test]
fn a_driver_that_never_publishes_costs_one_machine_and_the_pod_goes_to_another_group() {
    let mut broken = gpus("broken", 1, "small", 1.0);
    broken.late.devices = Some(Span::minutes(100_000));
    let mut case = Case::new([broken, gpus("sound", 1, "small", 2.0)]);
    case.add(claiming("train", 1, 1));
    case.run_minutes(45);
    assert_eq!((case.bought("broken"), case.bought("sound")), (1, 1));
    assert_eq!((case.size("broken"), case.pending()), (0, 0));
}

#[test]
fn the_cheapest_machines_for_the_devices_are_bought_in_one_order() {
    let groups = [
        gpus("one", 1, "small", 1.0),
        gpus("four", 4, "small", 3.0),
        gpus("large", 2, "large", 9.0),
    ];
    let mut case = Case::new(groups);
    case.add(claiming("pairs", 3, 2));
    case.add(claiming("singles", 3, 1));
    case.run_minutes(3);
    assert_eq!(["one", "four", "large"].map(|group| case.size(group)), [1, 2, 0]);
    assert_eq!((case.orders().len(), case.pending()), (2, 0));

    case.add(Workload::deployment("choosy", 1).claim_devices(1, Some("large")));
    case.add(Workload::deployment("hopeless", 1).claim_devices(1, Some("huge")));
    case.run_minutes(3);
    assert_eq!((case.size("large"), case.pending()), (1, 1));
    let WaitReason::NoGroup { groups } = case.why_waiting("hopeless") else { panic!() };
    let none = Exclusion::FilterFailure(FilterFailure::NoDevices { class: DEVICE_CLASS.into() });
    assert!(groups.len() == 3 && groups.iter().all(|(_, why)| *why == none), "{groups:?}");
    assert!(case.actions().all(|(_, action)| !matches!(action, Action::Bind { .. })));
}

#[test]
fn an_empty_group_keeps_the_devices_of_its_last_node_even_with_a_new_image() {
    let mut group = gpus("gpu", 2, "small", 1.0);
    group.group.template.as_mut().unwrap().devices.clear();
    group.late.devices = Some(Span::minutes(3));
    let mut case = Case::new([group]);
    case.add_nodes("gpu", 1);
    case.run_minutes(30);
    assert_eq!(case.size("gpu"), 0);
    case.add(claiming("train", 3, 1));
    case.run_minutes(6);
    assert_eq!((case.size("gpu"), case.pending()), (2, 0));

    case.world.cloud.revise("gpu");
    case.run_minutes(1);
    case.scale("train", 5);
    case.run_minutes(6);
    assert_eq!((case.bought("gpu"), case.pending()), (3, 0));
}

#[test]
fn a_node_is_judged_by_its_devices_and_not_by_its_cores() {
    let mut case = Case::with([gpus("gpu", 4, "small", 1.0)], allow_single_node);
    let full = case.fill("gpu", 2, 3, &claiming("light", 0, 1)).remove(0);
    let heavy = case.fill("gpu", 1, 1, &claiming("heavy", 0, 1).cpu(3500)).remove(0);
    case.run_minutes(30);
    assert_eq!(case.why_kept(&full), KeepReason::Busy { threshold_percent: 50 });
    assert!(!case.has_node(&heavy));
    assert_eq!((case.size("gpu"), case.bought("gpu"), case.pending()), (2, 0, 0));
}

#[test]
fn a_node_stays_unless_its_pods_successors_would_get_devices() {
    let taken = FilterFailure::DevicesTaken { class: DEVICE_CLASS.into() };
    let unusable = FilterFailure::DeviceClaimUnusable {
        object: "ResourceClaimTemplate pair".into(),
        problem: "cannot be simulated: it has something new".into(),
    };
    for (neighbours, want) in [(3, taken), (0, unusable)] {
        let mut case = Case::new([
            gpus("gpu", 4, "small", 1.0),
            SimGroup::new("fixed", 1..=1).devices(4, "small"),
        ]);
        case.fill("fixed", 1, neighbours, &claiming("others", 0, 1));
        let node = case.fill("gpu", 1, 1, &claiming("pair", 0, 2)).remove(0);
        if neighbours == 0 {
            put(
                &mut case,
                Kind::ResourceClaimTemplate,
                "default/pair",
                Object::ClaimTemplate(not_understood()),
            );
        }
        case.run_minutes(30);
        let KeepReason::NoRoom { failure, .. } = case.why_kept(&node) else { panic!() };
        assert_eq!((failure, case.first_eviction()), (Some(want), None));
    }
}

#[test]
fn where_devices_cannot_be_read_no_node_waits_for_them_and_claims_buy_nothing() {
    let mut case = Case::new([gpus("gpu", 4, "small", 1.0)]);
    case.world.cluster.rights.cannot_read_devices = true;
    let nodes = case.fill("gpu", 2, 1, &claiming("train", 0, 1));
    case.add(claiming("whole", 1, 4));
    case.run_minutes(30);
    let waits = case.why_waiting("whole");
    assert!(matches!(waits, WaitReason::Unplaceable(FilterFailure::Unmodelled { .. })), "{waits}");
    let kept = case.why_kept(&nodes[0]);
    assert!(
        matches!(kept, KeepReason::Blocked { blocker: Blocker::Unmodelled { .. }, .. }),
        "{kept}"
    );
    assert_eq!((case.size("gpu"), case.first_eviction()), (2, None));
}

#[test]
fn a_schedule_for_pods_with_claims_does_not_buy_what_scale_down_would_remove() {
    let mut case = Case::with([gpus("gpu", 1, "small", 1.0)], |settings| {
        let workload = Some("default/train".into());
        let duration = Span::minutes(24 * 60);
        let always =
            plimsoll::config::Schedule { workload, pods: 4, duration, ..Default::default() };
        settings.policy.schedules = vec![always];
    });
    case.add(claiming("train", 1, 1));
    case.run_minutes(120);
    assert_eq!(case.bought("gpu"), 1);
}

#[test]
fn a_group_whose_driver_was_forgotten_gets_its_start_up_time_when_it_is_tried_again() {
    let mut group = gpus("gpu", 1, "small", 1.0);
    group.late.devices = Some(Span::secs(200));
    let mut case = Case::with([group], |settings| {
        settings.scale_down_unneeded_time = Span::secs(10);
        settings.scale_down_delay_after_add = Span::ZERO;
    });
    case.add(claiming("train", 2, 1));
    case.run_minutes(2);
    // Its first two nodes go before their driver has published, and look as if they had none.
    case.shift_clock(20 * 60_000);
    case.run_minutes(60);
    assert_eq!(case.pending(), 0);
}

#[test]
fn expendable_pods_do_not_get_a_node_whose_driver_is_awaited() {
    let mut group = gpus("gpu", 1, "small", 1.0);
    group.late.devices = Some(Span::secs(200));
    let mut case = Case::new([group]);
    case.add(Workload::deployment("filler", 9).cpu(4000).priority(-100));
    case.add(claiming("train", 1, 1).with(|train| train.spec.marks.never_preempts = true));
    case.run_minutes(30);
    assert_eq!((case.bought("gpu"), case.pending()), (1, 9));
    assert_eq!(case.world.cluster.pending().filter(|pod| pod.spec.priority == 0).count(), 0);
}
