//! The page, and the read-only JSON API behind it and behind `--server`.

mod guard;
mod routes;

use std::{
    io,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    path::Path,
    sync::Arc,
};

use axum::{Router, http::header::CONTENT_TYPE, middleware, routing::get};
use plimsoll_audit as audit;
use plimsoll_journal::Reader;
use plimsoll_model::Timestamp;
use plimsoll_state::State;
use tokio::sync::watch;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/mark.svg", "image/svg+xml", include_str!("page/mark.svg")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/view.js", SCRIPT, include_str!("page/view.js")),
    ("/search.js", SCRIPT, include_str!("page/search.js")),
    ("/explanation.js", SCRIPT, include_str!("page/explanation.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/cost.js", SCRIPT, include_str!("page/cost.js")),
    ("/panels.js", SCRIPT, include_str!("page/panels.js")),
];

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    /// The configuration is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot serve the page and the API on {address}: {source}")]
    Unavailable { address: String, source: io::Error },
}

/// A bound address, and the token that guards it.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    token: Option<String>,
    clock: Clock,
    saving: routes::Savings,
}

/// Tells the time, if the journal is of the present.
type Clock = fn() -> Option<Timestamp>;

/// Finds what [`bind`] would refuse, and opens no socket.
pub fn check(address: &str, token_file: Option<&Path>) -> Result<(), BindError> {
    resolve(address, token_file).map(drop)
}

fn resolve(
    address: &str,
    token_file: Option<&Path>,
) -> Result<(Vec<SocketAddr>, Option<String>), BindError> {
    let invalid = |why: &str| BindError::Invalid(format!("--api-address={address} {why}"));
    let token = token_file.map(audit::read_token).transpose();
    let token = token.map_err(|error| BindError::Invalid(error.to_string()))?;
    let host = if address.starts_with(':') { "0.0.0.0" } else { "" };
    let candidates: Vec<_> = (format!("{host}{address}").to_socket_addrs())
        .map_err(|error| invalid(&format!("is not a host and port: {error}")))?
        .collect();
    if token.is_none() && !candidates.iter().all(|candidate| candidate.ip().is_loopback()) {
        return Err(invalid("is not loopback, so it needs --api-token-file"));
    }
    Ok((candidates, token))
}

/// Any address but loopback needs a token. `:PORT` is every address.
pub fn bind(address: &str, token_file: Option<&Path>) -> Result<Listener, BindError> {
    let (candidates, token) = resolve(address, token_file)?;
    let bound = TcpListener::bind(&*candidates).and_then(|socket| {
        socket.set_nonblocking(true)?;
        let clock: Clock = || Some(jiff::Timestamp::now().into());
        let saving = watch::channel(None).1;
        Ok(Listener { address: socket.local_addr()?, socket, token, clock, saving })
    });
    bound.map_err(|source| BindError::Unavailable { address: address.into(), source })
}

impl Listener {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For a simulated journal, whose present is its newest record.
    pub fn without_clock(self) -> Self {
        Self { clock: || None, ..self }
    }

    /// For a dry run, whose status leads with what it would have saved.
    pub fn with_saving(self, saving: watch::Receiver<Option<audit::Saving>>) -> Self {
        Self { saving, ..self }
    }

    /// Runs until it is dropped. `live` is the fold of what is durable.
    pub async fn serve(self, reader: Reader, live: watch::Receiver<Arc<State>>) -> io::Result<()> {
        let socket = tokio::net::TcpListener::from_std(self.socket)?;
        let api = routes::routes(reader, live, self.clock, self.saving);
        super::server::serve(socket, router(api, self.token)).await;
        Ok(())
    }
}

/// The page's own files hold nothing of the cluster, and are served without the token.
fn router(api: Router, token: Option<String>) -> Router {
    let token = token.map(|token| blake3::hash(token.as_bytes()));
    let api = api.layer(middleware::from_fn_with_state(token, guard::token));
    let add = |router: Router, (path, kind, text)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    };
    (PAGE.iter().copied().fold(Router::new().nest("/api/v1", api), add))
        .layer(middleware::from_fn_with_state(token.is_some(), guard::origin))
}
