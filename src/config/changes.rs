//! How one set of settings differs from another.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Settings, shape::joined};

/// A long list would bury the other changes of its line.
const VALUE_BYTES_MAX: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// A dotted path. A list changes as a whole.
    pub key: String,
    /// Null if it was not set.
    pub from: Value,
    pub to: Value,
}

impl Settings {
    /// In the order of their keys. `own_node` is left out: it changes whenever the pod moves.
    pub fn changes_from(&self, before: &Self) -> Vec<Change> {
        let [from, to] = [before, self].map(|settings| {
            serde_json::to_value(Self { own_node: None, ..settings.clone() }).unwrap_or_default()
        });
        let mut changes = vec![];
        compare(String::new(), &from, &to, &mut changes);
        changes
    }
}

fn compare(key: String, from: &Value, to: &Value, changes: &mut Vec<Change>) {
    if from.is_object() || to.is_object() {
        let blocks = [from, to].into_iter().filter_map(Value::as_object);
        for name in blocks.flat_map(|block| block.keys()).collect::<BTreeSet<_>>() {
            compare(joined(&key, name), &from[name], &to[name], changes);
        }
    } else if from != to {
        changes.push(Change { key, from: without_nulls(from), to: without_nulls(to) });
    }
}

/// A list's blocks as they were written, without the keys that were left out.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(block) => (block.iter().filter(|(_, value)| !value.is_null()))
            .map(|(key, value)| (key.clone(), without_nulls(value)))
            .collect(),
        other => other.clone(),
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [&self.from, &self.to].map(|value| {
            let text = match value {
                Value::Null => "unset".into(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            match text.split_at(text.floor_char_boundary(VALUE_BYTES_MAX)) {
                (whole, "") => whole.to_owned(),
                (start, _) => format!("{start}..."),
            }
        });
        write!(f, "{} from {from} to {to}", self.key)
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn each_changed_key_is_named_with_both_values() {
        let settings = |yaml| Config::from_yaml(yaml).unwrap().settings;
        let before = settings("{own_node: a, max_nodes_total: 5, prices: {machines: {old: 1.5}}}");
        let after = settings(
            "{own_node: b, max_nodes_total: 5, scan_interval: 1m, \
             policy: {node_pools: [{name: big, max_count: 3}]}}",
        );
        let changes = after.changes_from(&before);
        let keys: Vec<_> = changes.iter().map(|change| &change.key).collect();
        assert_eq!(keys, ["policy.node_pools", "prices.machines.old", "scan_interval"]);
        assert_eq!(changes[0].to[0]["max_count"], 3);
        assert!(!changes[0].to_string().contains("null"), "{}", changes[0]);
        assert_eq!(changes[1].to_string(), "prices.machines.old from 1.5 to unset");
        assert_eq!(changes[2].to_string(), "scan_interval from 10s to 1m");
        assert_eq!(after.changes_from(&after), []);
    }
}
