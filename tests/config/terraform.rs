//! Terraform's own rules: which files make a module, and what its expressions come to.

use std::path::Path;

use plimsoll::config::import_path;
use serde_json::{Value, json};

use crate::{
    assert_says,
    import::{imported, refusal},
};

const MAIN: &str = r#"module "gke" {
  node_pools = [{ name = local.name, min_count = var.least, max_count = var.most }]
}"#;

const VARIABLES: &str = r#"variable "least" { default = 1 }
variable "most" { default = 5 }
locals { name = "web" }"#;

fn directory(files: &[(&str, &str)]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    directory
}

/// The first pool's bounds, and the notes.
fn bounds(path: &Path, var_files: &[std::path::PathBuf]) -> (Value, String) {
    let imported = import_path(path, var_files).unwrap_or_else(|error| panic!("{error}"));
    let pool = &imported.values["policy"]["node_pools"][0];
    let notes: Vec<_> = imported.notes.iter().map(|note| note.describe(Some(path))).collect();
    (json!([pool["name"], pool["min_count"], pool["max_count"]]), notes.join("\n"))
}

#[test]
fn variables_come_from_the_whole_directory_in_terraforms_order() {
    let mut files =
        vec![("main.tf", MAIN), ("variables.tf", VARIABLES), ("prod.tfvars", "most = 9")];
    for (added, most) in [
        (("README.md", "most = 99"), 5),
        (("terraform.tfvars", "most = 6"), 6),
        (("a.auto.tfvars", "most = 7"), 7),
        (("b.auto.tfvars.json", r#"{"most": 8}"#), 8),
    ] {
        files.push(added);
        let module = directory(&files);
        for path in [module.path(), &module.path().join("main.tf")] {
            let (pool, notes) = bounds(path, &[]);
            assert_eq!(pool, json!(["web", 1, most]));
            assert_says(&notes, "variables.tf, line 1: var.least: its default was used");
            assert_says(&notes, "prod.tfvars was not read");
            assert_eq!(notes.contains("var.most"), most == 5, "{notes}");

            let (pool, notes) = bounds(path, &[module.path().join("prod.tfvars")]);
            assert_eq!(pool, json!(["web", 1, 9]));
            assert!(!notes.contains("was not read"), "{notes}");
        }
    }
}

#[test]
fn values_for_a_module_that_is_elsewhere_are_imported_alone() {
    let values = |most| format!("node_pools = [{{ name = \"web\", max_count = {most} }}]");
    let module = directory(&[("terraform.tfvars", &values(3)), ("z.auto.tfvars", &values(4))]);
    assert_eq!(bounds(module.path(), &[]).0, json!(["web", 1, 4]));
}

#[test]
fn a_fault_is_placed_in_its_own_file() {
    for (file, wanted) in [
        (("other.tf", "\na = = 1"), "other.tf: not valid Terraform at line 2"),
        (
            ("terraform.tfvars", "most = \"many\""),
            "main.tf, line 2: policy.node_pools[0].max_count",
        ),
        (("second.tf", MAIN), "second.tf, line 1: a second GKE cluster"),
    ] {
        let module = directory(&[("main.tf", MAIN), ("variables.tf", VARIABLES), file]);
        assert_says(&import_path(module.path(), &[]).unwrap_err().to_string(), wanted);
    }
    assert_says(&import_path(directory(&[]).path(), &[]).unwrap_err().to_string(), "nothing to");

    let module = directory(&[("main.tf", MAIN), ("variables.tf", VARIABLES), ("b.tf", "= =")]);
    assert_says(&bounds(&module.path().join("main.tf"), &[]).1, "the file was not read");
}

#[test]
fn expressions_come_to_what_terraform_makes_of_them_or_to_a_note() {
    let names = r#"
        variable "unset" {}
        variable "typed" {
          type    = map(object({ a = optional(number, 7), b = optional(number) }))
          default = { x = {} }
        }
        locals {
          sizes = { prod = 20, dev = 2 }
          env   = "prod"
        }"#;
    for (expression, wanted) in [
        ("2 * 3 + 4", Some(10)),
        ("local.sizes[local.env]", Some(20)),
        ("local.env == \"prod\" && 1 < 2 ? 3 : 4", Some(3)),
        ("var.unset || true ? 3 : 4", Some(3)),
        ("lookup(local.sizes, \"test\", 5)", Some(5)),
        ("try(local.sizes.test, local.sizes.dev)", Some(2)),
        ("merge(local.sizes, { dev = 6 }).dev", Some(6)),
        ("coalesce(var.typed.x.b, var.typed.x.a)", Some(7)),
        ("length(flatten(concat([[1, 2]], [3])))", Some(3)),
        ("[for name, size in local.sizes : size * 2 if name != \"dev\"][0]", Some(40)),
        ("{ for size in values(local.sizes) : \"n${size}\" => size }.n2", Some(2)),
        ("contains(keys(local.sizes), \"dev\") ? max(1, 8) : 1", Some(8)),
        // A fallback is for what is absent, and not for what we cannot know.
        ("try(var.unset, 5)", None),
        ("lookup(var.unset, \"a\", 5)", None),
        ("coalesce(data.a.b.c, 5)", None),
        ("merge(local.sizes, var.unset).dev", None),
        ("var.unset == null ? 1 : 2", None),
    ] {
        let (policy, notes) = imported(&format!(
            "{names}\nnode_pools = [{{ name = \"a\", max_count = {expression} }}]"
        ));
        assert_eq!(policy["node_pools"][0]["max_count"], json!(wanted), "{expression}");
        assert_eq!(notes.contains("only Terraform can work out"), wanted.is_none(), "{notes}");
    }
}

#[test]
fn loops_cannot_multiply_a_small_file_without_end() {
    let nested = (0..12).fold("1".to_owned(), |inner, _| format!("[for a in local.ten : {inner}]"));
    for text in [
        format!("locals {{ ten = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9] }}\nnode_pools = {nested}"),
        "resource \"castai_node_template\" \"a\" { count = 1e18 }".into(),
    ] {
        assert_says(&refusal(&text), "expands too far");
    }
}
