//! OpenShift's `ClusterAutoscaler`, as its operator turns it into flags.

use super::Import;
use crate::{
    Shape,
    conform::scalar,
    nearest,
    tree::{Content, Tree},
};

/// Each field of the spec, and our key.
const FIELDS: [(&str, &str); 21] = [
    ("balanceSimilarNodeGroups", "balance_similar_node_groups"),
    ("balancingIgnoredLabels", "balancing_ignore_label"),
    ("expanders", "expander"),
    ("ignoreDaemonsetsUtilization", "ignore_daemonsets_utilization"),
    ("logVerbosity", "v"),
    ("maxNodeProvisionTime", "max_node_provision_time"),
    ("maxPodGracePeriod", "max_graceful_termination_sec"),
    ("podPriorityThreshold", "expendable_pods_priority_cutoff"),
    ("resourceLimits.cores", "cores_total"),
    ("resourceLimits.gpus", "gpu_total"),
    ("resourceLimits.maxNodesTotal", "max_nodes_total"),
    ("resourceLimits.memory", "memory_total"),
    ("scaleDown.cordonNodeBeforeTerminating", "cordon_node_before_terminating"),
    ("scaleDown.delayAfterAdd", "scale_down_delay_after_add"),
    ("scaleDown.delayAfterDelete", "scale_down_delay_after_delete"),
    ("scaleDown.delayAfterFailure", "scale_down_delay_after_failure"),
    ("scaleDown.enabled", "scale_down_enabled"),
    ("scaleDown.unneededTime", "scale_down_unneeded_time"),
    ("scaleDown.utilizationThreshold", "scale_down_utilization_threshold"),
    ("scaleUp.newPodScaleUpDelay", "new_pod_scale_up_delay"),
    ("skipNodesWithLocalStorage", "skip_nodes_with_local_storage"),
];

impl Import {
    pub(super) fn openshift(&mut self, object: &Tree) {
        // The operator passes this to every autoscaler.
        self.set("max_bulk_soft_taint_count", Tree::text(&object.origin, "0"));
        let Some(spec) = object.get("spec") else {
            return self.refuse(object, "spec", "is missing: for the defaults, write spec: {}");
        };
        self.fields(spec, "");
        if let (Some(block), None) = (spec.get("scaleDown"), spec.get("scaleDown.enabled")) {
            self.set("scale_down_enabled", Tree::text(&block.origin, "false"));
            let message = "has no `enabled`, which the operator reads as false";
            self.note(&block.origin, "scaleDown", message);
        }
        if spec.switch("balanceSimilarNodeGroups") == Some(true) {
            let message = "on AWS, Azure, GCP, IBM Cloud and Nutanix the operator also ignores that \
                platform's labels: copy its --balancing-ignore-label flags to balancing_ignore_label";
            self.note(&spec.origin, "balanceSimilarNodeGroups", message);
        }
    }

    fn fields(&mut self, block: &Tree, prefix: &str) {
        if !matches!(block.content, Content::Map(_)) {
            let name = format!("spec.{prefix}");
            return self.refuse(block, name.trim_end_matches('.'), "expected a block of keys");
        }
        for (name, value) in block.entries() {
            let path = format!("{prefix}{name}");
            let inner = format!("{path}.");
            if let Some((_, key)) = FIELDS.iter().find(|(field, _)| *field == path) {
                self.field(key, value);
            } else if FIELDS.iter().any(|(field, _)| field.starts_with(&inner)) {
                self.fields(value, &inner);
            } else {
                let near = nearest(&path, FIELDS.map(|(field, _)| field));
                let advice =
                    near.map(|near| format!("; the nearest is {near}")).unwrap_or_default();
                self.leave(value, &path, format_args!("there is no such setting{advice}"));
            }
        }
    }

    fn field(&mut self, key: &str, value: &Tree) {
        let content = match (key, &value.content) {
            ("expander", Content::List(items)) if items.is_empty() => return,
            ("cordon_node_before_terminating", Content::Text(mode)) => {
                let modes = Shape::Choice(vec!["Enabled".into(), "Disabled".into()]);
                match scalar(mode, &modes) {
                    Ok(mode) => Content::Text((mode == "Enabled").to_string()),
                    Err(why) => return self.refuse(value, "cordonNodeBeforeTerminating", why),
                }
            }
            ("cores_total" | "memory_total", _) => range(value).content,
            ("gpu_total", Content::List(limits)) => {
                let typed =
                    |limit: &Tree| (limit.text_at("type").unwrap_or_default().into(), range(limit));
                Content::Map(limits.iter().map(typed).collect())
            }
            (_, other) => other.clone(),
        };
        self.set(key, Tree::new(&value.origin, content));
    }
}

fn range(limit: &Tree) -> Tree {
    let mut range = limit.clone();
    range.remove(|key, _| key == "type");
    range.fill_text("min", "0");
    range
}
