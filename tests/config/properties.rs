//! Seeded property tests. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` turn them into a fuzzer.

use plimsoll::config::{self, Config, Shape, flags, keys};
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::Value;

use crate::{in_repository, load_with, sample};

fn seeded() -> ProptestConfig {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Default::default()
    }
}

const PIECES: &[&str] = &[
    "",
    "\n",
    "\t",
    " ",
    "\"",
    "'",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    ":",
    ": ",
    "- ",
    ",",
    "=",
    "#",
    "//",
    "/*",
    "${",
    "%{",
    "<<EOT\n",
    "&a ",
    "*a",
    "<<: ",
    "!!str ",
    "!x ",
    "? ",
    "|\n",
    "---\n",
    "~",
    "null",
    "true",
    "-",
    "--",
    "0",
    "-1",
    "0x",
    "1e999",
    "1/0",
    "4294967296",
    "99999999999999999999",
    ".nan",
    "1h",
    "%",
    "\\",
    "\u{e9}",
    "\u{feff}",
    "\u{2028}",
    "\u{1f600}",
    "local.team",
    "var.largest",
];

/// One of `texts`, with a few spans replaced by syntax or by another part of itself.
fn mutated(texts: Vec<String>) -> impl Strategy<Value = String> {
    let edit = (
        any::<Index>(),
        0..12_usize,
        select(PIECES),
        proptest::option::weighted(0.2, any::<Index>()),
    );
    (select(texts), proptest::collection::vec(edit, 1..4)).prop_map(|(mut text, edits)| {
        for (at, length, piece, copied) in edits {
            let span = |from: Index, length| {
                let start = text.floor_char_boundary(from.index(text.len() + 1));
                start..text.floor_char_boundary(start + length)
            };
            let piece = copied.map_or(piece, |from| &text[span(from, 4 * length)]).to_owned();
            text.replace_range(span(at, length), &piece);
        }
        text
    })
}

fn examples() -> Vec<String> {
    let names = ["plimsoll", "compaction", "auto-provisioning", "spot", "savings"];
    names
        .map(|name| std::fs::read_to_string(in_repository(&format!("config/{name}.yaml"))).unwrap())
        .into()
}

/// A key that is also a flag, with a value of its type, which may still be out of range.
fn setting() -> impl Strategy<Value = (String, String)> {
    let names: Vec<_> =
        keys().keys().filter(|key| flags().contains_key(&key.replace('_', "-"))).collect();
    (select(names), 0..200_u32, 0..200_u32).prop_map(|(key, a, b)| {
        let value = match &keys()[key].shape {
            Shape::Switch => (a % 2 == 0).to_string(),
            Shape::Integer { .. } => a.to_string(),
            Shape::Number => format!("0.{a}"),
            Shape::Duration => format!("{a}m{b}s"),
            Shape::Bounds(_) => format!("{a}:{b}"),
            Shape::Choice(choices) => choices[a as usize % choices.len()].clone(),
            _ => format!("{a}:{b}:x"),
        };
        (key.clone(), value)
    })
}

fn reads_back(config: &Config) -> Result<(), TestCaseError> {
    let printed = serde_saphyr::to_string(config).unwrap();
    prop_assert_eq!(&Config::from_yaml(&printed).unwrap(), config);
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_flag_a_variable_and_a_key_mean_the_same((key, value) in setting()) {
        prop_assume!(key != "gpu_total");
        let by_flag = load_with(&format!("--{}={value}", key.replace('_', "-")), &[]);
        let by_variable = load_with("", &[(&format!("PLIMSOLL_{}", key.to_uppercase()), &value)]);
        let by_key = Config::from_yaml(&format!("{key}: {value}")).ok();
        prop_assert_eq!(&by_flag.ok().map(|loaded| loaded.config), &by_key);
        prop_assert_eq!(&by_variable.ok().map(|loaded| loaded.config), &by_key);
    }

    #[test]
    fn damaged_flags_are_refused_or_give_settings_that_read_back(
        text in mutated(vec![sample("okd-args.txt").replace("/bin/cluster-autoscaler", "--gpu-total=l4:0:8")])
    ) {
        let arguments: Vec<_> = text.lines().map(String::from).collect();
        match config::load(&arguments, &[]) {
            Ok(loaded) => reads_back(&loaded.config)?,
            Err(error) => prop_assert!(error.to_string().contains("--"), "{error}"),
        }
    }

    #[test]
    fn a_damaged_file_is_refused_with_a_line_or_reads_back(text in mutated(examples())) {
        match Config::from_yaml(&text) {
            Ok(config) => reads_back(&config)?,
            Err(error) => prop_assert!(error.to_string().contains("line "), "{error}"),
        }
    }

    #[test]
    fn a_damaged_source_is_refused_with_a_line_or_imports_to_a_file_that_loads(
        text in mutated(["castai.tf", "castai-policy.json", "gke.tfvars", "templates.tf"].map(sample).into())
    ) {
        match config::import(&text, None).map_err(|error| error.to_string()) {
            Ok(imported) => {
                let printed = serde_saphyr::to_string(&Value::Object(imported.values)).unwrap();
                prop_assert_eq!(Config::from_yaml(&printed).err().map(|error| error.to_string()), None);
            }
            Err(error) => prop_assert!(error.contains("line ") || error.contains("nothing to"), "{error}"),
        }
    }
}
