//! CAST AI's policy and node templates.

use super::{Dialect, Import, terraform};
use crate::{
    Origin,
    problem::folded,
    tree::{Content, Tree},
};

const POLICY: Dialect = Dialect {
    renamed: &[
        ("spotDiversityPriceIncreaseLimitPercent", "spot_diversity_price_increase_limit"),
        ("spotDiversityPriceIncrease", "spot_diversity_price_increase_limit"),
        ("type", "spot_interruption_predictions_type"),
    ],
    dropped: &[
        (
            &["status", "allowed", "defaultNodeTemplateVersion"],
            "it is CAST AI's state, not a setting",
        ),
        (&["diskGibToCpuRatio"], "a new node's disk is that of its group"),
        (&["clouds"], "--cloud-provider names the one cloud"),
        (&["softTainting"], "use max_bulk_soft_taint_count"),
    ],
};

const TEMPLATE: Dialect = Dialect {
    renamed: &[],
    dropped: &[
        (&["cluster_id", "timeouts", "depends_on", "lifecycle"], "it concerns only Terraform"),
        (&["count", "for_each"], "the template is imported once"),
        (&["configuration_id"], "a created group takes its image and network from the cluster"),
        (&["is_default"], "a template with no label or taint serves every pod"),
    ],
};

/// The Terraform provider's defaults.
const DEFAULTS: &[(&str, &str)] = &[
    ("enabled", "false"),
    ("is_scoped_mode", "false"),
    ("node_templates_partial_matching_enabled", "false"),
    ("unschedulable_pods.enabled", "false"),
    ("unschedulable_pods.custom_instances_enabled", "false"),
    ("unschedulable_pods.node_constraints.enabled", "false"),
    ("unschedulable_pods.node_constraints.min_cpu_cores", "0"),
    ("unschedulable_pods.node_constraints.max_cpu_cores", "32"),
    ("unschedulable_pods.node_constraints.min_ram_mib", "2048"),
    ("unschedulable_pods.node_constraints.max_ram_mib", "262144"),
    ("unschedulable_pods.pod_pinner.enabled", "false"),
    ("spot_instances.enabled", "false"),
    ("spot_instances.max_reclaim_rate", "0"),
    ("spot_instances.spot_backups.enabled", "false"),
    ("spot_instances.spot_backups.spot_backup_restore_rate_seconds", "1800"),
    ("spot_instances.spot_diversity_enabled", "false"),
    ("spot_instances.spot_diversity_price_increase_limit", "20"),
    ("spot_instances.spot_interruption_predictions.enabled", "false"),
    (PREDICTIONS_TYPE, "CASTAIInterruptionPredictions"),
    ("node_downscaler.enabled", "true"),
    ("node_downscaler.empty_nodes.enabled", "false"),
    ("node_downscaler.empty_nodes.delay_seconds", "300"),
    ("node_downscaler.evictor.enabled", "false"),
    ("node_downscaler.evictor.dry_run", "false"),
    ("node_downscaler.evictor.aggressive_mode", "false"),
    ("node_downscaler.evictor.scoped_mode", "false"),
    ("node_downscaler.evictor.cycle_interval", "1m"),
    ("node_downscaler.evictor.node_grace_period_minutes", "5"),
    ("node_downscaler.evictor.pod_eviction_failure_back_off_interval", "5s"),
    ("node_downscaler.evictor.ignore_pod_disruption_budgets", "false"),
];

const PREDICTIONS_TYPE: &str =
    "spot_instances.spot_interruption_predictions.spot_interruption_predictions_type";

const HEADROOM: &[(&str, &str)] =
    &[("enabled", "true"), ("cpu_percentage", "10"), ("memory_percentage", "10")];

/// Defaults that hold only in a block that is present. Elsewhere they would buy headroom that
/// nobody asked for, and cap a cluster at 20 cores.
const DEFAULTS_IF_PRESENT: &[(&str, &[(&str, &str)])] = &[
    ("cluster_limits", &[("enabled", "true")]),
    ("cluster_limits.cpu", &[("min_cores", "1"), ("max_cores", "20")]),
    ("unschedulable_pods.headroom", HEADROOM),
    ("unschedulable_pods.headroom_spot", HEADROOM),
];

/// Off in CAST AI and on here, so a default that is written out deserves a word.
const OFF_BY_DEFAULT: [&str; 3] =
    ["enabled", "unschedulable_pods.enabled", "node_downscaler.empty_nodes.enabled"];

/// Settings of a template, or of its constraints, that are cluster-wide here.
const CLUSTER_WIDE: &[(&str, &str)] = &[
    ("custom_instances_enabled", "unschedulable_pods.custom_instances_enabled"),
    ("use_spot_fallbacks", "spot_instances.spot_backups.enabled"),
    (
        "fallback_restore_rate_seconds",
        "spot_instances.spot_backups.spot_backup_restore_rate_seconds",
    ),
    ("enable_spot_diversity", "spot_instances.spot_diversity_enabled"),
    (
        "spot_diversity_price_increase_limit_percent",
        "spot_instances.spot_diversity_price_increase_limit",
    ),
    (
        "spot_interruption_predictions_enabled",
        "spot_instances.spot_interruption_predictions.enabled",
    ),
    ("spot_interruption_predictions_type", PREDICTIONS_TYPE),
];

/// Whether a JSON document is the policy itself, and not Terraform's JSON syntax.
pub(super) fn is_policy(root: &Tree) -> bool {
    let blocks =
        ["enabled", "clusterlimits", "unschedulablepods", "spotinstances", "nodedownscaler"];
    root.entries().any(|(key, _)| blocks.contains(&folded(key).as_str()))
}

impl Import {
    pub(super) fn castai(&mut self, source: Option<&Tree>, templates: &[(&str, &Tree)]) {
        let given = source.and_then(|source| self.policy(source));
        let has_policy = given.is_some();
        let mut policy = given.unwrap_or(Tree::new(&Origin::Unknown, Content::Map(vec![])));

        // The default template speaks first for what is cluster-wide here.
        let mut templates = templates.to_vec();
        templates.sort_by_key(|(_, template)| template.switch("is_default") != Some(true));
        let carried =
            templates.iter().filter_map(|(name, source)| self.template(name, source, &mut policy));
        let carried: Vec<Tree> = carried.collect();
        if let Some(first) = carried.first() {
            let origin = first.origin.clone();
            policy.fill("node_templates", Tree::new(&origin, Content::List(carried)));
        }
        if has_policy {
            self.write_defaults(&mut policy);
        }
        self.set("policy", policy);
    }

    fn policy(&mut self, source: &Tree) -> Option<Tree> {
        let parsed;
        let source = match &source.content {
            Content::Text(json) => match terraform::parse(json) {
                Ok(document) => {
                    parsed = document.root.moved_to(&source.origin);
                    &parsed
                }
                Err(error) => {
                    self.refuse(
                        source,
                        "autoscaler_policies_json",
                        format_args!("in the string: {error}"),
                    );
                    return None;
                }
            },
            Content::Unresolved(what) => {
                let message =
                    format!("only Terraform can work out {what}: import the policy's JSON instead");
                self.refuse(source, "", message);
                return None;
            }
            _ => source,
        };
        Some(self.translate(source, "policy", &POLICY))
    }

    fn write_defaults(&mut self, policy: &mut Tree) {
        for &(block, defaults) in DEFAULTS_IF_PRESENT {
            if policy.get(block).is_some() {
                for (key, value) in defaults {
                    policy.fill_text(&format!("{block}.{key}"), value);
                }
            } else if defaults.contains(&("enabled", "true")) {
                policy.fill_text(&format!("{block}.enabled"), "false");
            }
        }
        for (path, value) in DEFAULTS {
            if policy.fill_text(path, value) && OFF_BY_DEFAULT.contains(path) {
                let message = "written as false, which is CAST AI's default";
                self.note(&Origin::Unknown, &format!("policy.{path}"), message);
            }
        }
    }

    fn template(&mut self, label: &str, source: &Tree, policy: &mut Tree) -> Option<Tree> {
        if source.switch("is_enabled") == Some(false) {
            self.leave(source, label, "the template is disabled");
            return None;
        }
        let mut source = source.items().first()?.clone();
        source.remove(|key, _| key == "is_enabled");
        source.remove(|key, name| key == "name" && !matches!(name.content, Content::Text(_)));
        if source.fill("name", Tree::text(&source.origin, label)) {
            self.note(
                &source.origin,
                label,
                "the template has no literal name, and is given this one",
            );
        }
        self.lift(&mut source, policy);
        for (key, constraints) in source.remove(|key, _| key == "constraints") {
            let Some(mut constraints) = constraints.items().first().cloned() else { continue };
            self.lift(&mut constraints, policy);
            // To the provider, 0 is no bound.
            constraints.remove(|key, bound| key.starts_with("max_") && bound.is_zero());
            source.fill(&key, constraints);
        }
        let mut template =
            self.translate(&source, "policy.node_templates", &TEMPLATE).items().first()?.clone();
        if template.switch("constraints.spot") == Some(true) {
            policy.fill_text("spot_instances.enabled", "true");
        }
        for (key, mut taints) in template.remove(|key, _| key == "custom_taints") {
            for taint in taints.items_mut() {
                taint.fill_text("effect", "NoSchedule");
            }
            template.fill(&key, taints);
        }
        Some(template)
    }

    fn lift(&mut self, block: &mut Tree, policy: &mut Tree) {
        for &(theirs, ours) in CLUSTER_WIDE {
            for (_, value) in block.remove(|key, _| key == theirs) {
                let same = policy.get(ours).is_some_and(|set| set.content == value.content);
                if same || value.content == Content::Null || !self.is_known(&value, theirs) {
                    continue;
                }
                if policy.fill(ours, value.clone()) {
                    let message = format!("now holds for the whole cluster, as policy.{ours}");
                    self.note(&value.origin, theirs, message);
                } else {
                    self.leave(
                        &value,
                        theirs,
                        format_args!("policy.{ours} is already set otherwise"),
                    );
                }
            }
        }
    }
}
