//! Keeps the chart's schema of `policy:` and `prices:` equal to the code's.
//!
//! It is looser than `config schema` where the daemon is: a switch or a number may be quoted.

use plimsoll::config::{Shape, keys};
use regex::Regex;
use serde_json::{Map, Value, json};

use crate::reference::keep_current;

const MARKER: &str =
    "  \"$comment\": \"The rest is generated: UPDATE_GENERATED=1 cargo test --test config\",\n";

const NUMERAL: &str = r"^\s*[-+0-9_.eE]*\s*$";

/// Each block is a definition of its own, under its path.
fn schema(shape: &Shape, path: &str, definitions: &mut Map<String, Value>) -> Value {
    match shape {
        Shape::Switch => json!({"$ref": "#/definitions/switch"}),
        Shape::Integer { min, max } => json!({
            "type": ["integer", "string", "null"], "minimum": min, "maximum": max, "pattern": NUMERAL,
        }),
        Shape::Number => json!({"type": ["number", "string", "null"], "pattern": NUMERAL}),
        Shape::Duration => json!({"$ref": "#/definitions/duration"}),
        Shape::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Choice(choices) => {
            let joint = Regex::new("[-_]|([a-z])([A-Z])").unwrap();
            let words = joint.replace_all(&choices.join("|"), "${1}[-_ ]?${2}").into_owned();
            json!({"type": ["string", "null"], "pattern": format!("(?i)^({words})?$")})
        }
        Shape::List(item) => {
            let types: &[&str] = match **item {
                Shape::Text | Shape::Choice(_) => &["array", "string", "null"],
                _ => &["array", "null"],
            };
            json!({"type": types, "items": schema(item, path, definitions)})
        }
        Shape::Map(value) => {
            json!({"type": ["object", "null"], "additionalProperties": schema(value, path, definitions)})
        }
        Shape::Block(keys) | Shape::Bounds(keys) => {
            let mut properties = Map::new();
            for (name, key) in keys {
                let inner = schema(&key.shape, &format!("{path}.{name}"), definitions);
                properties.insert(name.clone(), inner);
            }
            let types: &[&str] = match shape {
                Shape::Bounds(_) => &["object", "string", "null"],
                _ => &["object", "null"],
            };
            let mut block =
                json!({"type": types, "additionalProperties": false, "properties": properties});
            let required: Vec<_> = keys.iter().filter(|it| it.1.required).map(|it| it.0).collect();
            if !required.is_empty() {
                block["required"] = json!(required);
            }
            definitions.insert(path.into(), block);
            json!({"$ref": format!("#/$defs/{path}")})
        }
    }
}

#[test]
fn the_charts_schema_is_current() {
    let mut definitions = Map::new();
    for name in ["policy", "prices"] {
        schema(&keys()[name].shape, name, &mut definitions);
    }
    let mut definitions = Value::Object(definitions);
    definitions.sort_all_objects();
    let blocks = definitions.as_object().unwrap().iter();
    let lines: Vec<_> = blocks.map(|(path, block)| format!("    \"{path}\": {block}")).collect();
    let generated = format!("  \"$defs\": {{\n{}\n  }}\n}}\n", lines.join(",\n"));
    keep_current("deploy/helm/plimsoll/values.schema.json", MARKER, &generated);
}
