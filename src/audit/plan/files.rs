//! Reads Kubernetes objects from manifests and from kubectl's output.

use std::{
    fs,
    path::{Path, PathBuf},
};

use plimsoll_config::{parse_yaml_documents, read_text};
use serde_json::Value;

use crate::{Error, Result};

/// About 100,000 pods as kubectl prints them.
const FILE_BYTES_MAX: u64 = 1 << 30;

pub(crate) struct Manifest {
    /// The file, and which of its objects this is.
    pub place: String,
    pub object: Value,
}

impl Manifest {
    pub fn invalid(&self, cause: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{}: {cause}", self.place))
    }
}

/// `-` is standard input, and a directory stands for its YAML and JSON files, as with kubectl.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        let known = manifests.len();
        for file in files_of(path)? {
            let text =
                read_text(&file, FILE_BYTES_MAX).map_err(|e| Error::Invalid(e.to_string()))?;
            manifests.extend(parse(&file.display().to_string(), &text)?);
        }
        if manifests.len() == known {
            return Err(Error::Invalid(format!("{} holds no Kubernetes object", path.display())));
        }
    }
    Ok(manifests)
}

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if path == Path::new("-") {
        return Ok(vec!["/dev/stdin".into()]);
    }
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = fs::read_dir(path).and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
    let mut files: Vec<PathBuf> = listed
        .map_err(|error| Error::Invalid(format!("cannot read {}: {error}", path.display())))?;
    files.retain(|file| file.extension().is_some_and(|e| e == "yaml" || e == "yml" || e == "json"));
    files.sort();
    Ok(files)
}

fn parse(file: &str, text: &str) -> Result<Vec<Manifest>> {
    // kubectl's JSON is read much faster as JSON, and several dumps in a row are not YAML.
    let json = serde_json::Deserializer::from_str(text).into_iter().collect();
    let documents: Vec<Value> =
        Result::or_else(json, |_: serde_json::Error| parse_yaml_documents(text))
            .map_err(|error| Error::Invalid(format!("{file}: {error}")))?;
    let mut objects = Vec::new();
    documents.into_iter().for_each(|document| unpack(document, &mut objects));
    let manifest = |(index, object): (usize, Value)| {
        let manifest = Manifest { place: format!("{file}, object {}", index + 1), object };
        match manifest.object["kind"].is_string() {
            true => Ok(manifest),
            false => Err(manifest.invalid("it has no kind, so it is not a Kubernetes object")),
        }
    };
    objects.into_iter().enumerate().map(manifest).collect()
}

/// The items of a `PodList`, as the API server sends it, do not say what kind they are.
fn unpack(mut document: Value, objects: &mut Vec<Value>) {
    let list_of = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
    match list_of.map(String::from) {
        Some(kind) if document.get("items").is_some() => {
            let Value::Array(items) = document["items"].take() else { return };
            for mut item in items {
                if !kind.is_empty()
                    && let Some(fields) = item.as_object_mut()
                {
                    fields.entry("kind").or_insert_with(|| kind.clone().into());
                    fields.entry("apiVersion").or_insert_with(|| document["apiVersion"].clone());
                }
                unpack(item, objects);
            }
        }
        _ => match document {
            Value::Array(items) => items.into_iter().for_each(|item| unpack(item, objects)),
            Value::Null => {}
            object => objects.push(object),
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn kinds(text: &str) -> Vec<String> {
        let kind = |manifest: Manifest| manifest.object["kind"].as_str().unwrap().into();
        parse("f", text).unwrap().into_iter().map(kind).collect()
    }

    #[test]
    fn documents_lists_and_runs_of_json_give_the_same_objects() {
        for text in [
            "# two\n---\nkind: Pod\n---\n---\nkind: Node\n",
            "kind: List\nitems: [{kind: Pod}, {kind: List, items: [{kind: Node}]}]",
            r#"{"kind": "PodList", "items": [{}]} {"kind": "NodeList", "items": [{}]}"#,
            r#"[{"kind": "Pod"}, {"kind": "Node"}, {"kind": "List", "items": null}]"#,
        ] {
            assert_eq!(kinds(text), ["Pod", "Node"], "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn any_text_gives_objects_with_kinds_or_names_the_file(
            text in r#"(kind: |items: |List|Pod|\[|\]|\{|\}|, |- |\n|---\n|  |"|&a |\*a|1){0,24}"#
        ) {
            match parse("f", &text) {
                Ok(all) => prop_assert!(all.iter().all(|each| each.object["kind"].is_string())),
                Err(error) => prop_assert!(error.to_string().starts_with('f')),
            }
        }
    }
}
