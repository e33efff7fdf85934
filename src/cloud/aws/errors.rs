//! Classes for AWS's error codes and for the messages of failed launches.

use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use plimsoll_model::{Failure, FailureClass};

use crate::{common::with_causes, support::CallError};

pub fn of_sdk<E>(action: &str, error: &SdkError<E>) -> CallError
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match error {
        SdkError::TimeoutError(_) => CallError::TimedOut(format!("{action} got no reply in time")),
        SdkError::ServiceError(reply) => {
            of_reply(action, reply.raw().status().as_u16(), error.code(), error.message())
        }
        _ => CallError::Broken(format!("{action}: {}", with_causes(error))),
    }
}

pub fn of_reply(action: &str, status: u16, code: Option<&str>, message: Option<&str>) -> CallError {
    let Some(code) = code else {
        let message = format!("{action} got HTTP {status} with a body that makes no sense");
        return if status == 429 {
            CallError::Throttled(message)
        } else {
            CallError::Broken(message)
        };
    };
    // A complaint about a signature quotes the request, with its session token.
    if code.contains("Signature") {
        return CallError::Denied(format!("{action}: {code}"));
    }
    let message = format!("{action}: {code}: {}", message.unwrap_or_default());
    let any = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
    let busy = ["Throttl", "RequestLimitExceeded", "TooManyRequests", "ResourceContention"];
    if any(&busy) || code == "ScalingActivityInProgress" {
        CallError::Throttled(message)
    } else if status >= 500 {
        CallError::Broken(message)
    } else if matches!(status, 401 | 403) || any(&["AccessDenied", "Unauthorized"]) {
        CallError::Denied(message)
    } else if any(&["NotFound"]) {
        CallError::Missing(message)
    } else if any(&["LimitExceeded"]) {
        CallError::Rejected(Failure::new(FailureClass::Quota, message))
    } else {
        CallError::invalid(message)
    }
}

/// An activity has no error code, so its words are all there is to go by.
pub fn of_launch(message: &str) -> Failure {
    const CAPACITY: &[&str] = &[
        "insufficientinstancecapacity",
        "unfulfillablecapacity",
        "spotmaxpricetoolow",
        "do not have sufficient",
        "no spot capacity",
        "reservationcapacityexceeded",
        "reservation does not have sufficient",
    ];
    const QUOTA: &[&str] = &[
        "vcpulimitexceeded",
        "vcpu limit",
        "instance limit",
        "max spot instance count exceeded",
        "maxspotinstancecountexceeded",
        "quota",
        "are already running",
        "insufficientfreeaddressesinsubnet",
        "not enough free addresses",
    ];
    let words = message.to_lowercase();
    let any = |parts: &[&str]| parts.iter().any(|part| words.contains(part));
    let class = match (any(CAPACITY), any(QUOTA)) {
        (true, _) => FailureClass::NoCapacity,
        (_, true) => FailureClass::Quota,
        _ => FailureClass::Misconfigured,
    };
    Failure::new(class, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CloudError;

    #[test]
    fn failed_launches_are_classed_by_their_words() {
        use FailureClass::*;
        for (message, class) in [
            ("Could not launch Spot Instances. UnfulfillableCapacity - Unable to", NoCapacity),
            ("We currently do not have sufficient p3.2xlarge capacity in the zone", NoCapacity),
            ("You have requested more vCPU capacity than your current vCPU limit of 32", Quota),
            ("Max spot instance count exceeded. Launching EC2 instance failed.", Quota),
            ("The security group 'sg-1' does not exist in VPC 'vpc-1'", Misconfigured),
        ] {
            assert_eq!(of_launch(message).class, class, "{message}");
        }
    }

    #[test]
    fn the_code_decides_before_the_status() {
        use FailureClass::*;
        for (status, code, class) in [
            (400, Some("Throttling"), Some(Throttled)),
            (503, Some("RequestLimitExceeded"), Some(Throttled)),
            (500, Some("ResourceContention"), Some(Throttled)),
            (400, Some("LimitExceeded"), Some(Quota)),
            (400, Some("ValidationError"), Some(Misconfigured)),
            (500, Some("InternalFailure"), None),
            (200, None, None),
        ] {
            let found = match of_reply("Call", status, code, None).of_write() {
                CloudError::Refused(failure) => Some(failure.class),
                _ => None,
            };
            assert_eq!(found, class, "{code:?}");
        }
    }

    #[test]
    fn a_quoted_request_is_not_passed_on() {
        let quoted = Some("The Canonical String should have been x-amz-security-token:SECRET");
        let error = of_reply("Call", 403, Some("SignatureDoesNotMatch"), quoted);
        assert_eq!(error, CallError::Denied("Call: SignatureDoesNotMatch".into()));
    }
}
