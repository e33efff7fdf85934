//! What is wrong with a configuration, and where it was written.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

/// More than this many are a symptom of the wrong file, and would bury the first.
pub(super) const SHOWN_MAX: usize = 20;
/// A key or a message that quotes more than this is cut in the middle.
const QUOTED_BYTES_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Line(u64),
    /// In one of several files.
    FileLine(Arc<Path>, u64),
    Flag(String),
    Variable(String),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub origin: Origin,
    /// A dotted path such as `policy.node_pools[1].name`. Empty when no one key is at fault.
    pub key: String,
    pub message: String,
}

impl Problem {
    pub(super) fn new(origin: &Origin, key: &str, message: impl fmt::Display) -> Self {
        Self { origin: origin.clone(), key: abridged(key), message: abridged(&message.to_string()) }
    }

    pub(super) fn general(message: impl fmt::Display) -> Self {
        Self::new(&Origin::Unknown, "", message)
    }

    /// The likely cause when text that was pasted from a web page does not parse.
    pub(super) fn no_break_space(text: &str) -> Option<Self> {
        let (_, line) = text.lines().zip(1..).find(|(line, _)| line.contains('\u{a0}'))?;
        Some(Self::new(&Origin::Line(line), "", "has a no-break space: type an ordinary one"))
    }

    /// One line, which starts with where to look.
    pub fn describe(&self, file: Option<&Path>) -> String {
        let Self { origin, key, message } = self;
        let place = match (origin, file) {
            (Origin::Flag(name), _) => return format!("--{}: {message}", name.escape_debug()),
            (Origin::Variable(name), _) => return format!("{name}: {message}"),
            (Origin::Line(line), Some(file)) => format!("{}, line {line}: ", file.display()),
            (Origin::FileLine(file, line), _) => format!("{}, line {line}: ", file.display()),
            (Origin::Line(line), None) => format!("line {line}: "),
            (Origin::Unknown, _) => String::new(),
        };
        match key.as_str() {
            "" => format!("{place}{message}"),
            key => format!("{place}{}: {message}", key.escape_debug()),
        }
    }
}

fn abridged(text: &str) -> String {
    if text.len() <= QUOTED_BYTES_MAX {
        return text.into();
    }
    let half = QUOTED_BYTES_MAX / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}...{}", &text[..start], &text[end..])
}

/// Every problem that was found, so that one edit can mend them all.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub file: Option<PathBuf>,
    pub problems: Vec<Problem>,
}

impl ConfigError {
    pub(super) fn general(message: impl fmt::Display) -> Self {
        Self { file: None, problems: vec![Problem::general(message)] }
    }

    /// The file as a whole cannot be parsed.
    pub(super) fn malformed(file: Option<&Path>, message: impl fmt::Display) -> Self {
        match file {
            Some(file) => Self::general(format_args!("{}: {message}", file.display())),
            None => Self::general(message),
        }
    }

    pub(super) fn check(file: Option<&Path>, problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self { file: file.map(Into::into), problems })
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.as_deref();
        if let [problem] = self.problems.as_slice() {
            return f.write_str(&problem.describe(file));
        }
        write!(f, "{} problems in the configuration:", self.problems.len())?;
        for problem in self.problems.iter().take(SHOWN_MAX) {
            write!(f, "\n  {}", problem.describe(file))?;
        }
        match self.problems.len().saturating_sub(SHOWN_MAX) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = folded(word);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let name = folded(candidate);
        // Also keeps a huge word from costing quadratic time.
        if word.len() > 2 * name.len() + 8 {
            return None;
        }
        let distance = strsim::osa_distance(&word, &name);
        let overlaps =
            word.len().min(name.len()) >= 4 && (name.contains(&word) || word.contains(&name));
        (3 * distance <= word.len().max(name.len()) || overlaps).then_some((distance, candidate))
    });
    scored.min().map(|(_, candidate)| candidate)
}

/// A name without its case and separators, so that `maxRamMiB` equals `max_ram_mib`.
pub(super) fn folded(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '-' | '_' | ' ')).flat_map(char::to_lowercase).collect()
}
