//! A stand-in API server that lists and watches. A real one would take both cores at this size.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::stream;
use tokio::{net::TcpListener, sync::broadcast, time::timeout};

use crate::cluster::Cluster;

const BOOKMARK: &str =
    "{\"type\":\"BOOKMARK\",\"object\":{\"metadata\":{\"resourceVersion\":\"1\"}}}\n";
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub struct Api {
    pub cluster: Cluster,
    pod_changes: broadcast::Sender<String>,
}

impl Api {
    pub async fn start(cluster: Cluster) -> (Arc<Self>, SocketAddr) {
        let api = Arc::new(Self { cluster, pod_changes: broadcast::Sender::new(100_000) });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = Router::new().fallback(answer).with_state(api.clone());
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        (api, address)
    }

    /// Only the watch shows it: a second list would not.
    pub fn change_pod(&self, verb: &str, pod: &str) {
        let line = format!("{{\"type\":\"{verb}\",\"object\":{pod}}}\n");
        self.pod_changes.send(line).expect("the daemon watches pods");
    }

    fn page(&self, resource: &str, mut next: usize, limit: usize) -> String {
        let (mut items, end) = (vec![], self.cluster.numbers(resource));
        while next < end && items.len() < limit {
            items.extend(self.cluster.object(resource, next));
            next += 1;
        }
        let next = if next < end { next.to_string() } else { String::new() };
        let items = items.join(",");
        format!(r#"{{"metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":[{items}]}}"#)
    }
}

async fn answer(
    State(api): State<Arc<Api>>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    body: Bytes,
) -> Response {
    let resource = uri.path().rsplit('/').next().unwrap_or_default();
    let number = |name: &str| query.get(name).and_then(|text| text.parse().ok());
    if resource == "selfsubjectaccessreviews" {
        r#"{"status":{"allowed":true}}"#.into_response()
    } else if method != Method::GET {
        body.into_response()
    } else if query.contains_key("watch") {
        let changes = (resource == "pods").then(|| api.pod_changes.subscribe());
        let lines = stream::unfold(changes, async |mut changes| {
            let change = async {
                match &mut changes {
                    Some(changes) => changes.recv().await.expect("the daemon keeps up"),
                    None => std::future::pending().await,
                }
            };
            let line = timeout(BOOKMARK_INTERVAL, change).await.unwrap_or_else(|_| BOOKMARK.into());
            Some((Ok::<_, Infallible>(line), changes))
        });
        Body::from_stream(lines).into_response()
    } else if let Some(limit) = number("limit") {
        api.page(resource, number("continue").unwrap_or(0), limit).into_response()
    } else {
        StatusCode::NOT_FOUND.into_response()
    }
}
