//! Signed requests to the services that we call without their SDK crates.

use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use reqwest::RequestBuilder;
use url::Url;

use crate::{common::with_causes, support::CallError};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

/// Where a service is, and what its requests are signed for.
pub struct Endpoint {
    pub service: &'static str,
    pub url: Url,
    pub region: Region,
}

pub struct Signer {
    http: reqwest::Client,
    provider: SharedCredentialsProvider,
    credentials: tokio::sync::Mutex<Option<(Credentials, SystemTime)>>,
}

impl Signer {
    pub fn new(http: reqwest::Client, provider: SharedCredentialsProvider) -> Self {
        Self { http, provider, credentials: Default::default() }
    }

    /// A POST of the form, or a GET if there is none.
    pub async fn request(
        &self,
        endpoint: &Endpoint,
        url: &Url,
        form: Option<&str>,
    ) -> Result<RequestBuilder, CallError> {
        let signed = signature(endpoint, url, self.credentials().await?, form, SystemTime::now())?;
        let request = match form {
            Some(form) => {
                self.http.post(url.clone()).header("content-type", FORM).body(form.to_owned())
            }
            None => self.http.get(url.clone()),
        };
        Ok(signed.into_iter().fold(request, |request, (name, value)| request.header(name, value)))
    }

    /// The SDK's cache lives in its clients, so without this each call would assume the role anew.
    async fn credentials(&self) -> Result<Credentials, CallError> {
        const LIFETIME: Duration = Duration::from_secs(15 * 60);
        const MARGIN: Duration = Duration::from_secs(60);
        let mut held = self.credentials.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = held.as_ref().filter(|(_, until)| now + MARGIN < *until) {
            return Ok(credentials.clone());
        }
        let fresh = tokio::time::timeout(MARGIN, self.provider.provide_credentials())
            .await
            .map_err(|_| CallError::TimedOut("no AWS credentials came in time".into()))?
            .map_err(|error| CallError::Broken(with_causes(&error)))?;
        *held = Some((fresh.clone(), fresh.expiry().unwrap_or(now + LIFETIME)));
        Ok(fresh)
    }
}

/// The headers that sign a request.
fn signature(
    endpoint: &Endpoint,
    url: &Url,
    credentials: Credentials,
    form: Option<&str>,
    time: SystemTime,
) -> Result<Vec<(String, String)>, CallError> {
    let unsigned = |error: &dyn ToString| {
        CallError::invalid(format!("cannot sign a request: {}", error.to_string()))
    };
    let identity = credentials.into();
    let params = v4::SigningParams::builder()
        .identity(&identity)
        .region(endpoint.region.as_ref())
        .name(endpoint.service)
        .time(time)
        .settings(SigningSettings::default())
        .build()
        .map_err(|error| unsigned(&error))?;
    let headers = form.map(|_| ("content-type", FORM)).into_iter();
    let method = if form.is_some() { "POST" } else { "GET" };
    let body = form.unwrap_or_default();
    let signed =
        SignableRequest::new(method, url.as_str(), headers, SignableBody::Bytes(body.as_bytes()))
            .and_then(|request| sign(request, &params.into()))
            .map_err(|error| unsigned(&error))?;
    Ok(signed.output().headers().map(|(name, value)| (name.into(), value.into())).collect())
}

#[cfg(test)]
mod tests {
    use super::{super::ec2::Query, *};

    /// The expected value comes from botocore's `SigV4Auth`, given the same request.
    #[test]
    fn a_request_is_signed_as_botocore_signs_it() {
        let query = Query::new("DescribeLaunchTemplateVersions")
            .with_list("LaunchTemplateVersion", ["$Latest"]);
        let url = "http://127.0.0.1:5000".parse().unwrap();
        let endpoint = Endpoint { service: "ec2", url, region: Region::new("eu-west-1") };
        let headers = signature(
            &endpoint,
            &endpoint.url,
            Credentials::new(
                "AKIDEXAMPLE",
                "dummy-secret",
                Some("dummy-token".into()),
                None,
                "test",
            ),
            Some(&query.body(Some("a+b/c="))),
            SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        );
        let headers: std::collections::BTreeMap<_, _> = headers.unwrap().into_iter().collect();
        assert_eq!(headers["x-amz-security-token"], "dummy-token");
        assert_eq!(
            headers["authorization"],
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20231114/eu-west-1/ec2/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date;x-amz-security-token, \
             Signature=df9eb14efc5b6b4bfc1e9caf24de0b068e532c06b93723d46b5bb9eb8150e5a6"
        );
    }
}
