//! EC2's query protocol. Its SDK crate takes 8 GiB to build, for the five reads that we make.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use url::form_urlencoded;

use super::{
    errors,
    signing::{Body, Endpoint, Signer},
};
use crate::support::{Attempts, CallError, Pages};

pub struct Ec2 {
    signer: Arc<Signer>,
    endpoint: Endpoint,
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

    pub fn body(&self, token: Option<&str>) -> String {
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

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self { item: vec![] }
    }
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
    pub fn new(signer: Arc<Signer>, endpoint: Endpoint, attempts: Attempts) -> Self {
        Self { signer, endpoint, attempts }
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
        let request =
            self.signer.request(&self.endpoint, &self.endpoint.url, Some(Body::Form(body))).await?;
        let (status, reply) = self.signer.exchange(&self.endpoint, action, request).await?;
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
}
