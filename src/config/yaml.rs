//! Reads YAML, and so JSON, within limits that a hostile file cannot get round.

use std::{io, panic, thread};

use serde::de::DeserializeOwned;
use serde_saphyr::{
    Error, NonFiniteFloatPolicy, Options, UserMessageFormatter, budget::BudgetBreach,
};

pub const NESTING_MAX: usize = 64;
/// How many values aliases may add to those that are written out.
pub const ALIASED_VALUES_MAX: usize = 100_000;
const ALIASED_BYTES_MAX: usize = 16 << 20;
/// The parser's frames are so large that the deepest file allowed overflows an ordinary thread.
const STACK_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum YamlError {
    /// The message names the line, and quotes no excerpt: the file may hold a password.
    #[error("{0}")]
    Malformed(String),
    #[error("expected one YAML document, found {0}")]
    Documents(usize),
    #[error("cannot start a thread to parse YAML: {0}")]
    NoThread(#[from] io::Error),
}

/// Reads the one document of `text` that is not empty.
pub fn parse_yaml<T: DeserializeOwned + Send>(text: &str) -> Result<T, YamlError> {
    match <[T; 1]>::try_from(parse_yaml_documents(text)?) {
        Ok([document]) => Ok(document),
        Err(documents) => Err(YamlError::Documents(documents.len())),
    }
}

/// Reads every document of `text` that is not empty.
pub fn parse_yaml_documents<T: DeserializeOwned + Send>(text: &str) -> Result<Vec<T>, YamlError> {
    let parse =
        || serde_saphyr::from_multiple_with_options(text, options(text.len())).map_err(explain);
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse)?;
        parser.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn explain(error: Error) -> YamlError {
    let line = error.location().map_or(1, |location| location.line());
    let mut cause = &error;
    while let Error::AliasError { error, .. } = cause {
        cause = error;
    }
    YamlError::Malformed(match cause {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("values nest more than {NESTING_MAX} deep at line {line}")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!("aliases expand past the limit at line {line}")
        }
        _ => error.render_with_formatter(&UserMessageFormatter),
    })
}

/// The caller has bounded the text, so these only have to bound what aliases make of it.
fn options(text_bytes: usize) -> Options {
    let values_max = text_bytes + ALIASED_VALUES_MAX;
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: NESTING_MAX,
            max_nodes: values_max,
            max_events: 4 * values_max,
            max_documents: values_max,
            max_total_scalar_bytes: text_bytes + ALIASED_BYTES_MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: ALIASED_VALUES_MAX,
        },
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    }
}
