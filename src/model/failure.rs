//! Why the cloud did not deliver, and how far the trouble reaches.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{GroupId, Text};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureClass {
    Quota,
    NoCapacity,
    /// Rate-limited, or busy with another operation: worth trying again soon.
    Throttled,
    Timeout,
    /// Anything else that the cloud refuses or gets wrong.
    Misconfigured,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Group(GroupId),
    Zone(Text),
    /// By [`super::ServerGroup::id`].
    ServerGroup(Text),
    Project,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(group) => write!(f, "group {group}"),
            Self::Zone(zone) => write!(f, "zone {zone}"),
            Self::ServerGroup(id) => write!(f, "server group {id}"),
            Self::Project => f.write_str("the whole project"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub class: FailureClass,
    /// The cloud's own words. It is journalled, so it must hold no credential.
    pub message: Text,
    /// Set only when the failure is known to reach beyond the group that met it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
}

impl Failure {
    const MESSAGE_BYTES_MAX: usize = 500;

    pub fn new(class: FailureClass, message: impl AsRef<str>) -> Self {
        let message = message.as_ref();
        let message = message[..message.floor_char_boundary(Self::MESSAGE_BYTES_MAX)].into();
        Self { class, message, scope: None }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class, self.message)
    }
}
