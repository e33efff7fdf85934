//! Converts CAST AI's, GKE's, Karpenter's and OpenShift's settings to ours.

mod castai;
mod directory;
mod edit;
mod gke;
mod gke_resources;
mod karpenter;
mod objects;
mod openshift;
mod search;
mod terraform;
mod translate;

use std::{
    fmt::Display,
    mem,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use self::{
    directory::Gathered,
    search::Found,
    terraform::{Document, Module, Source},
};
use super::{
    Config, ConfigError, Origin, Problem,
    conform::Layers,
    load::read,
    tree::{Content, Tree},
};

const NOTHING: &str = "nothing to import: expected CAST AI's autoscaler or node templates, a GKE \
    cluster or node pools, Karpenter's NodePools, or OpenShift's ClusterAutoscaler";

/// How many variables are tried one by one, to learn whether the result depends on them.
const VARIABLES_TRIED_MAX: usize = 64;

#[derive(Debug)]
pub struct Imported {
    /// A configuration file that holds only what the source decides.
    pub values: Map<String, Value>,
    /// What was not carried over, or was carried over with a change of meaning.
    pub notes: Vec<Problem>,
}

pub fn import_file(file: &Path) -> Result<Imported, ConfigError> {
    import_path(file, &[])
}

/// Reads a file, or the directory of a Terraform module. `var_files` are as `-var-file`.
pub fn import_path(path: &Path, var_files: &[PathBuf]) -> Result<Imported, ConfigError> {
    let mut gathered = Gathered::default();
    if path.is_dir() {
        gathered.add_directory(path, None)?;
    } else if let Some(directory) = path.parent().filter(|_| directory::is_code(path)) {
        gathered.add_directory(directory, Some(path))?;
    }
    var_files.iter().try_for_each(|file| gathered.add_values(file))?;
    if path.is_dir() {
        return from_module(gathered, Some(path));
    }
    from_text(&read(path)?, Some(path), gathered)
}

/// `file` only names the text in messages.
pub fn import(text: &str, file: Option<&Path>) -> Result<Imported, ConfigError> {
    from_text(text, file, Gathered::default())
}

fn from_text(
    text: &str,
    file: Option<&Path>,
    mut gathered: Gathered,
) -> Result<Imported, ConfigError> {
    let mut import = Import::default();
    let source = match Source::parse(text, None) {
        Ok(source) => source,
        Err(message) if !text.contains("apiVersion") => return Err(malformed(text, file, message)),
        Err(message) => {
            let is_terraform = file.is_some_and(directory::is_code) || text.contains(" = ");
            return match Tree::parse(text) {
                Ok(documents) if documents.iter().any(objects::is_object) => {
                    let is_found = import.objects(&documents);
                    import.finish(is_found, file)
                }
                Err(error) if !is_terraform => Err(malformed(text, file, error)),
                _ => Err(malformed(text, file, message)),
            };
        }
    };
    let is_found = match source.json() {
        Some(root) if objects::is_object(root) => import.objects(std::slice::from_ref(root)),
        Some(root) if castai::is_policy(root) => {
            import.convert(&Found { policies: vec![root], ..Found::default() })
        }
        _ => {
            gathered.module.files.push(source);
            return from_module(gathered, file);
        }
    };
    import.finish(is_found, file)
}

fn from_module(gathered: Gathered, file: Option<&Path>) -> Result<Imported, ConfigError> {
    let Gathered { mut module, notes, unread, .. } = gathered;
    let fail = |problem| ConfigError { file: file.map(Into::into), problems: vec![problem] };
    let mut document = module.evaluate(None).map_err(fail)?;
    let (mut import, mut is_found) = Import::of(&document);
    if !is_found && !module.assignments.is_empty() {
        // The values are for a module that is somewhere else. The first of a name is the one read.
        module = Module { files: mem::take(&mut module.assignments), ..Module::default() };
        module.files.reverse();
        document = module.evaluate(None).map_err(fail)?;
        let earlier = import.notes;
        (import, is_found) = Import::of(&document);
        import.notes.extend(earlier);
    }
    for (tried, (name, origin)) in document.defaults_used.iter().enumerate() {
        let is_same = |other| Import::of(&other).0.layers.values == import.layers.values;
        if tried >= VARIABLES_TRIED_MAX || !module.evaluate(Some(name)).is_ok_and(is_same) {
            import.note(origin, name, "its default was used; a --var-file may say otherwise");
        }
    }
    let unread = unread.iter().map(|file| {
        Problem::general(format_args!("{} was not read: name it with --var-file", file.display()))
    });
    import.notes.extend(notes.into_iter().chain(unread));
    import.finish(is_found, file)
}

fn malformed(text: &str, file: Option<&Path>, message: impl Display) -> ConfigError {
    let mut error = ConfigError::malformed(file, message);
    error.problems.extend(Problem::no_break_space(text));
    ConfigError { file: file.map(Into::into), ..error }
}

#[derive(Default)]
struct Import {
    layers: Layers,
    notes: Vec<Problem>,
}

impl Import {
    /// Also says whether there was anything to import.
    fn of(document: &Document) -> (Self, bool) {
        let mut import = Self::default();
        let found = import.search(&document.root);
        let is_found = import.convert(&found);
        (import, is_found)
    }

    fn convert(&mut self, found: &Found) -> bool {
        self.only_one(&found.policies, "CAST AI policy");
        self.only_one(&found.evictors, "CAST AI evictor");
        self.only_one(&[&found.gke_modules[..], &found.gke_clusters].concat(), "GKE cluster");
        self.castai(found);
        self.gke(found);
        !found.is_empty()
    }

    fn finish(self, is_found: bool, file: Option<&Path>) -> Result<Imported, ConfigError> {
        let Self { layers, mut notes } = self;
        notes.sort_by_key(|note| match &note.origin {
            Origin::Line(line) => (0, None, *line),
            Origin::FileLine(file, line) => (0, Some(file.clone()), *line),
            _ => (1, None, 0),
        });
        notes.dedup();
        if !is_found {
            ConfigError::check(file, layers.problems)?;
            notes.extend(ConfigError::malformed(file, NOTHING).problems);
            return Err(ConfigError { file: file.map(Into::into), problems: notes });
        }
        let policy = Config::default().with(&layers, file)?.settings.policy;
        if !policy.node_templates.is_empty() && !policy.cluster_autoscaling.enabled {
            let message = "templates shape the groups that are created, and none is until \
                policy.cluster_autoscaling has enabled, max_cpu_cores and max_memory_gb";
            notes.push(Problem::general(message));
        }
        Ok(Imported { values: layers.values, notes })
    }

    fn note(&mut self, origin: &Origin, key: &str, message: impl Display) {
        self.notes.push(Problem::new(origin, key, message));
    }

    fn leave(&mut self, tree: &Tree, key: &str, why: impl Display) {
        self.note(&tree.origin, key, format_args!("not carried over: {why}"));
    }

    fn refuse(&mut self, tree: &Tree, key: &str, message: impl Display) {
        self.layers.problems.push(Problem::new(&tree.origin, key, message));
    }

    fn only_one(&mut self, found: &[&Tree], what: &str) {
        for extra in found.iter().skip(1) {
            let message = format!("a second {what}: import the file of one cluster at a time");
            self.refuse(extra, "", message);
        }
    }

    fn is_known(&mut self, tree: &Tree, path: &str) -> bool {
        let Content::Unresolved(what) = &tree.content else { return true };
        self.leave(tree, path, format_args!("only Terraform can work out {what}; set it by hand"));
        false
    }

    /// Makes `tree` the value of the key at `path`.
    fn set(&mut self, path: &str, mut tree: Tree) {
        if tree.prune() {
            self.layers.add(&tree.under(path));
        }
    }
}
