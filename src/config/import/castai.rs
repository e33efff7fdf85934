//! CAST AI's policy and node templates.

use plimsoll_model::Span;

use super::{Import, search::Found, terraform::Source, translate::Dialect};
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
        (&["diskGibToCpuRatio"], "a new node's disk is that of its group"),
        (&["clouds"], "--cloud-provider names the one cloud"),
        (&["softTainting"], "use max_bulk_soft_taint_count"),
    ],
    // These are CAST AI's state, not settings.
    is_moot: |key, _| matches!(key, "status" | "allowed" | "defaultNodeTemplateVersion"),
};

const EVICTOR: Dialect = Dialect { is_moot: |_, value| value.is_blank(), ..POLICY };

const TEMPLATE: Dialect = Dialect {
    renamed: &[],
    dropped: &[],
    is_moot: |key, value| {
        value.is_blank() || matches!(key, "configuration_id" | "configuration_name" | "is_default")
    },
};

/// Where `castai_autoscaler_policies` has a key, and where `castai_autoscaler` has it.
const MOVED: [(&str, &str); 4] = [
    ("scoped_mode", "is_scoped_mode"),
    (
        "unschedulable_pods.partial_template_matching_enabled",
        "node_templates_partial_matching_enabled",
    ),
    ("node_downscaler.empty_nodes_enabled", "node_downscaler.empty_nodes.enabled"),
    ("node_downscaler.empty_nodes_delay", DELAY),
];

const DELAY: &str = "node_downscaler.empty_nodes.delay_seconds";

#[derive(Clone, Copy)]
pub(super) struct Template<'a> {
    /// The name that Terraform knows it by.
    pub label: &'a str,
    pub body: &'a Tree,
    /// CAST AI's modules have defaults of their own.
    pub is_module_input: bool,
}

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

fn parse_json(text: &str) -> Result<Tree, String> {
    Source::parse(text, None)?.json().cloned().ok_or_else(|| "not valid JSON".into())
}

impl Import {
    pub(super) fn castai(&mut self, found: &Found) {
        let given = found.policies.first().and_then(|source| self.policy(source));
        let has_policy = given.is_some();
        let mut policy = given.unwrap_or(Tree::new(&Origin::Unknown, Content::Map(vec![])));
        if let Some(source) = found.evictors.first() {
            let evictor = self.translate(source, "policy.node_downscaler.evictor", &EVICTOR);
            if !policy.fill("node_downscaler.evictor", evictor) {
                self.refuse(source, "node_downscaler.evictor", "is in the policy too: keep one");
            }
        }

        // The default template speaks first for what is cluster-wide here.
        let mut templates = found.templates.clone();
        templates.sort_by_key(|template| template.body.switch("is_default") != Some(true));
        let carried = templates.iter().filter_map(|template| self.template(template, &mut policy));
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
        let mut source = match &source.content {
            Content::Text(json) => match parse_json(json) {
                Ok(root) => root.moved_to(&source.origin),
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
            _ => source.clone(),
        };
        for (theirs, ours) in MOVED {
            let Some(mut value) = source.take(theirs) else { continue };
            if let (DELAY, Content::Text(text)) = (ours, &mut value.content)
                && let Ok(Span(delay)) = text.parse()
            {
                *text = delay.as_secs().to_string();
            }
            if !source.fill(ours, value.clone()) {
                self.leave(&value, theirs, format_args!("{ours} is already set"));
            }
        }
        Some(self.translate(&source, "policy", &POLICY))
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

    fn template(&mut self, template: &Template, policy: &mut Tree) -> Option<Tree> {
        let Template { label, body, is_module_input } = *template;
        if body.switch("is_enabled") == Some(false) {
            self.leave(body, label, "the template is disabled");
            return None;
        }
        self.is_known(body, label).then_some(())?;
        let mut source = body.items().first()?.clone();
        if let Some(Tree { origin, content: Content::Unresolved(what) }) = source.take("is_enabled")
        {
            self.note(&origin, label, format_args!("taken as enabled, which depends on {what}"));
        }
        let unknown =
            source.remove(|key, it| key == "name" && !matches!(it.content, Content::Text(_)));
        let is_renamed = source.fill("name", Tree::text(&source.origin, label));
        // In a module, the key is the name that is left out.
        if is_renamed && !(is_module_input && unknown.is_empty()) {
            let message = "the template has no literal name, and is given this one";
            self.note(&source.origin, label, message);
        }
        if is_module_input {
            source.fill_text("should_taint", "true");
        }
        self.single_label(&mut source);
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
            // The provider sends false for a switch that is left out.
            template.fill_text("constraints.on_demand", "false");
        }
        for (key, mut taints) in template.remove(|key, _| key == "custom_taints") {
            for taint in taints.items_mut() {
                taint.fill_text("effect", "NoSchedule");
            }
            template.fill(&key, taints);
        }
        Some(template)
    }

    /// Older providers have one `custom_label` block in place of the map.
    fn single_label(&mut self, template: &mut Tree) {
        let Some(label) = template.take("custom_label") else { return };
        let entry = label.text_at("key").zip(label.get("value"));
        let labels = entry.map(|(key, value)| Content::Map(vec![(key.into(), value.clone())]));
        let is_moved =
            labels.is_some_and(|map| template.fill("custom_labels", Tree::new(&label.origin, map)));
        if !is_moved && !label.is_blank() {
            self.leave(&label, "custom_label", "add it to custom_labels");
        }
    }

    fn lift(&mut self, block: &mut Tree, policy: &mut Tree) {
        for &(theirs, ours) in CLUSTER_WIDE {
            for (_, mut value) in block.remove(|key, _| key == theirs) {
                if let Content::Text(text) = &mut value.content {
                    match text.as_str() {
                        // To the provider, these are values that are not set.
                        "" | "0" => continue,
                        "interruption-predictions" => {
                            *text = "CASTAIInterruptionPredictions".into()
                        }
                        "aws-rebalance-recommendations" => {
                            *text = "AWSRebalanceRecommendations".into()
                        }
                        _ => {}
                    }
                }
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
