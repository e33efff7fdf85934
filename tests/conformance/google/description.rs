//! Checks requests and replies against Google's published descriptions of its APIs.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};
use testbed::objects::{fields, items, text};

const DIRECTORY: &str = "google-api-descriptions";

pub struct Descriptions([Value; 3]);

/// A method, and the values in the path that called it.
pub struct Call {
    pub id: &'static str,
    pub path: Vec<String>,
    api: &'static Value,
    method: &'static Value,
}

/// From the directory that the installer links on the PATH.
pub fn load() -> Option<&'static Descriptions> {
    static LOADED: LazyLock<Option<Descriptions>> = LazyLock::new(|| {
        let path = std::env::var_os("PATH")?;
        let dir =
            std::env::split_paths(&path).map(|dir| dir.join(DIRECTORY)).find(|d| d.is_dir())?;
        let read = |name| serde_json::from_slice(&std::fs::read(dir.join(name)).unwrap()).unwrap();
        Some(Descriptions(
            ["compute.v1.json", "container.v1.json", "cloudbilling.v1.json"].map(read),
        ))
    });
    if LOADED.is_none() {
        testbed::skip(&format!("not on PATH: {DIRECTORY}"));
    }
    LOADED.as_ref()
}

fn methods(resource: &Value) -> Vec<&Value> {
    let own = fields(&resource["methods"]).map(|(_, method)| method);
    own.chain(fields(&resource["resources"]).flat_map(|(_, inner)| methods(inner))).collect()
}

/// The values that `path` has for the template's variables, if it matches.
fn bind(template: &str, path: &str) -> Option<Vec<String>> {
    let (mut values, mut segments) = (vec![], path.split('/'));
    for wanted in template.split('/') {
        let segment = segments.next()?;
        if wanted.starts_with('{') && wanted.ends_with('}') {
            values.push(segment.into());
        } else if wanted != segment {
            return None;
        }
    }
    segments.next().is_none().then_some(values)
}

impl Descriptions {
    pub fn find(&'static self, verb: &str, path: &str) -> Result<Call, String> {
        let found = self.0.iter().find_map(|api| {
            let path = path.strip_prefix('/')?.strip_prefix(text(&api["servicePath"]))?;
            methods(api).into_iter().filter(|method| method["httpMethod"] == verb).find_map(
                |method| {
                    let path = bind(text(&method["flatPath"]), path)?;
                    Some(Call { id: text(&method["id"]), path, api, method })
                },
            )
        });
        found.ok_or(format!("no method is {verb} {path}"))
    }
}

impl Call {
    pub fn check_request(
        &self,
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Result<(), String> {
        let parameters = &self.method["parameters"];
        if let Some(name) = query.keys().find(|name| parameters[name]["location"] != "query") {
            return Err(format!("{} has no parameter {name}", self.id));
        }
        let is_needed = |about: &Value| about["required"] == true && about["location"] == "query";
        if let Some((name, _)) =
            fields(parameters).find(|(n, about)| is_needed(about) && !query.contains_key(*n))
        {
            return Err(format!("{} needs {name}", self.id));
        }
        match &self.method["request"] {
            Value::Null if body.is_null() => Ok(()),
            schema => self.check(self.id, schema, body, true),
        }
    }

    pub fn check_reply(&self, body: &Value) -> Result<(), String> {
        self.check(self.id, &self.method["response"], body, false)
    }

    fn check(&self, at: &str, schema: &Value, value: &Value, sent: bool) -> Result<(), String> {
        if sent && schema["readOnly"] == true {
            return Err(format!("{at} is output only"));
        }
        if let Some(name) = schema["$ref"].as_str() {
            return self.check(at, &self.api["schemas"][name], value, sent);
        }
        let fits = match (text(&schema["type"]), value) {
            ("object", Value::Object(own)) => {
                return own.iter().try_for_each(|(key, field)| {
                    let about =
                        schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                    self.check(&format!("{at}.{key}"), about, field, sent)
                });
            }
            ("array", Value::Array(all)) => {
                return all
                    .iter()
                    .try_for_each(|item| self.check(at, &schema["items"], item, sent));
            }
            ("string", Value::String(word)) => match text(&schema["format"]) {
                "int64" => word.parse::<i64>().is_ok(),
                "google-duration" => {
                    word.strip_suffix('s').is_some_and(|n| n.parse::<f64>().is_ok())
                }
                _ => schema["enum"].is_null() || items(&schema["enum"]).contains(value),
            },
            ("integer", _) => value.is_i64(),
            ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) | ("any", _) => true,
            _ => false,
        };
        fits.then_some(()).ok_or(format!("{at} cannot be {value}"))
    }
}

#[test]
fn what_the_descriptions_do_not_allow_is_caught() {
    let Some(descriptions) = load() else { return };
    let resize = "/compute/v1/projects/p/zones/z/instanceGroupManagers/g/resize";
    assert!(descriptions.find("GET", resize).is_err());
    let resize = descriptions.find("POST", resize).unwrap();
    for (query, allowed) in [("size=1", true), ("", false), ("size=1&count=1", false)] {
        assert_eq!(resize.check_request(&crate::stub::pairs(query), &Value::Null).is_ok(), allowed);
    }
    let create =
        descriptions.find("POST", "/v1/projects/p/locations/l/clusters/c/nodePools").unwrap();
    for (pool, allowed) in [
        (json!({"config": {"taints": [{"effect": "NO_SCHEDULE"}]}}), true),
        (json!({"config": {"taints": [{"effect": "NoSchedule"}]}}), false),
        (json!({"config": {"accelerators": [{"acceleratorCount": 1}]}}), false),
        (json!({"config": {"diskSize": 1}}), false),
        (json!({"status": "RUNNING"}), false),
    ] {
        let checked = create.check_request(&BTreeMap::new(), &json!({"nodePool": pool}));
        assert_eq!(checked.is_ok(), allowed, "{pool}");
    }
}
