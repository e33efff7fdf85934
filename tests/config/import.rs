use plimsoll::config::{Config, Policy, import, import_file};
use serde_json::{Value, json};

use crate::{assert_says, encodings, sample, saved};

/// The `policy:` that is printed, and the lines for standard error.
fn imported(text: &str) -> (Value, String) {
    let imported = import(text, None).unwrap_or_else(|error| panic!("{error}"));
    let notes: Vec<_> = imported.notes.iter().map(|note| note.describe(None)).collect();
    (imported.values["policy"].clone(), notes.join("\n"))
}

fn refusal(text: &str) -> String {
    import(text, None).expect_err(text).to_string()
}

fn resource(body: &str) -> String {
    format!("resource \"castai_autoscaler\" \"a\" {{\n{body}\n}}\n")
}

#[test]
fn terraform_blocks_are_carried_over_with_the_defaults_written_out() {
    let (policy, notes) = imported(&sample("castai.tf"));
    let wanted = json!({
        "enabled": true,
        "is_scoped_mode": false,
        "node_templates_partial_matching_enabled": false,
        "cluster_limits": {"enabled": true, "cpu": {"min_cores": 8, "max_cores": 640}},
        "unschedulable_pods": {
            "enabled": true,
            "custom_instances_enabled": false,
            "headroom": {"enabled": true, "cpu_percentage": 15, "memory_percentage": 5},
            "headroom_spot": {"enabled": false},
            "node_constraints": {
                "enabled": true,
                "min_cpu_cores": 4, "max_cpu_cores": 48,
                "min_ram_mib": 8192, "max_ram_mib": 262_144,
            },
            "pod_pinner": {"enabled": true},
        },
        "spot_instances": {
            "enabled": true,
            "max_reclaim_rate": 12,
            "spot_diversity_enabled": true,
            "spot_diversity_price_increase_limit": 25,
            "spot_backups": {"enabled": true, "spot_backup_restore_rate_seconds": 900},
            "spot_interruption_predictions": {
                "enabled": true,
                "spot_interruption_predictions_type": "AWSRebalanceRecommendations",
            },
        },
        "node_downscaler": {
            "enabled": true,
            "empty_nodes": {"enabled": true, "delay_seconds": 120},
            "evictor": {
                "enabled": true, "dry_run": false, "aggressive_mode": false, "scoped_mode": false,
                "cycle_interval": "2m30s",
                "node_grace_period_minutes": 7,
                "pod_eviction_failure_back_off_interval": "20s",
                "ignore_pod_disruption_budgets": false,
            },
        },
    });
    assert_eq!(policy, wanted);
    let left = "line 7: cluster_id: not carried over: it concerns only Terraform\n\
        line 65: timeouts: not carried over: it concerns only Terraform";
    assert_eq!(notes, left);
}

#[test]
fn policy_json_is_read_in_either_spelling() {
    let (policy, notes) = imported(&sample("castai-policy.json"));
    let policy: Policy = serde_json::from_value(policy).unwrap();
    let size = &policy.unschedulable_pods.node_constraints;
    assert_eq!((size.min_ram_mib, size.max_ram_mib), (Some(8192), Some(196_608)));
    assert!(policy.is_scoped_mode && policy.node_downscaler.evictor.dry_run);
    assert_eq!(policy.unschedulable_pods.headroom_spot.cpu_percentage, 20);
    assert_says(&notes, "line 9: unschedulablePods.diskGibToCpuRatio: not carried over");
    assert_says(&notes, "line 14: nodeDownscaler.evictor.status: not carried over");

    for (limit, kind) in [
        ("spotDiversityPriceIncreaseLimitPercent", "type"),
        ("spotDiversityPriceIncrease", "spotInterruptionPredictionsType"),
    ] {
        let predictions = json!({kind: "AWSRebalanceRecommendations"});
        let json = json!({"spotInstances": {limit: 7, "spotInterruptionPredictions": predictions}});
        let spot = &imported(&json.to_string()).0["spot_instances"];
        assert_eq!(spot["spot_diversity_price_increase_limit"], 7);
        let kind = &spot["spot_interruption_predictions"]["spot_interruption_predictions_type"];
        assert_eq!(kind, "AWSRebalanceRecommendations");
    }
}

#[test]
fn every_way_to_give_a_policy_gives_the_same() {
    let json = sample("castai-policy.json");
    let wanted = imported(&json).0;
    for text in [
        format!("// Exported.\n{}", json.replace("120 }", "\"120\", } /* two minutes */")),
        json.replace("  ", "\t"),
        resource(&format!("autoscaler_policies_json = <<-EOT\n{json}EOT")),
        resource(&format!("autoscaler_policies_json = {}", json!(json))),
        resource(&format!("autoscaler_policies_json = jsonencode({json})")),
        format!("module \"castai\" {{\nautoscaler_settings = {json}}}"),
        json!({"resource": {"castai_autoscaler": {"a": {"autoscaler_policies_json": json}}}})
            .to_string(),
    ] {
        assert_eq!(imported(&text).0, wanted, "{text}");
    }
}

#[test]
fn the_way_a_source_was_saved_makes_no_difference() {
    for name in ["castai.tf", "castai-policy.json", "gke.tfvars", "templates.tf"] {
        let wanted = import(&sample(name), None).unwrap();
        for bytes in encodings(&sample(name)) {
            let got = import_file(saved(bytes).path()).unwrap();
            assert_eq!((&got.values, &got.notes), (&wanted.values, &wanted.notes), "{name}");
        }
    }
}

#[test]
fn settings_win_over_the_json_string_and_switches_left_off_are_pointed_out() {
    let body =
        "autoscaler_policies_json = \"{\\\"isScopedMode\\\": true}\"\nautoscaler_settings {}";
    let (policy, notes) = imported(&resource(body));
    assert_eq!((&policy["is_scoped_mode"], &policy["enabled"]), (&json!(false), &json!(false)));
    assert_eq!(policy["cluster_limits"], json!({"enabled": false}));
    assert_says(&notes, "autoscaler_settings wins");
    assert_says(&notes, "policy.enabled: written as false, which is CAST AI's default");
}

#[test]
fn a_value_that_is_not_in_the_file_is_reported_and_gets_no_default() {
    let body = "autoscaler_settings {\ncluster_limits {\ncpu {\nmax_cores = var.cores\n}\n}\n\
        dynamic \"node_downscaler\" {}\nis_scopd_mode = true\n}";
    let (policy, notes) = imported(&resource(body));
    assert_eq!(policy["cluster_limits"]["cpu"], json!({"min_cores": 1}));
    assert_eq!(policy["node_downscaler"], Value::Null);
    assert_says(
        &notes,
        "line 5: cluster_limits.cpu.max_cores: not carried over: only Terraform can work out `var.cores`",
    );
    assert_says(
        &notes,
        "node_downscaler: not carried over: only Terraform can work out a dynamic block",
    );
    assert_says(&notes, "the nearest is is_scoped_mode");
}

#[test]
fn node_templates_are_carried_over_and_their_spot_settings_become_cluster_wide() {
    let (policy, notes) = imported(&sample("templates.tf"));
    let batch = json!({
        "name": "batch-spot",
        "custom_labels": {"team": "batch", "example.com/tier": "1.10"},
        "custom_taints": [
            {"key": "dedicated", "value": "batch", "effect": "NoSchedule"},
            {"key": "preemptible", "effect": "NoExecute"},
        ],
        "constraints": {
            "spot": true, "on_demand": false, "max_cpu": 64, "min_memory": 8192,
            "instance_families": {"exclude": ["t3"]},
        },
    });
    assert_eq!(
        policy["node_templates"],
        json!([{"name": "default-by-castai", "constraints": {}}, batch])
    );
    assert_eq!(policy["cluster_limits"]["cpu"]["max_cores"], 640);
    assert_eq!(policy["spot_instances"]["enabled"], true);
    assert_eq!(policy["spot_instances"]["spot_backups"]["enabled"], true);
    for wanted in [
        "var.largest: its default was used",
        "configuration_id: not carried over",
        "is_gpu_only: not carried over",
        "line 37: use_spot_fallbacks: not carried over",
        "retired: not carried over: the template is disabled",
        "none is until policy.cluster_autoscaling",
    ] {
        assert_says(&notes, wanted);
    }
}

#[test]
fn gke_variables_are_read_flat_or_nested_from_a_file_or_a_module() {
    let flat = sample("gke.tfvars");
    let wanted = json!({
        "cluster_autoscaling": {
            "enabled": true,
            "min_cpu_cores": 4, "max_cpu_cores": 256, "min_memory_gb": 16, "max_memory_gb": 1024,
            "gpu_resources": [{"resource_type": "nvidia-l4", "minimum": 0, "maximum": 8}],
        },
        "node_pools": [
            {"name": "web", "autoscaling": true, "min_count": 2, "max_count": 40},
            {"name": "ledger", "autoscaling": false},
        ],
    });
    let listed = "resource_limits = [{ resource_type = \"cpu\", minimum = 4, maximum = 256 }]";
    for text in [
        flat.clone(),
        flat.replace("min_cpu", "resource_limits = {\nmin_cpu").replace("1024", "\"1024\"\n}"),
        flat.replace("min_cpu_cores = 4\n  max_cpu_cores = 256", listed),
        format!("module \"gke\" {{\nsource = \"x\"\nproject_id = var.project\n{flat}}}"),
    ] {
        let (policy, notes) = imported(&text);
        assert_eq!(policy, wanted, "{text}");
        assert_says(&notes, "node_pools.machine_type: not carried over");
    }
}

#[test]
fn the_gke_modules_defaults_and_rules_are_kept() {
    let text = "cluster_autoscaling = { enabled = false, max_cpu_cores = 8, max_memory_gb = 0 }\n\
        node_pools = [{ name = \"a\" }, { name = \"b\", max_count = 3, total_max_count = 9 }]";
    let pools = json!([
        {"name": "a", "autoscaling": true, "min_count": 1, "max_count": 100},
        {"name": "b", "autoscaling": true, "min_count": 1, "total_max_count": 9},
    ]);
    assert_eq!(
        imported(text).0,
        json!({"cluster_autoscaling": {"enabled": false}, "node_pools": pools})
    );
}

#[test]
fn what_is_imported_loads() {
    for name in ["castai.tf", "castai-policy.json", "gke.tfvars", "templates.tf"] {
        let file = json!({"policy": imported(&sample(name)).0}).to_string();
        assert_ne!(Config::from_yaml(&file).unwrap(), Config::default(), "{name}");
    }
}

#[test]
fn a_source_that_is_wrong_or_ambiguous_is_refused_with_the_cause() {
    let doubling: String =
        (1..60).map(|n| format!("a{n} = [local.a{0}, local.a{0}]\n", n - 1)).collect();
    for (text, wanted) in [
        (
            sample("gke-no-memory-limit.tfvars"),
            "line 2: policy.cluster_autoscaling.max_memory_gb: is missing",
        ),
        (resource("autoscaler_settings {}").repeat(2), "line 5: a second CAST AI policy"),
        (
            resource("autoscaler_settings {\nenabled = \"maybe\"\n}"),
            "line 3: policy.enabled: \"maybe\" is not true or false",
        ),
        (
            resource("autoscaler_policies_json = file(\"p.json\")"),
            "only Terraform can work out `file(\"p.json\")`",
        ),
        (
            resource("autoscaler_policies_json = \"{\""),
            "line 2: autoscaler_policies_json: in the string: not valid JSON",
        ),
        ("{\"enabled\": true, \"Enabled\": false}".into(), "Enabled: is given twice"),
        ("{\n\"enabled\": tru e}".into(), "line 2"),
        ("{\n\"enabled\": NaN}".into(), "line 2: `NaN` is not JSON"),
        ("node_pools\u{a0}= []".into(), "line 1: has a no-break space"),
        ("a = 1\nb = = 2".into(), "not valid Terraform at line 2"),
        ("region = \"eu\"".into(), "nothing to import"),
        ("locals { a = local.a }\nnode_pools = local.a".into(), "refers to itself"),
        (format!("locals {{\na0 = 1\n{doubling}}}\nnode_pools = local.a25"), "expands too far"),
        (format!("node_pools = {}", "[".repeat(100_000)), "nest"),
    ] {
        assert_says(&refusal(&text), wanted);
    }
}
