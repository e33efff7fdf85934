//! `plimsoll plan`.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};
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

impl Plan {
    /// clap hands over everything after the first flag that it does not know, ours included.
    fn reclaim_flags(&mut self) {
        let command = Self::command();
        let is_own = |flag: &str| {
            command.get_arguments().any(|argument| {
                argument.get_long().is_some_and(|long| flag == format!("--{long}"))
                    || argument.get_short().is_some_and(|short| flag == format!("-{short}"))
            })
        };
        let mut own = Vec::new();
        let mut rest = std::mem::take(&mut self.rest).into_iter();
        while let Some(word) = rest.next() {
            match word.split_once('=') {
                None if is_own(&word) => own.extend([word].into_iter().chain(rest.next())),
                None if ["-h", "--help", "-ojson", "-otext"].contains(&&*word) => own.push(word),
                Some((flag, _)) if is_own(flag) => own.push(word),
                _ => self.rest.push(word),
            }
        }
        let later = Self::parse_from(own);
        self.files.extend(later.files);
        self.groups.extend(later.groups);
        self.output = later.output.or(self.output);
    }

    pub fn run(mut self) -> Result<(), Error> {
        self.reclaim_flags();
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
