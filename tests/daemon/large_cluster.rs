//! A stand-in API server with a large cluster that never changes. A real one would take minutes
//! to fill.

use std::{collections::HashMap, convert::Infallible, ops::Range};

use axum::{
    Json, Router,
    body::Body,
    extract::Query,
    http::Uri,
    response::{IntoResponse, Response},
};
use futures::stream;
use serde_json::{Value, json};
use testbed::{
    With,
    objects::{node, pod},
};
use tokio::net::TcpListener;

const NODES: usize = 1000;
pub const PODS: usize = 30_000;

/// Returns its port.
pub async fn serve() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    port
}

async fn answer(uri: Uri, Query(query): Query<HashMap<String, String>>) -> Response {
    if query.contains_key("watch") {
        return Body::from_stream(stream::pending::<Result<String, Infallible>>()).into_response();
    }
    let number = |name| query.get(name).map_or(0, |text| text.parse().unwrap());
    let range = number("continue")..number("continue") + number("limit");
    let page = match uri.path() {
        "/api/v1/nodes" => page(range, NODES, nth_node),
        "/api/v1/pods" => page(range, PODS, nth_pod),
        _ => json!({"metadata": {"resourceVersion": "1"}, "items": []}),
    };
    Json(page).into_response()
}

fn page(range: Range<usize>, total: usize, item: fn(usize) -> Value) -> Value {
    let next = if range.end < total { range.end.to_string() } else { String::new() };
    let items = (range.start..range.end.min(total)).map(item).collect();
    let mut page = json!({"metadata": {"resourceVersion": "1", "continue": next}});
    page["items"] = Value::Array(items);
    page
}

fn nth_node(index: usize) -> Value {
    node(&format!("node-{index}"), &format!("other://{index}"), 16, 64)
        .with(json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

fn nth_pod(index: usize) -> Value {
    pod(&format!("app-{}", index / 100), 100, 128).with(json!({
        "metadata": {"name": format!("pod-{index:05}"), "uid": format!("{index:036}")},
        "spec": {"nodeName": format!("node-{}", index % NODES)},
        "status": {"phase": "Running"},
    }))
}
