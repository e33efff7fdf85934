//! `plimsoll run`. Its flags are parsed as Go parses them; clap only describes them.

use clap::{Arg, ArgAction, ValueHint, builder::PossibleValuesParser};
use plimsoll_config::{Class, Shape, flags, keys};

use crate::{
    cli::{Error, load_config, print},
    daemon::{self, DaemonError, Launch},
};

const ABOUT: &str = "Run the daemon; takes Cluster Autoscaler's flags";

const FOOTER: &str = "\
Cluster Autoscaler's other flags work too: --help-all lists every setting.
Each is also a variable (PLIMSOLL_DATA_DIR) and a key of the file (data_dir).
A flag wins over a variable, and a variable over the file.";

pub(super) const NO_PROVIDER: &str = "--cloud-provider is missing: use externalgrpc, magnum, \
    clusterapi, openshift, aws, gke or gce. It may be left out only when --cloud-config is an \
    OpenStack file";

/// What `--help` shows.
const COMMON: &[(&str, &[&str])] = &[
    (
        "Cloud",
        &["cloud-provider", "cloud-config", "cluster-name", "nodes", "node-group-auto-discovery"],
    ),
    ("Cluster", &["kubeconfig", "namespace", "leader-elect", "dry-run"]),
    (
        "Scaling",
        &["max-nodes-total", "cores-total", "scale-down-enabled", "scale-down-unneeded-time"],
    ),
    (
        "Journal and monitoring",
        &["data-dir", "nats-url", "address", "api-address", "logging-format", "v"],
    ),
];

pub fn run(arguments: Vec<String>) -> Result<(), Error> {
    for (flag, everything) in [("--help-all", true), ("--help", false), ("-h", false)] {
        if arguments.iter().any(|argument| argument == flag) {
            return print(&command(everything).bin_name("plimsoll run").render_help().to_string());
        }
    }
    let loaded = load_config(&arguments)?;
    if loaded.config.runtime.cloud_provider.is_none() {
        return Err(Error::Usage(NO_PROVIDER.into()));
    }
    let reload = move || load_config(&arguments).map(|l| l.config).map_err(|e| e.to_string());
    let launch = Launch {
        config: loaded.config,
        file: loaded.file,
        reload: Box::new(reload),
        notes: loaded.notes,
    };
    daemon::run(launch).map_err(|error| match error {
        DaemonError::Invalid(message) => Error::Usage(message),
        DaemonError::Failed(message) => Error::Failed(message),
    })
}

/// The command as help and completions show it.
pub fn command(everything: bool) -> clap::Command {
    let file = Arg::new("config").long("config").value_name("FILE").value_hint(ValueHint::FilePath);
    let help_all = Arg::new("help-all").long("help-all").action(ArgAction::SetTrue);
    let common =
        COMMON.iter().flat_map(|&(heading, names)| names.iter().map(move |&name| (heading, name)));
    let is_rare = |name: &&str| everything && !common.clone().any(|(_, common)| common == *name);
    let rare =
        flags().keys().map(String::as_str).filter(is_rare).map(|name| ("Other settings", name));
    let settings = common.clone().chain(rare);
    clap::Command::new("run")
        .about(ABOUT)
        .after_help(FOOTER)
        .display_order(0)
        .arg(file.help("A YAML file of settings and policy, reloaded when it changes"))
        .arg(help_all.help("Print every setting"))
        .args(settings.filter_map(|(heading, name)| Some(argument(name)?.help_heading(heading))))
}

fn argument(name: &'static str) -> Option<Arg> {
    let Class::Honoured(key) = flags().get(name)?.class else { return None };
    let key = keys().get(key)?;
    let about = key.about.trim_end_matches('.');
    let help = match key.default_text() {
        Some(default) => format!("{about} [default: {default}]"),
        None => about.into(),
    };
    let argument = Arg::new(name).long(name).help(help);
    Some(match &key.shape {
        Shape::Switch => argument.action(ArgAction::SetTrue),
        Shape::Integer { .. } | Shape::Number => argument.value_name("N"),
        Shape::Duration => argument.value_name("TIME"),
        Shape::Bounds(_) => argument.value_name("MIN:MAX"),
        Shape::Map(_) => argument.value_name("TYPE:MIN:MAX"),
        Shape::Choice(choices) => {
            argument.value_name("NAME").value_parser(PossibleValuesParser::new(choices))
        }
        _ => match name.rsplit('-').next() {
            Some(
                "config" | "kubeconfig" | "file" | "dir" | "credentials" | "nkey" | "ca" | "cert"
                | "key",
            ) => argument.value_name("PATH").value_hint(ValueHint::AnyPath),
            Some("address") => argument.value_name("HOST:PORT"),
            Some("url" | "queue" | "kubernetes") => argument.value_name("URL"),
            _ => argument.value_name("TEXT"),
        },
    })
}
