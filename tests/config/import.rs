use plimsoll::config::{Config, Policy, import, import_file};
use serde_json::{Value, json};

use crate::{assert_says, encodings, sample, saved};

/// The `policy:` that is printed, and the lines for standard error.
pub fn imported(text: &str) -> (Value, String) {
    let imported = import(text, None).unwrap_or_else(|error| panic!("{error}"));
    let notes: Vec<_> = imported.notes.iter().map(|note| note.describe(None)).collect();
    (imported.values["policy"].clone(), notes.join("\n"))
}

pub fn refusal(text: &str) -> String {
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
    assert_eq!(notes, "");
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
    assert!(!notes.contains("status"), "{notes}");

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
        "line 37: use_spot_fallbacks: not carried over",
        "retired: not carried over: the template is disabled",
        "none is until policy.cluster_autoscaling",
    ] {
        assert_says(&notes, wanted);
    }
    assert!(!notes.contains("configuration_id") && !notes.contains("is_gpu_only"), "{notes}");
    let for_gpus =
        sample("templates.tf").replace("is_gpu_only        = false", "is_gpu_only = true");
    assert_says(&imported(&for_gpus).1, "is_gpu_only: not carried over");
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
        assert!(notes.contains("disk_type") && notes.lines().count() == 1, "{notes}");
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

#[test]
fn a_template_has_the_defaults_of_the_provider_or_of_the_module_that_it_is_given_to() {
    let template = |text: String| imported(&text).0["node_templates"][0].clone();
    let resource = |body: &str| {
        template(format!("resource \"castai_node_template\" \"t\" {{\nname = \"t\"\n{body}\n}}"))
    };
    let input = |body: &str| {
        template(format!("module \"castai\" {{\nnode_templates = {{ t = {{ {body} }} }}\n}}"))
    };
    let spot_only = json!({"spot": true, "on_demand": false});
    for (got, mut wanted) in [
        (resource("constraints { spot = true }"), json!({"constraints": spot_only})),
        (
            resource("constraints {\nspot = true\non_demand = true\n}"),
            json!({"constraints": {"spot": true, "on_demand": true}}),
        ),
        (
            resource("custom_label {\nkey = \"a.b/c\"\nvalue = \"d\"\n}"),
            json!({"custom_labels": {"a.b/c": "d"}}),
        ),
        (
            input("constraints = { spot = true, on_demand = null }"),
            json!({"should_taint": true, "constraints": spot_only}),
        ),
        (input("should_taint = false"), json!({"should_taint": false})),
    ] {
        wanted["name"] = "t".into();
        assert_eq!(got, wanted);
    }

    let text = "node_templates = { t = { constraints = { fallback_restore_rate_seconds = 0, \
        spot_interruption_predictions_type = \"interruption-predictions\" } } }";
    let kind = json!({"spot_interruption_predictions_type": "CASTAIInterruptionPredictions"});
    assert_eq!(imported(text).0["spot_instances"], json!({"spot_interruption_predictions": kind}));
}

#[test]
fn the_newer_policy_and_evictor_resources_give_what_the_older_one_gives() {
    let older = "autoscaler_settings = { enabled = true, is_scoped_mode = true, \
        node_templates_partial_matching_enabled = true, unschedulable_pods = { enabled = true }, \
        node_downscaler = { empty_nodes = { enabled = true, delay_seconds = 90 }, \
        evictor = { enabled = true, cycle_interval = \"2m\" } } }";
    let newer = r#"
        resource "castai_autoscaler_policies" "a" {
          cluster_id  = var.cluster
          enabled     = true
          scoped_mode = true
          unschedulable_pods {
            enabled                           = true
            partial_template_matching_enabled = true
          }
          node_downscaler {
            empty_nodes_enabled = true
            empty_nodes_delay   = "1m30s"
          }
        }
        resource "castai_evictor" "a" {
          enabled        = true
          cycle_interval = "2m"
          windows        = false
        }"#;
    assert_eq!(imported(newer), imported(older));
}

#[test]
fn googles_own_resources_are_read_with_the_providers_defaults() {
    let text = r#"
        resource "google_container_cluster" "a" {
          network = google_compute_network.a.id
          cluster_autoscaling {
            enabled = true
            dynamic "resource_limits" {
              for_each = { cpu = 64, memory = 256 }
              content {
                resource_type = resource_limits.key
                maximum       = resource_limits.value
              }
            }
            auto_provisioning_defaults {
              management { auto_repair = false }
            }
          }
          node_pool { name = "fixed" }
        }
        resource "google_container_node_pool" "zonal" {
          for_each = toset(["a", "b"])
          name     = "pool-${each.key}"
          autoscaling { max_node_count = 3 }
        }
        resource "google_container_node_pool" "total" {
          name = "total"
          autoscaling {
            max_node_count       = 0
            total_max_node_count = 9
          }
        }
        resource "google_container_node_pool" "off" {
          count = 0
          name  = "off"
        }"#;
    let wanted = json!({
        "cluster_autoscaling":
            {"enabled": true, "max_cpu_cores": 64, "max_memory_gb": 256, "auto_repair": false},
        "node_pools": [
            {"name": "pool-a", "autoscaling": true, "min_count": 0, "max_count": 3},
            {"name": "pool-b", "autoscaling": true, "min_count": 0, "max_count": 3},
            {"name": "total", "autoscaling": true, "total_min_count": 0, "total_max_count": 9},
            {"name": "fixed", "autoscaling": false},
        ],
    });
    assert_eq!(imported(text), (wanted, String::new()));
}

#[test]
fn notes_are_kept_to_what_concerns_autoscaling() {
    let text = r#"
        variable "machine" { default = "e2-small" }
        module "network" { cidr = "10.0.0.0/8" }
        resource "google_compute_network" "a" { name = local.nowhere }
        resource "castai_rebalancing_schedule" "nightly" {}
        module "gke" {
          source                     = "terraform-google-modules/kubernetes-engine/google"
          horizontal_pod_autoscaling = true
          node_pools_labels          = {}
          cluster_autoscalng         = {}
          node_pools = [{ name = "a", machine_type = var.machine, max_surge = 1, max_node_count = 5 }]
        }"#;
    let (_, notes) = imported(text);
    let keys: Vec<_> = notes.lines().filter_map(|note| note.split(": ").nth(1)).collect();
    let wanted =
        ["castai_rebalancing_schedule.nightly", "cluster_autoscalng", "node_pools.max_node_count"];
    assert_eq!(keys, wanted, "{notes}");
}

const CLUSTER_AUTOSCALER: &str = "\
apiVersion: autoscaling.openshift.io/v1
kind: ClusterAutoscaler
metadata: {name: default}
spec:
  podPriorityThreshold: -5
  maxPodGracePeriod: 120
  expanders: [Priority, LeastWaste]
  resourceLimits:
    maxNodesTotal: 24
    cores: {min: 8, max: 128}
    memory: {max: 256}
    gpus: [{type: nvidia.com/gpu, min: 0, max: 16}]
  scaleUp: {newPodScaleUpDelay: 10s}
  scaleDown:
    enabled: true
    unneededTime: 5m
    utilizationThreshold: '0.4'
    cordonNodeBeforeTerminating: Disabled
";

#[test]
fn openshifts_cluster_autoscaler_gives_what_its_operators_flags_give() {
    let flags = "--expendable-pods-priority-cutoff=-5 --max-graceful-termination-sec=120 \
        --expander=priority,least-waste --max-nodes-total=24 --cores-total=8:128 \
        --memory-total=0:256 --gpu-total=nvidia.com/gpu:0:16 --new-pod-scale-up-delay=10s \
        --scale-down-unneeded-time=5m --scale-down-utilization-threshold=0.4 \
        --cordon-node-before-terminating=false --max-bulk-soft-taint-count=0";
    let config = |text: &str| {
        let values = import(text, None).unwrap_or_else(|error| panic!("{error}")).values;
        Config::from_yaml(&Value::Object(values).to_string()).unwrap()
    };
    let object: Value = plimsoll::config::parse_yaml(CLUSTER_AUTOSCALER).unwrap();
    for text in [
        CLUSTER_AUTOSCALER.to_owned(),
        format!("{{apiVersion: v1, kind: Namespace}}\n---\n{CLUSTER_AUTOSCALER}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string(),
    ] {
        assert_eq!(config(&text), crate::load(flags).unwrap().config, "{text}");
    }
    let without_switch = CLUSTER_AUTOSCALER.replace("    enabled: true\n", "");
    assert!(!config(&without_switch).settings.scale_down_enabled);
    assert_says(&refusal(&CLUSTER_AUTOSCALER.replace("5m", "soon")), "line 16");
    let misspelt = CLUSTER_AUTOSCALER.replace("Disabled", "Off");
    assert_says(&refusal(&misspelt), "is not one of Enabled, Disabled");
}

#[test]
fn other_kubernetes_objects_are_called_what_they_are() {
    for (object, wanted) in [
        ("karpenter.sh/v1beta1\nkind: NodePool", "line 1: only NodePools of karpenter.sh/v1"),
        ("karpenter.sh/v1\nkind: NodePool", "line 1: metadata.name: is missing"),
        ("autoscaling.openshift.io/v1beta1\nkind: MachineAutoscaler", "needs no import"),
        ("v1\nkind: Pod", "nothing to import"),
        ("v1\nkind: [Pod", "line 2"),
    ] {
        let said = refusal(&format!("apiVersion: {object}\n"));
        assert!(said.contains(wanted) && !said.contains("Terraform"), "{said}");
    }
}
