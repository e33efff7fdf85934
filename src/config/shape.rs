//! The keys of the configuration and their types, read off the structs that hold them.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use super::Config;

#[derive(Debug)]
pub enum Shape {
    Switch,
    Integer {
        min: i64,
        max: i64,
    },
    Number,
    Duration,
    Text,
    Choice(Vec<String>),
    /// `min:max`, or the block that this holds.
    Bounds(Keys),
    List(Box<Shape>),
    /// Keys of the user's choosing.
    Map(Box<Shape>),
    Block(Keys),
}

pub type Keys = BTreeMap<String, Key>;

#[derive(Debug)]
pub struct Key {
    pub about: String,
    pub shape: Shape,
    pub default: Value,
    pub may_be_unset: bool,
    pub required: bool,
}

/// The JSON Schema of the file.
pub fn schema() -> Value {
    let mut schema = schemars::schema_for!(Config).to_value();
    schema["title"] = json!("Plimsoll configuration");
    schema["description"] = json!("The file that `plimsoll run --config` reads.");
    schema["additionalProperties"] = json!(false);
    schema
}

/// The top-level keys.
pub fn keys() -> &'static Keys {
    static KEYS: LazyLock<Keys> = LazyLock::new(|| {
        let schema = schema();
        block(&schema, &schema["$defs"])
    });
    &KEYS
}

/// The key at a dotted path through blocks.
pub(super) fn key_at(path: &str) -> Option<&'static Key> {
    let mut parts = path.split('.');
    let first = keys().get(parts.next()?)?;
    parts.try_fold(first, |key, part| match &key.shape {
        Shape::Block(keys) => keys.get(part),
        _ => None,
    })
}

/// Every key under `keys` with its path, each block before its own keys.
pub fn walk<'a>(prefix: &str, keys: &'a Keys) -> Vec<(String, &'a Key)> {
    let mut all = Vec::new();
    for (name, key) in keys {
        let path = joined(prefix, name);
        all.push((path.clone(), key));
        match &key.shape {
            Shape::Block(inner) => all.extend(walk(&path, inner)),
            Shape::List(item) => {
                if let Shape::Block(inner) = &**item {
                    all.extend(walk(&format!("{path}[]"), inner));
                }
            }
            _ => {}
        }
    }
    all
}

pub(super) fn joined(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

fn block(schema: &Value, definitions: &Value) -> Keys {
    let key = |(name, property): (&String, &Value)| {
        let key = Key {
            about: property["description"].as_str().unwrap_or_default().into(),
            shape: Shape::of(property, definitions),
            default: property["default"].clone(),
            may_be_unset: property["anyOf"].is_array()
                || one_or_many(&property["type"]).any(|kind| kind == "null"),
            required: one_or_many(&schema["required"]).any(|required| required == name),
        };
        (name.clone(), key)
    };
    schema["properties"].as_object().into_iter().flatten().map(key).collect()
}

fn one_or_many(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
}

impl Shape {
    fn of(schema: &Value, definitions: &Value) -> Self {
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.strip_prefix("#/$defs/")) {
            return match name {
                "Duration" => Self::Duration,
                "Bounds" => Self::Bounds(block(&definitions[name], definitions)),
                _ => Self::of(&definitions[name], definitions),
            };
        }
        if let Some(unless_null) = schema["anyOf"].get(0) {
            return Self::of(unless_null, definitions);
        }
        let variants = schema["oneOf"].as_array().into_iter().flatten().chain([schema]);
        let choices: Vec<String> = variants
            .flat_map(|variant| one_or_many(&variant["const"]).chain(one_or_many(&variant["enum"])))
            .map(Into::into)
            .collect();
        if !choices.is_empty() {
            return Self::Choice(choices);
        }
        let inner = |field: &str| Box::new(Self::of(&schema[field], definitions));
        match one_or_many(&schema["type"]).next() {
            Some("boolean") => Self::Switch,
            Some("integer") => match schema["format"].as_str() {
                Some("int32") => Self::Integer { min: i32::MIN.into(), max: i32::MAX.into() },
                _ => Self::Integer { min: 0, max: u32::MAX.into() },
            },
            Some("number") => Self::Number,
            Some("array") => Self::List(inner("items")),
            Some("object") if schema["properties"].is_object() => {
                Self::Block(block(schema, definitions))
            }
            Some("object") => Self::Map(inner("additionalProperties")),
            _ => Self::Text,
        }
    }

    /// What a value must be, in the words of messages and of the reference.
    pub fn describe(&self) -> String {
        match self {
            Self::Switch => "true or false".into(),
            Self::Integer { .. } => "a whole number".into(),
            Self::Number => "a number".into(),
            Self::Duration => "a duration".into(),
            Self::Text => "text".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Bounds(_) => "min:max".into(),
            Self::List(item) => format!("a list, each {}", item.describe()),
            Self::Map(value) => format!("a map from names to {}", value.describe()),
            Self::Block(_) => "a block of keys".into(),
        }
    }
}

impl Key {
    /// The default as a flag would give it, unless it is unset or empty.
    pub fn default_text(&self) -> Option<String> {
        let text = match (&self.shape, &self.default) {
            (Shape::Bounds(_), bounds) => format!("{}:{}", bounds["min"], bounds["max"]),
            (_, Value::Null | Value::Object(_)) => return None,
            (_, Value::Bool(_) | Value::Number(_)) => self.default.to_string(),
            (_, texts) => one_or_many(texts).collect::<Vec<_>>().join(","),
        };
        Some(text).filter(|text| !text.is_empty())
    }
}
