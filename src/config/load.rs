//! Lays the file over the defaults, variables over that, and flags over all.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{
    CONFIG_BYTES_MAX, Config, ConfigError, Origin, Problem,
    conform::{Layers, merge},
    flags::Given,
    read_text,
    shape::joined,
    tree::{Content, Tree},
    validate::validate,
};

/// Set from the downward API in a pod, and from the host's name under systemd.
const NODE_VARIABLE: &str = "NODE_NAME";

#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    pub file: Option<PathBuf>,
    /// What was given and has no effect, and why.
    pub notes: Vec<String>,
}

/// Reads the arguments of `run`, the variables, and the file that either names.
pub fn load(arguments: &[String], variables: &[(String, String)]) -> Result<Loaded, ConfigError> {
    let flags = Given::from_arguments(arguments);
    let environment = Given::from_variables(variables);
    let file = flags.file.clone().or_else(|| environment.file.clone());
    let mut layers = Layers::default();
    layers.problems.clone_from(&flags.problems);
    if let Some(file) = &file {
        let text = read(file)?;
        // A failed export leaves an empty file, which would lift every limit.
        if text.trim().is_empty() {
            return Err(ConfigError::malformed(Some(file), "is empty: for the defaults, write {}"));
        }
        add_yaml(&mut layers, &text, Some(file));
    }
    environment.trees().chain(flags.trees()).for_each(|tree| layers.add(&tree));

    let mut base = Config::default();
    let node = variables.iter().find(|(name, value)| name == NODE_VARIABLE && !value.is_empty());
    base.settings.own_node = node.map(|(_, value)| value.clone());
    let config = base.with(&layers, file.as_deref())?;
    let overruled = crate::validate::notes::without_effect(&config.settings);
    let notes = flags.notes().chain(environment.notes()).chain(overruled).collect();
    Ok(Loaded { config, file, notes })
}

impl Config {
    pub fn from_file(file: &Path) -> Result<Self, ConfigError> {
        Self::default().overlaid(file)
    }

    pub fn from_yaml(text: &str) -> Result<Self, ConfigError> {
        Self::default().with_yaml(text, None)
    }

    /// This configuration, changed by the keys that `file` sets.
    pub fn overlaid(&self, file: &Path) -> Result<Self, ConfigError> {
        self.with_yaml(&read(file)?, Some(file))
    }

    /// For a configuration that was changed after it was loaded.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.with(&Layers::default(), None).map(drop)
    }

    fn with_yaml(&self, text: &str, file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut layers = Layers::default();
        add_yaml(&mut layers, text, file);
        self.with(&layers, file)
    }

    pub(super) fn with(&self, layers: &Layers, file: Option<&Path>) -> Result<Self, ConfigError> {
        ConfigError::check(file, layers.problems.clone())?;
        let mut values = serde_json::to_value(self).map_err(ConfigError::general)?;
        if let Value::Object(values) = &mut values {
            merge(values, layers.values.clone());
        }
        let config = Self::deserialize(values).map_err(ConfigError::general)?;
        let locate =
            |(key, message): (String, String)| Problem::new(&layers.origin(&key), &key, message);
        ConfigError::check(file, validate(&config).into_iter().map(locate).collect())?;
        Ok(config)
    }
}

pub(super) fn read(file: &Path) -> Result<String, ConfigError> {
    read_text(file, CONFIG_BYTES_MAX).map_err(ConfigError::general)
}

/// Several documents add up, as long as no two set the same key.
fn add_yaml(layers: &mut Layers, text: &str, file: Option<&Path>) {
    let before = layers.problems.len();
    match Tree::parse(text) {
        Ok(documents) => documents.iter().for_each(|document| {
            refuse_repeats(layers, document, "");
            layers.add(document);
        }),
        Err(error) => layers.problems.extend(ConfigError::malformed(file, error).problems),
    }
    if layers.problems.len() > before {
        layers.problems.extend(Problem::no_break_space(text));
    }
}

fn refuse_repeats(layers: &mut Layers, tree: &Tree, path: &str) {
    match (&tree.content, layers.set_at(path)) {
        (Content::Map(entries), _) => {
            entries
                .iter()
                .for_each(|(key, entry)| refuse_repeats(layers, entry, &joined(path, key)));
        }
        (Content::Text(_) | Content::List(_), Some(Origin::Line(line))) => {
            let message = format!("already set in an earlier document, on line {line}");
            layers.problems.push(Problem::new(&tree.origin, path, message));
        }
        _ => {}
    }
}
