//! Command-line flags, parsed as Go's pflag parses them, and the variables of the same names.

mod table;

use std::{collections::BTreeMap, path::PathBuf};

pub use table::*;

use super::{
    Origin, Problem, Shape,
    conform::scalar,
    nearest,
    tree::{Content, Tree},
};

const VARIABLE_PREFIX: &str = "PLIMSOLL_";

/// Lists whose flag takes several values, separated by commas.
const COMMA_LISTS: [&str; 2] = ["allowed_scheduler_names", "bypassed_scheduler_names"];

type Values = Vec<(Origin, String)>;

/// What the flags, or the variables, say.
#[derive(Default)]
pub(super) struct Given {
    pub file: Option<PathBuf>,
    pub problems: Vec<Problem>,
    notes: Vec<String>,
    not_needed: BTreeMap<&'static str, Vec<String>>,
    /// By the path of the key, in the order in which they apply.
    values: BTreeMap<&'static str, (&'static Shape, Values)>,
    /// By flag: why its last value is refused.
    refused: BTreeMap<String, String>,
}

impl Given {
    pub fn from_arguments(arguments: &[String]) -> Self {
        let mut given = Self::default();
        let mut rest = arguments.iter().map(|argument| argument.trim()).peekable();
        let mut last_switch = None;
        while let Some(argument) = rest.next() {
            if argument.is_empty() || argument == "--" {
                continue;
            }
            let Some((name, inline)) = split_flag(argument) else {
                given.problems.push(stray(argument, last_switch.take()));
                continue;
            };
            let origin = Origin::Flag(name.clone());
            let flag = flags().get(&name);
            if flag.is_none() && name != "config" {
                given.problems.push(Problem::new(&origin, "", unknown_flag(&name)));
                // What follows is probably its value, and no second problem.
                rest.next_if(|next| inline.is_none() && !next.starts_with('-'));
                continue;
            }
            let is_switch = flag.is_some_and(|flag| matches!(flag.shape, Shape::Switch));
            last_switch = (is_switch && inline.is_none()).then(|| name.clone());
            let value = inline
                .or(is_switch.then_some("true"))
                .or_else(|| rest.next_if(|next| !next.starts_with("--")));
            match (flag, value) {
                (_, None) => given.problems.push(Problem::new(&origin, "", "needs a value")),
                (None, Some(file)) => given.file = (!file.is_empty()).then(|| file.into()),
                (Some(flag), Some(value)) => given.take(&name, flag, value),
            }
        }
        for (name, message) in std::mem::take(&mut given.refused) {
            given.problems.push(Problem::new(&Origin::Flag(name), "", message));
        }
        given
    }

    pub fn from_variables(variables: &[(String, String)]) -> Self {
        let mut given = Self::default();
        for (variable, value) in variables.iter().filter(|(_, value)| !value.trim().is_empty()) {
            let Some(suffix) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
            let name = suffix.to_lowercase().replace('_', "-");
            let origin = Origin::Variable(variable.clone());
            match flags().get(&name) {
                Some(&Flag { class: Class::Honoured(key), shape }) => {
                    let values = match shape {
                        Shape::List(item) if matches!(**item, Shape::Choice(_)) => {
                            vec![value.trim()]
                        }
                        Shape::List(_) | Shape::Map(_) => value.split_whitespace().collect(),
                        _ => vec![value.trim()],
                    };
                    let values = values.into_iter().map(|value| (origin.clone(), value.into()));
                    given.values.insert(key, (shape, values.collect()));
                }
                _ if name == "config" => given.file = Some(value.into()),
                // Other commands have variables too, and Kubernetes adds some for each Service.
                _ => given.notes.extend(misspelt_variable(variable, &name)),
            }
        }
        given
    }

    fn take(&mut self, name: &str, flag: &Flag, value: &str) {
        let origin = Origin::Flag(name.into());
        let value = match flag.shape {
            Shape::Integer { .. } => go_integer(value).map_or(value.into(), |n| n.to_string()),
            _ => value.to_owned(),
        };
        let checked = match flag.class {
            Class::Honoured(key) | Class::Alias(key) => {
                let (_, values) = self.values.entry(key).or_insert((flag.shape, vec![]));
                let own = Origin::Flag(key.replace('_', "-"));
                let first_own = values.iter().position(|(origin, _)| *origin == own);
                let at =
                    if origin == own { values.len() } else { first_own.unwrap_or(values.len()) };
                return values.insert(at, (origin, value));
            }
            Class::NotNeeded(why) => scalar(&value, flag.shape).map(|_| {
                let names = self.not_needed.entry(why).or_default();
                let name = format!("--{name}");
                if !names.contains(&name) {
                    names.push(name);
                }
            }),
            Class::Unsupported { harmless, why } => scalar(&value, flag.shape).map(|value| {
                if Ok(value) == scalar(harmless, flag.shape) {
                    self.refused.remove(name);
                } else {
                    self.refused.insert(name.into(), format!("not supported, because {why}"));
                }
            }),
        };
        self.problems.extend(checked.err().map(|message| Problem::new(&origin, "", message)));
    }

    /// One layer for each key.
    pub fn trees(&self) -> impl Iterator<Item = Tree> {
        self.values.iter().filter_map(|(&key, (shape, values))| {
            let (origin, last) = values.last()?;
            let content = match shape {
                Shape::List(item) if matches!(**item, Shape::Text) => {
                    let separators: &[char] = if COMMA_LISTS.contains(&key) { &[','] } else { &[] };
                    let items = values.iter().flat_map(|(origin, value)| {
                        let items = value.split(separators).filter(|item| !item.is_empty());
                        items.map(|item| Tree::text(origin, item.trim()))
                    });
                    Content::List(items.collect())
                }
                Shape::Map(_) => {
                    let entries = values.iter().map(|(origin, value)| {
                        let (name, rest) = value.split_once(':').unwrap_or((value, ""));
                        (name.into(), Tree::text(origin, rest))
                    });
                    Content::Map(entries.collect())
                }
                _ => Content::Text(last.clone()),
            };
            Some(Tree::new(origin, content).under(key))
        })
    }

    /// Lines for the log, about what was given and has no effect.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let line = |(why, names): (_, &Vec<String>)| {
            format!("{} not needed here: {why}", names.join(", "))
        };
        self.not_needed.iter().map(line).chain(self.notes.iter().cloned())
    }
}

/// The name and value of `--name=value`, `--name`, klog's `-log_file=x`, or `-v4`.
fn split_flag(argument: &str) -> Option<(String, Option<&str>)> {
    if let Some(level) = argument.strip_prefix("-v").filter(|level| level.parse::<u32>().is_ok()) {
        return Some(("v".into(), Some(level)));
    }
    let flag = argument.strip_prefix("--").or_else(|| argument.strip_prefix('-'))?;
    let (name, value) =
        flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
    Some((name.replace('_', "-"), value))
}

/// Go would drop the word, and so read `--flag false` as true.
fn stray(argument: &str, after_switch: Option<String>) -> Problem {
    match after_switch {
        Some(name) if scalar(argument, &Shape::Switch).is_ok() => {
            let message = format!("a switch takes its value after `=`: write --{name}={argument}");
            Problem::new(&Origin::Flag(name), "", message)
        }
        _ => Problem::general(format!("{argument:?} is not a flag: flags start with --")),
    }
}

fn unknown_flag(name: &str) -> String {
    if let Some((first, _)) = name.split_once(char::is_whitespace) {
        return format!("unknown flag: make two arguments of it, or write --{first}=VALUE");
    }
    match nearest(name, flags().keys().map(String::as_str).chain(["config"])) {
        Some(near) => format!("unknown flag: did you mean --{near}?"),
        None => "unknown flag: `plimsoll run --help-all` lists them".into(),
    }
}

fn misspelt_variable(variable: &str, name: &str) -> Option<String> {
    let honoured = flags().iter().filter(|(_, flag)| matches!(flag.class, Class::Honoured(_)));
    let near = nearest(name, honoured.map(|(name, _)| name.as_str()))?;
    (strsim::osa_distance(name, near) <= 1).then(|| {
        let near = near.to_uppercase().replace('-', "_");
        format!("{variable} is not a setting: did you mean {VARIABLE_PREFIX}{near}?")
    })
}

/// Go reads `0x10`, `0o20`, `020` and `0b10000` as 16.
fn go_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .filter(|(_, digits)| !digits.starts_with(['+', '-']))?;
    let magnitude = i64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}
