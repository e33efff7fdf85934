//! How OpenStack's calls and servers fail.

use plimsoll_model::{Failure, FailureClass, Scope, ServerGroup};
use reqwest::StatusCode;

use crate::{CloudError, SetupError};

/// Messages hold no credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{service} answered {status}: {message}")]
    Status { service: &'static str, status: StatusCode, message: String },
    /// No connection was made.
    #[error("{0}")]
    Unreachable(String),
    /// The request was sent, and its reply was late, cut off or senseless.
    #[error("{0}")]
    Lost(String),
    /// The credentials or the cloud's set-up rule the call out.
    #[error("{0}")]
    Invalid(String),
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(status.as_u16()),
            _ => None,
        }
    }

    /// For the failure of a write, which may have taken effect all the same.
    pub(super) fn after_write(self) -> CloudError {
        if matches!(self, Self::Lost(_)) || self.status().is_some_and(|status| status >= 500) {
            CloudError::Unknown(self.to_string())
        } else {
            self.into()
        }
    }

    fn class(&self) -> FailureClass {
        match self {
            Self::Unreachable(_) | Self::Lost(_) => FailureClass::Timeout,
            Self::Invalid(_) => FailureClass::Misconfigured,
            Self::Status { status, message, .. } => match status.as_u16() {
                429 | 503 => FailureClass::Throttled,
                408 | 500.. => FailureClass::Timeout,
                _ if message.contains("IN_PROGRESS") || message.contains("in progress") => {
                    FailureClass::Throttled
                }
                _ => classify(message, None).class,
            },
        }
    }
}

/// For the failure of a read, which changes nothing.
impl From<ApiError> for CloudError {
    fn from(error: ApiError) -> Self {
        Self::refused(error.class(), error.to_string())
    }
}

impl From<ApiError> for SetupError {
    fn from(error: ApiError) -> Self {
        match error.class() {
            FailureClass::Timeout | FailureClass::Throttled => Self::Unreachable(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// Turns 404 into `None`.
pub(super) fn optional<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.status() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Scaling works without the routes that a cloud's policy may close.
pub(super) fn permitted<T: Default>(result: Result<T, ApiError>) -> Result<T, ApiError> {
    match result {
        Err(error) if matches!(error.status(), Some(403 | 404)) => Ok(T::default()),
        other => other,
    }
}

/// Classes Nova's words, however Heat, Magnum or a machine controller has wrapped them.
pub fn classify(message: &str, server_group: Option<&ServerGroup>) -> Failure {
    let lower = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let is_full = says(&["too many servers in group", "server_group_members"]);
    let class = if is_full || says(&["quota", "limitexceeded", "overlimit", "exceeds allowed"]) {
        FailureClass::Quota
    } else if says(&["no valid host", "exhausted all hosts", "insufficient"]) {
        FailureClass::NoCapacity
    } else {
        FailureClass::Misconfigured
    };
    let shared = server_group
        .filter(|group| is_full || (class == FailureClass::NoCapacity && group.policy.is_hard()));
    let Some(ServerGroup { id, name, policy, .. }) = shared else {
        return Failure::new(class, message);
    };
    Failure {
        // Hosts may be full for this flavor alone, but the member quota stops every group.
        scope: is_full.then(|| Scope::ServerGroup(id.clone())),
        ..Failure::new(class, format!("server group {name} ({policy}): {message}"))
    }
}
