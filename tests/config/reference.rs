//! Keeps the tables in the docs equal to the code. `UPDATE_GENERATED=1` rewrites them.

use std::collections::BTreeMap;

use plimsoll::config::{Class, Key, Shape, flags, keys, walk};

use crate::in_repository;

const MARKER: &str =
    "<!-- The rest is generated: UPDATE_GENERATED=1 cargo test --test config -->\n";

pub fn keep_current(page: &str, marker: &str, generated: &str) {
    let path = in_repository(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let wanted = format!("{}{marker}{generated}", text.split_once(marker).unwrap().0);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(text == wanted, "{page} is stale: run UPDATE_GENERATED=1 cargo test --test config");
    }
}

fn kind(shape: &Shape) -> String {
    match shape {
        Shape::Switch => "switch".into(),
        Shape::Integer { .. } => "integer".into(),
        Shape::Number => "number".into(),
        Shape::Duration => "duration".into(),
        Shape::Text => "text".into(),
        Shape::Choice(choices) => format!("`{}`", choices.join("`, `")),
        Shape::Bounds(_) => "bounds".into(),
        Shape::List(item) => format!("list: {}", kind(item)),
        Shape::Map(value) => format!("map: {}", kind(value)),
        Shape::Block(_) => "block".into(),
    }
}

fn key_table(heading: &str, prefix: &str, keys: Vec<(String, &Key)>) -> String {
    let mut table =
        format!("\n## {heading}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    for (path, key) in keys {
        let default = key.default_text().map(|text| format!("`{text}`")).unwrap_or_default();
        let (name, about) = (path.trim_start_matches(prefix), key.about.replace('\n', " "));
        table += &format!("| `{name}` | {} | {default} | {about} |\n", kind(&key.shape));
    }
    table
}

#[test]
fn the_page_of_keys_is_current() {
    let all = walk("", keys());
    let picked =
        |keep: &dyn Fn(&str) -> bool| all.iter().filter(|(path, _)| keep(path)).cloned().collect();
    let runtime = serde_json::to_value(plimsoll::config::Runtime::default()).unwrap();
    let is_runtime = |path: &str| runtime.get(path).is_some();
    let is_policy = |path: &str| path.starts_with("policy");
    let tables = [
        key_table("Keys read at start-up", "", picked(&is_runtime)),
        key_table(
            "Keys that decide scaling",
            "",
            picked(&|path| !is_runtime(path) && !is_policy(path)),
        ),
        key_table("Keys under `policy:`", "policy.", picked(&|path| path.starts_with("policy."))),
    ];
    keep_current("docs/configuration.md", MARKER, &tables.concat());
}

#[test]
fn the_page_of_flags_is_current() {
    let upstream = crate::sample("cluster-autoscaler-flags.tsv");
    let is_upstream = |name| upstream.contains(&format!("\n{name}\t"));
    let mut rows: BTreeMap<(usize, String), Vec<String>> = BTreeMap::new();
    for (name, flag) in flags() {
        let row = match flag.class {
            Class::Honoured(_) if is_upstream(name) => (0, "Cluster Autoscaler's".into()),
            Class::Honoured(_) => (0, "Plimsoll's own".into()),
            Class::Alias(key) => (1, format!("`{key}`")),
            Class::NotNeeded(why) => (2, why.into()),
            Class::Unsupported { harmless: "", why } => (3, format!("empty | {why}")),
            Class::Unsupported { harmless, why } => (3, format!("`{harmless}` | {why}")),
        };
        rows.entry(row).or_default().push(format!("`--{name}`"));
    }
    let mut tables = [
        "\n## Honoured\n\n| Flags | Whose |\n|---|---|\n",
        "\n## Honoured under another name\n\n| Flag | Key |\n|---|---|\n",
        "\n## Not needed here\n\n| Flags | Why |\n|---|---|\n",
        "\n## Unsupported\n\n| Flags | Accepted value | Why any other is refused |\n|---|---|---|\n",
    ]
    .map(String::from);
    for ((table, rest), names) in rows {
        tables[table] += &format!("| {} | {rest} |\n", names.join(", "));
    }
    keep_current("docs/flags.md", MARKER, &tables.concat());
}
