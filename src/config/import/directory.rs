//! Gathers the files of a Terraform module, as `terraform plan` would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::terraform::{Module, Source};
use crate::{CONFIG_BYTES_MAX, ConfigError, Problem, load::read};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Code,
    Override,
    /// `terraform.tfvars`, which the next kind wins over.
    Values,
    AutomaticValues,
    /// Read only when it is named.
    OtherValues,
}

impl Role {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let name = name.strip_suffix(".json").unwrap_or(name);
        Some(match name.rsplit_once('.')? {
            _ if name.starts_with('.') => return None,
            (stem, "tf") if stem == "override" || stem.ends_with("_override") => Self::Override,
            (_, "tf") => Self::Code,
            ("terraform", "tfvars") => Self::Values,
            (stem, "tfvars") if stem.ends_with(".auto") => Self::AutomaticValues,
            (_, "tfvars") => Self::OtherValues,
            _ => return None,
        })
    }
}

pub(super) fn is_code(file: &Path) -> bool {
    Role::of(file) == Some(Role::Code)
}

#[derive(Default)]
pub(super) struct Gathered {
    pub module: Module,
    pub notes: Vec<Problem>,
    /// Files of values that were not asked for.
    pub unread: Vec<PathBuf>,
    bytes: u64,
}

impl Gathered {
    /// With `beside`, the other files of code only lend their variables and locals to that one.
    pub fn add_directory(&mut self, path: &Path, beside: Option<&Path>) -> Result<(), ConfigError> {
        let unreadable =
            |error| ConfigError::general(format!("cannot read {}: {error}", path.display()));
        let listed = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let mut files = Vec::new();
        for entry in fs::read_dir(listed).map_err(unreadable)? {
            let file = path.join(entry.map_err(unreadable)?.file_name());
            if file.is_file() && file.file_name() != beside.and_then(Path::file_name) {
                files.extend(Role::of(&file).map(|role| (role, file)));
            }
        }
        files.sort();
        for (role, file) in files {
            let mut skip = |why: &dyn std::fmt::Display| {
                self.notes.push(Problem::general(format_args!("{why}: the file was not read")));
            };
            match role {
                Role::Code if beside.is_some() => match parse(&file, &mut self.bytes) {
                    Ok(source) => self.module.neighbours.push(source),
                    Err(error) => skip(&error),
                },
                Role::Code => self.module.files.push(parse(&file, &mut self.bytes)?),
                Role::Override => skip(&format_args!("{} overrides others", file.display())),
                Role::Values | Role::AutomaticValues => self.add_values(&file)?,
                Role::OtherValues => self.unread.push(file),
            }
        }
        Ok(())
    }

    pub fn add_values(&mut self, file: &Path) -> Result<(), ConfigError> {
        self.module.assignments.push(parse(file, &mut self.bytes)?);
        self.unread.retain(|other| other.file_name() != file.file_name());
        Ok(())
    }
}

fn parse(file: &Path, bytes: &mut u64) -> Result<Source, ConfigError> {
    let text = read(file)?;
    *bytes += text.len() as u64;
    if *bytes > CONFIG_BYTES_MAX {
        let message = format!("the module's files add up to over {} MiB", CONFIG_BYTES_MAX >> 20);
        return Err(ConfigError::malformed(Some(file), message));
    }
    Source::parse(&text, Some(file)).map_err(|message| super::malformed(&text, Some(file), message))
}
