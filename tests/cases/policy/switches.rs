use super::*;

const SCOPED: &str = "scheduling.cast.ai/scoped-autoscaler";

#[test]
fn switches_and_ceilings_decide_how_many_machines_are_bought() {
    check(
        |yaml| {
            sizes_for(
                [group("w")],
                [big("web", 4), big("scoped", 1).tolerate(SCOPED)],
                policy(yaml),
            )[0]
        },
        [
            ("", 5),
            ("enabled: false", 0),
            ("unschedulable_pods: {enabled: false}", 0),
            ("is_scoped_mode: true", 1),
            ("cluster_limits: {cpu: {max_cores: 11}}", 2),
            ("cluster_limits: {enabled: false, cpu: {max_cores: 11}}", 5),
            ("cluster_autoscaling: {enabled: true, max_cpu_cores: 12, max_memory_gb: 999}", 3),
            ("cluster_autoscaling: {enabled: true, max_cpu_cores: 99, max_memory_gb: 64}", 4),
            ("node_pools: [{name: w, autoscaling: false}]", 0),
            ("node_pools: [{name: w, max_count: 2}]", 2),
        ],
    );
}

#[test]
fn switches_and_floors_decide_how_many_empty_nodes_stay() {
    let left = |yaml: &str| {
        let mut case = Case::with([group("w").resource(NVIDIA_GPU, 1)], policy(yaml));
        case.add_nodes("w", 5);
        case.run_minutes(15);
        case.size("w")
    };
    let gke = |floor| {
        format!(
            "cluster_autoscaling: {{enabled: true, max_cpu_cores: 99, max_memory_gb: 999, {floor}}}"
        )
    };
    check(
        left,
        [
            ("", 0),
            ("enabled: false", 5),
            ("is_scoped_mode: true", 5),
            ("node_downscaler: {enabled: false}", 5),
            ("node_downscaler: {empty_nodes: {enabled: false}}", 5),
            ("cluster_limits: {cpu: {min_cores: 5}}", 2),
            (&gke("min_cpu_cores: 12"), 3),
            (&gke("min_memory_gb: 16"), 1),
            (&gke("gpu_resources: [{resource_type: nvidia.com/gpu, minimum: 4, maximum: 9}]"), 4),
            ("node_pools: [{name: w, autoscaling: false}]", 5),
            ("node_pools: [{name: w, min_count: 2}]", 2),
        ],
    );
}

#[test]
fn delays_decide_when_an_empty_node_goes() {
    let minutes = |yaml: &str| {
        let mut case = Case::with([group("w")], policy(yaml));
        case.add_nodes("w", 1);
        case.run_minutes(15);
        minutes_to_removal(&case)
    };
    check(
        minutes,
        [
            ("", Some(10)),
            ("node_downscaler: {empty_nodes: {delay_seconds: 120}}", Some(2)),
            ("cluster_autoscaling: {autoscaling_profile: OPTIMIZE_UTILIZATION}", Some(5)),
        ],
    );
}

fn pool() -> [SimGroup; 2] {
    let in_pool = |this: &mut SimGroup| {
        this.group.pool = Some(Pool { name: "web".into(), ..Default::default() })
    };
    [group("a").zone("a").with(in_pool), group("b").zone("b").price(1.1).with(in_pool)]
}

#[test]
fn a_pool_is_bounded_by_zone_or_in_total_and_may_be_evened_out() {
    let entry = |keys: &str| policy(&format!("node_pools: [{{name: web, {keys}}}]"));
    check(
        |keys| sizes_for(pool(), [big("web", 4)], entry(keys)),
        [
            ("location_policy: ANY", [4, 0]),
            ("location_policy: BALANCED", [2, 2]),
            ("max_count: 3", [3, 1]),
            ("total_max_count: 3", [3, 0]),
        ],
    );
    let mut case = Case::with(pool(), entry("total_min_count: 3"));
    case.add_nodes("a", 2);
    case.add_nodes("b", 2);
    case.run_minutes(15);
    assert_eq!(case.size("a") + case.size("b"), 3);
}

#[test]
fn node_constraints_bound_the_machine_even_at_a_higher_price() {
    let sizes = |keys: &str| {
        let groups = [
            group("s").price(3.0),
            group("m").cpus(8).memory_gib(32),
            group("l").cpus(16).memory_gib(64).price(2.0),
        ];
        sizes_for(
            groups,
            [big("web", 1)],
            policy(&format!("unschedulable_pods: {{node_constraints: {{{keys}}}}}")),
        )
    };
    check(
        sizes,
        [
            ("enabled: false, min_cpu_cores: 9", [0, 1, 0]),
            ("enabled: true, min_cpu_cores: 8, max_cpu_cores: 8", [0, 1, 0]),
            ("enabled: true, min_cpu_cores: 9", [0, 0, 1]),
            ("enabled: true, max_cpu_cores: 7", [1, 0, 0]),
            ("enabled: true, min_ram_mib: 40000", [0, 0, 1]),
            ("enabled: true, max_ram_mib: 32767", [1, 0, 0]),
        ],
    );
}

#[test]
fn each_headroom_buys_its_own_kind_of_machine() {
    let sizes = |keys: &str| {
        let mut case = Case::with(
            [group("demand"), group("spot").spot()],
            policy(&format!("unschedulable_pods: {{{keys}}}")),
        );
        for id in ["demand", "spot"] {
            case.fill(id, 2, 4, &Workload::deployment(id, 0).memory_mib(4096));
        }
        case.run_minutes(60);
        (case.bought("demand"), case.bought("spot"), first_removal(&case))
    };
    check(
        sizes,
        [
            ("headroom: {cpu_percentage: 50}", (1, 0, None)),
            ("headroom: {memory_percentage: 100}", (2, 0, None)),
            ("headroom: {enabled: false, cpu_percentage: 50}", (0, 0, None)),
            ("headroom_spot: {cpu_percentage: 100}", (0, 2, None)),
            ("headroom_spot: {memory_percentage: 50}", (0, 1, None)),
            ("headroom_spot: {enabled: false, memory_percentage: 50}", (0, 0, None)),
        ],
    );
}

#[test]
fn the_pinner_binds_planned_pods_unless_it_is_off() {
    let binds = |yaml: &str| {
        let mut case = Case::with([group("w")], policy(yaml));
        case.add(big("web", 2));
        case.run_minutes(5);
        (
            case.actions().filter(|(_, action)| matches!(action, Action::Bind { .. })).count(),
            case.pending(),
        )
    };
    check(binds, [("", (2, 0)), ("unschedulable_pods: {pod_pinner: {enabled: false}}", (0, 0))]);
}
