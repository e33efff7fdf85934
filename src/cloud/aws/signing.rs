//! Signed requests to the services that we call without their SDK crates.

use std::time::SystemTime;

use aws_config::Region;
use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use reqwest::RequestBuilder;
use url::Url;

use super::credentials::Keys;
use crate::{
    common::with_causes,
    support::{CallError, exchange},
    throttle::Throttle,
};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const JSON: &str = "application/x-amz-json-1.1";

/// Where a service is, and what its requests are signed for.
pub struct Endpoint {
    pub service: &'static str,
    pub url: Url,
    pub region: Region,
}

pub struct Signer {
    http: reqwest::Client,
    keys: Keys,
    throttle: Throttle,
}

/// What is posted.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Form(&'a str),
    Json { target: &'a str, text: &'a str },
}

impl<'a> Body<'a> {
    fn parts(self) -> (Vec<(&'static str, &'a str)>, &'a str) {
        match self {
            Self::Form(text) => (vec![("content-type", FORM)], text),
            Self::Json { target, text } => {
                (vec![("content-type", JSON), ("x-amz-target", target)], text)
            }
        }
    }
}

impl Signer {
    pub fn new(http: reqwest::Client, keys: Keys) -> Self {
        Self { http, keys, throttle: Throttle::default() }
    }

    /// A POST of the body, or a GET if there is none.
    pub async fn request(
        &self,
        endpoint: &Endpoint,
        url: &Url,
        body: Option<Body<'_>>,
    ) -> Result<RequestBuilder, CallError> {
        let keys = self.keys.get().await.map_err(|error| CallError::Broken(with_causes(&error)))?;
        let signed = signature(endpoint, url, keys, body, SystemTime::now())?;
        let (headers, text) = body.map(Body::parts).unzip();
        let mut request = match text {
            Some(text) => self.http.post(url.clone()).body(text.to_owned()),
            None => self.http.get(url.clone()),
        };
        for (name, value) in headers.unwrap_or_default() {
            request = request.header(name, value);
        }
        Ok(signed.into_iter().fold(request, |request, (name, value)| request.header(name, value)))
    }

    pub async fn exchange(
        &self,
        endpoint: &Endpoint,
        action: &str,
        request: RequestBuilder,
    ) -> Result<(http::StatusCode, bytes::Bytes), CallError> {
        exchange(&self.throttle, endpoint.service, action, request).await
    }
}

/// The headers that sign a request.
fn signature(
    endpoint: &Endpoint,
    url: &Url,
    credentials: Credentials,
    body: Option<Body<'_>>,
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
    let method = if body.is_some() { "POST" } else { "GET" };
    let (headers, body) = body.map(Body::parts).unwrap_or_default();
    let headers = headers.into_iter();
    let signed =
        SignableRequest::new(method, url.as_str(), headers, SignableBody::Bytes(body.as_bytes()))
            .and_then(|request| sign(request, &params.into()))
            .map_err(|error| unsigned(&error))?;
    Ok(signed.output().headers().map(|(name, value)| (name.into(), value.into())).collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
            Some(Body::Form(&query.body(Some("a+b/c=")))),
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
