//! Requests to Google's JSON APIs, and the operations that writes return.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use url::Url;

use super::{
    errors,
    site::Site,
    tokens::{CredentialSource, Tokens},
};
use crate::{
    CloudError, SetupError,
    support::{Attempts, CallError, Pages, exchange, http_client},
    throttle::Throttle,
};

pub struct Api {
    http: reqwest::Client,
    tokens: Tokens,
    throttle: Throttle,
    compute: Url,
    container: Url,
}

/// One page of a listing.
pub trait Page: DeserializeOwned {
    type Item;
    /// The items and the next page's token.
    fn split(self) -> (Vec<Self::Item>, Option<String>);
}

/// Compute's lists leave out `items` when there are none, so `kind` tells one from any other JSON.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct List<T> {
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default = "Vec::new")]
    items: Vec<T>,
    next_page_token: Option<String>,
}

impl<T: DeserializeOwned> Page for List<T> {
    type Item = T;
    fn split(self) -> (Vec<T>, Option<String>) {
        (self.items, self.next_page_token)
    }
}

/// The fields that Compute's and GKE's operations share.
#[derive(Deserialize)]
struct Operation {
    name: String,
    status: String,
    error: Option<errors::Fault>,
}

/// Google's JSON carries 64-bit numbers as strings.
pub fn quoted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

/// Segments are escaped, so no name from outside can lead to another resource.
pub fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

impl Api {
    pub fn new(
        site: &Site,
        credentials: CredentialSource,
        timeout: Duration,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            http: http_client(timeout)?,
            tokens: Tokens::new(credentials, timeout)?,
            throttle: Throttle::default(),
            compute: site.compute.clone(),
            container: site.container.clone(),
        })
    }

    pub fn compute(&self, project: &str, path: &[&str]) -> Url {
        join(&join(&self.compute, &["projects", project]), path)
    }

    pub fn container(&self, project: &str, location: &str) -> Url {
        join(&self.container, &["v1", "projects", project, "locations", location])
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, CallError> {
        Attempts::DEFAULT.read(|| self.send(Method::GET, url, None)).await
    }

    pub async fn list<P: Page>(
        &self,
        method: Method,
        url: &Url,
    ) -> Result<Vec<P::Item>, CallError> {
        let mut all = vec![];
        let mut pages = Pages::default();
        loop {
            let mut url = url.clone();
            if let Some(token) = &pages.token {
                url.query_pairs_mut().append_pair("pageToken", token);
            }
            let page: P = Attempts::DEFAULT.read(|| self.send(method.clone(), &url, None)).await?;
            let (items, next) = page.split();
            all.extend(items);
            if !pages.turn(next)? {
                return Ok(all);
            }
        }
    }

    /// Makes a write and follows its operation to its end.
    pub async fn operate(&self, write: Write) -> Result<(), CloudError> {
        let started = self.send(write.method, &write.url, write.body.as_ref()).await;
        let mut operation: Operation = started.map_err(CallError::of_write)?;
        let url = join(&write.home, &["operations", &operation.name]);
        let deadline = Instant::now() + write.patience;
        let mut pause = Duration::from_millis(200);
        while operation.status != "DONE" {
            let unknown = |why| CloudError::Unknown(format!("operation {}: {why}", operation.name));
            if Instant::now() > deadline {
                return Err(unknown("it has not ended in time".into()));
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(5));
            match self.get(&url).await {
                Ok(newer) => operation = newer,
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(unknown(error.to_string())),
            }
        }
        match operation.error.and_then(|fault| fault.failure()) {
            Some(failure) => Err(CloudError::Refused(failure)),
            None => Ok(()),
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<T, CallError> {
        let what = format!("{method} {}", url.path());
        let request =
            self.http.request(method.clone(), url.clone()).headers(self.tokens.headers().await?);
        let request = match body {
            Some(body) => request.json(body),
            // Google's front end answers 411 to a POST without a length.
            None if method == Method::POST => request.header("content-length", 0),
            None => request,
        };
        let service = url.host_str().unwrap_or_default();
        let (status, reply) = exchange(&self.throttle, service, &what, request).await?;
        if status == StatusCode::UNAUTHORIZED {
            self.tokens.renew();
        }
        if !status.is_success() {
            return Err(errors::of_reply(&what, status.as_u16(), &reply));
        }
        // The parser's message could quote a node's credentials from an instance template.
        serde_json::from_slice(&reply)
            .map_err(|_| CallError::Broken(format!("{what} got a reply that makes no sense")))
    }
}

pub struct Write {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    /// The zone or location that its operation lives under.
    pub home: Url,
    /// How long that operation may take.
    pub patience: Duration,
}
