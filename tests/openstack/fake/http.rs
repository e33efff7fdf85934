//! Routing, injected faults, and Keystone.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json,
    body::Bytes,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{Cloud, heat, magnum, nova};
use crate::support::with_fault;

pub struct Call<'a> {
    pub method: &'a str,
    pub path: &'a [&'a str],
    pub query: &'a BTreeMap<String, String>,
    pub version: &'a str,
    pub body: Value,
}

impl Call<'_> {
    /// One page, of two items so that every client has to turn pages.
    pub fn page<'v>(&self, items: &'v [Value], key: &str) -> &'v [Value] {
        let marker = self.query.get("marker");
        let after = marker.and_then(|marker| items.iter().position(|item| item[key] == **marker));
        let rest = &items[after.map_or(0, |index| index + 1)..];
        &rest[..rest.len().min(2)]
    }
}

pub fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

pub async fn handle(
    State(cloud): State<Arc<Mutex<Cloud>>>,
    Query(query): Query<BTreeMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let path: Vec<_> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let call = |path| Call {
        method: method.as_str(),
        path,
        query: &query,
        version: header("OpenStack-API-Version"),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let answer = async {
        let cloud = &mut *cloud.lock().unwrap();
        cloud.requests.push(uri.path().into());
        let is_authorized = header("X-Auth-Token") == format!("token-{}", cloud.logins);
        match path.as_slice() {
            ["v3", "auth", "tokens"] => log_in(cloud, &call(&[]).body, header("Host")),
            ["magnum"] => magnum::versions(cloud),
            _ if !is_authorized => unauthorized(),
            ["magnum", "v1", rest @ ..] => magnum::answer(cloud, &call(rest)),
            ["heat", rest @ ..] => heat::answer(cloud, &call(rest)),
            ["nova", rest @ ..] => match cloud.retry_after {
                Some(wait) => ([("Retry-After", wait)], reply(429, Value::Null)).into_response(),
                None => nova::answer(cloud, &call(rest)),
            },
            _ => reply(404, Value::Null),
        }
    };
    let fault = cloud.lock().unwrap().fault;
    with_fault(fault, method != Method::GET && path.first() != Some(&"v3"), answer).await
}

fn unauthorized() -> Response {
    let message = "The request you have made requires authentication.";
    reply(401, json!({"error": {"code": 401, "title": "Unauthorized", "message": message}}))
}

fn log_in(cloud: &mut Cloud, body: &Value, host: &str) -> Response {
    if body["auth"]["identity"]["password"]["user"]["password"] != cloud.password {
        return unauthorized();
    }
    cloud.logins += 1;
    let service = |kind, path| {
        let endpoint = |interface, region, path| json!({"interface": interface, "region": region, "url": format!("http://{host}/{path}")});
        let decoys = [endpoint("public", "south", "wrong"), endpoint("admin", "north", "wrong")];
        json!({"type": kind, "endpoints": [decoys[0], decoys[1], endpoint("public", "north", path)]})
    };
    let token = json!({
        "issued_at": "2020-01-01T00:00:00.000000Z",
        "expires_at": "2020-01-01T01:00:00.000000Z",
        "catalog": [
            service("container-infra", "magnum/v1"),
            service("orchestration", "heat"),
            service("compute", "nova"),
        ],
    });
    let header = [("X-Subject-Token", format!("token-{}", cloud.logins))];
    (header, reply(201, json!({ "token": token }))).into_response()
}
