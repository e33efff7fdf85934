//! Workloads that were written for Karpenter, on groups whose nodes lack its label.

use super::*;

fn groups() -> [SimGroup; 2] {
    [group("demand"), group("spot").spot().price(0.30)]
}

fn selecting(value: &str, replicas: u32) -> Workload {
    big(value, replicas).select(CAPACITY_TYPE_LABEL, value)
}

fn with_affinity(name: &str, operator: Operator, values: &[&str]) -> Workload {
    let values = values.iter().map(|&value| value.into()).collect();
    let labels = Selector(vec![Requirement { key: CAPACITY_TYPE_LABEL.into(), operator, values }]);
    big(name, 1).with(|it| it.spec.node_affinity = vec![NodeTerm { labels, name: vec![] }])
}

fn labellings(case: &Case) -> usize {
    case.actions().filter(|(_, action)| matches!(action, Action::Label { .. })).count()
}

#[test]
fn pods_get_the_capacity_type_that_they_select() {
    let scene = |keys: &str| {
        let mut case = Case::with(groups(), policy(&format!("spot_instances: {{{keys}}}")));
        case.add(selecting("spot", 3));
        case.add(selecting("on-demand", 1));
        case.add(with_affinity("not-spot", Operator::NotIn, &["spot"]));
        case.add(with_affinity("either", Operator::In, &["on-demand", "spot"]));
        case.run_minutes(10);
        (case.bought("demand"), case.bought("spot"), case.pending(), labellings(&case))
    };
    check(
        scene,
        [
            ("", (2, 4, 0, 6)),
            ("enabled: true", (2, 4, 0, 6)),
            ("enabled: false", (3, 0, 3, 3)),
            ("label_capacity_type: false", (0, 1, 5, 0)),
        ],
    );
}

#[test]
fn nodes_that_exist_are_labelled_only_when_a_pod_asks_and_nothing_is_bought() {
    let mut case = Case::new(groups());
    case.fill("spot", 2, 1, &Workload::deployment("web", 2));
    case.run_minutes(1);
    assert_eq!(labellings(&case), 0);
    case.add(selecting("spot", 2));
    case.run_minutes(6);
    assert_eq!((case.orders().len(), case.pending(), labellings(&case)), (0, 0, 2));
    // The label is ours, so it is not taken for one that the group's next node comes with.
    let learned = case.state().cloud.groups[&GroupId::from("spot")].learned.clone().unwrap();
    assert_eq!(learned.labels.get(CAPACITY_TYPE_LABEL), None);
}

#[test]
fn a_groups_own_labels_decide_where_the_provider_cannot_tell() {
    for (key, value) in [(CAPACITY_TYPE_LABEL, "spot"), (OPENSHIFT_SPOT_LABEL, "")] {
        let groups = [group("demand"), group("cheap").label(key, value).price(0.30)];
        let workloads = [selecting("spot", 2), selecting("on-demand", 1)];
        assert_eq!(sizes_for(groups, workloads, |_| {}), [1, 2], "{key}");
    }
}

#[test]
fn a_pod_that_keeps_off_karpenters_nodes_stops_the_labelling_unless_it_is_asked_for() {
    let scene = |keys: &str| {
        let mut case = Case::with(groups(), policy(&format!("spot_instances: {{{keys}}}")));
        case.add(with_affinity("shy", Operator::DoesNotExist, &[]));
        case.run_minutes(3);
        case.add(selecting("on-demand", 1));
        case.run_minutes(3);
        (case.bought("demand"), case.bought("spot"))
    };
    check(scene, [("", (0, 1)), ("label_capacity_type: true", (1, 0))]);
}

#[test]
fn a_template_for_any_pod_creates_spot_groups_that_need_no_toleration() {
    let scene = |keys: &str| {
        let limits = "enabled: true, max_cpu_cores: 99, max_memory_gb: 999";
        let template = "name: t, custom_labels: {team: a}, constraints: {spot: true}";
        let yaml =
            format!("cluster_autoscaling: {{{limits}}}, node_templates: [{{{template}, {keys}}}]");
        let mut case = Case::with([], policy(&yaml));
        case.world.cloud.catalog = groups().iter().map(SimGroup::offering).collect();
        case.add(selecting("spot", 1));
        case.add(selecting("on-demand", 1));
        case.run_minutes(10);
        case.pending()
    };
    check(scene, [("for_any_pod: false", 2), ("for_any_pod: true", 0)]);
}
