//! Converts CAST AI's and GKE's settings to our `policy:`.

mod castai;
mod edit;
mod gke;
mod terraform;

use std::path::Path;

use serde_json::{Map, Value};

use super::{
    Config, ConfigError, Keys, Origin, Problem, Shape,
    conform::Layers,
    load::read,
    nearest,
    problem::folded,
    shape::{joined, key_at},
    tree::{Content, Tree},
};

/// What a module, or a `.tfvars` file, may hold for us.
const INPUTS: [&str; 5] = [
    "autoscaler_settings",
    "autoscaler_policies_json",
    "node_templates",
    "cluster_autoscaling",
    "node_pools",
];

#[derive(Debug)]
pub struct Imported {
    /// A configuration file that holds only what the source decides.
    pub values: Map<String, Value>,
    /// What was not carried over, or was carried over with a change of meaning.
    pub notes: Vec<Problem>,
}

pub fn import_file(file: &Path) -> Result<Imported, ConfigError> {
    import(&read(file)?, Some(file))
}

/// `file` only names the text in messages.
pub fn import(text: &str, file: Option<&Path>) -> Result<Imported, ConfigError> {
    let document = terraform::parse(text).map_err(|message| {
        let mut error = ConfigError::malformed(file, message);
        error.problems.extend(Problem::no_break_space(text));
        ConfigError { file: file.map(Into::into), ..error }
    })?;
    let mut import = Import::default();
    let found = import.search(&document.root, document.is_json);
    if found.policies.is_empty() && found.templates.is_empty() && found.clusters.is_empty() {
        let wanted = "nothing to import: expected a castai_autoscaler or castai_node_template \
            resource, CAST AI's policy JSON, or the GKE module's cluster_autoscaling or node_pools";
        return Err(ConfigError::malformed(file, wanted));
    }
    import.only_one(&found.policies, "CAST AI policy");
    import.only_one(&found.clusters, "GKE cluster");
    import.castai(found.policies.first().copied(), &found.templates);
    if let Some(cluster) = found.clusters.first() {
        import.gke(cluster);
    }
    for (name, origin) in &document.defaults_used {
        import.note(origin, name, "its default was used; a .tfvars file may say otherwise");
    }
    let Import { layers, mut notes } = import;
    let policy = Config::default().with(&layers, file)?.settings.policy;
    if !policy.node_templates.is_empty() && !policy.cluster_autoscaling.enabled {
        let message = "templates shape the groups that are created, and none is until \
            policy.cluster_autoscaling has enabled, max_cpu_cores and max_memory_gb";
        notes.push(Problem::general(message));
    }
    notes.sort_by_key(|note| if let Origin::Line(line) = note.origin { line } else { u64::MAX });
    Ok(Imported { values: layers.values, notes })
}

#[derive(Default)]
struct Found<'a> {
    policies: Vec<&'a Tree>,
    /// With the name that Terraform knows each by.
    templates: Vec<(&'a str, &'a Tree)>,
    clusters: Vec<&'a Tree>,
}

#[derive(Default)]
struct Import {
    layers: Layers,
    notes: Vec<Problem>,
}

/// How a foreign block differs from ours, beyond spelling.
struct Dialect {
    /// Their name and ours.
    renamed: &'static [(&'static str, &'static str)],
    /// Their names, and why we have no use for them.
    dropped: &'static [(&'static [&'static str], &'static str)],
}

impl Import {
    fn note(&mut self, origin: &Origin, key: &str, message: impl std::fmt::Display) {
        self.notes.push(Problem::new(origin, key, message));
    }

    fn leave(&mut self, tree: &Tree, key: &str, why: impl std::fmt::Display) {
        self.note(&tree.origin, key, format_args!("not carried over: {why}"));
    }

    fn refuse(&mut self, tree: &Tree, key: &str, message: impl std::fmt::Display) {
        self.layers.problems.push(Problem::new(&tree.origin, key, message));
    }

    fn only_one(&mut self, found: &[&Tree], what: &str) {
        for extra in found.iter().skip(1) {
            let message = format!("a second {what}: put each cluster's in a file of its own");
            self.refuse(extra, "", message);
        }
    }

    fn search<'a>(&mut self, root: &'a Tree, is_json: bool) -> Found<'a> {
        let mut found = Found::default();
        if is_json && castai::is_policy(root) {
            found.policies.push(root);
            return found;
        }
        self.inputs(root, &mut found);
        let under = |wanted: &'static str| {
            let blocks = root.entries().filter(move |(key, _)| *key == wanted);
            blocks.flat_map(|(_, block)| block.entries())
        };
        for (name, module) in under("module") {
            if INPUTS.iter().any(|input| module.get(input).is_some()) {
                self.inputs(module, &mut found);
            } else {
                self.leave(module, &format!("module.{name}"), "it has no autoscaling input");
            }
        }
        for (kind, resources) in under("resource") {
            for (name, resource) in resources.entries() {
                match kind {
                    "castai_autoscaler" => self.inputs(resource, &mut found),
                    "castai_node_template" => found.templates.push((name, resource)),
                    _ => self.leave(
                        resource,
                        &format!("{kind}.{name}"),
                        "this kind of resource is not read",
                    ),
                }
            }
        }
        found
    }

    /// The arguments of a module or a resource, or the variables of a `.tfvars` file.
    fn inputs<'a>(&mut self, holder: &'a Tree, found: &mut Found<'a>) {
        let settings = holder.get("autoscaler_settings");
        let json = holder.get("autoscaler_policies_json");
        if let (Some(_), Some(json)) = (settings, json) {
            self.leave(
                json,
                "autoscaler_policies_json",
                "autoscaler_settings wins, as in Terraform",
            );
        }
        found.policies.extend(settings.or(json));
        if let Some(templates) =
            holder.get("node_templates").filter(|t| self.is_known(t, "node_templates"))
        {
            found.templates.extend(templates.entries());
        }
        if holder.get("cluster_autoscaling").or(holder.get("node_pools")).is_some() {
            found.clusters.push(holder);
        }
        for (key, value) in holder.entries().filter(|(key, _)| !INPUTS.contains(key)) {
            match key {
                "resource" | "module" => {}
                "cluster_id" | "timeouts" | "depends_on" | "lifecycle" | "count" | "for_each"
                | "provider" | "source" | "version" => {
                    self.leave(value, key, "it concerns only Terraform")
                }
                _ => self.leave(value, key, "it is not an autoscaling setting"),
            }
        }
    }

    fn is_known(&mut self, tree: &Tree, path: &str) -> bool {
        let Content::Unresolved(what) = &tree.content else { return true };
        self.leave(tree, path, format_args!("only Terraform can work out {what}; set it by hand"));
        false
    }

    /// `source` under our names, as the value of our key at `path`, less what has no place there.
    fn translate(&mut self, source: &Tree, path: &str, dialect: &Dialect) -> Tree {
        let content = match key_at(path) {
            Some(key) => {
                self.value(source, &key.shape, path.trim_start_matches("policy."), dialect)
            }
            None => Content::Null,
        };
        Tree::new(&source.origin, content)
    }

    fn value(&mut self, source: &Tree, shape: &Shape, path: &str, dialect: &Dialect) -> Content {
        if !self.is_known(source, path) {
            // Not null, so that no default is written in its place.
            return Content::Unresolved(String::new());
        }
        let mut inner = |tree: &Tree, shape, path: &str| {
            Tree::new(&tree.origin, self.value(tree, shape, path, dialect))
        };
        match (shape, &source.content) {
            (Shape::List(shape), Content::List(_) | Content::Map(_)) => {
                Content::List(source.items().iter().map(|item| inner(item, shape, path)).collect())
            }
            (Shape::Map(shape), Content::Map(_)) => Content::Map(
                source
                    .entries()
                    .map(|(key, value)| (key.into(), inner(value, shape, &joined(path, key))))
                    .collect(),
            ),
            (Shape::Block(keys), Content::List(_) | Content::Map(_)) => {
                self.block(source, keys, path, dialect)
            }
            _ => source.content.clone(),
        }
    }

    fn block(&mut self, source: &Tree, keys: &Keys, path: &str, dialect: &Dialect) -> Content {
        let mut entries: Vec<(String, Tree)> = Vec::new();
        for (theirs, value) in source.entries() {
            let wanted = folded(theirs);
            let path = joined(path.trim_start_matches("policy"), theirs);
            let renamed = dialect.renamed.iter().find(|(name, _)| folded(name) == wanted);
            let wanted = renamed.map_or(wanted, |(_, ours)| folded(ours));
            let Some((ours, key)) = keys.iter().find(|(name, _)| folded(name) == wanted) else {
                self.leave(value, &path, dialect.why_dropped(theirs, keys));
                continue;
            };
            let content = self.value(value, &key.shape, &path, dialect);
            match (entries.iter_mut().find(|(name, _)| name == ours), content) {
                (None, content) => entries.push((ours.clone(), Tree::new(&value.origin, content))),
                // Terraform writes a list of blocks by repeating the block.
                (Some((_, Tree { content: Content::List(items), .. })), Content::List(more)) => {
                    items.extend(more)
                }
                (Some(_), Content::Unresolved(_)) => {}
                (Some((_, first)), content) if matches!(first.content, Content::Unresolved(_)) => {
                    first.content = content
                }
                (Some(_), _) => self.refuse(value, &path, "is given twice"),
            }
        }
        Content::Map(entries)
    }

    /// Makes `tree` the value of the key at `path`.
    fn set(&mut self, path: &str, mut tree: Tree) {
        if tree.prune() {
            self.layers.add(&tree.under(path));
        }
    }
}

impl Dialect {
    fn why_dropped(&self, name: &str, keys: &Keys) -> String {
        let listed =
            self.dropped.iter().find(|(names, _)| names.iter().any(|n| folded(n) == folded(name)));
        match (listed, nearest(name, keys.keys().map(String::as_str))) {
            (Some((_, why)), _) => (*why).into(),
            (None, Some(near)) => format!("there is no such setting; the nearest is {near}"),
            (None, None) => "there is no such setting".into(),
        }
    }
}
