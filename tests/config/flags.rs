use plimsoll::{
    config::{Bounds, Class, Config, Expander, LockKind, Shape, flags},
    model::Span,
};

use crate::{assert_says, load, load_with, sample, saved};

/// The name, Go type (`?` if unknown) and default of each of Cluster Autoscaler's flags.
fn upstream() -> Vec<[String; 3]> {
    let row =
        |line: &str| line.split('\t').map(String::from).collect::<Vec<_>>().try_into().unwrap();
    sample("cluster-autoscaler-flags.tsv").lines().skip(1).map(row).collect()
}

#[test]
fn every_upstream_flag_is_classed_with_its_own_type() {
    for [name, kind, _] in upstream() {
        let shape = flags().get(&name).unwrap_or_else(|| panic!("--{name} is not classed")).shape;
        let fits = match kind.as_str() {
            "bool" => matches!(shape, Shape::Switch),
            "int" | "uint" => matches!(shape, Shape::Integer { .. }),
            "float" => matches!(shape, Shape::Number),
            "duration" => matches!(shape, Shape::Duration),
            "repeatable" | "list" => matches!(shape, Shape::List(_) | Shape::Map(_)),
            "?" => true,
            _ => !matches!(shape, Shape::Switch),
        };
        assert!(fits, "--{name} is {kind}, not {shape:?}");
    }
}

#[test]
fn upstream_defaults_are_ours_but_for_the_documented_few() {
    let mut differ = Vec::new();
    for [name, kind, default] in upstream() {
        let zero = match (flags()[&name].shape, kind.as_str()) {
            (Shape::Switch, _) => "false",
            (Shape::Integer { .. }, _) => "0",
            (_, "repeatable") if name == "gpu-total" => continue,
            _ => "",
        };
        let value = if default.is_empty() { zero } else { &default };
        if !load(&format!("--{name}={value}"))
            .is_ok_and(|loaded| loaded.config == Config::default())
        {
            differ.push(name);
        }
    }
    let documented = ["blocking-system-pod-distruption-timeout", "cloud-provider", "user-agent"];
    assert_eq!(differ, documented);
}

#[test]
fn each_honoured_switch_changes_the_configuration() {
    for (name, flag) in flags() {
        if let (Class::Honoured(_), Shape::Switch) = (flag.class, flag.shape) {
            let [on, off] = ["", "=false"].map(|value| load(&format!("--{name}{value}")).unwrap());
            assert_ne!(on.config, off.config, "--{name}");
        }
    }
}

#[test]
fn spellings_that_go_accepts_mean_the_same() {
    for (plain, others) in [
        (
            "--max-nodes-total=16",
            &["--max-nodes-total 16", "--max_nodes_total=0x10", "--max-nodes-total=020"][..],
        ),
        ("--max-nodes-total=2", &["--max-nodes-total=1 --max-nodes-total=2"]),
        (
            "--dry-run=true",
            &["--dry-run", "--dry-run=True", "--dry-run=1", "--dry-run=F --dry-run", "-dry-run"],
        ),
        ("--v=4", &["-v=4", "-v 4", "-v4", "--v 4"]),
        ("--scan-interval=5400s", &["--scan-interval=1h30m", "--scan-interval 1.5h"]),
        ("--expendable-pods-priority-cutoff=-5", &["--expendable-pods-priority-cutoff -5"]),
        ("--startup-taint=a --startup-taint=b", &["--startup-taint=b --ignore-taint=a"]),
        (
            "--bypassed-scheduler-names=a,b",
            &["--bypassed-scheduler-names=a --bypassed-scheduler-names=b"],
        ),
        ("--expander=price", &["--expander=random,priority --expander=price"]),
        (
            "--scale-down-delay-after-add=1m",
            &["--scale-down-delay=1m", "--scale-down-delay-after-add=1m --scale-down-delay=2m"],
        ),
        ("--max-scale-down-parallelism=3", &["--max-empty-bulk-delete=3"]),
    ] {
        let wanted = load(plain).unwrap().config;
        assert_ne!(wanted, Config::default(), "{plain}");
        for other in others {
            assert_eq!(load(other).unwrap().config, wanted, "{other}");
        }
    }
}

#[test]
fn compound_values_are_taken_apart() {
    let arguments = "--cores-total=8:64 --gpu-total=l4:0:8 --gpu-total=a100:1:2 \
        --expander=priority,least-nodes --node-group-auto-discovery=asg:tag=a,b=c \
        --max-autoprovisioned-node-group-count=4";
    let Config { settings, runtime } = load(arguments).unwrap().config;
    assert_eq!(settings.cores_total, Bounds { min: 8, max: 64 });
    assert_eq!(settings.gpu_total["l4"], Bounds { min: 0, max: 8 });
    assert_eq!(settings.gpu_total["a100"], Bounds { min: 1, max: 2 });
    assert_eq!(settings.expander, [Expander::Priority, Expander::LeastNodes]);
    assert_eq!(settings.policy.cluster_autoscaling.max_groups, 4);
    assert_eq!(runtime.node_group_auto_discovery, ["asg:tag=a,b=c"]);
}

#[test]
fn okd_arguments_load() {
    let arguments = sample("okd-args.txt");
    let loaded = load(arguments.split_once('\n').unwrap().1).unwrap();
    let Config { settings, runtime } = loaded.config;
    assert!(!settings.skip_nodes_with_local_storage);
    assert_eq!(settings.scale_down_delay_after_add, Span::minutes(8));
    assert_eq!(settings.scale_down_unneeded_time, Span::minutes(90));
    assert_eq!(runtime.leader_elect_resource_lock, LockKind::ConfigMaps);
    assert_eq!(runtime.nodes, ["0:6:compute-a", "2:12:compute-b"]);
    assert_eq!(loaded.notes.len(), 1);
    assert_says(&loaded.notes[0], "--alsologtostderr not needed here: logs");
}

#[test]
fn an_unsupported_flag_is_refused_only_if_it_asks_for_something() {
    for harmless in [
        "--node-autoprovisioning-enabled=False",
        "--node-autoprovisioning-enabled --node-autoprovisioning-enabled=0",
        "--estimator=binpacking --scheduler-config-file=",
    ] {
        assert_eq!(load(harmless).unwrap().config, Config::default(), "{harmless}");
    }
    for asking in
        ["--node-autoprovisioning-enabled", "--estimator=basic", "--grpc-expander-url=x:1"]
    {
        assert_says(&load(asking).unwrap_err().to_string(), "not supported, because");
    }
}

#[test]
fn a_bad_flag_is_named_with_its_fault() {
    for (arguments, wanted) in [
        (
            "--scale-down-uneeded-time 1m",
            "--scale-down-uneeded-time: unknown flag: did you mean --scale-down-unneeded-time?",
        ),
        ("--zzz", "--zzz: unknown flag: `plimsoll run --help-all` lists them"),
        (
            "--scale-down-enabled false",
            "--scale-down-enabled: a switch takes its value after `=`: write --scale-down-enabled=false",
        ),
        ("--dry-run=maybe", "--dry-run: \"maybe\" is not true or false"),
        ("--nodes --dry-run", "--nodes: needs a value"),
        ("workers", "\"workers\" is not a flag: flags start with --"),
        (
            "--nodes=5:1:w --nodes=1:2:x",
            "--nodes: \"5:1:w\": min is above max; lower the one or raise the other",
        ),
        ("--nodes=1:w", "--nodes: \"1:w\": write it as min:max:name, like 1:10:workers"),
        ("--cores-total=64", "--cores-total: \"64\" is not min:max"),
        ("--max-nodes-total=-1", "--max-nodes-total: -1 is not between 0 and 4294967295"),
        (
            "--scale-down-utilization-threshold=50",
            "--scale-down-utilization-threshold: 50 is not between 0 and 1",
        ),
        ("--kube-client-burst=many", "--kube-client-burst: \"many\" is not a whole number"),
        (
            "--cloud-provider=magnun",
            "--cloud-provider: there is no provider \"magnun\": did you mean magnum?",
        ),
        (
            "--cloud-provider=gke --aws-interruption-queue=q",
            "--aws-interruption-queue: works only with the provider aws, not with \"gke\"",
        ),
        (
            "--leader-elect-renew-deadline=20s",
            "--leader-elect-renew-deadline: 20s must be shorter than leader_elect_lease_duration, 15s",
        ),
        ("--nats-url=n --nats-cert=c", "--nats-cert: needs nats_key"),
    ] {
        assert_eq!(load(arguments).unwrap_err().to_string(), wanted);
    }
}

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let file = saved("max_nodes_total: 1\nv: 1\nmin_replica_count: 1\nnodes: ['0:1:file']\n");
    let variables = [
        ("PLIMSOLL_CONFIG", file.path().to_str().unwrap()),
        ("PLIMSOLL_MAX_NODES_TOTAL", "2"),
        ("PLIMSOLL_V", "2"),
        ("PLIMSOLL_MIN_REPLICA_COUNT", ""),
        ("PLIMSOLL_NODES", "0:1:a 0:2:b"),
        ("NODE_NAME", "here"),
    ];
    let Config { settings, runtime } = load_with("--max-nodes-total=3", &variables).unwrap().config;
    assert_eq!((settings.max_nodes_total, runtime.v, settings.min_replica_count), (3, 2, 1));
    assert_eq!(runtime.nodes, ["0:1:a", "0:2:b"]);
    assert_eq!(settings.own_node.as_deref(), Some("here"));
}

#[test]
fn an_empty_file_is_taken_for_a_failed_export() {
    let with = |text| {
        let file = saved(text);
        load(&format!("--config={}", file.path().display()))
    };
    assert_says(&with("\n").unwrap_err().to_string(), "is empty");
    assert_eq!(with("{}").unwrap().config, Config::default());
}

#[test]
fn variables_of_a_service_are_passed_over_and_misspelt_ones_noted() {
    let variables = [
        ("PLIMSOLL_PORT", "tcp://10.0.0.1:8085"),
        ("PLIMSOLL_NATS_PORT", "tcp://10.0.0.2:4222"),
        ("PLIMSOLL_SERVICE_HOST", "10.0.0.1"),
        ("PLIMSOLL_DRYRUN", "true"),
    ];
    let notes = load_with("", &variables).unwrap().notes;
    assert_eq!(notes, ["PLIMSOLL_DRYRUN is not a setting: did you mean PLIMSOLL_DRY_RUN?"]);
    let error = load_with("", &[("PLIMSOLL_SCAN_INTERVAL", "10")]).unwrap_err();
    assert_says(&error.to_string(), "PLIMSOLL_SCAN_INTERVAL: \"10\" is not a duration");
}

#[test]
fn a_setting_that_another_overrules_gets_a_note() {
    for (keys, flag, key) in [
        ("steering: {soft_taints: true}", "--max-bulk-soft-taint-count=0", "steering.soft_taints"),
        ("evictor: {eviction_cost: 5m}", "", "evictor.eviction_cost"),
        ("evictor: {payback_period: 2h}", "", "evictor.payback_period"),
        (
            "evictor: {enabled: true, eviction_cost: 5m}",
            "--scale-down-delay-after-add=30m",
            "scale_down_delay_after_add",
        ),
    ] {
        let file = saved(format!("policy: {{node_downscaler: {{{keys}}}}}"));
        let notes = load(&format!("--config={} {flag}", file.path().display())).unwrap().notes;
        assert_eq!(notes.len(), 1, "{notes:?}");
        assert_says(&notes[0], &format!("{key} has no effect"));
    }
    assert_eq!(load("--config=config/savings.yaml").unwrap().notes, [""; 0]);
}

#[test]
fn drain_priorities_are_tiers_as_the_kubelet_has_them() {
    let settings = load("--drain-priority-config=10000:20,0:60,1000:100").unwrap().config.settings;
    let graces = [-5, 0, 999, 1000, 2_000_000].map(|pod| settings.drain_tier(pod).grace_seconds);
    assert_eq!(graces, [60, 60, 60, 100, 20]);
    for (flags, fault) in [
        ("10:20,30", "\"30\" is not PRIORITY:SECONDS"),
        ("10:20,10:30", "the priority 10 is listed twice"),
        ("10:20 --max-graceful-termination-sec=5", "give either this or"),
    ] {
        let error = load(&format!("--drain-priority-config={flags}")).err().unwrap();
        assert_says(&error.to_string(), fault);
    }
}
