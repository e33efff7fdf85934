//! What the API server's errors mean to the caller.

use std::time::Duration;

use plimsoll_model::FailureClass;

use crate::{CloudError, SetupError};

fn describe(error: &kube::Error) -> (Option<u16>, String) {
    match error {
        kube::Error::Api(status) => (
            Some(status.code),
            format!("the API server answered {}: {}", status.code, status.message),
        ),
        // Its text can hold the output of a credential plug-in.
        kube::Error::Auth(_) => (Some(401), "the kubeconfig's credentials do not work".into()),
        other => (None, format!("the API server did not answer: {other}")),
    }
}

pub fn is_forbidden<T>(result: &kube::Result<T>) -> bool {
    matches!(result, Err(kube::Error::Api(status)) if status.code == 403)
}

pub fn setup_error(error: &kube::Error) -> SetupError {
    match describe(error) {
        (Some(401 | 403), message) => SetupError::Invalid(format!(
            "{message}: grant the permissions in docs/providers/clusterapi.md, or confine \
             Plimsoll with --node-group-auto-discovery=clusterapi:namespace=NAME"
        )),
        (_, message) => SetupError::Unreachable(message),
    }
}

pub fn read_error(error: &kube::Error) -> CloudError {
    let (code, message) = describe(error);
    let class = match code {
        Some(404 | 409) => return CloudError::Conflict(message),
        Some(429 | 503) => FailureClass::Throttled,
        Some(403) if message.contains("exceeded quota") => FailureClass::Quota,
        Some(400..500) => FailureClass::Misconfigured,
        _ => FailureClass::Timeout,
    };
    CloudError::refused(class, message)
}

/// Puts a deadline on each request.
#[derive(Clone, Copy)]
pub struct Calls(pub Duration);

impl Calls {
    const LATE: &str = "the API server did not answer in time";

    pub async fn read<T>(
        self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, CloudError> {
        let result = tokio::time::timeout(self.0, call).await;
        let result = result.map_err(|_| CloudError::refused(FailureClass::Timeout, Self::LATE))?;
        result.map_err(|error| read_error(&error))
    }

    pub async fn write<T>(
        self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, CloudError> {
        let result = tokio::time::timeout(self.0, call).await;
        result.map_err(|_| CloudError::Unknown(Self::LATE.into()))?.map_err(|error| match describe(
            &error,
        ) {
            (Some(400..500), _) => read_error(&error),
            (_, message) => CloudError::Unknown(message),
        })
    }
}
