//! `plimsoll config`.

use std::path::{Path, PathBuf};

use plimsoll_config as config;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::preflight;
use crate::cli::{Error, Output, load_config, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a file, flags or both, and print the settings that `run` would have
    Check {
        #[arg(required_unless_present = "flags")]
        file: Option<String>,
        /// Flags of `run`, or of Cluster Autoscaler
        #[arg(last = true)]
        flags: Vec<String>,
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
    },
    /// Convert CAST AI's, GKE's, Karpenter's or OpenShift's settings to a configuration
    Import {
        /// A Terraform directory or file, CAST AI's policy JSON, NodePools, or a ClusterAutoscaler
        #[arg(value_name = "PATH")]
        file: PathBuf,
        /// Values for the module's variables, as Terraform's -var-file
        #[arg(long, value_name = "FILE")]
        var_file: Vec<PathBuf>,
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
    },
    /// Print the JSON Schema of the configuration file
    Schema {
        /// The schema is JSON either way
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Check { file, flags, output } => check(file, &flags, output),
            Self::Import { file, var_file, output } => import(&file, &var_file, output),
            Self::Schema { .. } => show(&config::schema(), Output::Json),
        }
    }
}

fn check(file: Option<String>, flags: &[String], output: Output) -> Result<(), Error> {
    let pasted = flags.first().is_some_and(crate::cli::is_autoscaler);
    let mut arguments = flags[usize::from(pasted)..].to_vec();
    arguments.extend(file.map(|file| format!("--config={file}")));
    let loaded = load_config(&arguments)?;
    for note in &loaded.notes {
        eprintln!("{note}");
    }
    let mut shown = loaded.config.clone();
    if let Some(servers) = &mut shown.runtime.nats_url {
        *servers = without_credentials(servers);
    }
    show(&shown, output)?;
    preflight::check(loaded.config, !flags.is_empty())
}

fn without_credentials(servers: &str) -> String {
    let hide = |server: &str| match server.rsplit_once('@') {
        Some((login, host)) => match login.split_once("://") {
            Some((scheme, _)) => format!("{scheme}://HIDDEN@{host}"),
            None => format!("HIDDEN@{host}"),
        },
        None => server.into(),
    };
    servers.split(',').map(hide).collect::<Vec<_>>().join(",")
}

fn import(file: &Path, var_files: &[PathBuf], output: Output) -> Result<(), Error> {
    let imported = config::import_path(file, var_files)?;
    for note in &imported.notes {
        eprintln!("{}", note.describe(Some(file)));
    }
    show(&Readable(&Value::Object(imported.values)), output)
}

fn show(value: &impl Serialize, output: Output) -> Result<(), Error> {
    let text = match output {
        Output::Text => serde_saphyr::to_string(value).map_err(|error| error.to_string()),
        Output::Json => serde_json::to_string_pretty(value)
            .map(|json| json + "\n")
            .map_err(|error| error.to_string()),
    };
    print(&text.map_err(Error::Failed)?)
}

/// Writes a block's name and switch first, and its inner blocks last, as a person would.
struct Readable<'a>(&'a Value);

impl Serialize for Readable<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Readable)),
            Value::Object(map) => {
                let mut entries: Vec<_> = map.iter().collect();
                entries.sort_by_key(|(key, value)| {
                    let leads =
                        matches!(key.as_str(), "name" | "key" | "enabled" | "resource_type");
                    (!leads, value.is_object() || value.is_array())
                });
                serializer
                    .collect_map(entries.into_iter().map(|(key, value)| (key, Readable(value))))
            }
            single => single.serialize(serializer),
        }
    }
}
