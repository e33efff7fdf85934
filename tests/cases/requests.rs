//! CapacityBuffers, CapacityQuotas, ProvisioningRequests and all-or-nothing groups.

use plimsoll::config::{DisruptionBudget, NodePool};

use super::*;

const NO_QUOTA: Supply = Supply::Fails(FailureClass::Quota);

fn all_on(settings: &mut Settings) {
    settings.capacity_buffer_controller_enabled = true;
    settings.capacity_buffer_pod_injection_enabled = true;
    settings.capacity_quotas_enabled = true;
    settings.enable_provisioning_requests = true;
}

fn group(id: &str) -> SimGroup {
    SimGroup::new(id, 0..=10).label("pool", id)
}

/// Has the templates `one` and `three`, which ask for so many CPUs.
fn case_of(groups: impl IntoIterator<Item = SimGroup>) -> Case {
    let mut case = Case::with(groups, all_on);
    case.world.cluster.add_pod_template(&Workload::bare("one", 0));
    case.world.cluster.add_pod_template(&Workload::bare("three", 0).cpu(3000));
    case
}

fn chunks(template: &str, replicas: u32) -> BufferSpec {
    let shape = BufferShape::Template { name: template.into() };
    BufferSpec { shape, replicas: Some(replicas), percentage: None, limits: Default::default() }
}

impl Case {
    fn buffer(&mut self, name: &str, spec: BufferSpec) {
        let spec = CapacitySpec::Buffer(spec);
        self.world.cluster.create_object(Kind::CapacityBuffer, name, ACTIVE_CAPACITY, spec);
    }

    fn request(&mut self, name: &str, class: &str, pod_sets: &[(&str, u32)]) {
        let pod_sets = pod_sets.iter().map(|&(name, count)| (name.into(), count)).collect();
        let spec = CapacitySpec::Request(RequestSpec { pod_sets, no_retry: name == "once" });
        self.world.cluster.create_object(Kind::ProvisioningRequest, name, class, spec);
    }

    fn status(&self, kind: Kind, name: &str) -> &CapacityStatus {
        &self.world.cluster.capacity_object(kind, name).unwrap().status
    }

    /// Of a request: the conditions that are true.
    fn conditions(&self, name: &str) -> Vec<&str> {
        let all = self.status(Kind::ProvisioningRequest, name).conditions.iter();
        let mut names: Vec<_> = all.filter(|one| one.holds).map(|one| one.name.as_str()).collect();
        names.sort_unstable();
        names
    }

    fn message(&self, kind: Kind, name: &str, condition: &str) -> &str {
        &self
            .status(kind, name)
            .conditions
            .iter()
            .find(|one| one.name == condition)
            .unwrap()
            .message
    }

    fn chunk_count(&self, name: &str) -> Option<u32> {
        self.status(Kind::CapacityBuffer, name).buffer.as_ref()?.replicas
    }

    /// The group `b` is out of quota, and the request needs two machines of each group.
    fn half_fails() -> Self {
        let mut case = case_of([group("a"), group("b").supply(NO_QUOTA)]);
        for pool in ["a", "b"] {
            case.world
                .cluster
                .add_pod_template(&Workload::bare(pool, 0).cpu(3000).select("pool", pool));
        }
        case.request("job", ATOMIC_SCALE_UP, &[("a", 2), ("b", 2)]);
        case
    }
}

#[test]
fn a_buffer_buys_its_room_keeps_it_refills_it_and_lets_it_go() {
    let mut case = case_of([group("w")]);
    case.buffer("spare", chunks("three", 2));
    case.run_minutes(60);
    assert_eq!((case.bought("w"), case.size("w"), case.chunk_count("spare")), (2, 2, Some(2)));
    let node = case.world.cluster.hosts().next().unwrap().node.name.clone();
    assert_eq!(case.why_kept(&node), KeepReason::Buffer { buffer: Some("default/spare".into()) });

    case.add(Workload::deployment("web", 1).cpu(3000));
    case.run_for(Span::secs(5));
    assert_eq!((case.pending(), case.size("w")), (0, 3));

    case.world.cluster.delete_object(Kind::CapacityBuffer, "spare");
    case.run_minutes(30);
    assert_eq!(case.size("w"), 1);
}

#[test]
fn buffers_do_not_count_the_same_room_and_keep_their_pods_apart() {
    let apart = Workload::bare("apart", 0).cpu(100).one_per(HOSTNAME_LABEL);
    for buffers in [vec![chunks("three", 1), chunks("three", 2)], vec![chunks("apart", 3)]] {
        let mut case = case_of([group("w")]);
        case.world.cluster.add_pod_template(&apart);
        case.add_nodes("w", 5);
        for (index, spec) in buffers.into_iter().enumerate() {
            case.buffer(&format!("b{index}"), spec);
        }
        case.run_minutes(3 * 60);
        assert_eq!((case.size("w"), case.bought("w")), (3, 0));
    }
}

#[test]
fn a_buffer_moves_to_a_node_that_has_to_stay() {
    let mut case = case_of([SimGroup::new("a", 0..=5), SimGroup::new("b", 1..=5).cpus(8)]);
    case.add_nodes("a", 1);
    case.add_nodes("b", 1);
    case.buffer("spare", chunks("three", 1));
    case.run_minutes(60);
    assert_eq!((case.size("a"), case.size("b"), case.orders().len()), (0, 1, 0));
}

#[test]
fn a_buffers_size_follows_its_workload_its_limits_and_the_resource_quota() {
    let mut case = case_of([group("w")]);
    case.fill("w", 3, 4, &Workload::deployment("web", 0));
    let web =
        BufferShape::Workload { kind: "Deployment".into(), name: "web".into(), is_custom: false };
    for (replicas, percentage, cores, expected) in [
        (None, Some(10), None, 2),
        (Some(5), Some(10), None, 5),
        (Some(1), Some(25), None, 3),
        (Some(5), None, Some(4), 4),
        (None, None, Some(6), 6),
    ] {
        let limits = cores.into_iter().map(|cores| ("cpu".into(), cores * 1000)).collect();
        case.buffer("spare", BufferSpec { shape: web.clone(), replicas, percentage, limits });
        case.run_minutes(1);
        assert_eq!(
            case.chunk_count("spare"),
            Some(expected),
            "{replicas:?} {percentage:?} {cores:?}"
        );
    }
    assert_eq!(case.size("w"), 5);

    let quota = ObjectRef { kind: Kind::ResourceQuota, key: "default/team".into() };
    case.world
        .cluster
        .put_object(quota, Object::ResourceQuota { left: [("cpu".into(), 7500)].into() });
    case.buffer("later", chunks("one", 4));
    case.run_minutes(1);
    assert_eq!((case.chunk_count("spare"), case.chunk_count("later")), (Some(6), Some(1)));
    assert!(case.status(Kind::CapacityBuffer, "later").holding("LimitedByQuotas").is_some());
}

#[test]
fn a_capacity_quota_sends_the_rest_elsewhere_and_is_named_when_nothing_is_left() {
    let mut case = case_of([group("cheap").price(0.5), SimGroup::new("dear", 0..=1)]);
    let limits = [("cpu".into(), 9000), ("nodes".into(), 5)].into();
    let spec = CapacitySpec::Quota(QuotaSpec { nodes: Selector::equals("pool", "cheap"), limits });
    case.world.cluster.create_object(Kind::CapacityQuota, "cap", "", spec);
    case.add(Workload::deployment("web", 4).cpu(3000));
    case.buffer("spare", chunks("three", 1));
    case.run_minutes(10);

    assert_eq!((case.size("cheap"), case.size("dear"), case.pending()), (2, 1, 1));
    let used = [("cpu".into(), 8000), ("nodes".into(), 2)].into();
    assert_eq!(case.status(Kind::CapacityQuota, "cap").used, Some(used));
    let cause = "CapacityQuota cap's limit of 9 cpu";
    assert!(case.why_waiting("web").to_string().contains(cause));
    assert!(case.message(Kind::CapacityBuffer, "spare", "Provisioning").contains(cause));
}

#[test]
fn a_request_is_provisioned_once_its_nodes_are_ready_and_its_pods_buy_no_more() {
    let mut case = case_of([group("w")]);
    case.add_nodes("w", 1);
    case.request("job", ATOMIC_SCALE_UP, &[("three", 3)]);
    case.run_for(Span::secs(70));
    assert_eq!((case.orders().len(), case.size("w")), (1, 3));
    assert_eq!(case.conditions("job"), ["Accepted"]);
    case.run_minutes(1);
    assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"]);
    let node = case.world.cluster.hosts().next().unwrap().node.name.clone();
    assert_eq!(case.why_kept(&node), KeepReason::Booked { request: "default/job".into() });

    let train = Workload::deployment("train", 4).cpu(3000);
    case.add(train.with(|train| train.spec.marks.consumes = Some("job".into())));
    case.run_minutes(30);
    assert_eq!((case.bought("w"), case.size("w"), case.pending()), (2, 3, 1));
    assert_eq!(case.why_waiting("train"), WaitReason::ConsumesRequest { request: "job".into() });
    assert_eq!(case.conditions("job"), ["Accepted", "BookingExpired", "Provisioned"]);
}

#[test]
fn a_tight_packing_of_several_pod_sets_is_not_lost_while_its_machines_boot() {
    // Two machines of 10 CPUs hold 4 + 3 + 3 each. The largest first would need a third.
    let mut case = case_of([SimGroup::new("w", 0..=2).cpus(10)]);
    case.world.cluster.add_pod_template(&Workload::bare("four", 0).cpu(4000));
    case.request("job", ATOMIC_SCALE_UP, &[("four", 2), ("three", 4)]);
    case.run_minutes(3);
    assert_eq!((case.conditions("job"), case.bought("w")), (vec!["Accepted", "Provisioned"], 2));
}

#[test]
fn a_request_that_cannot_be_met_whole_buys_nothing_and_holds_up_no_other() {
    let mut case = case_of([group("w")]);
    case.request("huge", ATOMIC_SCALE_UP, &[("three", 11)]);
    case.request("orphan", ATOMIC_SCALE_UP, &[("missing", 1)]);
    case.request("theirs", "queued-provisioning.gke.io", &[("three", 1)]);
    case.request("small", ATOMIC_SCALE_UP, &[("three", 1)]);
    case.run_minutes(5);
    assert_eq!((case.bought("w"), case.conditions("small")), (1, vec!["Accepted", "Provisioned"]));
    assert!(case.message(Kind::ProvisioningRequest, "huge", "Provisioned").contains("bound of 10"));
    assert_eq!(case.conditions("orphan"), ["Accepted", "Failed"]);
    assert!(case.status(Kind::ProvisioningRequest, "theirs").conditions.is_empty());

    case.run_minutes(40);
    assert_eq!(case.size("w"), 0);
    let is_miss = |record: &&Record| matches!(&record.event, Event::RequestAdvanced { request, .. } if request.name == "huge");
    let waits = gaps(case.records().iter().filter(is_miss).map(|record| record.at));
    let minutes: Vec<_> = waits.iter().map(|wait| (wait.0.as_secs() + 30) / 60).collect();
    assert_eq!(minutes[..6], [1, 2, 4, 8, 10, 10]);
    case.run_minutes(7 * 24 * 60);
    assert_eq!(case.conditions("huge"), ["Accepted", "Failed"]);
}

#[test]
fn an_order_of_which_half_fails_is_given_back_and_succeeds_later() {
    let mut case = Case::half_fails();
    case.run_minutes(3);
    assert_eq!((case.bought("a"), case.size("a"), case.size("b")), (2, 0, 0));
    assert_eq!(case.conditions("job"), ["Accepted"]);
    assert!(case.message(Kind::ProvisioningRequest, "job", "Provisioned").contains("backed off"));

    case.world.cloud.set_supply("b", Supply::Plenty);
    case.run_minutes(8);
    assert_eq!((case.size("a"), case.size("b")), (2, 2));
    assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"]);
}

#[test]
fn another_group_makes_up_for_the_failed_part_of_an_order() {
    let mut case = case_of([
        SimGroup::new("a", 0..=2).price(0.5),
        group("b").supply(NO_QUOTA),
        group("c").price(2.0),
    ]);
    case.request("job", ATOMIC_SCALE_UP, &[("three", 4)]);
    case.run_minutes(4);
    assert_eq!(["a", "b", "c"].map(|id| case.size(id)), [2, 0, 2]);
    assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"]);
}

#[test]
fn a_crash_at_any_step_leaves_an_order_whole_or_given_back() {
    for supply in [Supply::Plenty, NO_QUOTA] {
        for (recovery, seq) in
            (0..3).flat_map(|kind| (10..50).step_by(3).map(move |seq| (kind, seq)))
        {
            let mut case = Case::half_fails();
            case.world.cloud.set_supply("b", supply);
            assert!(case.run_until(Span::minutes(3), |sim| sim.state().seq >= seq));
            let recovery = [Recovery::Whole, Recovery::Behind(8), Recovery::Empty][recovery];
            case.crash(recovery);
            case.run_for(Span::secs(15));
            case.start();
            case.run_minutes(4);
            let sizes = (case.size("a"), case.size("b"));
            if supply == Supply::Plenty {
                assert_eq!((sizes, case.world.cloud.all_machines().len()), ((2, 2), 4), "at {seq}");
                assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"], "at {seq}");
                continue;
            }
            assert_eq!(case.conditions("job"), ["Accepted"], "at {seq}");
            // Without the record of their order, the machines are left to ordinary scale-down.
            if recovery != Recovery::Whole {
                case.world.cluster.delete_object(Kind::ProvisioningRequest, "job");
                case.run_minutes(25);
            }
            assert_eq!((case.size("a"), case.size("b")), (0, 0), "at {seq}");
        }
    }
}

#[test]
fn check_capacity_buys_nothing_and_books_room_once() {
    let mut case = case_of([group("w")]);
    case.add_nodes("w", 2);
    for name in ["first", "second", "once"] {
        case.request(name, CHECK_CAPACITY, &[("three", 2)]);
        case.run_for(Span::secs(5));
    }
    assert_eq!(case.conditions("first"), ["Accepted", "Provisioned"]);
    assert_eq!(case.conditions("second"), ["Accepted"]);
    assert_eq!(case.conditions("once"), ["Accepted", "Failed"]);

    // The status alone keeps the booking.
    case.crash(Recovery::Empty);
    case.start();
    case.run_minutes(5);
    assert_eq!(case.conditions("second"), ["Accepted"]);
    case.run_minutes(12);
    assert_eq!(case.conditions("first"), ["Accepted", "BookingExpired", "Provisioned"]);
    assert_eq!((case.conditions("second"), case.bought("w")), (vec!["Accepted", "Provisioned"], 0));
}

#[test]
fn a_dry_run_writes_no_status_and_does_not_keep_trying_to() {
    let mut case = case_of([group("w")]);
    let mut settings = Settings { dry_run: true, ..Settings::default() };
    all_on(&mut settings);
    case.configure(settings);
    case.buffer("spare", chunks("three", 1));
    case.run_minutes(30);
    assert_eq!(*case.status(Kind::CapacityBuffer, "spare"), CapacityStatus::default());
    assert_eq!(case.actions().filter(|(_, one)| matches!(one, Action::Report { .. })).count(), 1);
}

#[test]
fn a_group_that_the_policy_sells_whole_is_given_back_if_part_of_it_fails() {
    let mut case = Case::with([SimGroup::new("tpu", 0..=4)], |settings| {
        let pool =
            NodePool { name: "tpu".into(), all_or_nothing: Some(true), ..Default::default() };
        settings.policy.node_pools.push(pool);
    });
    case.world.cloud.set_quota(Quota { machines: Some(2), ..Default::default() });
    case.add(Workload::deployment("train", 1));
    case.run_minutes(4);
    assert_eq!((case.bought("tpu"), case.size("tpu"), case.pending()), (4, 0, 1));
    assert!(case.moves("partial_group") > 0);

    case.world.cloud.set_quota(Quota::default());
    case.run_minutes(30);
    assert_eq!((case.size("tpu"), case.pending()), (4, 0));
}

#[test]
fn the_empty_nodes_of_a_whole_group_that_is_in_use_take_other_nodes_pods() {
    let whole = SimGroup::new("tpu", 0..=3).with(|tpu| tpu.group.options.all_or_nothing = true);
    let mut case = Case::with([whole, group("w")], allow_single_node);
    case.fill("tpu", 1, 4, &Workload::deployment("train", 0));
    let empty = case.add_nodes("tpu", 2);
    case.fill("w", 1, 2, &Workload::deployment("web", 0).cpu(500));
    case.run_minutes(1);
    assert_eq!(case.why_kept(&empty[0]), KeepReason::SoldWhole {});
    case.run_minutes(30);
    assert_eq!((case.size("tpu"), case.size("w"), case.pending()), (3, 0, 0));
    assert!(case.world.cluster.hosts().all(|host| !host.node.has_taint(CANDIDATE_TAINT)));
}

#[test]
fn a_booking_whose_room_is_taken_buys_it_again_under_its_own_name() {
    let mut case = Case::with([group("w")], |settings| {
        all_on(settings);
        headroom(10)(settings);
    });
    case.world.cluster.add_pod_template(&Workload::bare("three", 0).cpu(3000));
    case.add_nodes("w", 1);
    case.request("job", ATOMIC_SCALE_UP, &[("three", 1)]);
    case.run_minutes(1);
    case.add(Workload::deployment("web", 1).cpu(4000));
    case.run_minutes(3);
    let purposes = case.events().filter_map(|event| match event {
        Event::Planned { plan } => Some(plan.new_nodes[0].purpose),
        _ => None,
    });
    assert_eq!(purposes.collect::<Vec<_>>(), [Purpose::Request]);
}

#[test]
fn a_booking_that_was_used_is_not_bought_again_when_its_pods_have_gone() {
    let mut case = case_of([group("w")]);
    case.request("job", ATOMIC_SCALE_UP, &[("three", 2)]);
    case.run_minutes(3);
    let train = Workload::deployment("train", 2).cpu(3000);
    case.add(train.with(|train| train.spec.marks.consumes = Some("job".into())));
    case.run_minutes(1);
    case.scale("train", 0);
    case.run_minutes(1);
    case.add(Workload::deployment("web", 2).cpu(3000));
    case.run_minutes(3);
    assert_eq!((case.bought("w"), case.pending()), (2, 0));
}

#[test]
fn a_request_is_tried_as_soon_as_a_pause_is_lifted() {
    let mut case = case_of([group("w")]);
    let pause =
        Pause { scope: PauseScope::All, until: Timestamp::NEVER, reason: "".into(), invalid: None };
    case.world.cluster.set_pause(Some(pause));
    case.request("job", ATOMIC_SCALE_UP, &[("three", 2)]);
    case.run_minutes(30);
    assert_eq!(case.bought("w"), 0);
    case.world.cluster.set_pause(None);
    case.run_for(Span::secs(5));
    assert_eq!(case.bought("w"), 2);
}

#[test]
fn what_a_dry_run_pretended_is_done_as_soon_as_it_ends() {
    let mut case = case_of([group("w")]);
    let mut settings = Settings::default();
    all_on(&mut settings);
    case.configure(Settings { dry_run: true, ..settings.clone() });
    case.buffer("spare", chunks("three", 1));
    case.add(Workload::deployment("web", 1).cpu(3000));
    case.run_minutes(2);
    assert_eq!(case.size("w"), 0);
    case.configure(settings);
    case.run_for(Span::secs(5));
    assert_eq!((case.size("w"), case.chunk_count("spare")), (2, Some(1)));
}

#[test]
fn a_request_does_not_fail_for_a_template_that_may_not_be_read() {
    let mut case = case_of([group("w")]);
    case.world.cluster.rights.cannot_read_pod_templates = true;
    case.request("job", ATOMIC_SCALE_UP, &[("unread", 1)]);
    case.run_minutes(60);
    assert_eq!(case.conditions("job"), ["Accepted"]);
}

#[test]
fn a_request_gets_the_devices_that_its_template_claims_and_none_that_a_pod_holds() {
    let mut gpus = group("gpu").devices(2, "small");
    gpus.late.devices = Some(Span::minutes(4));
    let mut case = case_of([gpus, group("plain").price(0.1)]);
    let claiming = |name| Workload::deployment(name, 0).cpu(100).claim_devices(1, None);
    case.fill("gpu", 1, 2, &claiming("filler").with(|filler| filler.spec.priority = -100));
    let train = claiming("train").with(|train| train.spec.marks.consumes = Some("job".into()));
    case.world.cluster.add_pod_template(&train);
    case.add(train);
    case.request("job", ATOMIC_SCALE_UP, &[("train", 3)]);
    case.run_minutes(4);
    assert_eq!((case.bought("gpu"), case.conditions("job")), (2, vec!["Accepted"]));
    case.run_minutes(3);
    assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"]);
    case.scale("train", 3);
    case.run_minutes(2);
    assert_eq!((case.bought("gpu"), case.bought("plain"), case.pending()), (2, 0, 0));
}

#[test]
fn a_request_does_not_move_onto_the_machines_that_are_bought_for_headroom() {
    let groups = [group("a"), group("z").spot().price(0.3).boot(Span::minutes(3))];
    let mut case = Case::with(groups, |settings| {
        all_on(settings);
        headroom(100)(settings);
    });
    case.world.cluster.add_pod_template(&Workload::bare("whole", 0).cpu(4000));
    case.fill("a", 1, 1, &Workload::deployment("small", 0).cpu(100));
    case.request("job", ATOMIC_SCALE_UP, &[("whole", 4)]);
    case.run_for(Span::secs(10));
    case.add(Workload::deployment("web", 1).cpu(3000));
    case.run_for(Span::secs(30));
    assert_eq!((case.bought("z"), case.bought("a")), (4, 1));
}

#[test]
fn a_request_that_never_preempts_is_not_given_the_room_of_expendable_pods() {
    for (never_preempts, bought) in [(false, 0), (true, 1)] {
        let mut case = case_of([group("w")]);
        case.fill("w", 1, 1, &Workload::deployment("filler", 0).cpu(4000).priority(-100));
        let shy =
            Workload::bare("shy", 0).with(|shy| shy.spec.marks.never_preempts = never_preempts);
        case.world.cluster.add_pod_template(&shy);
        case.request("job", ATOMIC_SCALE_UP, &[("shy", 1)]);
        case.run_minutes(3);
        assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"]);
        assert_eq!(case.bought("w"), bought);
    }
}

#[test]
fn only_a_budget_that_names_unused_orders_holds_their_machines() {
    for (reasons, left) in [(vec![], 0), (vec!["unused_order".into()], 3)] {
        let mut case = Case::with([group("w")], |settings| {
            all_on(settings);
            let budget = DisruptionBudget {
                nodes: "0".into(),
                reasons: reasons.clone(),
                ..Default::default()
            };
            settings.policy.node_downscaler.evictor.disruption_budgets = vec![budget];
        });
        case.world.cluster.add_pod_template(&Workload::bare("three", 0).cpu(3000));
        case.request("job", ATOMIC_SCALE_UP, &[("three", 3)]);
        case.run_minutes(3);
        case.world.cluster.delete_object(Kind::ProvisioningRequest, "job");
        case.run_minutes(2);
        assert_eq!((case.bought("w"), case.size("w")), (3, left));
    }
}

/// A request for three nodes' worth of pods that never preempt, while expendable pods wait.
fn contested(fillers: u32, most: u32) -> Case {
    let mut case = case_of([SimGroup::new("w", 0..=most)]);
    case.add(Workload::deployment("filler", fillers).cpu(3000).priority(-100));
    let shy = Workload::bare("shy", 0).cpu(3000).with(|shy| shy.spec.marks.never_preempts = true);
    case.world.cluster.add_pod_template(&shy);
    case.request("job", ATOMIC_SCALE_UP, &[("shy", 3)]);
    case
}

#[test]
fn a_request_whose_machines_expendable_pods_would_take_buys_nothing_and_says_why() {
    // The first runs into the group's maximum, and the second into the limit on orders.
    for (fillers, most) in [(2, 4), (40, 50)] {
        let mut case = contested(fillers, most);
        case.run_minutes(6 * 60);
        assert_eq!(case.bought("w"), 0);
        let conditions = &case.status(Kind::ProvisioningRequest, "job").conditions;
        let said = "expendable pods such as default/filler";
        assert!(conditions.iter().any(|one| one.message.contains(said)), "{conditions:?}");

        case.scale("filler", 0);
        case.run_minutes(14);
        assert!(case.conditions("job").contains(&"Provisioned"));
    }
}

#[test]
fn a_request_that_has_missed_is_served_beside_the_expendable_pods_that_it_can_outbuy() {
    let mut case = contested(2, 5);
    case.world.cloud.set_supply("w", NO_QUOTA);
    case.run_minutes(2);
    assert_eq!(case.conditions("job"), ["Accepted"]);
    case.world.cloud.set_supply("w", Supply::Plenty);
    case.run_minutes(10);
    assert_eq!((case.conditions("job"), case.size("w")), (vec!["Accepted", "Provisioned"], 5));
}

#[test]
fn a_request_that_small_expendable_pods_might_leave_room_for_is_tried_only_until_it_has_missed() {
    for (has_missed, bought) in [(false, true), (true, false)] {
        let mut case = contested(0, 4);
        case.add(Workload::deployment("small", 3).cpu(1200).priority(-100));
        if has_missed {
            case.world.cloud.set_supply("w", NO_QUOTA);
            case.run_minutes(2);
            case.world.cloud.set_supply("w", Supply::Plenty);
        }
        case.run_minutes(10);
        assert_eq!(case.size("w") > 0, bought);
    }
}

#[test]
fn a_request_goes_to_a_dearer_group_that_expendable_pods_cannot_use() {
    let mut case = case_of([group("cheap"), group("dear").price(2.0)]);
    case.add(Workload::deployment("filler", 40).cpu(3000).priority(-100).select("pool", "cheap"));
    // This one displaces nothing.
    case.add(Workload::deployment("tiny", 1).cpu(100).priority(-100).select("pool", "dear"));
    let shy = Workload::bare("shy", 0).cpu(3000).with(|shy| shy.spec.marks.never_preempts = true);
    case.world.cluster.add_pod_template(&shy);
    case.request("job", ATOMIC_SCALE_UP, &[("shy", 2)]);
    case.run_minutes(5);
    assert_eq!((case.bought("cheap"), case.bought("dear")), (0, 2));
    assert_eq!(case.conditions("job"), ["Accepted", "Provisioned"]);
}

#[test]
fn a_request_under_a_memory_limit_gets_the_dearer_machines_that_fit_in_it() {
    let groups = [group("roomy").memory_gib(32).price(0.5), group("lean").memory_gib(8)];
    let mut case = Case::with(groups, |settings| {
        all_on(settings);
        settings.memory_total.max = 40;
    });
    case.world.cluster.add_pod_template(&Workload::bare("three", 0).cpu(3000));
    case.request("job", ATOMIC_SCALE_UP, &[("three", 4)]);
    case.run_minutes(3);
    assert_eq!((case.bought("lean"), case.conditions("job").len()), (4, 2));
}
