//! Flags, variables, the configuration file and the import, as people write them.

mod chart_schema;
mod commands;
mod file;
mod flags;
mod import;
mod karpenter;
mod properties;
mod reference;
mod terraform;

use std::path::{Path, PathBuf};

use plimsoll::config::{self, ConfigError, Loaded};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(in_repository("tests/config/data").join(name)).unwrap()
}

/// Loads arguments that are separated by white space, with no variables.
fn load(arguments: &str) -> Result<Loaded, ConfigError> {
    load_with(arguments, &[])
}

fn load_with(arguments: &str, variables: &[(&str, &str)]) -> Result<Loaded, ConfigError> {
    let arguments: Vec<_> = arguments.split_whitespace().map(String::from).collect();
    let variables: Vec<_> =
        variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    config::load(&arguments, &variables)
}

#[track_caller]
fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}

/// The same text as Windows and its editors save it.
fn encodings(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.replace('\n', "\r\n").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ]
}

fn saved(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}
