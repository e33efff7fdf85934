//! Classes for the errors of Google's replies, operations and instances.

use plimsoll_model::{Failure, FailureClass};
use serde::Deserialize;
use serde_json::Value;

use crate::support::CallError;

/// Compute's list of errors and GKE's status, which overlap enough to be read as one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Fault {
    /// A word in Compute's lists, and a number elsewhere.
    code: Value,
    reason: String,
    message: String,
    errors: Vec<Fault>,
    details: Vec<Value>,
}

#[derive(Deserialize)]
struct Reply {
    error: Fault,
}

impl Fault {
    /// Its codes, reasons and messages. Empty if it holds no error.
    fn describe(&self) -> String {
        let reasons = self.details.iter().filter_map(|detail| detail["reason"].as_str());
        let own =
            self.code.as_str().into_iter().chain(reasons).chain([&*self.reason, &self.message]);
        let mut parts: Vec<_> = own.map(String::from).collect();
        for inner in self.errors.iter().map(Self::describe) {
            parts.retain(|part| !inner.contains(part));
            parts.push(inner);
        }
        parts.retain(|part| !part.is_empty());
        match self.code.as_u64() {
            Some(code @ 1..) if parts.is_empty() => format!("error {code}"),
            _ => parts.join(": "),
        }
    }

    pub fn failure(&self) -> Option<Failure> {
        let message = self.describe();
        (!message.is_empty()).then(|| Failure::new(class(&message), message))
    }
}

fn class(message: &str) -> FailureClass {
    const BUSY: &[&str] = &[
        "rateLimitExceeded",
        "RateLimitExceeded",
        "RATE_LIMIT_EXCEEDED",
        "RESOURCE_OPERATION_RATE_EXCEEDED",
        "CLUSTER_ALREADY_HAS_OPERATION",
        "resourceNotReady",
    ];
    const CAPACITY: &[&str] = &["RESOURCE_POOL_EXHAUSTED", "INSUFFICIENT_CAPACITY", "STOCKOUT"];
    const QUOTA: &[&str] = &["QUOTA", "quotaExceeded", "Insufficient quota", "IP_SPACE_EXHAUSTED"];
    let classes = [
        (BUSY, FailureClass::Throttled),
        (CAPACITY, FailureClass::NoCapacity),
        (QUOTA, FailureClass::Quota),
    ];
    let found = classes.iter().find(|(words, _)| words.iter().any(|word| message.contains(word)));
    found.map_or(FailureClass::Misconfigured, |(_, class)| *class)
}

pub fn of_reply(what: &str, status: u16, body: &[u8]) -> CallError {
    let fault = serde_json::from_slice(body).map(|reply: Reply| reply.error).unwrap_or_default();
    let (cause, class) = match fault.failure() {
        Some(failure) => (failure.message, Some(failure.class)),
        None => ("no reason given".into(), None),
    };
    let message = format!("{cause} (HTTP {status} to {what})");
    match (status, class) {
        (429, _) | (_, Some(FailureClass::Throttled)) => CallError::Throttled(message),
        (_, Some(class @ (FailureClass::Quota | FailureClass::NoCapacity))) => {
            CallError::Rejected(Failure::new(class, message))
        }
        (401 | 403, _) => CallError::Denied(message),
        (404, Some(_)) => CallError::Missing(message),
        (400..500, Some(_)) => CallError::invalid(message),
        _ => CallError::Broken(message),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::CloudError;

    #[test]
    fn replies_are_classed_by_their_reason_before_their_status() {
        use FailureClass::*;
        let listed =
            |reason| json!({"message": "No", "errors": [{"reason": reason, "message": "No"}]});
        for (status, error, class) in [
            (403, listed("rateLimitExceeded"), Some(Throttled)),
            (403, listed("quotaExceeded"), Some(Quota)),
            (403, listed("forbidden"), Some(Misconfigured)),
            (429, json!({}), Some(Throttled)),
            (
                400,
                json!({"details": [{"reason": "CLUSTER_ALREADY_HAS_OPERATION"}]}),
                Some(Throttled),
            ),
            (503, listed("backendError"), None),
        ] {
            let body = json!({"error": error}).to_string();
            let found = match of_reply("POST /", status, body.as_bytes()).of_write() {
                CloudError::Refused(failure) => Some(failure.class),
                _ => None,
            };
            assert_eq!(found, class, "{body}");
        }
    }

    #[test]
    fn failed_launches_are_classed_by_their_code() {
        use FailureClass::*;
        for (code, class) in [
            ("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", NoCapacity),
            ("INSUFFICIENT_CAPACITY", NoCapacity),
            ("QUOTA_EXCEEDED", Quota),
            ("IP_SPACE_EXHAUSTED", Quota),
            ("PERMISSIONS_ERROR", Misconfigured),
        ] {
            let fault: Fault = serde_json::from_value(json!({"errors": [{"code": code}]})).unwrap();
            assert_eq!(fault.failure(), Some(Failure::new(class, code)));
        }
        assert_eq!(Fault::default().failure(), None);
    }
}
