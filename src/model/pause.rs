//! A stop to scaling that an operator has asked for through the cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Text, Timestamp};

/// The namespace whose annotations hold the pause. Every cluster has it, and Cluster Autoscaler's
/// role may watch it, so a pause needs no right of its own.
pub const PAUSE_NAMESPACE: &str = "kube-system";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub scope: PauseScope,
    /// [`Timestamp::NEVER`] if no end is given.
    pub until: Timestamp,
    /// The operator's words.
    #[serde(default)]
    pub reason: Text,
    /// What is wrong with its annotations. It holds all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invalid: Option<Text>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum PauseScope {
    /// No node is removed or replaced by choice.
    ScaleDown,
    All,
}

/// Completes "It is paused …".
pub fn until_resumed(until: Timestamp) -> String {
    match until {
        Timestamp::NEVER => "until it is resumed".into(),
        until => format!("until {until}"),
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.scope == PauseScope::All { "All scaling" } else { "Scale-down" };
        write!(f, "{what} is paused {}", until_resumed(self.until))?;
        if !self.reason.is_empty() {
            write!(f, ": {}", self.reason)?;
        }
        self.invalid.as_ref().map_or(Ok(()), |fault| write!(f, " ({fault})"))
    }
}
