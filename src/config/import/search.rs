//! Finds the autoscaling settings among a module's resources, modules and variables.

use super::{Import, castai::Template};
use crate::{
    nearest,
    tree::{Content, Tree},
};

/// What a module, or a `.tfvars` file, may hold for us.
const INPUTS: [&str; 7] = [
    "autoscaler_settings",
    "autoscaler_policies_json",
    "evictor_settings",
    "node_templates",
    "cluster_autoscaling",
    "node_pools",
    "windows_node_pools",
];

const RESOURCES: [&str; 6] = [
    "castai_autoscaler",
    "castai_autoscaler_policies",
    "castai_evictor",
    "castai_node_template",
    "google_container_cluster",
    "google_container_node_pool",
];

/// Parts of the names of resources and inputs that change how nodes are scaled.
const SCALING_WORDS: [&str; 6] =
    ["autoscal", "evictor", "rebalanc", "hibernat", "node_group", "node_pool"];

/// Parts of names that say that it is about something else after all.
const OTHER_WORDS: [&str; 7] =
    ["pod_autoscal", "workload", "appautoscal", "node_pools_", "_default_", "_version", "_values"];

pub(super) fn is_read_argument(name: &str) -> bool {
    INPUTS.contains(&name) || matches!(name, "source" | "count" | "for_each")
}

pub(super) fn is_read_resource(kind: &str) -> bool {
    RESOURCES.contains(&kind)
}

fn concerns_scaling(name: &str) -> bool {
    let has = |word: &&str| name.contains(word);
    SCALING_WORDS.iter().any(has) && !OTHER_WORDS.iter().any(has)
}

#[derive(Default)]
pub(super) struct Found<'a> {
    pub policies: Vec<&'a Tree>,
    pub evictors: Vec<&'a Tree>,
    pub templates: Vec<Template<'a>>,
    /// The inputs of the GKE module.
    pub gke_modules: Vec<&'a Tree>,
    pub gke_clusters: Vec<&'a Tree>,
    pub gke_pools: Vec<&'a Tree>,
}

impl Found<'_> {
    pub fn is_empty(&self) -> bool {
        let Self { policies, evictors, templates, gke_modules, gke_clusters, gke_pools } = self;
        templates.is_empty()
            && [policies, evictors, gke_modules, gke_clusters, gke_pools]
                .iter()
                .all(|it| it.is_empty())
    }
}

impl Import {
    pub(super) fn search<'a>(&mut self, root: &'a Tree) -> Found<'a> {
        let mut found = Found::default();
        self.inputs(root, &mut found);
        for (name, module) in root.under_each("module") {
            let name = format!("module.{name}");
            if INPUTS.iter().any(|input| module.get(input).is_some()) {
                if self.exists(module, &name) {
                    self.inputs(module, &mut found);
                }
            } else if module.entries().any(|(key, _)| concerns_scaling(key)) {
                let why = match module.text_at("source").filter(|path| path.starts_with('.')) {
                    Some(path) => format!("its inputs are its own: import the directory {path}"),
                    None => "its inputs are not those of CAST AI's or GKE's modules".into(),
                };
                self.leave(module, &name, why);
            }
        }
        for (kind, resources) in root.under_each("resource") {
            for (label, resource) in resources.entries() {
                self.resource(kind, label, resource, &mut found);
            }
        }
        found
    }

    fn resource<'a>(&mut self, kind: &str, label: &'a str, body: &'a Tree, found: &mut Found<'a>) {
        let name = format!("{kind}.{label}");
        match kind {
            _ if is_read_resource(kind) && !self.exists(body, &name) => {}
            "castai_autoscaler" => self.inputs(body, found),
            "castai_autoscaler_policies" => found.policies.push(body),
            "castai_evictor" => found.evictors.push(body),
            "castai_node_template" => {
                found.templates.push(Template { label, body, is_module_input: false });
            }
            "google_container_cluster" => found.gke_clusters.push(body),
            "google_container_node_pool" => found.gke_pools.push(body),
            _ if concerns_scaling(kind) => {
                self.leave(body, &name, "this kind of resource is not read");
            }
            _ => {}
        }
    }

    /// One whose number is not known is taken to exist once.
    fn exists(&mut self, block: &Tree, name: &str) -> bool {
        for key in ["count", "for_each"] {
            if let Some(Tree { origin, content: Content::Unresolved(what) }) = block.get(key) {
                let message =
                    format!("imported once: only Terraform can work out its {key}, {what}");
                self.note(origin, name, message);
            }
        }
        !block.get("count").is_some_and(Tree::is_zero)
    }

    /// The arguments of a module or a resource, or the variables of a `.tfvars` file.
    fn inputs<'a>(&mut self, holder: &'a Tree, found: &mut Found<'a>) {
        let settings = holder.get("autoscaler_settings");
        let json = holder.get("autoscaler_policies_json").filter(|json| !json.is_blank());
        if let (Some(_), Some(json)) = (settings, json) {
            let why = "autoscaler_settings wins, as in Terraform";
            self.leave(json, "autoscaler_policies_json", why);
        }
        found.policies.extend(settings.or(json));
        found.evictors.extend(holder.get("evictor_settings"));
        if let Some(templates) =
            holder.get("node_templates").filter(|t| self.is_known(t, "node_templates"))
        {
            let template = |(label, body)| Template { label, body, is_module_input: true };
            found.templates.extend(templates.entries().map(template));
        }
        let gke = ["cluster_autoscaling", "node_pools", "windows_node_pools"];
        if gke.iter().any(|input| holder.get(input).is_some()) {
            found.gke_modules.push(holder);
        }
        for (key, value) in holder.entries().filter(|(key, _)| !INPUTS.contains(key)) {
            match nearest(key, INPUTS).filter(|near| near.len().abs_diff(key.len()) <= 2) {
                Some(near) => self.leave(value, key, format_args!("the nearest input is {near}")),
                None if concerns_scaling(key) => self.leave(value, key, "this input is not read"),
                None => {}
            }
        }
    }
}
