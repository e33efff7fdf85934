use super::*;

const LIMITS: &str = "enabled: true, max_cpu_cores: 999, max_memory_gb: 9999";
const SPOT: &str = "scheduling.cast.ai/spot";

fn catalog() -> Vec<Offering> {
    let kind = |name: &str, cpus, gib, price| {
        group(name).cpus(cpus).memory_gib(gib).zone("a").price(price)
    };
    let mut all: Vec<_> = [
        kind("e-8", 8, 32, 2.0),
        kind("n-6", 6, 48, 2.2),
        kind("n-12", 12, 24, 2.4),
        kind("far-8", 8, 32, 2.6).zone("b"),
        kind("arm-8", 8, 32, 1.8).label(ARCH_LABEL, "arm64"),
        kind("spot-8", 8, 32, 0.7).spot(),
        kind("gpu-8", 8, 32, 9.0).resource(NVIDIA_GPU, 1),
    ]
    .iter()
    .map(SimGroup::offering)
    .collect();
    all.push(Offering { custom: true, ..kind("custom-5", 5, 4, 1.2).offering() });
    all
}

fn run(yaml: &str, existing: SimGroup, workloads: &[Workload]) -> Case {
    let mut case = Case::with([existing], policy(yaml));
    case.world.cloud.catalog = catalog();
    workloads.iter().for_each(|workload| case.add(workload.clone()));
    case.run_minutes(5);
    case
}

fn created(case: &Case) -> Vec<&GroupSpec> {
    case.actions()
        .filter_map(
            |(_, action)| {
                if let Action::CreateGroup { spec } = action { Some(&**spec) } else { None }
            },
        )
        .collect()
}

/// The machine types of the groups that were created, once the pods run on them.
fn types(yaml: &str, workloads: &[Workload]) -> String {
    let case = run(yaml, group("w"), workloads);
    let types: Vec<_> = created(&case).iter().map(|spec| spec.machine_type.as_str()).collect();
    assert!(types.is_empty() || case.pending() < workloads.len());
    types.join(" ")
}

fn wide() -> Workload {
    Workload::deployment("wide", 1).cpu(5000)
}

fn provisioning(keys: &str) -> String {
    format!("cluster_autoscaling: {{{LIMITS}}}, {keys}")
}

#[test]
fn a_group_is_created_only_when_enabled_and_within_its_caps() {
    let (on, gpu) = (
        |keys| format!("cluster_autoscaling: {{{LIMITS}, {keys}}}"),
        wide().with(|this| this.spec.requests.set(NVIDIA_GPU, 1)),
    );
    check(
        |yaml| types(yaml, &[wide()]),
        [
            ("", String::new()),
            (&on(""), "e-8".into()),
            (
                &provisioning("unschedulable_pods: {custom_instances_enabled: true}"),
                "custom-5".into(),
            ),
            (
                &provisioning(
                    "unschedulable_pods: {node_constraints: {enabled: true, min_cpu_cores: 9}}",
                ),
                "n-12".into(),
            ),
        ],
    );
    let listed = |maximum| {
        on(&*format!("gpu_resources: [{{resource_type: nvidia.com/gpu, maximum: {maximum}}}]")
            .leak())
    };
    check(
        |yaml| types(yaml, std::slice::from_ref(&gpu)),
        [(&on(""), String::new()), (&listed(0), String::new()), (&listed(1), "gpu-8".into())],
    );
    let two = [wide().select(ZONE_LABEL, "b"), Workload::deployment("huge", 1).cpu(12_000)];
    check(|yaml| types(yaml, &two).split(' ').count(), [(&on(""), 2), (&on("max_groups: 1"), 1)]);
}

#[test]
fn a_new_shape_must_be_clearly_cheaper_than_a_group_that_fits() {
    let groups_made =
        |price| created(&run(&provisioning(""), group("w").cpus(8).price(price), &[wide()])).len();
    assert_eq!((groups_made(2.3), groups_made(2.4)), (0, 1));
}

#[test]
fn a_templates_constraints_bound_what_is_made() {
    let made = |keys: &str| {
        let yaml = provisioning(&format!(
            "spot_instances: {{enabled: true}}, node_templates: [{{name: t, constraints: {{{keys}}}}}]"
        ));
        types(&yaml, &[wide().tolerate(SPOT)])
    };
    for (keys, machine_type) in [
        ("", "e-8"),
        ("min_cpu: 9", "n-12"),
        ("max_cpu: 7", "n-6"),
        ("min_memory: 40000", "n-6"),
        ("max_memory: 30000", "n-12"),
        ("spot: true", "spot-8"),
        ("spot: true, on_demand: false, max_cpu: 7", ""),
        ("azs: [b]", "far-8"),
        ("architectures: [arm64]", "arm-8"),
        ("instance_families: {include: [far]}", "far-8"),
        ("instance_families: {exclude: [e]}", "n-6"),
    ] {
        assert_eq!(made(keys), machine_type, "with {{{keys}}}");
    }
}

#[test]
fn a_pod_picks_a_template_by_its_name_by_all_its_labels_or_with_partial_matching_by_some() {
    let template = "node_templates: [{name: t, custom_labels: {team: ml, tier: gold}}]";
    let picks = |keys: &str, pod: Workload| {
        !types(&provisioning(&format!("{template}, {keys}")), &[pod]).is_empty()
    };
    let (some, partial) =
        (|| wide().select("team", "ml"), "node_templates_partial_matching_enabled: true");
    assert!(picks("", some().select("tier", "gold")));
    assert!(picks("", wide().select("scheduling.cast.ai/node-template", "t")));
    assert!(picks(partial, some()));
    assert!(!picks("", some()));
    assert!(!picks(partial, wide()));
}

#[test]
fn created_groups_carry_the_templates_taints_and_the_scoped_one() {
    let taints = |keys: &str| {
        let tolerant = wide().tolerate("").tolerate("scheduling.cast.ai/scoped-autoscaler");
        let case = run(&provisioning(keys), group("w"), &[tolerant]);
        created(&case)[0].taints.iter().map(|taint| taint.key.to_string()).collect::<String>()
    };
    check(
        taints,
        [
            ("node_templates: [{name: t}]", String::new()),
            (
                "node_templates: [{name: t, should_taint: true}]",
                "scheduling.cast.ai/node-template".into(),
            ),
            (
                "node_templates: [{name: t, custom_taints: [{key: own, effect: NoSchedule}]}]",
                "own".into(),
            ),
            ("is_scoped_mode: true", "scheduling.cast.ai/scoped-autoscaler".into()),
        ],
    );
}

#[test]
fn only_our_own_group_is_deleted_once_it_has_stayed_empty_even_with_a_lost_journal() {
    let minutes_empty = |keys: &str| {
        let mut case =
            run(&format!("cluster_autoscaling: {{{LIMITS}, {keys}}}"), group("w"), &[wide()]);
        let ours = GroupId(created(&case)[0].name.clone());
        case.crash(Recovery::Empty);
        case.start();
        case.scale("wide", 0);
        case.run_minutes(90);
        let deletions: Vec<_> = case
            .actions()
            .filter(|(_, action)| matches!(action, Action::DeleteGroup { .. }))
            .collect();
        assert_eq!(
            deletions.iter().map(|(_, action)| action.group()).collect::<Vec<_>>(),
            [Some(&ours)]
        );
        deletions[0].0.since(START + first_removal(&case).unwrap()).0.as_secs() / 60
    };
    check(minutes_empty, [("", 10), ("empty_group_delay: 30m", 30)]);
}
