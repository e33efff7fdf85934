//! EC2's query protocol. Its SDK crate takes 8 GiB to build, for the five reads that we make.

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
use serde::{Deserialize, de::DeserializeOwned};
use url::{Url, form_urlencoded};

use super::errors;
use crate::{
    common::with_causes,
    support::{Attempts, CallError, Pages, exchange},
};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

pub struct Ec2 {
    http: reqwest::Client,
    url: Url,
    region: Region,
    provider: SharedCredentialsProvider,
    credentials: tokio::sync::Mutex<Option<(Credentials, SystemTime)>>,
    attempts: Attempts,
}

/// A `Describe` action and its parameters.
pub struct Query {
    action: &'static str,
    pairs: Vec<(String, String)>,
}

impl Query {
    pub fn new(action: &'static str) -> Self {
        Self { action, pairs: vec![] }
    }

    pub fn with(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.pairs.push((key.into(), value.to_string()));
        self
    }

    pub fn with_list(self, key: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        (1..).zip(values).fold(self, |query, (n, value)| query.with(format!("{key}.{n}"), value))
    }

    fn body(&self, token: Option<&str>) -> String {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", self.action), ("Version", "2016-11-15")])
            .extend_pairs(&self.pairs)
            .extend_pairs(token.map(|token| ("NextToken", token)))
            .finish()
    }
}

#[derive(Deserialize)]
pub struct Items<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(
        alias = "launchTemplateVersionSet",
        alias = "instanceTypeSet",
        alias = "instanceTypeOfferingSet",
        alias = "spotPriceHistorySet",
        alias = "subnetSet"
    )]
    set: Items<T>,
    #[serde(rename = "nextToken")]
    next: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    errors: RefusalList,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RefusalList {
    error: Vec<RefusalItem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RefusalItem {
    code: String,
    message: Option<String>,
}

impl Ec2 {
    pub fn new(
        http: reqwest::Client,
        url: Url,
        region: Region,
        provider: SharedCredentialsProvider,
        attempts: Attempts,
    ) -> Self {
        Self { http, url, region, provider, credentials: Default::default(), attempts }
    }

    /// The items of every page.
    pub async fn list<T: DeserializeOwned>(&self, query: Query) -> Result<Vec<T>, CallError> {
        let mut items = vec![];
        let mut pages = Pages::default();
        loop {
            let body = query.body(pages.token.as_deref());
            let page: Page<T> = self.attempts.read(|| self.send(query.action, &body)).await?;
            items.extend(page.set.item);
            if !pages.turn(page.next)? {
                return Ok(items);
            }
        }
    }

    async fn send<T: DeserializeOwned>(&self, action: &str, body: &str) -> Result<T, CallError> {
        let credentials = self.credentials().await?;
        let mut request = self.http.post(self.url.clone()).header("content-type", FORM);
        let signed = signature(&self.url, &self.region, credentials, body, SystemTime::now())?;
        for (name, value) in signed {
            request = request.header(name, value);
        }
        let (status, reply) = exchange(action, request.body(body.to_owned())).await?;
        if status.is_success() {
            // The parser's message could quote a launch template's user data.
            let malformed = |_| errors::of_reply(action, status.as_u16(), None, None);
            return quick_xml::de::from_reader(&*reply).map_err(malformed);
        }
        let refusal = quick_xml::de::from_reader::<_, Refusal>(&*reply).ok();
        let first = refusal.as_ref().and_then(|refusal| refusal.errors.error.first());
        let (code, message) = first.map(|one| (&*one.code, one.message.as_deref())).unzip();
        Err(errors::of_reply(action, status.as_u16(), code, message.flatten()))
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

/// The headers that sign a form.
fn signature(
    url: &Url,
    region: &Region,
    credentials: Credentials,
    body: &str,
    time: SystemTime,
) -> Result<Vec<(String, String)>, CallError> {
    let unsigned = |error: &dyn ToString| {
        CallError::invalid(format!("cannot sign an EC2 request: {}", error.to_string()))
    };
    let identity = credentials.into();
    let params = v4::SigningParams::builder()
        .identity(&identity)
        .region(region.as_ref())
        .name("ec2")
        .time(time)
        .settings(SigningSettings::default())
        .build()
        .map_err(|error| unsigned(&error))?;
    let headers = [("content-type", FORM)].into_iter();
    let signed =
        SignableRequest::new("POST", url.as_str(), headers, SignableBody::Bytes(body.as_bytes()))
            .and_then(|request| sign(request, &params.into()))
            .map_err(|error| unsigned(&error))?;
    Ok(signed.output().headers().map(|(name, value)| (name.into(), value.into())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected value comes from botocore's `SigV4Auth`, given the same request.
    #[test]
    fn a_request_is_signed_as_botocore_signs_it() {
        let query = Query::new("DescribeLaunchTemplateVersions")
            .with_list("LaunchTemplateVersion", ["$Latest"]);
        let headers = signature(
            &"http://127.0.0.1:5000".parse().unwrap(),
            &Region::new("eu-west-1"),
            Credentials::new(
                "AKIDEXAMPLE",
                "dummy-secret",
                Some("dummy-token".into()),
                None,
                "test",
            ),
            &query.body(Some("a+b/c=")),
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
