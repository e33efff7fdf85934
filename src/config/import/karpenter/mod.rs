//! Karpenter's NodePools. Each becomes a node template, and what is cluster-wide here is merged.

mod cron;
mod disruption;
mod limits;
mod requirements;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Import;
use crate::{
    Origin,
    tree::{Content, Tree},
};

/// The fields that are read, by the block that has them.
const FIELDS: [(&str, &[&str]); 5] = [
    ("spec", &["template", "disruption", "limits"]),
    ("spec.template", &["metadata", "spec"]),
    ("spec.template.metadata", &["labels"]),
    (
        "spec.template.spec",
        &["requirements", "taints", "startupTaints", "expireAfter", "terminationGracePeriod"],
    ),
    ("spec.disruption", &["consolidationPolicy", "consolidateAfter", "budgets"]),
];

struct Pool<'a> {
    name: &'a str,
    object: &'a Tree,
}

impl Tree {
    /// A value of our own making, reported at the line that it was made from.
    fn made(origin: &Origin, value: Value) -> Self {
        let inner = |value| Self::made(origin, value);
        let content = match value {
            Value::Null => Content::Null,
            Value::String(text) => Content::Text(text),
            Value::Array(items) => Content::List(items.into_iter().map(inner).collect()),
            Value::Object(fields) => {
                Content::Map(fields.into_iter().map(|(key, value)| (key, inner(value))).collect())
            }
            other => Content::Text(other.to_string()),
        };
        Self::new(origin, content)
    }

    fn items_at(&self, path: &str) -> &[Self] {
        self.get(path).map_or(&[], Self::items)
    }

    fn as_text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }
}

impl Import {
    /// Says whether any of them was imported.
    pub(super) fn karpenter(&mut self, objects: &[&Tree]) -> bool {
        let pools: Vec<_> = objects.iter().filter_map(|object| self.pool(object)).collect();
        let Some(first) = pools.first() else { return false };
        let origin = &first.object.origin;
        let buying = self.limits(&pools);
        let templates = buying.iter().map(|pool| self.node_template(pool)).collect();
        self.set("policy.node_templates", Tree::new(origin, Content::List(templates)));
        self.startup_taints(&pools);
        self.disruption(&pools);
        let message = "nodes do not get this label, by which Karpenter knows its own: if pods \
            select it, add it to custom_labels once Karpenter is gone";
        self.note(origin, "karpenter.sh/nodepool", message);
        true
    }

    fn pool<'a>(&mut self, object: &'a Tree) -> Option<Pool<'a>> {
        let Some(name) = object.text_at("metadata.name") else {
            self.refuse(object, "metadata.name", "is missing");
            return None;
        };
        if object.get("spec.template.spec").is_none() {
            self.refuse(object, "spec.template.spec", "is missing");
            return None;
        }
        if let Some(replicas) = object.get("spec.replicas") {
            let why = "for a NodePool of a fixed size, set the size of a group of your own";
            self.leave(replicas, name, why);
            return None;
        }
        for (path, known) in FIELDS {
            let Some(block) = object.get(path) else { continue };
            self.expect_block(block, path);
            for (key, value) in block.entries().filter(|(key, _)| !known.contains(key)) {
                let why = match key {
                    "nodeClassRef" => {
                        "a created group has the image, subnets and disks of the group that it is \
                         copied from, as your provider's page says"
                    }
                    "weight" => "the cheapest machines that fit are bought, from any template",
                    "annotations" => "nodes get no annotations from a template",
                    _ if value.is_blank() => continue,
                    _ => "there is no such setting",
                };
                self.leave(value, &format!("{path}.{key}"), why);
            }
        }
        Some(Pool { name, object })
    }

    fn expect_block(&mut self, block: &Tree, path: &str) {
        if !matches!(block.content, Content::Map(_)) {
            self.refuse(block, path, "expected a block of keys");
        }
    }

    fn node_template(&mut self, pool: &Pool<'_>) -> Tree {
        let origin = &pool.object.origin;
        let (constraints, mut labels) = self.requirements(pool);
        if let Some(stated) = pool.object.get("spec.template.metadata.labels") {
            self.expect_block(stated, "spec.template.metadata.labels");
            labels.extend(stated.entries().map(|(key, value)| (key.into(), value.clone())));
        }
        labels.retain(|(key, value)| {
            let is_refused = is_refused_by_kubelet(key);
            if is_refused {
                self.leave(value, key, "a kubelet does not start if it is told to set this label");
            }
            !is_refused
        });
        let taints = pool.object.items_at("spec.template.spec.taints").iter().map(|taint| {
            let mut taint = taint.clone();
            taint.take("timeAdded");
            taint
        });
        let mut template = Tree::made(origin, json!({"name": pool.name, "for_any_pod": true}));
        template.fill("constraints", constraints);
        for (key, content) in [
            ("custom_labels", Content::Map(labels)),
            ("custom_taints", Content::List(taints.collect())),
        ] {
            if content != Content::Map(vec![]) && content != Content::List(vec![]) {
                template.fill(key, Tree::new(origin, content));
            }
        }
        template
    }

    fn startup_taints(&mut self, pools: &[Pool<'_>]) {
        const PATH: &str = "spec.template.spec.startupTaints";
        let mut keys = BTreeSet::new();
        for taint in pools.iter().flat_map(|pool| pool.object.items_at(PATH)) {
            let Some(key) = taint.text_at("key") else {
                self.refuse(taint, PATH, "a taint needs a key");
                continue;
            };
            if keys.insert(key) {
                let message =
                    "is waited out, but not put on nodes: have their kubelets register it";
                self.note(&taint.origin, key, message);
            }
        }
        if !keys.is_empty() {
            self.set("startup_taint", Tree::made(&pools[0].object.origin, json!(keys)));
        }
    }
}

/// Karpenter sets such a label through the API. A created group passes its labels to the kubelet.
fn is_refused_by_kubelet(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
    let is_in = |suffixes: [&str; 2]| suffixes.iter().any(|suffix| domain.ends_with(suffix));
    is_in([".kubernetes.io", ".k8s.io"])
        && !is_in([".node.kubernetes.io", ".kubelet.kubernetes.io"])
}
