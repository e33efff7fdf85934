//! What a failed call tells us.

use std::error::Error;

use plimsoll_model::{Failure, FailureClass, Text};
use tonic::{Code, Status};

use crate::{CloudError, common::with_causes};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{method}: {message}")]
pub struct CallError {
    pub method: &'static str,
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Unimplemented,
    /// The server said no, or said something that makes no sense.
    Answered(FailureClass),
    /// The connection failed, before or after the server got the call.
    Unreachable,
    TimedOut,
}

impl CallError {
    pub fn from_status(method: &'static str, status: &Status) -> Self {
        let message = status.source().map_or_else(|| status.message().to_owned(), with_causes);
        let kind = match (status.code(), classify(&message)) {
            (Code::DeadlineExceeded | Code::Cancelled, _) => Kind::TimedOut,
            (Code::Unavailable, _) => Kind::Unreachable,
            // Only an error that arose on our side has a source.
            _ if status.source().is_some() => Kind::Unreachable,
            (Code::Unimplemented, _) => Kind::Unimplemented,
            // The server's own call to its cloud may yet take effect.
            (_, Some(FailureClass::Timeout)) => Kind::TimedOut,
            (_, Some(class)) => Kind::Answered(class),
            (Code::ResourceExhausted | Code::Aborted, _) => Kind::Answered(FailureClass::Throttled),
            _ => Kind::Answered(FailureClass::Misconfigured),
        };
        Self { method, kind, message }
    }

    pub fn nonsense(method: &'static str, message: impl Into<String>) -> Self {
        Self { method, kind: Kind::Answered(FailureClass::Misconfigured), message: message.into() }
    }

    /// Short enough for the journal.
    pub fn brief(&self) -> Text {
        Failure::new(FailureClass::Misconfigured, self.to_string()).message
    }

    pub fn is_transient(&self) -> bool {
        matches!(
            self.kind,
            Kind::Unreachable | Kind::TimedOut | Kind::Answered(FailureClass::Throttled)
        )
    }
}

/// For a call that is known to have changed nothing.
impl From<CallError> for CloudError {
    fn from(error: CallError) -> Self {
        let class = match error.kind {
            Kind::Answered(class) => class,
            Kind::Unimplemented => FailureClass::Misconfigured,
            Kind::Unreachable => FailureClass::Throttled,
            Kind::TimedOut => FailureClass::Timeout,
        };
        Self::refused(class, error.to_string())
    }
}

/// Servers pass their cloud's errors on as text, so the words are all there is to go by.
pub fn classify(message: &str) -> Option<FailureClass> {
    use FailureClass::*;
    // The order matters: a rate limit is often worded as a quota.
    const CUES: [(FailureClass, &[&str]); 4] = [
        (Throttled, &["ratelimit", "rateexceeded", "throttl", "toomanyrequests", "requestlimit"]),
        (Quota, &["quota", "limitexceeded"]),
        (NoCapacity, &["insufficient", "stockout", "outofstock", "poolexhausted", "novalidhost"]),
        (Timeout, &["deadlineexceeded", "timeout", "timedout"]),
    ];
    let letters = message.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    let found = CUES.iter().find(|(_, cues)| cues.iter().any(|cue| letters.contains(cue)));
    found.map(|&(class, _)| class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definite_answer_counts_as_a_refusal() {
        use {FailureClass::*, Kind::*};
        for (status, kind) in [
            (Status::unknown("Quota 'CPUS' exceeded"), Answered(Quota)),
            (Status::unknown("VcpuLimitExceeded"), Answered(Quota)),
            (Status::unknown("RequestLimitExceeded"), Answered(Throttled)),
            (Status::unknown("quota exceeded: RATE_LIMIT_EXCEEDED"), Answered(Throttled)),
            (Status::internal("InsufficientInstanceCapacity"), Answered(NoCapacity)),
            (Status::resource_exhausted("slow down"), Answered(Throttled)),
            (Status::invalid_argument("size increase too large"), Answered(Misconfigured)),
            (Status::unknown("Post: context deadline exceeded"), TimedOut),
            (Status::unavailable("quota service is down"), Unreachable),
            (Status::from_error("broken pipe".into()), Unreachable),
        ] {
            assert_eq!(CallError::from_status("Call", &status).kind, kind, "{status}");
        }
    }
}
