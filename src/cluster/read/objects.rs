//! Owners, budgets, namespaces and the priority expander's table.

use std::collections::BTreeMap;

use plimsoll_config::parse_yaml;
use plimsoll_model::*;

use super::{
    meta::*,
    rules::{LabelSelector, selector},
    wire,
};

wire! {
    pub struct Replicas {
        replicas: Option<i64>,
        template: PodTemplate,
    }

    pub struct PodTemplate {
        spec: NodeChoice,
    }

    pub struct NodeChoice {
        node_name: Text,
    }

    pub struct Revisions {
        current_revision: Text,
        update_revision: Text,
        replicas: i64,
        updated_replicas: i64,
    }

    pub struct JobSpec {
        parallelism: Option<i64>,
        completions: Option<i64>,
        suspend: bool,
        template: PodTemplate,
    }

    pub struct JobStatus {
        active: i64,
        succeeded: i64,
        conditions: Vec<Condition>,
    }

    pub struct BudgetSpec {
        selector: Option<LabelSelector>,
        unhealthy_pod_eviction_policy: Text,
    }

    pub struct BudgetStatus {
        observed_generation: i64,
        disruptions_allowed: i64,
        current_healthy: i64,
        desired_healthy: i64,
    }

    pub struct ConfigMap {
        data: TextMap,
    }
}

pub fn replicated(kind: Kind, Wire { metadata, spec, status }: Wire<Replicas, Revisions>) -> Owner {
    // An operator's StatefulSets are shards of one database, and not revisions of each other.
    let parent = metadata.controller().filter(|_| kind != Kind::StatefulSet);
    let deployment = metadata
        .controller()
        .filter(|owner| owner.kind == "Deployment" && is_built_in(&owner.api_version));
    Owner {
        desired: count(spec.replicas.unwrap_or(1)),
        deployment: deployment.map(|owner| owner.name.clone()),
        parent: parent.filter(|_| deployment.is_none()).map(|o| o.name.clone()),
        // Under the OnDelete strategy the current revision never catches up, though the pods do.
        updating: status.current_revision != status.update_revision
            && status.updated_replicas < status.replicas,
        names_node: !spec.template.spec.node_name.is_empty(),
    }
}

pub fn job(Wire { spec, status, .. }: Wire<JobSpec, JobStatus>) -> Owner {
    let endings = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];
    let left = match spec.completions {
        _ if spec.suspend || endings.iter().any(|name| is_true(&status.conditions, name)) => 0,
        Some(completions) => completions.saturating_sub(status.succeeded),
        // A work queue starts no more pods once one has succeeded.
        None if status.succeeded > 0 => status.active,
        None => i64::MAX,
    };
    Owner {
        desired: count(spec.parallelism.unwrap_or(1).min(left)),
        names_node: !spec.template.spec.node_name.is_empty(),
        ..Owner::default()
    }
}

pub fn budget(Wire { metadata, spec, status }: Wire<BudgetSpec, BudgetStatus>) -> Budget {
    let current = status.observed_generation >= metadata.generation;
    let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    Budget {
        spares_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow" || is_met,
        selector: selector(spec.selector.as_ref()),
        allowed: if current { count(status.disruptions_allowed) } else { 0 },
    }
}

pub fn namespace(key: &ObjectKey, wire: Wire<Nothing, Nothing>) -> Labels {
    Labels::from(wire.metadata.labels).with([("kubernetes.io/metadata.name", key.name.clone())])
}

pub fn priorities(wire: ConfigMap) -> Priorities {
    match tiers(&wire) {
        Ok(tiers) => Priorities { tiers, invalid: None },
        Err(why) => Priorities { tiers: vec![], invalid: Some(why.into()) },
    }
}

fn tiers(wire: &ConfigMap) -> Result<Vec<(i64, Vec<Text>)>, String> {
    let text = wire.data.get("priorities").filter(|text| !text.trim().is_empty());
    let text = text.ok_or("the key priorities is missing or empty")?;
    let tiers: BTreeMap<i64, Vec<String>> = parse_yaml(text).map_err(|error| error.to_string())?;
    if let Some(bad) = tiers.values().flatten().find(|pattern| regex::Regex::new(pattern).is_err())
    {
        return Err(format!("{bad:?} is not a regular expression"));
    }
    let texts = |patterns: Vec<String>| patterns.into_iter().map(Text::from).collect();
    Ok(tiers.into_iter().map(|(priority, patterns)| (priority, texts(patterns))).collect())
}
