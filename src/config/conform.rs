//! Gives written values their types, and says what is wrong with those that have none.

use std::{collections::BTreeMap, sync::LazyLock};

use plimsoll_model::Span;
use serde_json::{Map, Value};

use super::{
    Keys, Origin, Problem, Shape, keys, nearest,
    problem::{SHOWN_MAX, folded},
    shape::joined,
    tree::{Content, Tree},
    walk,
};

/// Layers of configuration, each laid over those before it.
#[derive(Default)]
pub(super) struct Layers {
    pub values: Map<String, Value>,
    pub problems: Vec<Problem>,
    origins: BTreeMap<String, Origin>,
}

impl Layers {
    pub fn add(&mut self, tree: &Tree) {
        if let Some(Value::Object(values)) = self.block(tree, keys(), "") {
            merge(&mut self.values, values);
        }
    }

    pub fn set_at(&self, path: &str) -> Option<&Origin> {
        self.origins.get(path)
    }

    /// Where `path` was last set, or else the nearest block around it.
    pub fn origin(&self, path: &str) -> Origin {
        let outer = path.rmatch_indices(['.', '[']).map(|(at, _)| &path[..at]);
        let known = std::iter::once(path).chain(outer).find_map(|path| self.set_at(path));
        known.cloned().unwrap_or(Origin::Unknown)
    }

    fn value(&mut self, tree: &Tree, shape: &Shape, path: &str) -> Option<Value> {
        match (shape, &tree.content) {
            (Shape::Block(keys), _) | (Shape::Bounds(keys), Content::Map(_)) => {
                self.block(tree, keys, path)
            }
            (Shape::Bounds(keys), Content::Text(text)) => {
                let Some((min, max)) = text.split_once(':') else {
                    return self.refuse(tree, path, format!("{text:?} is not min:max"));
                };
                let ends = [("min", min), ("max", max)];
                let ends = ends.map(|(key, end)| (key.into(), Tree::text(&tree.origin, end)));
                self.block(&Tree::new(&tree.origin, Content::Map(ends.into())), keys, path)
            }
            (Shape::List(item), Content::List(items)) => self.list(items, item, path),
            (Shape::List(item), Content::Text(text)) if matches!(**item, Shape::Choice(_)) => {
                let items: Vec<_> = text.split(',').map(|t| Tree::text(&tree.origin, t)).collect();
                self.list(&items, item, path)
            }
            (Shape::List(item), Content::Text(_)) if matches!(**item, Shape::Text) => {
                self.list(std::slice::from_ref(tree), item, path)
            }
            (Shape::Map(shape), Content::Map(entries)) => {
                let entries = entries.iter().filter_map(|(name, entry)| {
                    Some((name.clone(), self.entry(entry, shape, &joined(path, name))?))
                });
                Some(Value::Object(entries.collect()))
            }
            (_, Content::Text(text)) => match scalar(text, shape) {
                Ok(value) => Some(value),
                Err(message) => self.refuse(tree, path, message),
            },
            _ => self.mismatch(tree, path, &shape.describe()),
        }
    }

    fn entry(&mut self, tree: &Tree, shape: &Shape, path: &str) -> Option<Value> {
        self.origins.insert(path.into(), tree.origin.clone());
        self.value(tree, shape, path)
    }

    fn list(&mut self, items: &[Tree], shape: &Shape, path: &str) -> Option<Value> {
        let numbered = items.iter().enumerate();
        Some(
            numbered
                .filter_map(|(n, item)| self.entry(item, shape, &format!("{path}[{n}]")))
                .collect(),
        )
    }

    fn block(&mut self, tree: &Tree, keys: &Keys, path: &str) -> Option<Value> {
        let Content::Map(entries) = &tree.content else {
            return self.mismatch(tree, path, "a block of keys, each as `key: value`");
        };
        let mut values = Map::new();
        for (name, entry) in entries {
            let path = joined(path, name);
            let Some(key) = keys.get(name) else {
                // Looking for what was meant is slow, and the rest are only counted.
                let is_shown = self.problems.len() < SHOWN_MAX;
                let message = if is_shown { unknown_key(name, keys) } else { "unknown key".into() };
                self.refuse(entry, &path, message);
                continue;
            };
            let value = match &entry.content {
                Content::Null => None,
                // As in Go's flags, an empty value unsets.
                Content::Text(text) if text.is_empty() && key.may_be_unset => Some(Value::Null),
                _ => self.entry(entry, &key.shape, &path),
            };
            values.extend(value.map(|value| (name.clone(), value)));
        }
        for (name, _) in keys.iter().filter(|(_, key)| key.required) {
            if !entries.iter().any(|(given, entry)| given == name && entry.content != Content::Null)
            {
                self.refuse(tree, path, format!("{name} is missing"));
            }
        }
        Some(Value::Object(values))
    }

    fn mismatch(&mut self, tree: &Tree, path: &str, expected: &str) -> Option<Value> {
        let found = match tree.content {
            Content::Null => "nothing",
            Content::Unresolved(_) => "an expression that only Terraform can work out",
            Content::Text(_) => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a block of keys",
        };
        self.refuse(tree, path, format!("expected {expected}, found {found}"))
    }

    fn refuse(&mut self, tree: &Tree, path: &str, message: String) -> Option<Value> {
        self.problems.push(Problem::new(&tree.origin, path, message));
        None
    }
}

/// Maps are merged key by key. Anything else, a list too, is replaced.
pub(super) fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (base.entry(key).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(over)) => merge(base, over),
            (slot, value) => *slot = value,
        }
    }
}

fn unknown_key(name: &str, siblings: &Keys) -> String {
    static EVERYWHERE: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        let leaf = |path: &str| folded(path.rsplit('.').next().unwrap_or(path));
        walk("", keys()).into_iter().map(|(path, _)| (leaf(&path), path)).collect()
    });
    let wanted = folded(name);
    let mut homes = EVERYWHERE.iter().filter(|(leaf, _)| *leaf == wanted).map(|(_, path)| path);
    let near = nearest(name, siblings.keys().map(String::as_str));
    match (near, homes.next(), homes.next()) {
        (Some(near), ..) if folded(near) == wanted => format!("unknown key: did you mean {near}?"),
        (_, Some(home), None) | (None, Some(home), _) => {
            format!("unknown key here: did you mean {home}?")
        }
        (Some(near), ..) => format!("unknown key: did you mean {near}?"),
        _ => "unknown key: `plimsoll config schema` lists them all".into(),
    }
}

/// The typed value of `text`, or why it has none.
pub(super) fn scalar(text: &str, shape: &Shape) -> Result<Value, String> {
    let word = text.trim();
    let not_that = || format!("{text:?} is not {}", shape.describe());
    match shape {
        Shape::Text => Ok(text.into()),
        Shape::Switch => match word.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(true.into()),
            "false" | "f" | "0" | "no" | "off" => Ok(false.into()),
            _ => Err(not_that()),
        },
        Shape::Integer { min, max } => {
            let digits = word.trim_start_matches(['+', '-']).as_bytes();
            if let [b'0', b'0'..=b'9', ..] = digits {
                return Err(format!("{text:?} could be octal or decimal: drop the leading zero"));
            }
            // Every whole number in range is exact as a float, and tools write `5.0` and `1e+06`.
            let number =
                number(word).filter(|number| number.fract() == 0.0).ok_or_else(not_that)?;
            if number < *min as f64 || number > *max as f64 {
                return Err(format!("{word} is not between {min} and {max}"));
            }
            Ok((number as i64).into())
        }
        Shape::Number => number(word).map(Into::into).ok_or_else(|| {
            format!("{text:?} is not a finite number, written like 0.5 and with no unit")
        }),
        Shape::Duration => match word.parse::<Span>() {
            Ok(span) => Ok(span.to_string().into()),
            Err(error) => Err(error.to_string()),
        },
        Shape::Choice(choices) => {
            let chosen = choices.iter().find(|choice| folded(choice) == folded(word));
            chosen.map(|choice| choice.as_str().into()).ok_or_else(not_that)
        }
        _ => Err(format!("expected {}, found a single value", shape.describe())),
    }
}

fn number(word: &str) -> Option<f64> {
    word.replace('_', "").parse().ok().filter(|number: &f64| number.is_finite())
}
