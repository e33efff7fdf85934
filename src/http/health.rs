//! `/health-check` and `/metrics`, as Cluster Autoscaler serves them.

use std::io;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use plimsoll_actors::Health;
use plimsoll_config::Runtime;
use plimsoll_model::Span;
use plimsoll_telemetry::Telemetry;
use tokio::net::TcpListener;

#[derive(Clone)]
struct Probe {
    health: Health,
    max_inactivity: Span,
    max_failing_time: Span,
}

/// Listens as Go does: an address without a host, such as `:8085`, means every interface.
pub async fn bind(address: &str) -> io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address).await;
    }
    match TcpListener::bind(format!("[::]{address}")).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0{address}")).await
        }
        result => result,
    }
}

pub fn router(runtime: &Runtime, health: Health, telemetry: Telemetry) -> Router {
    let Runtime { max_inactivity, max_failing_time, .. } = *runtime;
    let probe = Probe { health, max_inactivity, max_failing_time };
    Router::new()
        .route("/health-check", get(check).with_state(probe))
        .route("/metrics", get(metrics).with_state(telemetry))
}

async fn check(State(probe): State<Probe>) -> (StatusCode, String) {
    match probe.health.fault(probe.max_inactivity.0, probe.max_failing_time.0) {
        None => (StatusCode::OK, "OK".into()),
        Some(fault) => (StatusCode::INTERNAL_SERVER_ERROR, format!("Error: {fault}")),
    }
}

async fn metrics(State(telemetry): State<Telemetry>) -> Result<impl IntoResponse, StatusCode> {
    let text = tokio::task::spawn_blocking(move || telemetry.metrics()).await;
    let text = text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}
