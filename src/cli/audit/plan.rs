//! `plimsoll plan`.

use std::path::PathBuf;

use clap::Parser;
use plimsoll_audit as audit;
use plimsoll_audit::{GroupShape, PlanOptions};

use super::{progress::spinner, render, screen::show};
use crate::cli::{Error, Output, load_config};

#[derive(Parser)]
#[command(no_binary_name = true, name = "plimsoll plan")]
pub struct Plan {
    /// Manifests or kubectl's output: a file, a directory, or - for standard input. Without it,
    /// or with --kubeconfig as well, the live cluster is read
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// One more group to buy from, such as large:cpu=8,memory=32Gi
    #[arg(long = "group", value_name = "NAME:RESOURCES")]
    groups: Vec<GroupShape>,
    #[arg(short, long, value_enum)]
    output: Option<Output>,
    /// Any flag of `run`, such as --config, --kubeconfig or --cloud-provider
    #[arg(value_name = "FLAGS OF RUN", trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

/// clap hands over everything after the first flag that it does not know, the command's own included.
/// This takes those out of `rest`, and parses them.
pub fn reclaim_flags<T: Parser>(rest: &mut Vec<String>) -> T {
    let command = T::command();
    let is_own = |flag: &str| {
        command.get_arguments().any(|argument| {
            argument.get_long().is_some_and(|long| flag == format!("--{long}"))
                || argument.get_short().is_some_and(|short| flag == format!("-{short}"))
        })
    };
    let mut own = Vec::new();
    let mut words = std::mem::take(rest).into_iter();
    while let Some(word) = words.next() {
        match word.split_once('=') {
            None if is_own(&word) => own.extend([word].into_iter().chain(words.next())),
            None if ["-h", "--help"].contains(&&*word) => own.push(word),
            // clap would take a short flag that is joined to its value for an unknown one again.
            None if ["-ojson", "-otext"].contains(&&*word) => {
                own.push(word.replacen("-o", "--output=", 1))
            }
            Some((flag, _)) if is_own(flag) && flag.starts_with("--") => own.push(word),
            Some((flag, value)) if is_own(flag) => own.extend([flag.into(), value.into()]),
            _ => rest.push(word),
        }
    }
    T::parse_from(own)
}

impl Plan {
    pub fn run(mut self) -> Result<(), Error> {
        let later: Self = reclaim_flags(&mut self.rest);
        self.files.extend(later.files);
        self.groups.extend(later.groups);
        self.output = later.output.or(self.output);
        let loaded = load_config(&self.rest)?;
        let now = jiff::Timestamp::now().into();
        let input =
            PlanOptions { config: loaded.config, files: self.files, groups: self.groups, now };
        let progress = spinner("planning");
        let mut forecast = audit::plan(&input)?;
        drop(progress);
        forecast.notes.extend(loaded.notes);
        show(self.output.unwrap_or_default(), &forecast, render::forecast)
    }
}
