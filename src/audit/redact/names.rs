//! Finds all text in a history, and gives each piece an alias that the deciders treat alike.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CapacityStatus, INSTANCE_TYPE_LABEL, ObjectKey};
use regex::Regex;
use rustc_hash::FxHashMap;

use super::{
    order::{self, Keep},
    public,
    selectors::{Selectors, is_device, is_selector},
    tree::{Place, Tree},
};

/// A volume's label lists its zones with this between them.
const ZONE_JOINT: &str = "__";
const GPU_DRIVER: &str = "gpu.";

#[derive(Default)]
pub struct Census {
    texts: BTreeMap<String, Keep>,
    /// Of labels, taints and resources.
    keys: BTreeSet<String>,
    /// The resources that have a domain, by which the deciders know a device.
    devices: BTreeSet<String>,
    groups: BTreeSet<String>,
    /// Pools and instance types, which a commitment can name as it can a group.
    priced: BTreeSet<String>,
    /// The values of each label that are whole numbers.
    numbers: BTreeMap<String, BTreeSet<String>>,
    /// The labels that a selector compares by size.
    compared: BTreeSet<String>,
    selectors: Selectors,
    /// Those whose name says that their devices are GPUs, which a guessed price goes by.
    gpu_drivers: BTreeSet<String>,
}

impl Census {
    pub fn count(&mut self, mut tree: Tree) {
        tree.walk(Place::default(), &mut |tree, place| match &*tree {
            Tree::Text(expression) if is_selector(place) => self.selectors.add(expression),
            Tree::Text(key) if is_path(place) => {
                key.split('/').for_each(|part| self.add(part, Keep::Nothing));
            }
            Tree::Text(text) if !public::is_field(place) => {
                self.add(text, Keep::Nothing);
                if place.is_map_key || place.field.ends_with("key") {
                    self.keys.insert(text.clone());
                    if place.field == "extended" && text.contains('/') {
                        self.devices.insert(text.clone());
                    }
                } else if place.field == "driver" && text.starts_with(GPU_DRIVER) {
                    self.gpu_drivers.insert(text.clone());
                } else if (place.parent, place.field) == ("pool", "name") {
                    self.priced.insert(text.clone());
                }
            }
            Tree::Group(id) => {
                self.add(id, Keep::Nothing);
                self.groups.insert(id.clone());
            }
            Tree::Object(key) => {
                self.add(&key.namespace, Keep::Nothing);
                self.add(&key.name, Keep::Nothing);
            }
            Tree::Map(entries) => {
                let labels = entries.iter().filter_map(|(k, v)| k.text().zip(v.text()));
                labels.for_each(|(key, value)| self.note_label(key, value));
                self.note_comparison(tree);
                self.note_ordinal(tree);
            }
            _ => {}
        });
    }

    fn add(&mut self, text: &str, keep: Keep) {
        for part in text.split(ZONE_JOINT).filter(|part| !part.is_empty()) {
            match self.texts.get_mut(part) {
                Some(known) => *known = keep.max(*known),
                None => drop(self.texts.insert(part.into(), keep)),
            }
        }
    }

    fn note_label(&mut self, key: &str, value: &str) {
        if key == INSTANCE_TYPE_LABEL {
            self.priced.insert(value.into());
        }
        if value.parse::<i64>().is_ok() {
            self.numbers.entry(key.into()).or_default().insert(value.into());
        }
    }

    fn note_comparison(&mut self, requirement: &Tree) {
        if let Some(Tree::Word("Gt" | "Lt")) = requirement.field("operator")
            && let Some(key) = requirement.field("key").and_then(Tree::text)
        {
            self.compared.insert(key.into());
            let bounds = requirement.field("values").map_or(&[][..], Tree::items);
            bounds.iter().filter_map(Tree::text).for_each(|bound| self.note_label(key, bound));
        }
    }

    fn note_ordinal(&mut self, pod: &Tree) {
        if let Some(Tree::Word("StatefulSet")) = pod.field("owner").and_then(|o| o.field("kind"))
            && let Some(Tree::Object(key)) = pod.field("key")
            && key.name.rsplit_once('-').is_some_and(|(_, last)| last.parse::<u32>().is_ok())
        {
            self.add(&key.name, Keep::LastPart);
        }
    }

    pub fn into_aliases(self) -> Aliases {
        let Self {
            texts,
            keys,
            devices,
            groups,
            mut priced,
            numbers,
            compared,
            selectors,
            gpu_drivers,
        } = self;
        priced.extend(groups.iter().cloned());
        let sized = compared.iter().filter_map(|key| numbers.get(key)).flatten();
        let sized: BTreeSet<_> = sized.map(|text| (text.parse::<i64>().ok(), text)).collect();
        let ranks: BTreeMap<_, _> = sized.into_iter().map(|(_, text)| text).zip(1..).collect();

        let mut aliases = FxHashMap::default();
        let mut names = BTreeMap::new();
        for (text, keep) in texts {
            let is_key = keys.contains(&text) && !priced.contains(&text);
            let (start, end) = if is_key { public::affixes(&text) } else { ("", "") };
            let number = aliases.len();
            let alias = if public::is_key(&text) {
                text.clone()
            } else if let Some(rank) = ranks.get(&text) {
                format!("{rank}")
            } else if is_message(&text) && !priced.contains(&text) {
                format!("redacted message {number}")
            } else if !start.is_empty() || !end.is_empty() {
                format!("{start}key{number:06}{end}")
            } else {
                let keep = if public::is_word(&text) { Keep::All } else { keep };
                names.insert(text, keep);
                continue;
            };
            aliases.insert(text, alias);
        }
        aliases.extend(order::aliases(&names));
        for device in &devices {
            if let Some(alias) = aliases.get_mut(device).filter(|alias| !alias.contains('/')) {
                alias.push_str("/device");
            }
        }
        for driver in &gpu_drivers {
            aliases.entry(driver.clone()).and_modify(|alias| alias.insert_str(0, GPU_DRIVER));
        }
        let (created, conditions) = Default::default();
        Aliases { aliases, keys, groups, priced, selectors, created, conditions }
    }
}

/// Whether each part between slashes is a name: of a schedule's workload, or of a device request.
fn is_path(place: Place) -> bool {
    match (place.parent, place.field) {
        ("requests", "name") | ("constraints", "requests") => true,
        (_, field) => place.in_settings && field == "workload",
    }
}

fn is_message(text: &str) -> bool {
    text.split(' ').nth(2).is_some()
}

pub struct Aliases {
    aliases: FxHashMap<String, String>,
    keys: BTreeSet<String>,
    groups: BTreeSet<String>,
    priced: BTreeSet<String>,
    selectors: Selectors,
    /// The messages of conditions that the deciders wrote, each as they word it from the aliases.
    conditions: FxHashMap<String, String>,
    /// A created group's name is a hash of its spec, so its alias is that of the redacted spec.
    pub created: FxHashMap<String, String>,
}

impl Aliases {
    /// Text that the census has not met is still never passed through.
    fn of(&self, text: &str) -> String {
        let parts = text.split(ZONE_JOINT).map(|part| match self.aliases.get(part) {
            Some(alias) => alias,
            None if part.is_empty() => "",
            None => "redacted",
        });
        parts.collect::<Vec<_>>().join(ZONE_JOINT)
    }

    fn of_object(&self, key: &ObjectKey) -> ObjectKey {
        ObjectKey::new(self.of(&key.namespace), self.of(&key.name))
    }

    pub fn apply(&self, tree: &mut Tree) {
        tree.walk(Place::default(), &mut |tree, place| match (&mut *tree, place.field) {
            (Tree::Text(_), _) if public::is_field(place) => {}
            (Tree::Text(text), _) if is_selector(place) => *text = self.selectors.alias(text),
            (Tree::Text(path), _) if is_path(place) => {
                *path = path.split('/').map(|part| self.of(part)).collect::<Vec<_>>().join("/");
            }
            (Tree::Text(text), "message")
                if place.parent == "conditions" && self.conditions.contains_key(text) =>
            {
                *text = self.conditions[text].clone();
            }
            (device @ Tree::Map(_), _) if is_device(device, place) => {
                self.selectors.add_verdicts(device);
            }
            (Tree::Text(pattern), "tiers") => *pattern = self.matching_groups(pattern),
            (Tree::List(patterns), "applies_to") => {
                let matches = |pattern: &str, name: &str| {
                    pattern
                        .strip_suffix('*')
                        .map_or(pattern == name, |start| name.starts_with(start))
                };
                *patterns = self.spelt_out(patterns, &self.priced, matches);
            }
            (Tree::List(starts), "startup_taint_prefix") => {
                *starts = self.spelt_out(starts, &self.keys, |start, key| key.starts_with(start));
            }
            (Tree::Text(name), "name" | "created_as" | "creations")
                if place.parent != "pool"
                    && !place.in_settings
                    && self.created.contains_key(name) =>
            {
                *name = self.created[name].clone();
            }
            (Tree::Text(text) | Tree::Group(text), _) => *text = self.of(text),
            (Tree::Object(key), _) => *key = self.of_object(key),
            _ => {}
        });
    }

    /// A status comes back with its object, and would be written again if its messages differed.
    pub fn learn_conditions(&mut self, original: &CapacityStatus, redacted: &CapacityStatus) {
        for (old, new) in original.conditions.iter().zip(&redacted.conditions) {
            self.conditions.insert(old.message.to_string(), new.message.to_string());
        }
    }

    /// No pattern fits the aliases, so each gives way to the aliases of all that it matched.
    fn spelt_out(
        &self,
        patterns: &[Tree],
        names: &BTreeSet<String>,
        matches: fn(&str, &str) -> bool,
    ) -> Vec<Tree> {
        let patterns = || patterns.iter().filter_map(Tree::text);
        let matched = names.iter().filter(|name| patterns().any(|pattern| matches(pattern, name)));
        matched.map(|name| Tree::Public(self.of(name))).collect()
    }

    /// The same for one of the priority expander's expressions. A malformed one stays malformed.
    fn matching_groups(&self, pattern: &str) -> String {
        let Ok(pattern) = Regex::new(pattern) else { return "(".into() };
        let matched = self.groups.iter().filter(|id| pattern.is_match(id));
        let aliases: Vec<_> = matched.map(|id| regex::escape(&self.of(id))).collect();
        format!("^({})$", aliases.join("|"))
    }

    /// Whether a decision on the redacted records is the recorded one, apart from the text that
    /// deciders write themselves: constants, messages, and the names of groups to create.
    pub fn is_same(&self, recorded: &Tree, recomputed: &Tree) -> bool {
        match (recorded, recomputed) {
            (Tree::Text(old), Tree::Text(new)) | (Tree::Group(old), Tree::Group(new)) => {
                old == new
                    || self.of(old) == *new
                    || self.created.get(old) == Some(new)
                    || (is_message(old) && is_message(new))
            }
            (Tree::Object(old), Tree::Object(new)) => self.of_object(old) == *new,
            (Tree::List(old), Tree::List(new)) => {
                old.len() == new.len() && old.iter().zip(new).all(|(a, b)| self.is_same(a, b))
            }
            (Tree::Map(old), Tree::Map(new)) => {
                let is_same = |(a, b): (&(Tree, Tree), &(Tree, Tree))| {
                    self.is_same(&a.0, &b.0) && self.is_same(&a.1, &b.1)
                };
                old.len() == new.len() && old.iter().zip(new).all(is_same)
            }
            _ => recorded == recomputed,
        }
    }
}
