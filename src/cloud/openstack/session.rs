//! A Keystone token, its catalog, and the requests that are made with them.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::{
    ApiError, Credentials, Environment,
    client::{self, root_cause},
    login,
};
use crate::throttle::{NOT_OVER, Throttle};

/// A thousand servers in detail take about 3 MiB.
const REPLY_BYTES_MAX: usize = 64 << 20;
/// Keystone can lock an account that keeps failing to log in.
const REST_AFTER_REJECTION: Duration = Duration::from_secs(30);

pub struct Session {
    client: Client,
    tokens_url: Url,
    /// The `auth` object of a login, and the secret in it.
    auth: parking_lot::Mutex<(Value, String)>,
    /// Where the credentials came from, if they can be read again.
    source: Option<(Option<PathBuf>, Environment)>,
    throttle: Throttle,
    interface: String,
    region: Option<String>,
    last_login: Mutex<Option<Login>>,
}

struct Login {
    result: Result<Arc<Token>, ApiError>,
    stands_until: Instant,
}

#[derive(Deserialize)]
struct Token {
    #[serde(skip)]
    value: String,
    issued_at: jiff::Timestamp,
    expires_at: jiff::Timestamp,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    #[serde(default)]
    region: Option<String>,
    url: String,
}

/// One OpenStack service, at one microversion.
#[derive(Clone)]
pub(super) struct Service {
    session: Arc<Session>,
    name: &'static str,
    pub root: Url,
    pub microversion: Option<String>,
}

impl Session {
    /// Makes no request. `authority` is PEM, trusted beside the system's and the credentials' own.
    pub fn new(
        credentials: &Credentials,
        authority: Option<&str>,
        timeout: Duration,
    ) -> Result<Arc<Self>, String> {
        Self::build(credentials, authority, timeout).map(Arc::new)
    }

    /// With the credentials that [`Credentials::find`] finds, then and again at each login.
    pub fn from_files(
        file: Option<PathBuf>,
        environment: &Environment,
    ) -> Result<Arc<Self>, String> {
        let credentials = Credentials::find(file.as_deref(), environment)?;
        let session = Self::build(&credentials, None, environment.timeout)?;
        Ok(Arc::new(Self { source: Some((file, environment.clone())), ..session }))
    }

    fn build(
        credentials: &Credentials,
        authority: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let auth = login::request(credentials)?;
        let interface = credentials.endpoint_type.as_ref().or(credentials.interface.as_ref());
        Ok(Self {
            tokens_url: tokens_url(credentials)?,
            client: client::build(credentials, authority, timeout)?,
            auth: auth.into(),
            source: None,
            throttle: Default::default(),
            interface: interface.map_or("public", |name| name.trim_end_matches("URL")).into(),
            region: credentials.region_name.clone(),
            last_login: Mutex::default(),
        })
    }

    pub fn region(&self) -> Option<&str> {
        self.region.as_deref()
    }

    /// Finds the service of any of these types in the catalog.
    pub(super) async fn service(
        self: &Arc<Self>,
        name: &'static str,
        types: &[&str],
    ) -> Result<Service, ApiError> {
        let token = self.token(None).await?;
        let entries = token.catalog.iter().filter(|entry| types.contains(&entry.r#type.as_str()));
        let all: Vec<_> = entries.flat_map(|entry| &entry.endpoints).collect();
        let matching = all.iter().filter(|endpoint| {
            endpoint.interface == self.interface
                && (self.region.is_none() || endpoint.region == self.region)
        });
        let regions: BTreeSet<_> = matching.clone().map(|endpoint| &endpoint.region).collect();
        let endpoint = match matching.clone().next() {
            Some(endpoint) if regions.len() == 1 => endpoint,
            _ => return Err(ApiError::Invalid(self.no_endpoint(name, &all))),
        };
        let root = web_url(&endpoint.url).ok_or_else(|| {
            ApiError::Invalid(format!("the catalog's address for {name} is not an HTTP URL"))
        })?;
        Ok(Service { session: self.clone(), name, root, microversion: None })
    }

    fn no_endpoint(&self, name: &str, all: &[&Endpoint]) -> String {
        if all.is_empty() {
            return format!(
                "Keystone's catalog has no {name}: check that the cloud runs it, and that the \
                 credentials name a project or a trust"
            );
        }
        let offer = |endpoint: &&Endpoint| {
            format!("{} in {}", endpoint.interface, endpoint.region.as_deref().unwrap_or("none"))
        };
        format!(
            "Keystone's catalog has no single {} endpoint of {name} in {}: set the region and \
             the interface to one of: {}",
            self.interface,
            self.region().unwrap_or("any region"),
            all.iter().map(offer).collect::<Vec<_>>().join(", ")
        )
    }

    /// A token other than the one that was `rejected`.
    async fn token(&self, rejected: Option<&Arc<Token>>) -> Result<Arc<Token>, ApiError> {
        let mut last = self.last_login.lock().await;
        if let Some(Login { result, stands_until }) = &*last
            && Instant::now() < *stands_until
            && !result.as_ref().is_ok_and(|token| rejected.is_some_and(|r| Arc::ptr_eq(r, token)))
        {
            return result.clone();
        }
        let result = self.log_in().await;
        let lasts = match &result {
            // By Keystone's clock alone, since ours may differ from it.
            Ok(token) => token.expires_at.duration_since(token.issued_at).unsigned_abs() / 10 * 9,
            Err(ApiError::Invalid(_)) => REST_AFTER_REJECTION,
            Err(_) => Duration::ZERO,
        };
        *last = Some(Login { result: result.clone(), stands_until: Instant::now() + lasts });
        result
    }

    async fn log_in(&self) -> Result<Arc<Token>, ApiError> {
        #[derive(Deserialize)]
        struct Reply {
            token: Token,
        }
        if let Some(auth) = self.reread() {
            *self.auth.lock() = auth;
        }
        let login = json!({"auth": self.auth.lock().0});
        let request = self.client.post(self.tokens_url.clone()).json(&login);
        let (value, body) = self.exchange("Keystone", request).await.map_err(|error| {
            let advice = match error.status() {
                Some(400 | 401 | 403) => {
                    "check the user, password, domain, project, trust or application credential"
                }
                Some(404) => "check the auth-url, and that the trust or credential still exists",
                _ => return error,
            };
            ApiError::Invalid(format!("cannot log in to OpenStack: {advice}. {error}"))
        })?;
        let Reply { token } = decode("Keystone", &body)?;
        let value = value.ok_or_else(|| ApiError::Lost("Keystone sent no token".into()))?;
        Ok(Arc::new(Token { value, ..token }))
    }

    /// Credentials that cannot be read, or are for another Keystone, leave the last ones standing.
    fn reread(&self) -> Option<(Value, String)> {
        let (file, environment) = self.source.as_ref()?;
        let credentials = Credentials::find(file.as_deref(), environment).ok()?;
        tokens_url(&credentials).ok().filter(|url| *url == self.tokens_url)?;
        login::request(&credentials).ok()
    }

    /// Returns the token that the reply carries, if any, and its body.
    async fn exchange(
        &self,
        service: &'static str,
        request: RequestBuilder,
    ) -> Result<(Option<String>, Vec<u8>), ApiError> {
        if self.throttle.remaining(service).is_some() {
            let status = StatusCode::TOO_MANY_REQUESTS;
            return Err(ApiError::Status { service, status, message: NOT_OVER.into() });
        }
        let failed = |error| transport_error(service, error);
        let mut reply =
            request.header("Accept", "application/json").send().await.map_err(failed)?;
        if matches!(reply.status().as_u16(), 429 | 503) {
            self.throttle.note(service, &reply);
        }
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > REPLY_BYTES_MAX {
                return Err(ApiError::Lost(format!("{service} sent a reply of over 64 MiB")));
            }
        }
        let status = reply.status();
        if !status.is_success() {
            // A schema error repeats the part of the request that it is about.
            let message = explanation(&body).replace(&self.auth.lock().1, "***");
            return Err(ApiError::Status { service, status, message });
        }
        let token = reply.headers().get("X-Subject-Token").and_then(|value| value.to_str().ok());
        Ok((token.map(String::from), body))
    }
}

impl Service {
    /// Each segment is escaped, so a name cannot reach another route.
    pub fn url(&self, segments: &[&str]) -> Url {
        extended(&self.root, segments)
    }

    pub async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, ApiError> {
        decode(self.name, &self.call(Method::GET, url, None).await?)
    }

    pub async fn call(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<Vec<u8>, ApiError> {
        let mut rejected = None;
        loop {
            let token = self.session.token(rejected.as_ref()).await?;
            let mut request = self.session.client.request(method.clone(), url.clone());
            request = request.header("X-Auth-Token", &token.value);
            if let Some(version) = &self.microversion {
                request = request.header("OpenStack-API-Version", version);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            match self.session.exchange(self.name, request).await {
                Err(ApiError::Status { status: StatusCode::UNAUTHORIZED, .. })
                    if rejected.is_none() =>
                {
                    rejected = Some(token);
                }
                result => return result.map(|(_, body)| body),
            }
        }
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    })
}

fn extended(root: &Url, segments: &[&str]) -> Url {
    let mut url = root.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

fn tokens_url(credentials: &Credentials) -> Result<Url, String> {
    let text = credentials.auth_url.as_deref().ok_or("the credentials have no auth-url")?;
    let root = text.trim_end_matches('/').trim_end_matches("/v3").trim_end_matches("/v2.0");
    let root = web_url(root).ok_or("auth-url must be an http or https URL with no user in it")?;
    Ok(extended(&root, &["v3", "auth", "tokens"]))
}

fn transport_error(service: &str, error: reqwest::Error) -> ApiError {
    let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let cause = root_cause(&error);
    if !error.is_connect() {
        ApiError::Lost(format!("{service} at {origin} did not answer: {cause}"))
    } else if cause.contains("invalid peer certificate") {
        ApiError::Invalid(format!(
            "{service} at {origin} is not trusted ({cause}): name its authority in ca-file, \
             cacert or OS_CACERT"
        ))
    } else {
        ApiError::Unreachable(format!("cannot reach {service} at {origin}: {cause}"))
    }
}

fn decode<T: DeserializeOwned>(service: &str, body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::Lost(format!("{service}'s reply makes no sense: {error}")))
}

/// Each service wraps its errors differently. A proxy's page, which may echo headers, is dropped.
fn explanation(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let known = ["/errors/0/detail", "/errors/0/description", "/error/message"];
    let nova = body.as_object().into_iter().flatten().map(|(_, fault)| &fault["message"]);
    let mut places = known.iter().filter_map(|pointer| body.pointer(pointer)).chain(nova);
    places.find_map(Value::as_str).unwrap_or("no reason given").into()
}
