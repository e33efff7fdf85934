//! Asks the same questions of a running daemon as of a history at hand.

use std::{io::Write, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::Url;

use super::*;

const CONNECT_WAIT: Duration = Duration::from_secs(10);
const READ_WAIT: Duration = Duration::from_secs(300);
const ANSWER_BYTES_MAX: usize = 1 << 30;

pub enum Source {
    Stored(Box<dyn History>),
    Daemon(Client),
}

impl Source {
    pub fn status(&self, query: &StatusQuery) -> Result<Status> {
        let mut status = self.ask("status", query, status)?;
        // A daemon keeps its own saving current, and sends that.
        if let (Self::Stored(history), None, true) = (self, query.at, status.dry_run) {
            status.saving = shadow_saving(&**history)?;
        }
        Ok(status)
    }

    pub fn cost(&self, query: &CostQuery) -> Result<Bill> {
        self.ask("cost", query, cost)
    }

    pub fn why(&self, query: &WhyQuery) -> Result<Explanation> {
        self.ask("why", query, why)
    }

    pub fn log(&self, query: &LogQuery) -> Result<LogPage> {
        self.ask("log", query, log)
    }

    pub fn export(&self, query: &ExportQuery, output: &mut dyn Write) -> Result<()> {
        match self {
            Self::Stored(history) => export(&**history, query, output),
            Self::Daemon(client) => client.get("export", query, |bytes| {
                let unwritable = |error| Error::Failed(format!("cannot write the export: {error}"));
                output.write_all(bytes).map_err(unwritable)
            }),
        }
    }

    /// A daemon's history is downloaded, so that long work is not done at its expense.
    pub fn into_history(self) -> Result<Box<dyn History>> {
        match self {
            Self::Stored(history) => Ok(history),
            Self::Daemon(client) => {
                Ok(Box::new(Export::read(&*client.fetch("export", &ExportQuery::default())?)?))
            }
        }
    }

    fn ask<Q: Serialize, A: DeserializeOwned>(
        &self,
        route: &str,
        query: &Q,
        answer: fn(&dyn History, &Q) -> Result<A>,
    ) -> Result<A> {
        match self {
            Self::Stored(history) => answer(&**history, query),
            Self::Daemon(client) => {
                serde_json::from_slice(&client.fetch(route, query)?).map_err(|error| {
                    Error::Failed(format!(
                        "{} does not answer as Plimsoll does: {error}",
                        client.url
                    ))
                })
            }
        }
    }
}

/// A blocking client of a daemon's API.
pub struct Client {
    url: Url,
    token: Option<String>,
    http: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Client {
    /// `server` is a URL, or a host and port.
    pub fn new(server: &str, token: Option<String>) -> Result<Self> {
        let scheme = if server.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}/", server.trim_end_matches('/'))).ok();
        let usable =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let url = url.filter(usable).ok_or_else(|| {
            Error::Invalid("--server takes an address such as http://127.0.0.1:8086".into())
        })?;
        let mut http = reqwest::Client::builder()
            .connect_timeout(CONNECT_WAIT)
            .read_timeout(READ_WAIT)
            .redirect(reqwest::redirect::Policy::none());
        if url.host_str().is_some_and(is_loopback) {
            http = http.no_proxy();
        }
        if url.scheme() == "http" {
            // A small image may have no certificates to load.
            http = http.tls_certs_only([]);
        }
        let failed = |error: &dyn std::error::Error| Error::Failed(causes(error));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failed(&error))?;
        Ok(Self { url, token, http: http.build().map_err(|error| failed(&error))?, runtime })
    }

    fn fetch(&self, route: &str, query: &impl Serialize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        self.get(route, query, |bytes| {
            if body.len() + bytes.len() > ANSWER_BYTES_MAX {
                let limit = ANSWER_BYTES_MAX >> 20;
                return Err(Error::Failed(format!("the answer is over the limit of {limit} MiB")));
            }
            body.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(body)
    }

    fn get(
        &self,
        route: &str,
        query: &impl Serialize,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let url = &self.url;
        let failed = |error: reqwest::Error| {
            let hint = match error.is_connect() {
                true => "; for a stopped daemon use --data-dir, and for an export --from",
                false => "",
            };
            Error::Failed(format!("no answer from {url}: {}{hint}", causes(&error.without_url())))
        };
        let mut request = self.http.get(format!("{url}api/v1/{route}")).query(query);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        self.runtime.block_on(async {
            let mut response = request.send().await.map_err(failed)?;
            let status = response.status();
            if !status.is_success() {
                return Err(match (response.json::<Refusal>().await, status.as_u16()) {
                    (Ok(refusal), 400) => Error::Invalid(refusal.error),
                    (Ok(refusal), _) => Error::Failed(refusal.error),
                    _ => Error::Failed(format!("{url} answers {status}: is it an --api-address?")),
                });
            }
            while let Some(bytes) = response.chunk().await.map_err(failed)? {
                take(&bytes)?;
            }
            Ok(())
        })
    }
}

/// The innermost cause is the useful one, such as "connection refused".
fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), causes)
}

/// Whether a host, as a URL writes it, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// Reads the API's token. The error never shows it.
pub fn read_token(path: &std::path::Path) -> Result<String> {
    let text = plimsoll_config::read_text(path, plimsoll_config::CONFIG_BYTES_MAX)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let token = text.trim();
    if token.is_empty() || token.len() > 1024 || !token.bytes().all(|b| b.is_ascii_graphic()) {
        let rule = "must hold one token of up to 1024 ASCII characters, with no spaces";
        return Err(Error::Invalid(format!("{} {rule}", path.display())));
    }
    Ok(token.into())
}
